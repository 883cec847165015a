"""Fitted features. Training runs the very graph that goes into the bundle, so nothing can differ in serving."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from bumpless.arrays import Floats, Floats32
from bumpless.bundle.actor import open_session
from bumpless.control.monitor import Monitor
from bumpless.trainer.features.window import Window
from bumpless.trainer.graph import Graph

ROWS_AT_ONCE = 4_096
PENALTY_FROM, PENALTY_TO = 0.8, 2.8  # of the monitor's score: from a little before the service would hand over


class Skill(NamedTuple):
    """An estimator's error on rows that it was not fitted on, beside that of a guess."""

    feature: str
    error: float
    guess: str
    guess_error: float


class Table:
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
        table: Table | None,
        window: Window,
        skills: Sequence[Skill],
        monitor: Monitor | None,
        score: Table | None,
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
