"""Which pairs of a state and an action are like none in the logs."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree

from bumpless.arrays import Floats
from bumpless.trainer.offline.experience import HELD_OUT, Experience

MOST_ROWS = 20_000
NEIGHBOURS = 3  # one alone may be a fluke
USUAL = 0.99  # of the held-out steps count as covered
NEAREST = 0.05  # standard deviations: logs that repeat themselves exactly still cover this much around each step


class Coverage:
    """`ignored` are columns of the state that no log holds, such as a drawn target."""

    def __init__(self, experience: Experience, ignored: Sequence[int]) -> None:
        steps = experience.steps
        self._columns = np.setdiff1d(np.arange(steps.state.shape[1]), ignored)
        pairs = np.column_stack([steps.state[:, self._columns], steps.action])
        self._unit = np.maximum(pairs.std(axis=0), 1e-6 * np.abs(pairs).max(axis=0) + 1e-30)
        # However many signals there are, the actions weigh as much as all of them.
        self._unit *= np.sqrt(
            [len(self._columns)] * len(self._columns) + [steps.action.shape[1]] * steps.action.shape[1]
        )
        known, unseen = (
            pairs[rows] / self._unit for rows in (experience.part != HELD_OUT, experience.part == HELD_OUT)
        )
        self._tree = KDTree(known[:: len(known) // MOST_ROWS + 1])
        self._usual = max(np.quantile(self._distance(unseen[:: 10 * len(unseen) // MOST_ROWS + 1]), USUAL), NEAREST)

    def score(self, state: Floats, action: Floats) -> Floats:
        """Above 1 is not covered."""
        return np.asarray(self._distance(np.column_stack([state[:, self._columns], action]) / self._unit) / self._usual)

    def _distance(self, points: Floats) -> Floats:
        return np.asarray(self._tree.query(points, [NEIGHBOURS])[0][:, 0])
