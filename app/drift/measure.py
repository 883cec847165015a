"""Measures a plant's drift from the recent decisions of a sample of its devices. Runs in a worker process.

Devices are judged one by one, since they often share their weather or their recipe, and two that drift opposite ways
must not cancel. The plant's score is the one that a quarter of them reach.
"""

import heapq
import math
import time
import zipfile
from collections.abc import Iterator, Sequence
from datetime import UTC
from functools import lru_cache
from itertools import groupby
from typing import Any

import numpy as np
from sqlalchemy import Connection, Row

from bumpless.app.database.connection import transaction
from bumpless.app.decisions.filters import Filter
from bumpless.app.decisions.queries import logged_inputs, rows_of
from bumpless.app.decisions.search import find_ids
from bumpless.app.drift.views import Drift, RewardDrift, SignalDrift
from bumpless.app.rollout.reader import NO_EVIDENCE, any_of, latest_arrival
from bumpless.app.rollout.stages import place
from bumpless.app.store import Store
from bumpless.arrays import Floats
from bumpless.control.screen import Screen
from bumpless.drift import Operation
from bumpless.drift.reference import FILE, Departure, Reference, SignalReference
from bumpless.drift.response import JITTER
from bumpless.plant import Plant

_last: dict[str, tuple[object, Drift]] = {}  # by plant: what a look rested on, and what it found

LATEST = 1_000  # decisions of the plant, whose devices are sampled
DEVICES = 16
WINDOW = 256  # decisions of each

Rows = Sequence[Row[Any]]

SHARE = 0.25


def look(url: str, store: Store, plant_hash: str, version: str, bundle_hash: str) -> tuple[Drift, float]:
    """The drift, and the processor time that finding it took."""
    plant, reference = store.plant(plant_hash), _reference(store, bundle_hash)
    if reference is None:
        return Drift(version=version, verdict="no_reference"), 0.0
    started, arrival = time.thread_time(), latest_arrival(url)
    with transaction(url) as connection:
        grounds = plant_hash, bundle_hash, latest_ids(connection, 1, plant.plant), arrival
        if plant.plant in _last and _last[plant.plant][0] == grounds:
            return _last[plant.plant][1], 0.0
        departures, times, roles = [], [], {name: signal.role for name, signal in plant.state.items()}
        for rows in filter(None, sample(connection, plant.plant)):
            departures.append(reference.compare(to_operation(rows, store, reference, plant.period_s), roles))
            times += [row.time for row in rows]

    drift = summarize(version, reference, departures)
    if times:
        drift.devices, drift.decisions, drift.until = len(departures), len(times), max(times).replace(tzinfo=UTC)
    _last[plant.plant] = grounds, drift
    return drift, time.thread_time() - started


@lru_cache(maxsize=16)
def _reference(store: Store, bundle_hash: str) -> Reference | None:
    """Straight from the zip, which was vetted. Opening the bundle would bring ONNX Runtime into this process."""
    with zipfile.ZipFile(store.folder / bundle_hash) as files:
        return Reference.from_json(files.read(FILE)) if FILE in files.namelist() else None


def latest_ids(connection: Connection, most: int, plant: str, device: str | None = None) -> list[str]:
    return find_ids(connection, Filter(plant=plant, device=device), most, newest_first=True)


def sample(connection: Connection, plant: str) -> Iterator[Rows]:
    """Each device's rows, oldest first. One device at a time, since a wide plant's rows are large."""
    ids = latest_ids(connection, LATEST, plant)
    slices = (rows_of(connection, ids[start : start + WINDOW]) for start in range(0, len(ids), WINDOW))
    heard = {row.device for rows in slices for row in rows}
    devices = heapq.nsmallest(DEVICES, heard, key=lambda device: place("drift", device))
    return (rows_of(connection, latest_ids(connection, WINDOW, plant, device)[::-1]) for device in devices)


