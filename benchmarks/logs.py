"""Time and memory to read a large log, and to draft from it. About five minutes at ten million rows.

python -m benchmarks.logs [ROWS]
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import duckdb

# A hundred devices, a row each every ten seconds: a date, a device, four readings, a mode and an action.
WIDE = """
select timestamp '2024-01-01' + to_seconds(10 * (i // 100)) as time, 'pump-' || (i % 100) as device,
    round(50 + 20 * sin(i / 9e4 + i % 100) + random(), 2) as temperature, round(3 + random(), 3) as pressure,
    if(i % 9973 = 0, 'Bad', round(100 * random(), 1)::varchar) as flow, round(random(), 4) as level,
    if(i // 50000 % 3 = 0, 'eco', 'boost') as mode, round(100 * random(), 1) as valve
from range({rows}) rows(i)
"""
LONG = """
select strftime(timestamp '2024-01-01' + to_seconds(10 * (i // 5)), '%d.%m.%Y %H:%M:%S') as time,
    ['temperature', 'pressure', 'flow', 'level', 'valve'][i % 5 + 1] as tag,
    replace(round(100 * random(), 2)::varchar, '.', ',') as value
from range({rows}) rows(i)
"""
FILES = {
    "CSV, 8 columns, 100 devices": ("wide.csv", WIDE, ""),
    "The same as Parquet": ("wide.parquet", WIDE, ""),
    "A row for each tag value, German spelling": ("long.csv", LONG, "(delimiter ';')"),
}
LOAD = """
import sys
from pathlib import Path
from bumpless.plant import load_plant
from bumpless.trainer.logs import LogsSection, load_logs
reward = {"tracking": {"temperature": {"target": 50}}}
logs = load_logs(LogsSection(files=sys.argv[1], reward=reward), load_plant(Path(sys.argv[2])))
assert logs.account.used > 0.99 * logs.account.rows, logs.account.lines()
"""


def measure(*arguments):
    """Seconds of CPU and the peak of memory, for a process of its own."""
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    assert process.returncode == 0
    return f"{usage.ru_utime + usage.ru_stime:.0f} s, {usage.ru_maxrss / 2**20:.1f} GB"


def main(rows):
    print(f"| {rows:,} rows | `init` | Reading for `train` |\n|---|---|---|")
    for title, (name, query, options) in FILES.items():
        with tempfile.TemporaryDirectory() as folder, duckdb.connect(config={"memory_limit": "300MB"}) as database:
            log = Path(folder, name)
            database.execute(f"set enable_progress_bar = false; copy ({query.format(rows=rows)}) to '{log}' {options}")
            drafting = measure("-m", "bumpless", "init", log, "--out", folder, "--action", "valve", "--period", 10)
            print(f"| {title} | {drafting} | {measure('-c', LOAD, log, Path(folder, 'plant.yaml'))} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 10_000_000)
