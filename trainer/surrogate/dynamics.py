"""Steps readings forward with an ensemble, for any number of devices at once."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bumpless.arrays import Floats, Floats32, Indices
from bumpless.plant import Limits
from bumpless.trainer.logs import Transitions
from bumpless.trainer.surrogate.ensemble import Ensemble
from bumpless.trainer.surrogate.view import View

REWARD, ENDING = -2, -1  # the outputs after the signals' changes
REACH = 3.0  # how far a signal with no declared end may go beyond the logs, in multiples of its range there


class Course(NamedTuple):
    """Where simulated devices are."""

    state: Floats  # as read
    level: Floats  # of the predicted signals, before rounding
    memory: Floats


@dataclass
class Dynamics:
    plant: Limits
    view: View
    steps: Transitions

    def __post_init__(self) -> None:
        logged = self.steps.state[:, self.view.predicted]
        low, high = np.array([signal.range for signal in self.plant.state.values()])[self.view.predicted].T
        reach = REACH * np.ptp(logged, axis=0)
        self._low, self._high = (
            np.maximum(low, logged.min(axis=0) - reach),
            np.minimum(high, logged.max(axis=0) + reach),
        )
        self._whole = (logged == logged.round()).all(axis=0)
        self.memories = self.view.memories(self.steps)

    def start(self, rows: Indices) -> Course:
        """In logged states, with the history that led to them."""
        state = self.steps.state[rows]
        return Course(state, state[:, self.view.predicted], self.memories[rows])

    def predict(self, ensemble: Ensemble, course: Course, action: Floats) -> Floats32:
        return ensemble.predict(self.view.inputs(course.state, action, course.memory))

    def advance(self, course: Course, action: Floats, outputs: Floats | Floats32, rows: Indices) -> Course:
        """Targets stay. Categories follow the logs, at `rows`."""
        view = self.view
        level = np.minimum(np.maximum(course.level + outputs[:, :REWARD], self._low), self._high)
        state = course.state.copy()
        state[:, view.predicted] = np.where(self._whole, level.round(), level)
        if view.categorical:
            state[:, view.categorical] = self.steps.next_state[rows][:, view.categorical]
        return Course(state, level, view.remember(course.state, action, course.memory))
