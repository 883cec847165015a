"""A device's latest readings, kept in the graph's `memory`, as one row of a table for an estimator.

The memory is a 1 once there is a history, then the earlier readings, newest first. A device with no history is taken
to have been steady.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bumpless.arrays import Floats, Floats32
from bumpless.trainer.graph import Graph
from bumpless.trainer.onehot import OneHot

Rows = NDArray[np.intp]


@dataclass(frozen=True)
class Window:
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
