"""Seeded logs in many layouts. `released.json` holds the episodes that 0.1.0 made of them.

To write it again, run this file with that release's Python.
"""

import json
import sys
import tempfile
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np

from bumpless.plant import Plant
from bumpless.trainer.logs import LogsSection, load_logs

PLANT = {
    "plant": "room",
    "period_s": 60,
    "state": {"temp": {"min": 0, "max": 50}, "outdoor": {}, "target": {"min": 0, "max": 50}},
    "action": {"valve": {"min": 0, "max": 100, "safe": 0}},
    "fallback": {"valve": "hold"},
}
SECTION = {
    "targets": {"target": {"measure": "temp", "min": 18, "max": 24}},
    "reward": {"tracking": {"temp": {"target": "target"}}, "moves": {"valve": 0.1}, "limits": {"temp": {"above": 22}}},
}
NAMES = "temp", "outdoor", "valve"


def _rows(seed, interval_s, jitter):
    """(seconds, temp, outdoor, valve), with an outage, some rows missing and some cells bad."""
    random = np.random.default_rng(seed)
    times = np.cumsum(interval_s * random.uniform(1 - jitter, 1 + jitter, 400)) + 4000 * (np.arange(400) > 250)
    valve = np.repeat(random.integers(0, 100, 40), 10)
    temp, outdoor = (start + np.cumsum(random.normal(0, 0.1, 400)) for start in (20, 5))
    rows = [list(row) for row in zip(times.round(1), temp.round(2), outdoor.round(1), valve, strict=True)]
    for row in random.choice(400, 6):
        rows[row][random.choice([1, 3])] = random.choice(["Bad", "", "-9999"])
    return [row for row in rows if random.random() > 0.02]


def _date(seconds, spelling="%Y-%m-%d %H:%M:%S"):
    return f"{datetime(2024, 1, 31, 20) + timedelta(seconds=seconds):{spelling}}"


def _long(rows, on_change=(), late_s=0):
    last = {}
    for time, *values in rows:
        for place, (name, value) in enumerate(zip(NAMES, values, strict=True)):
            if name not in on_change or last.get(name) != value:
                yield _date(time + late_s * place), name, value, "Good"
            last[name] = value


def exports():
    """By name: the header, the rows, and the keys of `logs`."""
    wide, long = ["time", *NAMES], ["time", "tag", "value", "quality"]
    even, quick, uneven = _rows(0, 60, 0.02), _rows(1, 7, 0.1), _rows(2, 20, 0.9)
    fleet = sorted([row[0], f"unit-{seed}", *row[1:]] for seed in (3, 4) for row in _rows(seed, 60, 0))
    return {
        "a row a period": (wide, even, {}),
        "quick": (wide, [[_date(t, "%d.%m.%Y %H:%M:%S"), *rest] for t, *rest in quick], {}),
        "uneven, newest first": (wide, uneven[::-1], {}),
        "a longest gap": (wide, uneven, {"max_gap_s": 5000}),
        "milliseconds": (wide, [[int(1.7e12 + 1000 * t), *rest] for t, *rest in even], {}),
        "a clock that goes back": (wide, even[:150] + even[100:], {}),
        "no clock": (NAMES, [row[1:] for row in even], {}),
        "devices": (["time", "unit", *NAMES], fleet, {}),
        "endings": ([*wide, "trip"], [[*row, i % 97 == 96] for i, row in enumerate(quick)], {"terminal": "trip"}),
        "a reward": ([*wide, "gain"], [[*row, -i] for i, row in enumerate(quick)], {"reward": {"column": "gain"}}),
        "long": (long, list(_long(even, late_s=2)), {}),
        "long, on change": (long, list(_long(quick, on_change=["outdoor", "valve"])), {}),
        "long, tag after tag": (long, sorted(_long(even, on_change=["valve"]), key=lambda row: row[1]), {}),
        "long, all on change": (long, list(_long(uneven, on_change=NAMES)), {"on_change": True}),
    }


def episodes_of(header, rows, keys, folder):
    """Of each: where it lies, and sums that a shift of any value in place or in size would change."""
    (path := Path(folder, "log.csv")).write_text("\n".join(",".join(map(str, row)) for row in [header, *rows]))
    return [
        [
            *(each.device, each.terminal, len(each), each.start_s),
            *(np.sum(np.sqrt(1 + np.arange(len(part))) @ part) for part in (each.states, each.actions, each.rewards)),
        ]
        for each in load_logs(LogsSection(files=str(path), **SECTION | keys), Plant.model_validate(PLANT)).episodes
    ]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        lines = [f"{json.dumps(name)}: {json.dumps(episodes_of(*case, scratch))}" for name, case in exports().items()]
    sys.stdout.write("{\n" + ",\n".join(lines) + "\n}\n")
