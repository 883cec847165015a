"""Prioritized replay (Schaul and others, 2016): rows are drawn in proportion to a power of their last error."""

import numpy as np

from bumpless.arrays import Floats32, Indices
from bumpless.trainer.checkpoint import State

BLOCK = 128
LEAST_ERROR = 1e-6  # so that no row is shut out for good


class Priorities:
    """Kept in blocks, each with its sum. A draw picks a block and then a row in it, and never reads every row."""

    def __init__(self, capacity: int, power: float) -> None:
        self._blocks = np.zeros((-(-capacity // BLOCK), BLOCK))
        self._sums = np.zeros(len(self._blocks))
        self._power = power
        self._highest = 0.0

    def add(self, row: int) -> None:
        """A new row has no error yet, so it ranks with the worst so far."""
        block, place = divmod(row, BLOCK)
        self._blocks[block, place] = self._highest or 1.0
        self._sums[block] = self._blocks[block].sum()

    def revise(self, rows: Indices, errors: Floats32) -> None:
        priorities = (errors.astype(np.float64) + LEAST_ERROR) ** self._power
        blocks, places = np.divmod(rows, BLOCK)
        self._blocks[blocks, places] = priorities
        self._sums[blocks] = self._blocks[blocks].sum(axis=1)
        self._highest = max(self._highest, float(priorities.max()))

    def draw(self, size: int, correction: float, rng: np.random.Generator) -> tuple[Indices, Floats32]:
        """Rows, and a column of weights of at most 1. With a `correction` of 1 they undo the preference in full."""
        # Shares are drawn from (0, 1], so they never land on an empty block or row.
        across = self._sums.cumsum()
        blocks = across.searchsorted((1 - rng.random(size)) * across[-1])
        within = self._blocks[blocks].cumsum(axis=1)
        places = (within < (1 - rng.random((size, 1))) * within[:, -1:]).sum(axis=1)
        drawn = self._blocks[blocks, places]
        return blocks * BLOCK + places, ((drawn.min() / drawn[:, None]) ** correction).astype(np.float32)

    def state(self) -> State:
        return {"blocks": self._blocks, "sums": self._sums, "highest": self._highest}

    def restore(self, state: State) -> None:
        self._blocks, self._sums, self._highest = state["blocks"], state["sums"], state["highest"]
