"""A monitor's response check, bound to a plant: whether its readings and its actuators still answer the actions."""

from collections.abc import Sequence

import numpy as np

from bumpless.arrays import Flags, Floats, Floats32
from bumpless.control.batch_envelope import Whereabouts
from bumpless.control.envelope import actuator_of
from bumpless.control.monitor.response import ResponseCheck, unmoved
from bumpless.control.types import Reasons
from bumpless.drift.response import JITTER
from bumpless.plant import Limits

REASON = "no_response"
NEARLY = 0.9  # of the lead at which an action waits for its actuator


class ResponseWatch:
    def __init__(self, check: ResponseCheck, limits: Limits) -> None:
        self._check = check.ignoring(unmoved(limits))
        self._signals = positions(check.signals, limits.signals)
        self._actions = positions(check.actions, limits.actions)
        self._period_s = limits.period_s
        self._applied_names = [f"applied.{name}" for name in limits.actions]
        actions = limits.action.values()
        self._tolerance = np.array([action.follows_within for action in actions])
        gaps = [np.fmin(each.offset, NEARLY * each.lead) for each in map(actuator_of, actions)]
        self._gap = np.maximum(gaps, self._tolerance)
        self._own = 2 * len(actions)
        self.memory_size = self._own + check.memory_size

    def step(
        self,
        state: Floats,
        good: Flags,
        at: Whereabouts,
        sent: Floats,
        elapsed_s: Floats,
        memory: Floats32,
        reasons: Reasons,
    ) -> Flags | None:
        """The devices on which something does not respond, or None if there are none. Updates `memory` in place.

        Devices that are not `good` are idle, or lack a reading.
        """
        action = at.measured_or(at.previous)
        on_time = np.abs(elapsed_s - self._period_s) <= JITTER * self._period_s
        own, rest = memory[:, : self._own], memory[:, self._own :]
        readings = self._check.step(state[:, self._signals], action[:, self._actions], good, on_time, rest)
        seized = None
        if not at.all_follow or np.count_nonzero(own):
            periods = np.where(good, np.minimum(elapsed_s / self._period_s, 1), 0)
            seized = self._seized(at.position, sent, periods, own)

        found: Flags | None = None
        for flags, names in ((readings, self._check.judged), (seized, self._applied_names)):
            if flags is not None:
                reasons.add(REASON, flags, names)
                here: Flags = np.logical_or.reduce(flags, axis=1)
                found = here if found is None else found | here
        return found

    def _seized(self, position: Floats | None, sent: Floats, periods: Floats, memory: Floats32) -> Flags:
        """The model is right about an actuator that says where it is. It is seized if it stays far from its action."""
        stood_at, waited = np.split(memory, 2, axis=1)
        if position is None:
            position = np.full(sent.shape, np.nan)
        away = np.abs(position - sent) > self._gap
        still = np.abs(position - stood_at) <= self._tolerance
        goes_on = still & (waited > 0) & (away | (waited > self._check.patience))
        waited[:] = goes_on * waited + away * periods[:, None]
        stood_at[:] = np.where(goes_on, stood_at, np.where(away, position, 0.0))
        seized: Flags = waited > self._check.patience
        return seized


def positions(names: Sequence[str], among: Sequence[str]) -> slice | list[int]:
    """A slice where the order is the same, since that copies nothing."""
    return slice(None) if tuple(names) == tuple(among) else [among.index(name) for name in names]
