"""Chooses the decisions that a scorecard reads, so that its cost does not grow with the log, and scores each.

A small log is read whole. Otherwise each phase of the rollouts gets a share, so that a brief trial is not lost in a
long reign, and a long phase is read in runs: a few blocks of one device at a time, spread over devices and time.
"""

import math
import random
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from datetime import UTC
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection, Row

from bumpless.app.database.connection import transaction
from bumpless.app.decisions import memory
from bumpless.app.decisions.filters import Filter
from bumpless.app.decisions.ids import first_id, first_id_at, ms_of
from bumpless.app.decisions.queries import SCAN_ROWS, logged_inputs, rows_of
from bumpless.app.decisions.search import LAST_ID, Search
from bumpless.app.decisions.table import plain_id
from bumpless.app.rollout.reader import NO_EVIDENCE, any_of
from bumpless.app.scorecard.views import DeviceSample, FigureName
from bumpless.app.store import Store
from bumpless.arrays import Flags, Floats
from bumpless.control.controller import Controller
from bumpless.control.screen import Screen
from bumpless.plant import Plant

MOST_ROWS, MOST_READINGS = 60_000, 2_000_000
LEAST_FOR_A_PHASE = 500
MOST_RUNS, MOST_IDS = 1000, 500_000
ROWS_OF_A_BLOCK = 24  # a longer block is thinned out
BLOCKS_OF_A_RUN = {"time": 6, "device": 2}

FALLBACK = ""  # in place of a version
Texts = NDArray[np.object_]
Key = TypeVar("Key")


