"""The public data sets that the monitor is measured on, read unedited from ../shared/data."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bumpless.control.monitor import Monitor
from bumpless.tables import read_table

DATA = Path(__file__).parents[2] / "shared" / "data"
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


def print_table(header, rows):
    for cells in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(map(str, cells)), "|")
    print()
