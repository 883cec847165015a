"""Simulated automatic rollouts: how often each rule errs, and how much the candidate acts before the verdict.

Runs the service's own assignment and judge, beside three simpler rules on the same noise.

    python -m benchmarks.rollouts [--runs 500] [--first-seed 0] [--fleet NAME ...] [--rule NAME ...] [--json]
"""

import argparse
import json

from tests.support.rollout_trials import FLEETS, RULES, simulate


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=500)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--fleet", nargs="+", choices=FLEETS, default=list(FLEETS))
    parser.add_argument("--rule", nargs="+", choices=RULES, default=list(RULES))
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    if not options.json:
        print("| fleet | candidate | rule | rolled back | reached 100% | held | blocks | exposure |")
        print("|---|---|---|--:|--:|--:|--:|--:|")
    for name in options.fleet:
        for row in simulate(name, options.runs, options.rule, options.first_seed):
            shares = (f"{row[verdict]:.1%}" for verdict in ("rolled_back", "live", "held"))
            costs = (f"{median:,.0f} ({high:,.0f})" for median, high in (row["blocks"], row["exposure"]))
            line = " | ".join([name, row["candidate"], row["rule"], *shares, *costs])
            print(json.dumps(row) if options.json else f"| {line} |", flush=True)


if __name__ == "__main__":
    main()
