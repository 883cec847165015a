"""What the monitor is measured on, and how. The public data sets are read unedited from ../shared/data."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bumpless.control.monitor import Monitor
from bumpless.tables import read_table

DATA = Path(__file__).parents[3] / "shared" / "data"
SKAB_TRAINING_ROWS = 400
TENNESSEE_FAULT_START = 160
TCLAB_SINE, TCLAB_SINE_AGAIN = "tclab_sine_test_5min_period.csv", "validation_experiment_env_2_sin_5_50_run_2.csv"


class Run(NamedTuple):
    name: str
    rows: np.ndarray
    anomalous: np.ndarray


@cache
def skab():
    runs = []
    for path in sorted((DATA / "skab").glob("*/*.csv")):
        table = read_table(path)
        runs.append(Run(path.parent.name, table.numbers(table.names[1:-2]), table.column("anomaly").numbers > 0))
    return runs


@cache
def tennessee(name):
    table = read_table(DATA / "tennessee_eastman" / f"{name}.dat")
    table = table.transposed() if name == "d00" else table
    return table.numbers(table.names)


def tennessee_faults():
    return sorted(path.stem for path in (DATA / "tennessee_eastman").glob("*_te.dat") if path.stem != "d00_te")


@cache
def tclab(name):
    return read_table(DATA / "tclab" / "dowling" / name).numbers(["T1", "T2", "Q1"])


def healthy_pairs():
    """For each set: (rows to fit on, later healthy rows), with at least 100 of the latter."""
    before_fault = [(run.rows, int(run.anomalous.argmax())) for run in skab()]
    split = SKAB_TRAINING_ROWS
    return {
        "SKAB": [(rows[:split], rows[split:end]) for rows, end in before_fault if end >= split + 100],
        "Tennessee Eastman": [(tennessee("d00"), tennessee("d00_te"))],
        "TCLab": [(tclab(TCLAB_SINE), tclab(TCLAB_SINE_AGAIN))],
    }


def fit(rows):
    return Monitor.fit([rows], [f"s{index}" for index in range(rows.shape[1])])


def scores(monitor, rows):
    return np.array([verdict.score[0] for verdict in monitor.follow(rows)])


PCA_COMPONENTS = (9, 15, 31)  # 31 hold 90% of the variance


def skab_alarms(runs, first_row=0):
    """Alarms and labels over the test rows of each run, end to end."""
    split = SKAB_TRAINING_ROWS
    alarms = [scores(fit(run.rows[first_row:split]), run.rows[split:]) > 1 for run in runs]
    return np.concatenate(alarms), np.concatenate([run.anomalous[split:] for run in runs])


def rates(alarms, anomalous):
    """F1, false-alarm rate and missed-alarm rate."""
    f1 = 2 * (alarms & anomalous).sum() / (alarms.sum() + anomalous.sum())
    return f1, alarms[~anomalous].mean(), (~alarms[anomalous]).mean()


def pca_scorer(normal, components):
    """The larger of T² and Q, each over its 99th percentile on the healthy test run, which favours PCA."""
    mean, spread = normal.mean(axis=0), normal.std(axis=0)
    _, strengths, axes = np.linalg.svd((normal - mean) / spread, full_matrices=False)

    def t2_and_q(rows):
        along = (rows - mean) / spread @ axes.T
        t2 = np.square(along[:, :components] / strengths[:components]).sum(axis=1)
        return np.column_stack([t2, np.square(along[:, components:]).sum(axis=1)])

    limits = np.quantile(t2_and_q(tennessee("d00_te")), 0.99, axis=0)
    return lambda rows: (t2_and_q(rows) / limits).max(axis=1)


LAGS = 1, 2, 4  # earlier rows beside each row


def lagged_mahalanobis(normal, lags):
    """Of each row together with the `lags` before it. A log's first row fills in at its start."""

    def stacked(rows):
        return np.hstack([rows[np.maximum(np.arange(len(rows)) - lag, 0)] for lag in range(lags + 1)])

    fitted = stacked(normal)[lags:]
    mean, spread = fitted.mean(axis=0), np.maximum(fitted.std(axis=0), 1e-12)
    standard = (fitted - mean) / spread
    whitener = np.linalg.inv(np.linalg.cholesky(standard.T @ standard / len(standard) + 1e-6 * np.eye(len(mean)))).T
    return lambda rows: np.linalg.norm((stacked(rows) - mean) / spread @ whitener, axis=1)


def tennessee_detection(scorer, threshold):
    return np.array(
        [(scorer(tennessee(name))[TENNESSEE_FAULT_START:] > threshold).mean() for name in tennessee_faults()]
    )


def tennessee_comparison(false_alarms=None):
    """The false-alarm rate, and each fault's detection by the monitor and by the best PCA for that fault.

    With no rate given, the monitor keeps its own threshold and PCA gets the rate that results.
    """
    monitor, healthy = fit(tennessee("d00")), tennessee("d00_te")
    quiet = scores(monitor, healthy)
    threshold = 1 if false_alarms is None else np.quantile(quiet, 1 - false_alarms)
    rate = (quiet > threshold).mean()
    scorers = [pca_scorer(tennessee("d00"), components) for components in PCA_COMPONENTS]
    pca = [tennessee_detection(scorer, np.quantile(scorer(healthy), 1 - rate)) for scorer in scorers]
    return rate, tennessee_detection(lambda rows: scores(monitor, rows), threshold), np.max(pca, axis=0)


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


def process(count, seed):
    """Two sensors on one flow, and two signals of their own, in uneven units."""
    noise = np.random.default_rng(seed).normal(size=(count, 4))
    flow = 50 + 5 * noise[:, 0]
    return np.column_stack([flow, 2 * flow + 0.5 * noise[:, 1], 1e6 + 300 * noise[:, 2], 1e-3 * noise[:, 3]])


def first_sight(monitor, states):
    states = np.array(states, dtype=float)
    return monitor.score(states, np.zeros((len(states), monitor.memory_size), np.float32))


def last_verdict(monitor, rows):
    *_, verdict = monitor.follow(rows)
    return verdict
