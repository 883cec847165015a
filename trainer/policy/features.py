"""Fitted features. Training runs the very graph that goes into the bundle, so nothing can differ in serving."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bumpless.arrays import Floats, Floats32
from bumpless.bundle.actor import open_session
from bumpless.bundle.builder import Graph
from bumpless.control.monitor import Monitor
from bumpless.control.monitor.parts import decode
from bumpless.plant import Plant
from bumpless.trainer.encoding import OneHot

Rows = NDArray[np.intp]

ROWS_AT_ONCE = 4_096
PENALTY_FROM, PENALTY_TO = 0.8, 2.8  # of the monitor's score: from a little before the service would hand over

HIGHEST = 3.0  # beyond this a state is simply unknown, and the policy would never be asked about it


@dataclass(frozen=True)
class LagWindow:
    """A device's latest readings, kept in the graph's `memory`, as one row of a table for an estimator.

    The memory is a 1 once there is a history, then the earlier readings, newest first. With none, it has been steady.
    """

    columns: tuple[int, ...]  # of the numeric signals that it reads
    categories: OneHot  # only their present values are read
    earlier: int  # how many readings it keeps

    @property
    def memory_size(self) -> int:
        kept = self.earlier * len(self.columns)
        return kept and 1 + kept

    @property
    def width(self) -> int:
        return (1 + self.earlier) * len(self.columns) + len(self.categories)

    def memory_at(self, states: Floats, rows: Rows, starts: Rows | int = 0) -> Floats32:
        """What the graph would remember at these rows, having run from the `starts` of their episodes."""
        if not self.memory_size:
            return np.zeros((len(rows), 0), np.float32)
        before = [states[np.maximum(rows - lag, starts)][:, self.columns] for lag in range(1, self.earlier + 1)]
        return np.column_stack([rows > starts, *before]).astype(np.float32)

    def add_to(self, graph: Graph) -> str:
        """The row: the readings, how far each earlier one lies from them, and the categories. Sets `next_memory`."""
        parts = [graph.columns("now", "state", self.columns)]
        if self.memory_size:
            kept = self.memory_size - 1
            graph.add("steady", "Tile", "now", [1, self.earlier])
            graph.add("has_history", "Greater", graph.columns("flag", "memory", [0]), 0.5)
            graph.add("past", "Where", "has_history", graph.columns("kept", "memory", range(1, 1 + kept)), "steady")
            parts.append(graph.add("changes", "Sub", "past", "steady"))
            graph.columns("shifted", graph.add("all", "Concat", "now", "past", axis=1), range(kept))
            graph.add("next_memory", "Pad", "shifted", [0, 1, 0, 0], 1.0)
        if self.categories:
            parts.append(self.categories.add_to(graph, "categories"))
        return graph.add("row", "Concat", *parts, axis=1)


class Skill(NamedTuple):
    """An estimator's error on rows that it was not fitted on, beside that of a naive guess."""

    feature: str
    error: float
    guess: str
    guess_error: float


class FeatureGraph:
    """A graph from `state`, and perhaps `memory`, to some columns."""

    def __init__(self, graph: Graph, columns: Sequence[str], width: int, signals: int, memory_size: int = 0) -> None:
        graph.add("table", "Concat", *columns, axis=1)
        self.width, self.memory_size = width, memory_size
        inputs, outputs = {"state": signals}, {"table": width}
        if memory_size:
            inputs["memory"] = outputs["next_memory"] = memory_size
        self.model = graph.model(inputs, outputs)
        self._session = open_session(self.model)

    def __call__(self, state: Floats, memory: Floats32) -> tuple[Floats32, Floats32]:
        feed = {"state": state.astype(np.float32)}
        if not self.memory_size:
            return self._session.run(None, feed)[0], memory
        table, memory = self._session.run(None, feed | {"memory": np.ascontiguousarray(memory)})
        return table, memory


class Features:
    """`table` gives the features called `names`. `score` gives the monitor's, which costs `weight` where it is high."""

    def __init__(
        self,
        names: Sequence[str],
        table: FeatureGraph | None,
        window: LagWindow,
        skills: Sequence[Skill],
        monitor: Monitor | None,
        score: FeatureGraph | None,
        weight: float,
    ) -> None:
        self.names, self.table, self.skills, self.monitor = names, table, skills, monitor
        self._window, self._score, self._weight = window, score, weight

    def along(self, states: Floats) -> Floats32:
        """For each state of an episode, as if it had been played from its first."""
        assert self.table
        blocks = np.split(np.arange(len(states)), range(ROWS_AT_ONCE, len(states), ROWS_AT_ONCE))
        return np.concatenate([self.table(states[rows], self._window.memory_at(states, rows))[0] for rows in blocks])

    def penalty(self, states: Floats) -> Floats:
        """For arriving in each state."""
        if not (self._score and self._weight):
            return np.zeros(len(states))
        blocks = np.split(states, range(ROWS_AT_ONCE, len(states), ROWS_AT_ONCE))
        scores = np.concatenate([self._score(block, np.zeros(0, np.float32))[0][:, 0] for block in blocks])
        penalty: Floats = self._weight * (np.clip(scores, PENALTY_FROM, PENALTY_TO, dtype=np.float64) - PENALTY_FROM)
        return penalty

    def describe(self) -> dict[str, Any]:
        """For the manifest."""
        return {"names": list(self.names), "held_out": [skill._asdict() for skill in self.skills]}

    def lines(self) -> list[str]:
        return [
            f"Feature `{feature}`: held-out error {error:.3g}, against {guess_error:.3g} for {guess}."
            + (" It tells the policy nothing." if error >= guess_error else "")
            for feature, error, guess, guess_error in self.skills
        ]


def add_score(graph: Graph, monitor: Monitor, plant: Plant) -> str:
    """The monitor's score of a state by itself, which a policy can steer clear of. Its other checks are of sensors."""
    parts, wide = decode(monitor.to_json()), "state"
    if categories := OneHot.of(plant):
        # The monitor has a column for each value, in the place of its signal.
        categories.add_to(graph, "anomaly.categories")
        signal_of = np.array([*range(len(plant.signals)), *categories.columns])
        order = [each for each in signal_of.argsort(kind="stable") if each not in categories.columns]
        graph.add("anomaly.both", "Concat", "state", "anomaly.categories", axis=1)
        wide = graph.columns("anomaly.wide", "anomaly.both", order)

    centres = parts.states.centres
    whiteners = np.linalg.inv(np.linalg.cholesky(parts.states.covariances)).mT
    graph.add("anomaly.centred", "Sub", wide, parts.mean)
    graph.add("anomaly.standard", "Div", "anomaly.centred", parts.scale)
    offsets = -np.vecmat(centres, whiteners).ravel()
    graph.add("anomaly.white", "Gemm", "anomaly.standard", np.hstack(list(whiteners)), offsets)
    graph.add("anomaly.by_region", "Reshape", "anomaly.white", [0, *centres.shape])
    graph.add("anomaly.distances", "ReduceL2", "anomaly.by_region", axes=[2], keepdims=0)
    graph.add("anomaly.nearest", "ReduceMin", "anomaly.distances", axes=[1])
    return graph.add("anomaly.score", "Min", "anomaly.nearest", HIGHEST)


def fit_monitor(plant: Plant, episodes: Sequence[Floats]) -> Monitor:
    """Shuffled, so that whichever part the monitor holds out to set its threshold has episodes of every kind."""
    order = np.random.default_rng(0).permutation(len(episodes))
    return Monitor.fit([episodes[index] for index in order], plant.signals, plant.categories)
