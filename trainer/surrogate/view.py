"""What the simulator's models are told of a step, and what they must say of it."""

from collections.abc import Sequence

import numpy as np

from bumpless.arrays import Floats
from bumpless.plant import Limits
from bumpless.trainer.logs import Transitions
from bumpless.trainer.offline.experience import spans
from bumpless.trainer.onehot import OneHot

# A sensor that lags hides part of the state. Fading averages of the past bring it back, and smooth coarse readings.
FADING = np.array([1.0, 0.25, 0.05])[:, None]


class View:
    """`targets` are columns that say what is wanted, and so move nothing. Categories are read, never predicted.

    A memory is [..., rate, column]: the fading averages of the predicted signals, then of the actions.
    """

    def __init__(self, plant: Limits, targets: Sequence[int]) -> None:
        self._one_hot = OneHot.of(plant)
        self.categorical = sorted(set(self._one_hot.columns))
        self.predicted = np.setdiff1d(np.arange(len(plant.signals)), [*targets, *self.categorical])
        self.action_inputs = (1 + len(FADING)) * len(plant.actions)  # the first inputs; the action itself leads them
        self._safe = np.array([action.safe for action in plant.action.values()])

    def inputs(self, state: Floats, action: Floats, memory: Floats) -> Floats:
        readings, count, rows = state[..., self.predicted], len(self.predicted), state.shape[:-1]
        trends = readings[..., None, :] - memory[..., :count]
        parts = [action, memory[..., count:].reshape(*rows, -1), readings, trends.reshape(*rows, -1)]
        return np.concatenate([*parts, self._one_hot(state)] if self.categorical else parts, axis=-1)

    def outputs(self, steps: Transitions) -> Floats:
        """The change of each predicted signal, the reward, and whether the process ended."""
        changes = (steps.next_state - steps.state)[:, self.predicted]
        endings = np.flatnonzero(steps.terminal)
        changes[endings] = changes[endings - 1]  # logs seldom hold the state after an ending
        return np.column_stack([changes, steps.reward, steps.terminal])

    def remember(self, state: Floats, action: Floats, memory: Floats) -> Floats:
        now = np.concatenate([state[..., self.predicted], action], axis=-1)
        return np.asarray(memory + FADING * (now[..., None, :] - memory))

    def memories(self, steps: Transitions) -> Floats:
        """As `remember` gives them before each step. An episode starts at rest, with its actions at `safe`."""
        from scipy.signal import lfilter  # slow to import, and most runs have no use for it

        now = np.concatenate([steps.state[:, self.predicted], steps.action], axis=1)
        memory = np.empty((len(now), len(FADING), now.shape[1]))
        for span in spans(steps.last):
            rest = np.concatenate([now[span.start, : len(self.predicted)], self._safe])
            for index, rate in enumerate(FADING.ravel()):
                memory[span, index] = rest + lfilter([0, rate], [1, rate - 1], now[span] - rest, axis=0)
        return memory
