"""How a plant's readings move in one step. Drift judges long stretches by this model, and the monitor each decision."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bumpless.arrays import Flags, Floats

BENDS = 128
JITTER = 0.25  # of a period; after a longer or shorter wait, the state's move says nothing
LARGEST_NUMBER = 1e40
SMALLEST_SCALE = 1e-30

StoredArrays = Mapping[str, Sequence[float]]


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


@dataclass(frozen=True, eq=False)
class Response:
    """A model of each signal's next move: a weighted sum of the `basis` of its causes."""

    middle: Floats
    reach: Floats  # it is not asked about causes farther than this from their middle
    bends: Floats
    weights: Floats
    most_error: Floats  # in one step, so that a restart or a glitch is not taken for drift
    tolerance: Floats  # for the mean error of a stretch

    @classmethod
    def from_arrays(cls, arrays: StoredArrays, levels: int, signals: int) -> "Response":
        """`levels` counts the signals and actions that it reads, and `signals` those that it predicts."""
        causes = 2 * levels
        return cls(
            middle=stored_array(arrays, "middle", causes),
            reach=stored_array(arrays, "reach", causes, least=SMALLEST_SCALE),
            bends=stored_array(arrays, "bends", 1 + causes, BENDS),
            weights=stored_array(arrays, "weights", 1 + causes + BENDS, signals),
            most_error=stored_array(arrays, "most_error", signals, least=0),
            tolerance=stored_array(arrays, "tolerance", signals, least=SMALLEST_SCALE),
        )

    def of_signals(self, columns: Sequence[int]) -> "Response":
        """The same model, predicting only these."""
        weights, most_error, tolerance = (
            each[..., columns] for each in (self.weights, self.most_error, self.tolerance)
        )
        return replace(self, weights=weights, most_error=most_error, tolerance=tolerance)

    def scaled(self, causes: Floats) -> Floats:
        return (causes - self.middle) / self.reach

    def moves(self, scaled: Floats, product: Callable[[Floats, Floats], Floats] = np.matmul) -> Floats:
        moves: Floats = product(basis(scaled, self.bends, product), self.weights[1:]) + self.weights[0]
        return moves

    def errors(self, operation: Operation) -> Floats:
        causes, effects = operation.steps()
        scaled = self.scaled(causes)
        familiar = (np.abs(scaled) <= 1).all(axis=1)
        errors = effects[familiar] - self.moves(scaled[familiar])
        return np.asarray(errors.clip(-self.most_error, self.most_error))


def basis(scaled: Floats, bends: Floats, product: Callable[[Floats, Floats], Floats] = np.matmul) -> Floats:
    """The causes themselves, and random ReLU features of them, whose weights are the `bends`."""
    return np.concatenate([scaled, np.maximum(product(scaled, bends[1:]) + bends[0], 0.0)], axis=1)


def stored_array(arrays: StoredArrays, name: str, *shape: int, least: float = -LARGEST_NUMBER) -> Floats:
    numbers = np.array(arrays.get(name, ()), np.float64)
    if numbers.size != np.prod(shape) or not ((numbers >= least) & (numbers <= LARGEST_NUMBER)).all():
        raise ValueError(f"{name} must be {np.prod(shape)} numbers from {least:g} to {LARGEST_NUMBER:g}")
    return numbers.reshape(shape)
