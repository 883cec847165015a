"""What a caller sent for one signal, and whether it can be trusted."""

import math
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any, NamedTuple

from bumpless.control.envelope import Ops, Value
from bumpless.plant.limits import Frozen, Signal

# Epoch times above this are milliseconds: as seconds they would be past the year 5000.
FIRST_MILLISECONDS = 1e11


class Reading(NamedTuple):
    value: float  # NaN unless it is a number marked good
    absent: bool = False
    age_s: float = 0.0


def to_number(sent: Any) -> float:
    """Numbers, numeric strings and booleans are numbers. All else is NaN."""
    try:
        return float(sent)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def to_seconds(sent: Any) -> float:
    """Epoch seconds from ISO 8601 (UTC unless it names a zone), epoch seconds or milliseconds. All else is NaN."""
    number = to_number(sent)
    if math.isfinite(number):
        return number / 1000 if abs(number) > FIRST_MILLISECONDS else number
    try:
        moment = sent if isinstance(sent, datetime) else datetime.fromisoformat(sent)
    except (TypeError, ValueError):
        return math.nan
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def shown(sent: Any, signal: Signal) -> str | float | None:
    """The value that was sent, good or bad: a number, or one of the signal's `values`."""
    value = sent.get("value") if isinstance(sent, dict) else sent
    return signal.shown(signal.position(value) if signal.values else to_number(value))


def read(sent: Any, signal: Signal, now: float) -> Reading:
    """A bare value, or `{"value": ..., "time": ..., "good": ...}`."""
    as_number = signal.position if signal.values else to_number
    if not isinstance(sent, Mapping):
        return Reading(as_number(sent), absent=sent is None)
    value, time, good = sent.get("value"), sent.get("time"), sent.get("good", True)
    # A reading dated in the future vouches for itself no better than an old one.
    age_s = 0.0 if time is None else abs(now - to_seconds(time))
    # An unknown key may be a quality flag under another name, so it is not passed over.
    understood = math.isfinite(age_s) and sent.keys() <= {"value", "time", "good"}
    if not understood or str(good).lower() not in ("true", "1", "1.0"):
        return Reading(math.nan)
    return Reading(as_number(value), value is None, age_s)


def max_age(signal: Signal) -> float:
    return signal.max_age_s or math.inf


def is_good(value: Value, low: Value, high: Value, age_s: Value, max_age_s: Value) -> Value:
    in_range = (value >= low) & (value <= high)
    return in_range if age_s is None else in_range & (age_s <= max_age_s)


def trusted(sent: Any, signal: Signal, now: float) -> float:
    """One reading's value, or NaN if it is bad."""
    value, _, age_s = read(sent, signal, now)
    return value if is_good(value, *signal.range, age_s, max_age(signal)) else math.nan


class Stillness(NamedTuple):
    """How long a reading has kept its value, and where the action has been since."""

    value: Value = math.nan
    for_s: Value = math.nan
    lowest: Value = math.nan
    highest: Value = math.nan

    def after(self, ops: Ops, rule: Frozen, value: Value, action: Value, elapsed_s: Value) -> "Stillness":
        """A bad reading is no change, and a NaN `action` no move."""
        changed = ops.isfinite(value) & (value != self.value)
        if not ops.count_nonzero(ops.logical_not(changed)):
            return Stillness(value, ops.minimum(elapsed_s, 0.0), action, action)  # zeros, for one device or many
        lowest = ops.where(changed, action, ops.fmin(action, self.lowest))
        highest = ops.where(changed, action, ops.fmax(action, self.highest))
        for_s = ops.where(changed, 0.0, self.for_s + elapsed_s)
        # A steady process is not frozen the moment that its action steps: half of the time is kept for it to respond.
        for_s = ops.where(highest - lowest >= rule.moved / 2, for_s, ops.minimum(for_s, rule.for_s / 2))
        return Stillness(ops.where(changed, value, self.value), for_s, lowest, highest)

    def is_frozen(self, rule: Frozen) -> Value:
        return (self.for_s >= rule.for_s) & (self.highest - self.lowest >= rule.moved)
