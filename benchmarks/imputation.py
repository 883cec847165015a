"""Error of predicted readings on held-out real rows, beside the last value and the mean.

    python -m benchmarks.imputation

Each signal in turn goes missing, starting from every third row. Errors are root mean squares in standard deviations
of the fitted rows, averaged over the signals.
"""

import numpy as np

from benchmarks.monitor_data import fit, healthy_pairs, print_table

LONGEST_GAP = 10


def gap_errors(normal, healthy):
    """As (method, rows into the gap, signal), for the monitor, the last value and the mean."""
    monitor = fit(normal)
    starts = np.arange(0, len(healthy) - LONGEST_GAP, 3)
    memories = np.concatenate([verdict.memory for verdict in monitor.follow(healthy)])[starts]
    errors = np.empty((3, LONGEST_GAP, normal.shape[1]))
    for signal, fitted in enumerate(normal.T):
        memory = memories
        for depth in range(LONGEST_GAP):
            values = healthy[starts + depth + 1]
            truth = values[:, signal].copy()
            values[:, signal] = np.nan
            filled = monitor.fill(values, memory)
            memory = monitor.score(filled, memory, np.isnan(values)).memory
            for method, guess in enumerate((filled[:, signal], healthy[starts, signal], fitted.mean())):
                errors[method, depth, signal] = np.sqrt(np.mean(np.square(guess - truth))) / fitted.std()
    return errors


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
