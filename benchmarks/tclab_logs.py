"""The tutorial's path from the real TCLab logs, at the default budget, for three seeds. Takes about two minutes.

Load changes only its seconds.
"""

import contextlib
import tempfile
import time
from pathlib import Path

from tests.support.server import Server, run_bumpless
from tests.support.tutorial import LOGS, arguments, commands, tracking_errors


def follow(seed):
    """The seconds from the logs to the first answer of the policy."""
    started, lines = time.perf_counter(), commands()
    for verb, extra in (("init", []), ("train", ["--set", f"seed={seed}"]), ("audit", [])):
        run_bumpless(*arguments(lines[verb]), *extra).check_returncode()
    server = Server(Path("heater"), Path("data").resolve())
    try:
        server.start().promote("heater-v1")
        assert server.act("board-1", {"T1": 31.5, "T1_target": 50})["source"] == "policy"
        return time.perf_counter() - started
    finally:
        server.stop()


def main():
    print("| Seed | Mean error, °C | The PI's | Ratio | Fell back | Seconds |\n|---|---|---|---|---|---|")
    for seed in range(3):
        with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
            Path("tclab").symlink_to(LOGS)
            seconds = follow(seed)
            policy, pi, fell_back = tracking_errors(Path("heater/heater-v1"), 30)
        print(f"| {seed} | {policy:.2f} | {pi:.2f} | {policy / pi:.2f} | {fell_back:.2%} | {seconds:.0f} |", flush=True)


if __name__ == "__main__":
    main()
