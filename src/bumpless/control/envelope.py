"""The last step of every decision. It knows the limits and nothing about who is asking.

From weakest to strongest: the deadband, `max_correction`, the rate limit, the interlocks (the earlier one wins), the
bounds.

Every function works on floats and on arrays alike: the service passes `numpy` itself as the `Ops`, and the client,
which must stay light, passes `FLOATS`. A bad reading is NaN.
"""

import math
import operator
from collections.abc import Mapping
from fractions import Fraction
from functools import reduce
from types import ModuleType, SimpleNamespace
from typing import Any, NamedTuple

from bumpless.plant.limits import DEFAULT_TOLERANCE, Action, FromSignal, Limit, Limits, Span, When

# A float or a bool for one device, or an array of them for many.
Value = Any
Ops = ModuleType | SimpleNamespace

FLOATS = SimpleNamespace(
    where=lambda condition, yes, no: yes if condition else no,
    minimum=min,
    maximum=max,
    fmin=lambda one, other: one if one < other or math.isnan(other) else other,  # a NaN gives way
    fmax=lambda one, other: one if one > other or math.isnan(other) else other,
    logical_not=operator.not_,
    count_nonzero=int,
    floor=math.floor,
    isnan=math.isnan,
    isfinite=math.isfinite,
    nextafter=math.nextafter,
)


def clip(ops: Ops, value: Value, low: Value, high: Value) -> Value:
    return ops.minimum(ops.maximum(value, low), high)


# How far, in steps, a limit may miss a multiple of the resolution through rounding and still count as on it.
ROUNDING = 1e-6
# Of the range. A saturated tanh lands this far from a bound, which is no intervention to report.
FLOAT32_ERROR = 2**-20
# Of the range. A position this far past a bound is a transmitter's zero error; further out it is a fault.
OVERRANGE = 0.05
# In tolerances, the default one at least. An actuator this near to its command may only have an offset.
OFFSET_TOLERANCES = 3


class Actuator(NamedTuple):
    """An action's limits as numbers, with NaN for none. In a batch each is a row, with a column for each action."""

    low: Value
    high: Value
    max_step: Value
    deadband: Value
    rounding: Value  # what float32 may be out by
    overrange: Value
    offset: Value  # the most that `applied` may be out by, and the actuator still be where it was sent
    lead: Value  # how far the action may get ahead of `applied`
    astray: Value  # further than this from its command, it was moved by something else


def actuator_of(action: Action) -> Actuator:
    span, tolerance, step = action.max - action.min, action.follows_within, action.max_step or math.nan
    # An offset within the tolerance must leave room to move against it, however small the step.
    lead = max(step, min(step, tolerance) + tolerance)
    offset = OFFSET_TOLERANCES * max(tolerance, DEFAULT_TOLERANCE * span)
    return Actuator(
        low=action.min,
        high=action.max,
        max_step=step,
        deadband=action.deadband or math.nan,
        rounding=FLOAT32_ERROR * span,
        overrange=max(OVERRANGE * span, tolerance),
        offset=offset,
        lead=lead,
        astray=FLOATS.fmax(lead + tolerance, offset),
    )


class AllowedRange(NamedTuple):
    """What the bounds and interlocks leave of one action."""

    low: Value
    high: Value
    doubt: Value  # a bad reading left the limits unknown or in conflict, so only `safe` is left
    imposed: dict[str, tuple[Value, Value]]  # the limits of each interlock that applies somewhere; open elsewhere


def may_hold(ops: Ops, when: When, readings: Mapping[str, Value]) -> tuple[Value, Value]:
    """Where no good reading rules the condition out, and where that rests on a bad one."""
    against, bad = [], []
    for signal, condition in when.items():
        value = readings[signal]
        bad.append(ops.isnan(value))
        if condition.among:
            against.append(ops.logical_not(_any([bad[-1], *(value == each for each in condition.positions)])))
        if condition.above is not None:
            against.append(value <= condition.above)
        if condition.below is not None:
            against.append(value >= condition.below)
    possible = ops.logical_not(_any(against))
    return possible, possible & _any(bad)