def choose(
    connection: Connection, wanted: Filter, plant: Plant, starts: Sequence[float], fleet: DeviceSample
) -> dict[str, float]:
    """Ids, each with the number of decisions that it stands for. `starts` are the phases', by the log's clock."""
    budget, search = min(MOST_ROWS, MOST_READINGS // len(plant.signals)), Search(connection, wanted)
    if len(ids := search.ids(budget + 1, newest_first=False)) <= budget:
        return dict.fromkeys(ids, 1.0)
    if not fleet.size:  # a new data folder knows none
        heard = sorted({row.device for row in rows_of(connection, ids[-MOST_RUNS:])})
        fleet = DeviceSample(heard, len(heard))

    chosen: dict[str, float] = {}
    ends = [*map(first_id_at, starts), LAST_ID]
    lasts = (search.ids(1, newest_first=True, after=a, before=b) for a, b in pairwise(ends))
    phases = [(after, last[0]) for after, last in zip(ends, lasts, strict=False) if last]
    phases.sort(key=lambda phase: ms_of(phase[1]) - ms_of(phase[0]))  # what the short ones leave goes to the long
    for number, (after, last) in enumerate(phases):
        share = max((budget - len(chosen)) // (len(phases) - number), LEAST_FOR_A_PHASE)
        ids = search.ids(share + 1, newest_first=False, after=after, before=_next(last))
        if len(ids) <= share:
            chosen |= dict.fromkeys(ids, 1.0)
        else:
            chosen.update(_runs(search, plant, fleet, ms_of(ids[0]), ms_of(last) + 1, share))
    return chosen


def _runs(
    search: Search, plant: Plant, fleet: DeviceSample, start_ms: int, end_ms: int, budget: int
) -> Iterator[tuple[str, float]]:
    """Each device's time is cut into equal stretches, and a run begins at a random moment of each."""
    blocks, rng = BLOCKS_OF_A_RUN[plant.rollout.by], random.Random(0)
    block_rows = max(math.ceil(plant.rollout.block_length_s(plant.period_s) / plant.period_s), ROWS_OF_A_BLOCK)
    length, stride = blocks * block_rows, block_rows // ROWS_OF_A_BLOCK
    runs = max(min(budget * stride // length, MOST_RUNS, MOST_IDS // length), 1)
    devices = fleet.some[:runs]
    stretches = runs // len(devices)
    edges = [start_ms + (end_ms - start_ms) * number // stretches for number in range(stretches + 1)]
    for device in devices:
        own = partial(search.ids, newest_first=False, device=device)
        for low, high in pairwise(dict.fromkeys(edges)):
            start = rng.randrange(low, high)
            ids = own(length, after=first_id(start), before=first_id(high))
            covered = ms_of(ids[-1]) + 1 - start if len(ids) == length else high - start
            if rest := length - len(ids):  # it goes on from the start of the stretch
                more = own(rest, after=first_id(low), before=first_id(start))
                covered += ms_of(more[-1]) + 1 - low if len(more) == rest else start - low
                ids += more
            weight = stride * (high - low) / covered * fleet.size / len(devices)
            yield from ((each, weight) for each in ids[rng.randrange(stride) :: stride])


def _next(decision_id: str) -> str:
    return f"{int(decision_id, 16) + 1:032x}"


class FigureColumn(NamedTuple):
    name: FigureName
    of: str | None = None
    unit: str = ""


def columns_of(plant: Plant) -> list[FigureColumn]:
    actions = plant.action.items()
    return [
        *(FigureColumn("error", name, plant.state[name].unit) for name in plant.controlled),
        *(FigureColumn("travel", name, f"{action.unit}/h" if action.unit else "per h") for name, action in actions),
        *(FigureColumn("effort", name, action.unit) for name, action in actions),
        FigureColumn("reward"),
        FigureColumn("time_in_control"),
    ]


class DecisionScores(NamedTuple):
    """A row for each counted decision."""

    version: Texts
    plant_hash: Texts
    device: Texts
    unit: Texts  # its group, or itself
    auto: Flags
    logged: Floats  # by the log's clock
    time: Floats
    clock: Floats
    weight: Floats
    hours: Floats
    values: Floats  # as `columns_of`; NaN where there is none

    def take(self, rows: Flags | list[int]) -> Self:
        parts: list[Any] = [part[rows] for part in self]
        return type(self)(*parts)

    def split(self, keys: Iterable[Key]) -> Iterator[tuple[Key, Self]]:
        """By a key for each row, in the order in which the keys first come."""
        rows = defaultdict(list)
        for row, key in enumerate(keys):
            rows[key].append(row)
        return ((key, self.take(own)) for key, own in rows.items())


def read(
    url: str, store: Store, columns: Sequence[FigureColumn], weights: Mapping[str, float], other_scales: Collection[str]
) -> DecisionScores | None:
    """`other_scales` are the plant files under which the numbers meant something else."""
    parts = [
        _scored(rows, store.controller(plant_hash, None), columns, weights)
        for plant_hash, rows in _counted(url, sorted(weights))
        if plant_hash not in other_scales
    ]
    return DecisionScores(*map(np.concatenate, zip(*parts, strict=True))) if parts else None


def _counted(url: str, ids: Sequence[str]) -> Iterator[tuple[str, list[Row[Any]]]]:
    for start in range(0, len(ids), SCAN_ROWS):
        by_file = defaultdict(list)
        with transaction(url) as connection:
            for row in rows_of(connection, ids[start : start + SCAN_ROWS]):
                if row.mode in ("auto", "fallback") and not any_of(NO_EVIDENCE, row.reasons):
                    by_file[row.plant_hash].append(row)
        yield from by_file.items()


def _scored(
    rows: Sequence[Row[Any]], controller: Controller, columns: Sequence[FigureColumn], weights: Mapping[str, float]
) -> DecisionScores:
    """A row holds the action before its own, so a sample needs no neighbours."""
    plant, ids, auto = controller.plant, list(map(plain_id, rows)), np.array([row.mode == "auto" for row in rows])
    readings, hours = Screen(plant).measured(logged_inputs(plant, rows)), plant.period_s / 3600
    sent = np.array([[action[name] for name in plant.actions] for action in (row.action for row in rows)])
    before = memory.unpack(controller, [row.memory for row in rows], [b""] * len(rows)).action

    found: dict[tuple[FigureName, str | None], Any] = {
        ("reward", None): np.array([None if row.not_applied else row.reward for row in rows], float),
        ("time_in_control", None): np.array([row.source == "policy" for row in rows], float),
    }
    for name in plant.controlled:
        target = plant.target_of(name)
        found["error", name] = np.abs(readings[name] - (readings[target] if isinstance(target, str) else target or 0.0))
    for place, name in enumerate(plant.actions):
        found["travel", name] = np.abs(sent[:, place] - before[:, place]) / hours
        found["effort", name] = np.abs(sent[:, place])
    lacking = np.full(len(rows), np.nan)
    return DecisionScores(
        version=np.where(auto, np.array([row.version or FALLBACK for row in rows], object), FALLBACK),
        plant_hash=np.full(len(rows), rows[0].plant_hash, object),
        device=np.array([row.device for row in rows], object),
        unit=np.array([row.device_group or row.device for row in rows], object),
        auto=auto,
        logged=np.array([ms_of(each) / 1000 for each in ids]),
        time=np.array([row.time.replace(tzinfo=UTC).timestamp() for row in rows]),
        clock=np.array([row.clock for row in rows]),
        weight=np.array([weights[each] for each in ids]),
        hours=np.full(len(rows), hours),
        values=np.column_stack([found.get(column[:2], lacking) for column in columns]).clip(-1e100, 1e100),
    )
