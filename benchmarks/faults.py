"""Keeps a fleet of ovens under control through kills, outages and a full disk, then checks every answer.

Exits with 1 on any violation. 100 kills take about 15 minutes.
"""

import argparse
import shutil
import sys
from pathlib import Path

from tests.support.faults import checks, scripts
from tests.support.faults.stage import staged

LARGEST_DISK = 256 << 20


def options():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.faults", description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--outage", type=float, metavar="SECONDS", help="one long outage instead of the kills")
    parser.add_argument("--disk", type=Path, help="a folder on a file system of its own, to be filled for real")
    chosen = parser.parse_args()
    if chosen.disk and shutil.disk_usage(chosen.disk).total > LARGEST_DISK:
        parser.error(f"--disk will be filled, so it must be on a file system of at most {LARGEST_DISK >> 20} MB")
    return chosen


def print_counts(heading, counts):
    print(f"\n| {heading} | |\n|---|--:|", *(f"| {name} | {count:,} |" for name, count in counts.items()), sep="\n")


def main():
    chosen = options()
    with staged(
        chosen.seed, batch=100 if chosen.outage else 20, disk=chosen.disk, rare_faults=not chosen.outage
    ) as stage:
        if chosen.outage:
            print("| Until, s | Most resident, MB | Decisions waiting |\n|--:|--:|--:|")
            for tenth, (resident, backlog) in enumerate(scripts.outage(stage, chosen.outage), 1):
                print(f"| {tenth * chosen.outage / 10:g} | {resident:.0f} | {backlog:,.0f} |", flush=True)
        else:
            for killed in scripts.kills(stage, chosen.kills, rare_faults=True):
                print(f"\r{killed} of {chosen.kills} kills", end="", file=sys.stderr)
        evidence = stage.finish()
    answers, found = evidence.exchanges, checks.violations(evidence) | {"Errors": stage.errors + stage.fleet.errors}
    print_counts("Done", dict(sorted(stage.done.items())) | {"Calls cut off, and sent again": stage.fleet.retries})
    print_counts(
        "Answers",
        {
            "All": len(answers),
            "By a policy": sum(each.answer["source"] == "policy" for each in answers),
            "Held by the rate limit": sum("rate_limit:power" in each.answer["reasons"] for each in answers),
            "Held by the interlock": sum("interlock:overheat" in each.answer["reasons"] for each in answers),
            "Marked `unlogged`": sum(map(checks.is_unlogged, answers)),
            "Marked `unlogged`, and erased by a kill": sum(map(checks.is_unlogged, checks.not_stored(evidence))),
            "Marked `no_history`": sum(map(checks.is_forgotten, answers)),
        },
    )
    if stage.crowded_stops_s:
        print(f"\nThe slowest stop through a crowd of connections took {max(stage.crowded_stops_s):.2f} s.")
    print_counts("Violations", {name: len(cases) for name, cases in found.items()})
    for name, cases in found.items():
        for case in cases[:3]:
            print(f"{name}: {case}", file=sys.stderr)
    return any(found.values())


if __name__ == "__main__":
    sys.exit(main())
