"""A stretch of one device's operation, and the steps in it that a model of the plant learns from or is tried on."""

from typing import NamedTuple

import numpy as np

from bumpless.arrays import Flags, Floats


class Operation(NamedTuple):
    """Row by row: a state, the action taken in it, and the reward for that. NaN is unknown."""

    states: Floats
    actions: Floats  # with no columns, where actions were not recorded
    rewards: Floats  # only those that a policy can be held to: not an operator's, nor an explorer's
    follows: Flags | None = None  # whether each row came one period after the row before; by default all did

    @classmethod
    def of_states(cls, states: Floats) -> "Operation":
        return cls(states, np.empty((len(states), 0)), np.full(len(states), np.nan))

    def rows(self, which: slice) -> "Operation":
        follows = None if self.follows is None else self.follows[which]
        return Operation(self.states[which], self.actions[which], self.rewards[which], follows)

    def steps(self) -> tuple[Floats, Floats]:
        """The causes of each move of the state, and that move, wherever all are known.

        The causes are the state and the action, and how both had just moved, which stands in for what no sensor shows.
        """
        levels = np.hstack([self.states, self.actions])
        moves = np.diff(levels, axis=0)
        if self.follows is not None:
            moves[~self.follows[1:]] = np.nan
        causes, effects = np.hstack([levels[1:-1], moves[:-1]]), moves[1:, : self.states.shape[1]]
        known = np.isfinite(causes).all(axis=1) & np.isfinite(effects).all(axis=1)
        return causes[known], effects[known]