def _any(flags: list[Value]) -> Value:
    return reduce(operator.or_, flags) if flags else False


def limit_value(limit: Limit | None, readings: Mapping[str, Value], default: float) -> Value:
    if isinstance(limit, FromSignal):
        return readings[limit.signal]
    return default if limit is None else limit


def allowed_range(ops: Ops, limits: Limits, name: str, readings: Mapping[str, Value]) -> AllowedRange:
    action = limits.action[name]
    low, high, doubt, imposed = action.min, action.max, False, {}
    # The tightest limits of all the interlocks that apply, and of those that apply only for want of a reading.
    tightest = presumed = (low, high)
    for interlock in limits.interlocks:
        if name not in interlock.then:
            continue
        applies, unseen = may_hold(ops, interlock.when, readings)
        if not ops.count_nonzero(applies):
            continue
        floor, ceiling, unknown = _imposed(ops, interlock.then[name], applies, readings)
        imposed[interlock.name] = ops.where(unknown, math.inf, floor), ceiling
        doubt = doubt | unknown
        floor, ceiling = (clip(ops, end, action.min, action.max) for end in (floor, ceiling))
        tightest = _narrowed(ops, tightest, floor, ceiling, applies)
        presumed = _narrowed(ops, presumed, floor, ceiling, unseen)
        high = ops.where(unseen, high, clip(ops, ceiling, low, high))
        low = ops.where(unseen, low, clip(ops, floor, low, high))
    if not imposed:
        return AllowedRange(low, high, doubt, imposed)
    doubt = doubt | (presumed[0] > tightest[1]) | (presumed[1] < tightest[0])
    low, high = (clip(ops, ops.where(doubt, action.safe, end), low, high) for end in presumed)
    return AllowedRange(low, high, doubt, imposed)


def _imposed(ops: Ops, span: Span, applies: Value, readings: Mapping[str, Value]) -> tuple[Value, Value, Value]:
    floor = ops.where(applies, limit_value(span.min, readings, -math.inf), -math.inf)
    ceiling = ops.where(applies, limit_value(span.max, readings, math.inf), math.inf)
    no_floor, no_ceiling = ops.isnan(floor), ops.isnan(ceiling)
    return ops.where(no_floor, -math.inf, floor), ops.where(no_ceiling, math.inf, ceiling), no_floor | no_ceiling


def _narrowed(ops: Ops, ends: tuple[Value, Value], floor: Value, ceiling: Value, where: Value) -> tuple[Value, Value]:
    low, high = ends
    return ops.where(where, ops.maximum(low, floor), low), ops.where(where, ops.minimum(high, ceiling), high)


def position(ops: Ops, actuator: Actuator, applied: Value) -> Value:
    """Where `applied` says that the actuator is. NaN if that is not to be believed."""
    inside = clip(ops, applied, actuator.low, actuator.high)
    return ops.where(abs(applied - inside) <= actuator.overrange, inside, math.nan)


def at_its_step(ops: Ops, action: Action, resolution: float, measured: Value) -> Value:
    """The multiple of the resolution that a measured position stands for, if it is within the tolerance of one."""
    step = rounded(ops, ops.fmax(measured, action.min), action.min, action.max, resolution)
    return ops.where(abs(step - measured) <= action.follows_within, step, measured)


def starting_point(ops: Ops, actuator: Actuator, measured: Value, last: Value) -> Value:
    """Where the rate limit counts from: the last action, unless something else has moved the actuator.

    Counting from a measured position would add its offset, noise and lag to the action on every call.
    """
    return ops.where(ops.isnan(last) | (abs(measured - last) > actuator.astray), measured, last)


def in_deadband(ops: Ops, actuator: Actuator, wanted: Value, start: Value, heading: Value) -> Value:
    """Where nothing is to move. `heading` is the sign of a move that was begun and cut short."""
    step = wanted - start
    off_the_bounds = (wanted > actuator.low + actuator.rounding) & (wanted < actuator.high - actuator.rounding)
    under_way = clip(ops, step, -actuator.deadband, actuator.deadband) * heading > 0  # the step may be infinite
    return (abs(step) <= actuator.deadband) & off_the_bounds & ops.logical_not(under_way)


