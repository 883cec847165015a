"""Error of predicted readings on held-out real rows, beside the last value and the mean.

    python -m benchmarks.imputation

Each signal in turn goes missing, starting from every third row. Errors are root mean squares in standard deviations
of the fitted rows, averaged over the signals.
"""

import numpy as np

from tests.support.monitor_data import LONGEST_GAP, gap_errors, healthy_pairs, print_table


def main():
    rows = []
    for name, pairs in healthy_pairs().items():
        errors = np.mean([gap_errors(*pair) for pair in pairs], axis=0)
        for depth in (1, 3, LONGEST_GAP):
            ours, *plain = at_depth = errors[:, depth - 1]
            wins = f"{(ours < np.min(plain, axis=0)).sum()} of {len(ours)}"
            rows.append([name, depth, *(f"{error:.3f}" for error in at_depth.mean(axis=1)), wins])
    print_table(["Data", "rows into the gap", "predicted", "last value", "mean", "signals that beat both"], rows)


if __name__ == "__main__":
    main()
