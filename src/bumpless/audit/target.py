"""What is audited, and its decisions one by one: the code of `/act`, run for devices with no history."""

import csv
import io
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Final, Literal

import numpy as np

from bumpless.arrays import Flags, Floats
from bumpless.audit.result import Answers, Columns, Grid, Point, StateResult, Values
from bumpless.audit.states import examples_of, wobble
from bumpless.bundle import Bundle
from bumpless.control.controller import Controller
from bumpless.control.types import SOURCES, Decisions, Inputs
from bumpless.plant import Plant
from bumpless.text import as_text

FALLBACK: Final = "fallback"
MOST_ROWS, MOST_CELLS = 4096, 1_000_000  # decided at once
Against = Bundle | Literal["fallback"] | None


@dataclass(frozen=True)
class Decided:
    states: Floats
    own: Decisions
    against: Decisions | None
    enveloped: Flags  # the actions that the envelope changed by more than rounding


class AuditTarget:
    """A version on its plant, and what it is compared with. With no version, the fallback does the proposing."""

    def __init__(self, plant: Plant, bundle: Bundle | None, against: Against = None) -> None:
        self.plant, self.bundle, self.against = plant, bundle, against
        self.bundles = [each for each in (bundle, against) if isinstance(each, Bundle)]
        self.examples = examples_of(bundle.manifest if bundle else None)
        self.against_name = against.version if isinstance(against, Bundle) else against
        self.low, self.high = np.array([(action.min, action.max) for action in plant.action.values()]).T
        self._wobble = np.array([wobble(action) for action in plant.action.values()])
        self._rounding = self._wobble + [(action.resolution or 0) / 2 for action in plant.action.values()]
        self._own = Controller(plant, bundle)
        self._other = Controller(plant, against if isinstance(against, Bundle) else None) if against else None
        is_bounded = any(action.max_correction for action in plant.action.values())
        based = [each for each in self.bundles if is_bounded or "fallback" in each.actor.inputs]
        self.needs_base, self.has_base = bool(based), any(each is bundle for each in based)
        remembered = sum(each.learned_memory_size for each in (self._own, self._other) if each)
        self.rows_at_once = min(MOST_ROWS, MOST_CELLS // (len(plant.signals) + len(plant.actions) + remembered))

    @cached_property
    def _unwatched(self) -> Controller:
        return Controller(self.plant, self.bundle and replace(self.bundle, monitor=None))

    def decide(self, states: Floats) -> Decided:
        own = self._decide(self._own, states)
        changed = ~(np.abs(own.action - own.wanted) <= self._rounding)
        enveloped = changed & own.reasons.any_of("bound", "interlock")[:, None]
        held_to_base = own.reasons.any_of("correction_limit")[:, None]
        enveloped |= held_to_base & (np.abs(own.wanted - own.proposed) > self._wobble)
        return Decided(states, own, self._decide(self._other, states) if self._other else None, enveloped)

    def propose(self, states: Floats) -> Floats:
        """The monitor, which costs most, bears on a proposal only where it fills in a reading."""
        controller = self._own if np.isnan(states).any() else self._unwatched
        chunks = np.split(states, range(self.rows_at_once, len(states), self.rows_at_once))
        return np.concatenate([self._decide(controller, chunk).proposed for chunk in chunks])

    def _decide(self, controller: Controller, states: Floats) -> Decisions:
        """With no `baseline`, a policy that needs a base would never act."""
        baseline = np.tile((self.low + self.high) / 2, (len(states), 1)) if self.needs_base else None
        decisions, _ = controller.decide(Inputs(states, baseline=baseline), controller.fresh_memory(len(states)))
        proposed = decisions.proposed if controller.version else decisions.wanted
        return replace(decisions, proposed=np.where(np.isfinite(proposed), proposed, np.nan))


def as_grid(plant: Plant, chunks: Sequence[Decided]) -> Grid:
    own, others = [chunk.own for chunk in chunks], [chunk.against for chunk in chunks if chunk.against]
    bases = [each.base for each in own if each.base is not None]
    return Grid(
        **dict(_answers(plant, own)),
        state=_states(plant, np.concatenate([chunk.states for chunk in chunks])),
        anomaly=_finite(np.concatenate([each.anomaly for each in own])),
        envelope=np.concatenate([chunk.enveloped.any(axis=1) for chunk in chunks]).tolist(),
        # Every state here has no history, so that reason would say nothing.
        reasons=[[reason for reason in row if reason != "no_history"] for each in own for row in each.reasons.lists()],
        base=_columns(plant.actions, bases) if bases else None,
        against=_answers(plant, others) if others else None,
    )


def points(grid: Grid, scores: Sequence[float], leading: Sequence[list[str]]) -> list[Point]:
    return [
        Point(
            **dict(_answer(grid, row)),
            score=score,
            state={name: values[row] for name, values in grid.state.items()},
            anomaly=grid.anomaly[row],
            reasons=grid.reasons[row],
            against=_answer(grid.against, row) if grid.against else None,
            leading=leading[row],
        )
        for row, score in enumerate(scores)
    ]


def as_csv(grid: Grid) -> str:
    """A column is headed by its path in the JSON, so no name from the plant file can start a spreadsheet formula."""
    columns: dict[str, Iterable[Any]] = {
        **{f"state.{name}": map(_cell, values) for name, values in grid.state.items()},
        **_answer_columns("", grid),
        "anomaly": grid.anomaly,
        "envelope": map(int, grid.envelope),
        "reasons": map(" ".join, grid.reasons),
        **(_answer_columns("against.", grid.against) if grid.against else {}),
        **_headed("base.", grid.base or {}),
    }
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(columns)
    writer.writerows(zip(*columns.values(), strict=True))
    return text.getvalue()


def _answers(plant: Plant, decisions: Sequence[Decisions]) -> Answers:
    return Answers(
        proposed=_columns(plant.actions, [each.proposed for each in decisions]),
        action=_columns(plant.actions, [each.action for each in decisions]),
        source=[SOURCES[code] for each in decisions for code in each.source.tolist()],
    )


def _columns(names: Sequence[str], tables: Sequence[Floats]) -> Columns:
    return {name: _finite(column) for name, column in zip(names, np.concatenate(tables).T, strict=True)}


def _states(plant: Plant, states: Floats) -> dict[str, list[Any]]:
    return {
        name: signal.shown_column(column.tolist())
        for (name, signal), column in zip(plant.state.items(), states.T, strict=True)
    }


def _cell(value: float | str | None) -> float | str | None:
    return as_text(value) if isinstance(value, str) else value


def _finite(values: Floats) -> list[float | None]:
    cells: list[float | None] = values.tolist()
    for row in np.flatnonzero(~np.isfinite(values)).tolist():
        cells[row] = None
    return cells


def _answer(answers: Answers, row: int) -> StateResult:
    return StateResult(
        proposed=_row(answers.proposed, row), action=_row(answers.action, row), source=answers.source[row]
    )


def _row(columns: Columns, row: int) -> Values:
    return {name: values[row] for name, values in columns.items()}


def _answer_columns(prefix: str, answers: Answers) -> dict[str, Iterable[Any]]:
    return {
        **_headed(f"{prefix}proposed.", answers.proposed),
        **_headed(f"{prefix}action.", answers.action),
        f"{prefix}source": answers.source,
    }


def _headed(prefix: str, columns: Columns) -> Columns:
    return {prefix + name: values for name, values in columns.items()}