def allowed_move(ops: Ops, max_step: Value, elapsed_s: Value, period_s: float) -> Value:
    return max_step * clip(ops, elapsed_s / period_s, 0.0, 1.0)


def within_reach(ops: Ops, low: Value, high: Value, start: Value, move: Value) -> tuple[Value, Value]:
    """The part of a range that one move from `start` reaches, else its nearest end. With a NaN, all of it."""
    lowest, highest = start - move, start + move
    # The sum may round outwards, and the limit must hold exactly for whoever subtracts the two actions.
    lowest = ops.where(start - lowest > move, ops.nextafter(lowest, start), lowest)
    highest = ops.where(highest - start > move, ops.nextafter(highest, start), highest)
    return ops.minimum(ops.fmax(lowest, low), high), ops.maximum(ops.fmin(highest, high), low)


def saved_up(ops: Ops, move: Value, move_since_last_change: Value, resolution: float) -> Value:
    """Calls that are each too quick for one step of the resolution may take it together."""
    return ops.where(move_since_last_change / resolution + ROUNDING >= 1, ops.maximum(move, resolution), move)


def reach(
    ops: Ops, actuator: Actuator, low: Value, high: Value, start: Value, move: Value, measured: Value, wanted: Value
) -> tuple[Value, Value]:
    """`within_reach`, for an actuator that may be stuck, slow or elsewhere. It never pulls the action from `start`.

    The action runs no further ahead of the actuator than `lead`. To come back to it, it need not wait for the time.
    """
    gap = abs(measured - start)
    coming_back = (gap > actuator.offset) & (
        clip(ops, wanted, ops.fmin(start, measured), ops.fmax(start, measured)) == wanted
    )
    low, high = within_reach(ops, low, high, start, ops.where(coming_back, actuator.max_step, move))
    return within_reach(ops, low, high, measured, ops.where(ops.isnan(gap), gap, ops.maximum(actuator.lead, gap)))


def finite_or_safe(ops: Ops, wanted: Value, safe: Value) -> Value:
    return ops.where(ops.isfinite(wanted), wanted, safe)


def rounded(ops: Ops, value: Value, low: Value, high: Value, resolution: float) -> Value:
    """The nearest multiple of the resolution between `low` and `high`. If there is none, the limits win."""
    first, last = -ops.floor(ROUNDING - low / resolution), ops.floor(high / resolution + ROUNDING)
    steps = clip(ops, ops.floor(value / resolution + 0.5), first, last)
    exact = Fraction(str(resolution))  # so that three steps of 0.1 are 0.3
    multiple = steps * float(exact.numerator) / float(exact.denominator) + 0.0  # adding zero clears a minus zero
    return ops.where(first > last, value, clip(ops, multiple, low, high))


def confine(
    limits: Limits,
    name: str,
    wanted: float,
    readings: Mapping[str, float],
    start: float,
    elapsed_s: float,
    measured: float = math.nan,
    still_s: float = math.nan,
) -> float:
    """The rate limit, interlocks and bounds for one action of one device.

    `start` is NaN where no rate limit applies. `still_s` is the time since the action last changed.
    """
    action = limits.action[name]
    actuator, allowed = actuator_of(action), allowed_range(FLOATS, limits, name, readings)
    move, since_change = (allowed_move(FLOATS, actuator.max_step, s, limits.period_s) for s in (elapsed_s, still_s))
    if action.resolution:
        move = saved_up(FLOATS, move, since_change, action.resolution)
    wanted = finite_or_safe(FLOATS, wanted, action.safe)
    low, high = reach(FLOATS, actuator, allowed.low, allowed.high, start, move, measured, wanted)
    value = clip(FLOATS, wanted, low, high)
    return float(rounded(FLOATS, value, low, high, action.resolution) if action.resolution else value)
