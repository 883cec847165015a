"""The shipped coil under its PI, as a building's historian would export it."""

import csv
from collections.abc import Iterator
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np

from bumpless.control.controller import Controller
from bumpless.control.types import Inputs
from bumpless.simulators.coil import DAY, FAN_ON, Coil, shipped_plant

HEADER = "Timestamp", "supply (°C)", "target (°C)", "outdoor (°C)", "fan", "valve (%)"
FIRST_DAY = datetime(2026, 1, 5)
LOST_SHARE, OUTAGE_SHARE, OUTAGE_MINUTES = 0.0005, 0.0001, 25  # of the rows: with one reading lost; before a gap


def write_export(path: Path, days: int, seed: int, coil: Coil | None = None) -> int:
    """Returns the number of rows."""
    rows = list(_rows(coil or Coil(), days, seed))
    with path.open("x", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([HEADER, *rows])
    return len(rows)


def _rows(coil: Coil, days: int, seed: int) -> Iterator[list[str]]:
    controller, rng = Controller(shipped_plant()), np.random.default_rng([seed, 1])
    state, memory, silent_until = coil.reset(seed=seed)[0], controller.fresh_memory(), 0
    for _ in range(days * DAY):
        decisions, memory = controller.decide(Inputs(state[None]), memory)
        (supply, target, outdoor, fan), valve = state, decisions.action[0]
        if rng.random() < OUTAGE_SHARE:
            silent_until = coil.minute + OUTAGE_MINUTES
        if coil.minute >= silent_until:
            yield [
                f"{FIRST_DAY + timedelta(minutes=coil.minute):%Y-%m-%d %H:%M:%S}",
                f"{supply:.2f}",
                f"{target:.1f}",
                "Comm Fail" if rng.random() < LOST_SHARE else f"{outdoor:.1f}",
                "On" if fan == FAN_ON else "Off",
                f"{valve[0]:.1f}",
            ]
        state = coil.step(valve)[0]
