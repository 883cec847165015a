"""Where a small change in one signal moves a proposal most."""

import heapq
from collections.abc import Iterator

import numpy as np

from bumpless.app.audit.plan import Plan
from bumpless.app.audit.ranges import shown_state, signal_range
from bumpless.app.audit.result import Slope
from bumpless.app.audit.subject import Decided, Subject
from bumpless.arrays import Floats

KEPT = 20
STEP = 0.01  # of the signal's range, unless an axis has steps of its own
FINEST_STEP = 1e-4  # any finer would measure float32 rounding
MOST_TRIALS = 65_536  # each state is tried once more for each signal


class Slopes:
    """Measured from every state of a small audit, and from a random choice of the states of a large one."""

    def __init__(self, subject: Subject, plan: Plan) -> None:
        self._subject = subject
        self._signals = subject.bundle.signals if subject.bundle else subject.plant.signals
        self._axes = {axis.signal: axis for axis in plan.layout.axes}
        self.probed = min(plan.count, MOST_TRIALS // len(self._signals))
        self._chosen = np.zeros(plan.count, bool)
        self._chosen[np.random.default_rng(0).choice(plan.count, self.probed, replace=False)] = True
        self._states: list[Floats] = []
        self._proposed: list[Floats] = []

    def add(self, decided: Decided) -> None:
        chosen, self._chosen = np.split(self._chosen, [len(decided.states)])
        self._states.append(decided.states[chosen])
        self._proposed.append(decided.own.proposed[chosen])

    def steepest(self) -> list[Slope]:
        states, proposed = np.concatenate(self._states), np.concatenate(self._proposed)
        slopes = (slope for signal in self._signals for slope in self._along(signal, states, proposed))
        return heapq.nlargest(KEPT, slopes, key=lambda slope: abs(slope.relative))

    def _along(self, signal: str, states: Floats, proposed: Floats) -> Iterator[Slope]:
        """The steepest slope of each action."""
        subject, plant, axis = self._subject, self._subject.plant, self._axes.get(signal)
        low, high, _ = signal_range(plant, subject.manifest, signal)
        if low == high or signal in plant.categories:
            return
        step = (axis.high - axis.low) / (axis.count - 1) if axis and axis.count else STEP * (high - low)
        step = max(step, FINEST_STEP * (high - low))
        column, end = plant.signals.index(signal), min(axis.high, high) if axis else high
        steps = np.where(states[:, column] + step <= end, step, -step)
        moved = states.copy()
        moved[:, column] += steps
        slopes = np.nan_to_num((subject.propose(moved) - proposed) / steps[:, None])

        rows = np.abs(slopes).argmax(axis=0)
        steepest = slopes[rows, np.arange(len(rows))]
        relative = steepest * (high - low) / (subject.high - subject.low)
        for action in np.argsort(-np.abs(relative))[:KEPT]:
            if steepest[action]:
                yield Slope(
                    action=plant.actions[action],
                    signal=signal,
                    slope=steepest[action],
                    relative=relative[action],
                    state=shown_state(plant, states[rows[action]]),
                    step=steps[rows[action]],
                )
