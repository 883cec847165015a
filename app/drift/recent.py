"""The recent operation of a sample of a plant's devices, from the decision log. Runs in the database process."""

import heapq
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

import numpy as np
from sqlalchemy import Connection, Row

from bumpless.app.decisions.filters import Filter
from bumpless.app.decisions.logged import logged_inputs
from bumpless.app.decisions.queries import rows_of
from bumpless.app.decisions.search import find_ids
from bumpless.app.rollout.rollout import place
from bumpless.app.store import Store
from bumpless.arrays import Floats
from bumpless.control.reading import is_good, max_age
from bumpless.drift import Operation, Reference
from bumpless.plant import Plant

LATEST = 1_000  # decisions of the plant, whose devices are sampled
DEVICES = 16
WINDOW = 256  # decisions of each
JITTER = 0.25  # of a period; after a longer or shorter wait, the state's move says nothing

Rows = Sequence[Row[Any]]


def latest_ids(connection: Connection, most: int, plant: str, device: str | None = None) -> list[str]:
    return find_ids(connection, Filter(plant=plant, device=device), most, newest_first=True)


def sample(connection: Connection, plant: str) -> Iterator[Rows]:
    """Each device's rows, oldest first. One device at a time, since a wide plant's rows are large."""
    heard = {row.device for row in rows_of(connection, latest_ids(connection, LATEST, plant))}
    devices = heapq.nsmallest(DEVICES, heard, key=lambda device: place("drift", device))
    return (rows_of(connection, latest_ids(connection, WINDOW, plant, device)[::-1]) for device in devices)


def to_operation(rows: Rows, store: Store, reference: Reference, period_s: float) -> Operation:
    """In the reference's order. A request is read by the plant file that it was sent under."""
    runs = groupby(rows, key=lambda row: row.plant_hash)
    parts = [_read(list(run), store.plant(plant_hash), reference) for plant_hash, run in runs]
    states, sent, applied = (np.concatenate(part) for part in zip(*parts, strict=True))
    # Where the next request says what the actuator really did, that counts.
    sent[:-1] = np.where(np.isfinite(applied[1:]), applied[1:], sent[:-1])
    rewards = np.array([row.reward if row.source == "policy" else None for row in rows], float)
    follows = np.abs(np.array([row.elapsed_s for row in rows]) - period_s) <= JITTER * period_s
    return Operation(states, sent, rewards, follows)


def _read(rows: Rows, plant: Plant, reference: Reference) -> tuple[Floats, Floats, Floats]:
    """The good readings, the actions sent, and where the actuators were."""
    inputs = logged_inputs(plant, rows)
    low, high = np.array([signal.range for signal in plant.state.values()]).T
    max_age_s = np.array([max_age(signal) for signal in plant.state.values()])
    good = is_good(inputs.state, low, high, inputs.age_s, max_age_s)
    sent = np.array([[row.action[name] for name in plant.actions] for row in rows])
    applied = np.full(sent.shape, np.nan) if inputs.applied is None else inputs.applied
    return (
        _by_name(np.where(good, inputs.state, np.nan), plant.signals, reference.signals),
        _by_name(sent, plant.actions, reference.actions),
        _by_name(applied, plant.actions, reference.actions),
    )


def _by_name(table: Floats, names: Sequence[str], wanted: Sequence[str]) -> Floats:
    """A column that the table lacks is NaN."""
    positions = {name: position for position, name in enumerate(names)}
    return np.column_stack([table, np.full(len(table), np.nan)])[:, [positions.get(name, -1) for name in wanted]]
