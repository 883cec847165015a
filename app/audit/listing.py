"""Decisions one by one: as columns, as points and as CSV."""

import csv
import io
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from bumpless.app.audit.result import Answer, Answers, Columns, Grid, Point, Values
from bumpless.app.audit.subject import Decided
from bumpless.arrays import Floats
from bumpless.control.types import SOURCES, Decisions
from bumpless.plant import Plant
from bumpless.spreadsheet import as_text


def as_grid(plant: Plant, chunks: Sequence[Decided]) -> Grid:
    own, others = [chunk.own for chunk in chunks], [chunk.against for chunk in chunks if chunk.against]
    return Grid(
        **dict(_answers(plant, own)),
        state=_states(plant, np.concatenate([chunk.states for chunk in chunks])),
        anomaly=_finite(np.concatenate([each.anomaly for each in own])),
        envelope=np.concatenate([chunk.enveloped.any(axis=1) for chunk in chunks]).tolist(),
        # Every state here has no history, so that reason would say nothing.
        reasons=[[reason for reason in row if reason != "no_history"] for each in own for row in each.reasons.lists()],
        against=_answers(plant, others) if others else None,
    )


def points(grid: Grid, scores: Sequence[float]) -> list[Point]:
    return [
        Point(
            **dict(_answer(grid, row)),
            score=score,
            state={name: values[row] for name, values in grid.state.items()},
            anomaly=grid.anomaly[row],
            reasons=grid.reasons[row],
            against=_answer(grid.against, row) if grid.against else None,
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
        name: list(map(signal.shown, column.tolist())) if signal.values else _finite(column)
        for (name, signal), column in zip(plant.state.items(), states.T, strict=True)
    }


def _cell(value: float | str | None) -> float | str | None:
    return as_text(value) if isinstance(value, str) else value


def _finite(values: Floats) -> list[float | None]:
    cells: list[float | None] = values.tolist()
    for row in np.flatnonzero(~np.isfinite(values)).tolist():
        cells[row] = None
    return cells


def _answer(answers: Answers, row: int) -> Answer:
    return Answer(proposed=_row(answers.proposed, row), action=_row(answers.action, row), source=answers.source[row])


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
