"""From rows of the log to what each decision scored."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import UTC
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Row

from bumpless.app.database.connection import transaction
from bumpless.app.decisions import memory
from bumpless.app.decisions.ids import ms_of
from bumpless.app.decisions.queries import SCAN_ROWS, logged_inputs, rows_of
from bumpless.app.decisions.table import plain_id
from bumpless.app.rollout.reader import NO_EVIDENCE, any_of
from bumpless.app.scorecard.views import FigureName
from bumpless.app.store import Store
from bumpless.arrays import Flags, Floats
from bumpless.control.controller import Controller
from bumpless.control.screen import Screen
from bumpless.plant import Plant

FALLBACK = ""  # in place of a version
Texts = NDArray[np.object_]


class Column(NamedTuple):
    name: FigureName
    of: str | None = None
    unit: str = ""


def columns_of(plant: Plant) -> list[Column]:
    actions = plant.action.items()
    return [
        *(Column("error", name, plant.state[name].unit) for name in plant.controlled),
        *(Column("travel", name, f"{action.unit}/h" if action.unit else "per h") for name, action in actions),
        *(Column("effort", name, action.unit) for name, action in actions),
        Column("reward"),
        Column("time_in_control"),
    ]


class Scores(NamedTuple):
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

    def take(self, rows: Flags) -> Self:
        parts: list[Any] = [part[rows] for part in self]
        return type(self)(*parts)


def read(
    url: str, store: Store, columns: Sequence[Column], weights: Mapping[str, float], other_scales: Collection[str]
) -> Scores | None:
    """`other_scales` are the plant files under which the numbers meant something else."""
    parts = [
        _scored(rows, store.controller(plant_hash, None), columns, weights)
        for plant_hash, rows in _counted(url, sorted(weights))
        if plant_hash not in other_scales
    ]
    return Scores(*map(np.concatenate, zip(*parts, strict=True))) if parts else None


def _counted(url: str, ids: Sequence[str]) -> Iterator[tuple[str, list[Row[Any]]]]:
    for start in range(0, len(ids), SCAN_ROWS):
        by_file = defaultdict(list)
        with transaction(url) as connection:
            for row in rows_of(connection, ids[start : start + SCAN_ROWS]):
                if row.mode in ("auto", "fallback") and not any_of(NO_EVIDENCE, row.reasons):
                    by_file[row.plant_hash].append(row)
        yield from by_file.items()


def _scored(
    rows: Sequence[Row[Any]], controller: Controller, columns: Sequence[Column], weights: Mapping[str, float]
) -> Scores:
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
    return Scores(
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
