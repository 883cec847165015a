"""What a version would have done at each held-out step, had it run beside the logged controller."""

from typing import NamedTuple

import numpy as np

from bumpless.arrays import Floats
from bumpless.control.controller import Controller
from bumpless.control.learned import Version
from bumpless.control.types import Inputs
from bumpless.plant import Plant
from bumpless.trainer.logs import Transitions
from bumpless.trainer.offline.experience import Experience

MOST_STEPS = 10_000


class Choices(NamedTuple):
    action: Floats  # in each step's state
    next_action: Floats  # in the state that the logged action led to


class Shadow:
    """Each held-out stretch is a device."""

    def __init__(self, experience: Experience, plant: Plant) -> None:
        self._plant, self._all = plant, experience.steps
        first, stop = np.array([(each.start, each.stop) for each in experience.held_out()]).T
        stride = (stop - first).sum() // MOST_STEPS + 1
        first, stop = first[::stride], stop[::stride]
        ahead = np.arange((stop - first).max())[:, None]
        self._rows, self._running = np.minimum(first + ahead, stop - 1), first + ahead < stop
        rows = self._rows[self._running]
        self.steps = Transitions(*(each[rows] for each in self._all))
        self.logged = Choices(self.steps.action, self._all.action[rows + ~self.steps.last])

    def of(self, version: Version | None) -> Choices:
        """Through the service's decision code. With no version, the fallback acts."""
        steps, rows, controller = self._all, self._rows, Controller(self._plant, version)
        memory, actions = controller.fresh_memory(rows.shape[1]), []
        states, applied = (
            [steps.state[rows[0]], *steps.next_state[rows]],
            [steps.previous[rows[0]], *steps.action[rows]],
        )
        for state, position in zip(states, applied, strict=True):
            decisions, memory = controller.decide(Inputs(state, applied=position), memory)
            actions.append(decisions.action)
        return Choices(np.array(actions[:-1])[self._running], np.array(actions[1:])[self._running])
