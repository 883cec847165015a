"""The envelope for many devices at once, with the reasons for what it changed."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from bumpless.arrays import Flags, Floats
from bumpless.control import envelope
from bumpless.control.envelope import clip
from bumpless.control.types import Reasons
from bumpless.plant import Limits

# Of the range. A saturated tanh lands this far past a bound: it is clipped, but that is no intervention to report.
FLOAT32_OVERSHOOT = 2**-20


class Confined(NamedTuple):
    action: Floats
    excess: Floats  # how far beyond the limits the wanted action lay, rounding apart
    doubt: Flags  # forced to `safe` by an interlock that lacks a reading


class BatchEnvelope:
    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        actions = limits.action.values()
        self.low = np.array([action.min for action in actions])
        self.high = np.array([action.max for action in actions])
        self.safe = np.array([action.safe for action in actions])
        # As rows of one, which for a single device spares NumPy the cost of broadcasting.
        self._low, self._high = self.low[None], self.high[None]
        overshoot = FLOAT32_OVERSHOOT * (self._high - self._low)
        self._well_below, self._well_above = self._low - overshoot, self._high + overshoot
        self._max_step = np.array([[envelope.max_step(action) for action in actions]])
        self._resolutions = {column: action.resolution for column, action in enumerate(actions) if action.resolution}
        interlocked = {name for interlock in limits.interlocks for name in interlock.then}
        self._interlocked = {column: name for column, name in enumerate(limits.actions) if name in interlocked}

    def confine(
        self, wanted: Floats, readings: Mapping[str, Floats], start: Floats, elapsed_s: Floats, reasons: Reasons
    ) -> Confined:
        """`start` is NaN where no rate limit applies."""
        wanted = envelope.finite_or_safe(np, wanted, self.safe)
        windows = {
            column: window
            for column, name in self._interlocked.items()
            if (window := envelope.allowed_range(np, self.limits, name, readings)).imposed
        }
        low, high, doubt = self._low, self._high, np.zeros(wanted.shape, bool)
        if windows:
            low, high = low.repeat(len(wanted), axis=0), high.repeat(len(wanted), axis=0)
        for column, window in windows.items():
            low[:, column], high[:, column], doubt[:, column] = window.low, window.high, window.doubt

        move = envelope.allowed_move(np, self._max_step, elapsed_s[:, None], self.limits.period_s)
        nearest, farthest = envelope.within_reach(np, low, high, start, move)
        action = clip(np, wanted, nearest, farthest)

        reasons.add("bound", (wanted < self._well_below) | (wanted > self._well_above), self.limits.actions)
        reasons.add("rate_limit", action != clip(np, wanted, low, high), self.limits.actions)
        self._name_interlocks(windows, action, reasons)

        excess = wanted - action
        for column, resolution in self._resolutions.items():
            limits = nearest[:, column], farthest[:, column]
            action[:, column] = envelope.rounded(np, action[:, column], *limits, resolution)
        return Confined(action, excess, doubt)

    def _name_interlocks(self, windows: dict[int, envelope.AllowedRange], action: Floats, reasons: Reasons) -> None:
        """An interlock is named where the action stands at its limit, or it had a part in forcing `safe`."""
        binding: dict[str, Flags] = {}
        for column, window in windows.items():
            for name, (floor, ceiling) in window.imposed.items():
                applies = (floor > -np.inf) | (ceiling < np.inf)
                holds = (action[:, column] <= floor) | (action[:, column] >= ceiling) | (applies & window.doubt)
                binding[name] = holds | binding.get(name, False)
        for name, holds in binding.items():
            reasons.add("interlock", holds, [name])