def to_operation(rows: Rows, store: Store, reference: Reference, period_s: float) -> Operation:
    """In the reference's order. A request is read by the plant file that it was sent under."""
    runs = groupby(rows, key=lambda row: row.plant_hash)
    parts = [_read(list(run), store.plant(plant_hash), reference) for plant_hash, run in runs]
    states, sent, applied = (np.concatenate(part) for part in zip(*parts, strict=True))
    # Where the next request says what the actuator really did, that counts.
    sent[:-1] = np.where(np.isfinite(applied[1:]), applied[1:], sent[:-1])
    left_out = [any_of(NO_EVIDENCE, row.reasons) for row in rows]
    states[left_out] = sent[left_out] = np.nan
    rewards = np.array([row.reward if row.source == "policy" else None for row in rows], float)
    follows = np.abs(np.array([row.elapsed_s for row in rows]) - period_s) <= JITTER * period_s
    return Operation(states, sent, rewards, follows)


def _read(rows: Rows, plant: Plant, reference: Reference) -> tuple[Floats, Floats, Floats]:
    """The good readings, the actions sent, and where the actuators were."""
    inputs = logged_inputs(plant, rows)
    sent = np.array([[row.action[name] for name in plant.actions] for row in rows])
    applied = np.full(sent.shape, np.nan) if inputs.applied is None else inputs.applied
    return (
        _by_name(Screen(plant).measured(inputs).table, plant.signals, reference.signals),
        _by_name(sent, plant.actions, reference.actions),
        _by_name(applied, plant.actions, reference.actions),
    )


def _by_name(table: Floats, names: Sequence[str], wanted: Sequence[str]) -> Floats:
    """A column that the table lacks is NaN."""
    positions = {name: position for position, name in enumerate(names)}
    return np.column_stack([table, np.full(len(table), np.nan)])[:, [positions.get(name, -1) for name in wanted]]


def summarize(version: str, reference: Reference, departures: Sequence[Departure]) -> Drift:
    if not departures:
        return Drift(version=version, verdict="too_little_data")
    fleet = Departure(*map(np.array, zip(*departures, strict=True)))  # type: ignore[arg-type]
    signals = [_signal(measure, fleet, column) for column, measure in enumerate(reference.measures)]
    reward = None
    if reference.earnings:
        _, scored = _scored(np.array(fleet.reward_score))
        reward = RewardDrift(**scored, mean=_mean(np.array(fleet.reward)), training_mean=reference.earnings.mean)

    scores = [each.score for each in (*signals, reward) if each and each.score is not None]
    return Drift(
        version=version,
        verdict="too_little_data" if not scores else "drifted" if max(scores) > 1 else "steady",
        signals=signals,
        reward=reward,
    )


def _signal(measure: SignalReference, fleet: Departure, column: int) -> SignalDrift:
    """`outside` and `bias` are those of the device that gives the score."""
    by_range, by_response = fleet.range_score[:, column], fleet.response_score[:, column]
    device, scored = _scored(np.fmax(by_range, by_response))
    return SignalDrift(
        signal=measure.name,
        **scored,
        cause=None if scored["score"] is None else "response" if by_response[device] > by_range[device] else "range",
        mean=_mean(fleet.mean[:, column]) if measure.range else None,
        training_mean=measure.mean,
        training_range=measure.range,
        outside=_known(fleet.outside[device, column]),
        bias=_known(fleet.bias[device, column]),
    )


def _scored(scores: Floats) -> tuple[int, dict[str, Any]]:
    """The device that gives the plant's score, and the fields that tell of it."""
    judged = np.count_nonzero(~np.isnan(scores))
    device = int(np.argsort(-scores)[max(math.ceil(SHARE * judged) - 1, 0)])  # NaN sorts last
    return device, {"score": _known(scores[device]), "devices_drifted": np.count_nonzero(scores > 1)}


def _mean(values: Floats) -> float | None:
    known = values[np.isfinite(values)]
    return float(known.mean()) if known.size else None


def _known(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None
