"""The envelope for many devices at once, with the reasons for what it changed."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from bumpless.arrays import Flags, Floats
from bumpless.control import envelope
from bumpless.control.envelope import clip
from bumpless.control.types import Reasons
from bumpless.plant import Limits


class Whereabouts(NamedTuple):
    """Where a decision takes the actuators to be."""

    position: Floats | None  # as `applied` has it; NaN where that says nothing
    start: Floats  # where the rate limit counts from; NaN with no history
    previous: Floats  # that, or `safe`: what the policy is told
    held: Floats  # the action that leaves an actuator where it is
    any_unknown: bool
    all_follow: bool  # there is nothing to report of `applied`

    def measured_or(self, assumed: Floats) -> Floats:
        if self.position is None:
            return assumed
        return np.where(np.isnan(self.position), assumed, self.position)


class Confined(NamedTuple):
    action: Floats
    excess: Floats  # how far beyond the limits the wanted action lay, rounding apart
    forced_safe: Flags | None  # for want of a number, or by an interlock that lacks a reading
    unrounded: Floats


class BatchEnvelope:
    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        actions = limits.action.values()
        # As rows of one, which for a single device spares NumPy the cost of broadcasting.
        rows = np.array([[envelope.actuator_of(action) for action in actions]]).transpose(2, 0, 1).copy()
        self._actuators = each = envelope.Actuator(*rows)
        self.low: Floats = each.low[0]
        self.high: Floats = each.high[0]
        self.safe = np.array([action.safe for action in actions])
        self._well_below, self._well_above = each.low - each.rounding, each.high + each.rounding
        self._tolerance = np.array([[action.follows_within for action in actions]])
        self._stepped = [(column, one, one.resolution) for column, one in enumerate(actions) if one.resolution]
        self.saves_up = any(action.resolution and action.max_step for action in actions)
        self.has_deadband = any(action.deadband for action in actions)
        interlocked = {name for interlock in limits.interlocks for name in interlock.then}
        self._interlocked = {column: name for column, name in enumerate(limits.actions) if name in interlocked}

    def locate(self, applied: Floats | None, last: Floats, local: Flags | None = None) -> Whereabouts:
        if applied is None:
            return self._with_unknowns(None, last)
        actuators = self._actuators
        if local is None and not self._stepped and _everywhere(np.abs(applied - last) <= self._tolerance):
            return Whereabouts(clip(np, applied, actuators.low, actuators.high), last, last, last, False, True)

        position = envelope.position(np, actuators, applied)
        for column, action, resolution in self._stepped:
            position[:, column] = envelope.at_its_step(np, action, resolution, position[:, column])
        start = envelope.starting_point(np, actuators, position, last)
        if local is not None:
            start = np.where(local[:, None] & ~np.isnan(position), position, start)
        at = self._with_unknowns(position, start)
        return at._replace(held=np.where(np.abs(position - start) > actuators.offset, position, at.previous))

    def _with_unknowns(self, position: Floats | None, start: Floats) -> Whereabouts:
        unknown = np.isnan(start)
        any_unknown = bool(np.count_nonzero(unknown))
        previous: Floats = np.where(unknown, self.safe, start) if any_unknown else start  # pragma: no mutate
        return Whereabouts(position, start, previous, previous, any_unknown, position is None)

    def near_base(self, proposed: Floats, base: Floats, sizes: Floats, acting: Flags, reasons: Reasons) -> Floats:
        """Each proposal within its size of the base, so that rounding to the resolution keeps it there too.

        An action whose size is NaN is free.
        """
        low, high = base - sizes, base + sizes
        limited: Floats = np.fmin(np.fmax(proposed, low), high)
        if np.count_nonzero(limited != proposed):
            change = clip(np, limited, self.low, self.high) - clip(np, proposed, self.low, self.high)
            changed = (np.abs(change) > self._actuators.rounding) & acting[:, None]
            reasons.add("correction_limit", changed, self.limits.actions)
        for column, _, resolution in self._stepped:
            ends = low[:, column], high[:, column]
            lowest, highest = (envelope.rounded(np, end, *ends, resolution) for end in ends)
            limited[:, column] = np.fmin(np.fmax(limited[:, column], lowest), highest)
        return limited

    def apply_deadband(self, wanted: Floats, start: Floats, heading: Floats, applies: Flags) -> Floats:
        return np.where(applies & envelope.in_deadband(np, self._actuators, wanted, start, heading), start, wanted)

    def confine(
        self,
        wanted: Floats,
        readings: Mapping[str, Floats],
        start: Floats,
        elapsed_s: Floats,
        reasons: Reasons,
        position: Floats | None = None,
        still_s: Floats | None = None,
    ) -> Confined:
        """`start` is NaN where no rate limit applies. `still_s` is the time since each action last changed."""
        actuators, period_s = self._actuators, self.limits.period_s
        low, high = actuators.low, actuators.high
        move = envelope.allowed_move(np, actuators.max_step, elapsed_s[:, None], period_s)
        ranges = {
            column: allowed
            for column, name in self._interlocked.items()
            if (allowed := envelope.allowed_range(np, self.limits, name, readings)).imposed
        }
        if not ranges and not self._stepped and self._clear_of_limits(wanted, start, move, position):
            return Confined(wanted, np.zeros(wanted.shape), None, wanted)

        forced_safe = ~np.isfinite(wanted)
        wanted = envelope.finite_or_safe(np, wanted, self.safe)
        reasons.add("bound", (wanted < self._well_below) | (wanted > self._well_above), self.limits.actions)
        if ranges:
            low, high = low.repeat(len(wanted), axis=0), high.repeat(len(wanted), axis=0)
            for column, allowed in ranges.items():
                low[:, column], high[:, column] = allowed.low, allowed.high
                forced_safe[:, column] |= allowed.doubt

        if still_s is not None:
            since_change = envelope.allowed_move(np, actuators.max_step, still_s, period_s)
            for column, _, resolution in self._stepped:
                move[:, column] = envelope.saved_up(np, move[:, column], since_change[:, column], resolution)
        if position is None:
            nearest, farthest = envelope.within_reach(np, low, high, start, move)
        else:
            nearest, farthest = envelope.reach(np, actuators, low, high, start, move, position, wanted)
        action = clip(np, wanted, nearest, farthest)

        excess = wanted - action
        reasons.add("rate_limit", action != clip(np, wanted, low, high), self.limits.actions)
        self._name_interlocks(ranges, action, reasons)
        unrounded = action.copy() if self._stepped else action  # pragma: no mutate
        for column, _, resolution in self._stepped:
            ends = nearest[:, column], farthest[:, column]
            action[:, column] = envelope.rounded(np, action[:, column], *ends, resolution)
        return Confined(action, excess, forced_safe, unrounded)

    def _clear_of_limits(self, wanted: Floats, start: Floats, move: Floats, position: Floats | None) -> bool:
        """Most actions are, and finding that out takes a third of the time. A NaN start or limit holds none back."""
        actuators = self._actuators
        return (
            _everywhere((wanted >= actuators.low) & (wanted <= actuators.high))
            and not np.count_nonzero(np.abs(wanted - start) >= move)
            and (position is None or not np.count_nonzero(np.abs(wanted - position) >= actuators.lead))
        )

    def _name_interlocks(self, ranges: dict[int, envelope.AllowedRange], action: Floats, reasons: Reasons) -> None:
        """An interlock is named where the action stands at its limit, or it had a part in forcing `safe`."""
        binding: dict[str, Flags] = {}
        for column, allowed in ranges.items():
            for name, (floor, ceiling) in allowed.imposed.items():
                applies = (floor > -np.inf) | (ceiling < np.inf)
                holds = (action[:, column] <= floor) | (action[:, column] >= ceiling) | (applies & allowed.doubt)
                binding[name] = holds | binding.get(name, False)
        for name, holds in binding.items():
            reasons.add("interlock", holds, [name])


def _everywhere(flags: Flags) -> bool:
    """Several times as quick as `all` on a small array."""
    return bool(np.count_nonzero(flags) == flags.size)
