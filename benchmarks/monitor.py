"""Detection and false alarms on public data, causally and with the default setting.

python -m benchmarks.monitor
"""

import numpy as np

from tests.support.monitor_data import (
    LAGS,
    SKAB_TRAINING_ROWS,
    fit,
    healthy_pairs,
    lagged_mahalanobis,
    print_table,
    rates,
    scores,
    skab,
    skab_alarms,
    tennessee,
    tennessee_comparison,
    tennessee_detection,
    tennessee_faults,
)

FAULT_ROWS = 300
DRIFT_PER_ROW = 0.02  # standard deviations


def skab_distances(lags):
    """The lagged Mahalanobis distance of each test row, over the largest among its file's normal rows."""
    split, parts = SKAB_TRAINING_ROWS, []
    for run in skab():
        distances = lagged_mahalanobis(run.rows[:split], lags)(run.rows)
        parts.append(distances[split:] / distances[lags:split].max())
    return np.concatenate(parts)


def report_skab():
    alarms, anomalous = skab_alarms(skab())
    cases = {"all files": (alarms, anomalous)}
    for folder in sorted({run.name for run in skab()}):
        cases[folder] = skab_alarms([run for run in skab() if run.name == folder])
    for first_row in (50, 100):
        cases[f"all files, fitted on rows {first_row + 1} to 400"] = skab_alarms(skab(), first_row)
    for lags in LAGS:
        distances = skab_distances(lags)
        cases[f"Mahalanobis, {lags} lags, at the largest normal distance"] = distances > 1, anomalous
        matched = np.quantile(distances[~anomalous], 1 - alarms[~anomalous].mean())  # by the labels, which favours it
        cases[f"Mahalanobis, {lags} lags, at the monitor's false alarms"] = distances > matched, anomalous
    cases["always alarm"] = np.ones_like(alarms), anomalous
    results = {name: rates(*case) for name, case in cases.items()}
    rows = [[name, f"{f1:.3f}", f"{false:.1%}", f"{missed:.1%}"] for name, (f1, false, missed) in results.items()]
    print_table(["SKAB", "F1", "false alarms", "missed"], rows)

    over = np.concatenate([np.maximum.accumulate(run.anomalous)[SKAB_TRAINING_ROWS:] for run in skab()]) & ~anomalous
    before = ~over & ~anomalous
    print(f"False alarms before a fault: {alarms[before].mean():.1%}; after it: {alarms[over].mean():.1%}\n")


def report_tennessee():
    rows = []
    for false_alarms in (None, 0.01, 0.05):
        rate, ours, pca = tennessee_comparison(false_alarms)
        methods = {"monitor" if false_alarms else "monitor, own threshold": ours, "PCA": pca}
        for lags in LAGS:
            scorer = lagged_mahalanobis(tennessee("d00"), lags)
            threshold = np.quantile(scorer(tennessee("d00_te")), 1 - rate)
            methods[f"Mahalanobis, {lags} lags"] = tennessee_detection(scorer, threshold)
        for name, found in methods.items():
            rows.append([name, f"{rate:.1%}", *(f"{share:.1%}" for share in (*found, found.mean()))])
    print_table(["Tennessee Eastman", "false alarms", *tennessee_faults(), "mean"], rows)


def frozen(column, spread):
    return np.full_like(column, column[0])


def drifting(column, spread):
    return column + spread * DRIFT_PER_ROW * np.arange(len(column))


def rows_until_named(monitor, normal, healthy, fault):
    """For each signal given the fault in turn: the rows until it is a suspect, or infinity."""
    for signal, spread in enumerate(normal.std(axis=0)):
        rows = healthy[:FAULT_ROWS].copy()
        rows[:, signal] = fault(rows[:, signal], spread)
        yield next((row for row, verdict in enumerate(monitor.follow(rows)) if verdict.suspects[0, signal]), np.inf)


def report_sensor_faults():
    rows = []
    for name, pairs in healthy_pairs().items():
        cases = [(fit(normal), normal, healthy) for normal, healthy in pairs]
        quiet = np.concatenate([scores(monitor, healthy) for monitor, _, healthy in cases])
        rows.append([name, f"{(quiet > 1).mean():.1%}"])
        for fault in (frozen, drifting):
            delays = np.array([delay for case in cases for delay in rows_until_named(*case, fault)])
            caught = delays[np.isfinite(delays)]
            rows[-1].append(f"{len(caught)} of {len(delays)}, median {np.median(caught):.0f} rows")
    print_table(["Sensor faults", "alarms with no fault", "frozen: named", "drifting: named"], rows)


if __name__ == "__main__":
    report_skab()
    report_tennessee()
    report_sensor_faults()
