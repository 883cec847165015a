"""The caller's side of the promise: whatever the service does, the action stays inside the envelope."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from bumpless.control.envelope import (
    FLOATS,
    actuator_of,
    at_its_step,
    confine,
    in_deadband,
    may_hold,
    position,
    starting_point,
)
from bumpless.control.reading import Stillness, to_number, trusted
from bumpless.plant import Limits

OVERRULING = frozenset({"mode", "handover", "inherited_handover"})  # reasons that only a person can end


@dataclass(frozen=True)
class Decision:
    """The service's answer, or the client's own when there was none: then `id` is None and `error` says why."""

    action: dict[str, float]
    source: str  # the service's `policy`, `fallback`, `manual` or `safe`; the client's may also be `hold`
    reasons: list[str] = field(default_factory=list)
    id: str | None = None
    version: str | None = None
    anomaly: float | None = None
    valid_for_s: float = 0.0
    error: str | None = None


@dataclass(frozen=True)
class Situation:
    """What the caller gave with one `act`."""

    state: Mapping[str, Any]
    applied: Mapping[str, Any]
    baseline: Mapping[str, Any]  # of the actions whose fallback is `external`
    local: bool
    epoch_s: float  # for the age of readings
    clock_s: float  # for intervals


class Watchdog:
    """One device's last action, and when that expires."""

    def __init__(self) -> None:
        self.last: Decision | None = None
        self._decided_at = self._expires_at = -math.inf
        self._overruled = False  # the service's last word was a stop, an alarm's `safe`, or an operator's
        self._changed_at: dict[str, float] = {}
        self._heading: dict[str, float] = {}
        self._stillness: dict[str, Stillness] = {}

    def check(self, limits: Limits, answer: Decision, now: Situation) -> Decision:
        """The answer, corrected where it is outside the envelope. The service timed the move: a whole one passes."""
        stopped, readings = answer.source == "safe" and "mode" in answer.reasons, self._readings(limits, answer, now)
        action = {}
        for name in limits.actions:
            wanted, (start, measured) = to_number(answer.action.get(name)), self._locate(limits, name, now)
            action[name] = confine(
                limits, name, wanted, readings, math.nan if stopped else start, limits.period_s, measured
            )
        corrected = [f"corrected:{name}" for name, value in action.items() if value != answer.action.get(name)]
        return replace(answer, action=action, reasons=[*answer.reasons, *corrected])

    def stand_in(self, limits: Limits, error: str, now: Situation) -> Decision:
        """Holds the last action until it expires. Then each action goes to its `idle`, its baseline or `safe`."""
        readings, left_s = self._readings(limits, None, now), max(self._expires_at - now.clock_s, 0.0)
        source, reasons, wanted = self._choose(limits, readings, now, holding=left_s > 0)
        action, elapsed_s = {}, now.clock_s - self._decided_at
        for name, limit in limits.action.items():
            value, (start, measured) = wanted.get(name, math.nan), self._locate(limits, name, now)
            heading = self._heading.get(name, 0.0)
            if source == "fallback" and not reasons and in_deadband(FLOATS, actuator_of(limit), value, start, heading):
                value = start
            still_s = now.clock_s - self._changed_at.get(name, -math.inf)
            action[name] = confine(limits, name, value, readings, start, elapsed_s, measured, still_s)
            short = value - action[name]
            self._heading[name] = math.copysign(1.0, short) if abs(short) > (limit.resolution or 0) / 2 else 0.0
        return Decision(action, source, ["no_answer", *reasons], valid_for_s=left_s, error=error)

    def keep(self, limits: Limits, decision: Decision, now: Situation) -> Decision:
        self._stillness = self._stillness_now(limits, decision, now)
        for name, value in decision.action.items():
            if self.last is None or value != self.last.action.get(name):
                self._changed_at[name] = now.clock_s
        self.last, self._decided_at = decision, now.clock_s
        if decision.error is None:
            self._expires_at, self._heading = now.clock_s + decision.valid_for_s, {}
            self._overruled = decision.source in ("manual", "safe") and not OVERRULING.isdisjoint(decision.reasons)
        return decision

    def _choose(
        self, limits: Limits, readings: Mapping[str, float], now: Situation, *, holding: bool
    ) -> tuple[str, list[str], dict[str, float]]:
        """The source, its reasons, and what it wants. An action that is not named becomes `safe`."""
        stopped = self._overruled and self.last is not None and self.last.source == "safe"
        if now.local and not stopped:
            return "manual", ["local"], {name: self._locate(limits, name, now)[0] for name in limits.actions}
        if holding and self.last:
            return "hold", [], self.last.action
        if self._overruled:  # nobody has said that a controller may have it back
            return "safe", [], {}
        wanted = {name: value for name, sent in now.baseline.items() if math.isfinite(value := to_number(sent))}
        idle = not may_hold(FLOATS, limits.active_when, readings)[0]
        if idle:
            wanted |= {name: action.idle for name, action in limits.action.items() if action.idle is not None}
        return "fallback" if wanted else "safe", ["idle"] if idle else [], wanted

    def _locate(self, limits: Limits, name: str, now: Situation) -> tuple[float, float]:
        """Where the rate limit counts from, and where `applied` has the actuator."""
        action, last = limits.action[name], self.last.action.get(name, math.nan) if self.last else math.nan
        actuator = actuator_of(action)
        measured = position(FLOATS, actuator, to_number(now.applied.get(name)))
        if action.resolution:
            measured = at_its_step(FLOATS, action, action.resolution, measured)
        if now.local and not math.isnan(measured):
            return measured, measured
        return starting_point(FLOATS, actuator, measured, last), measured

    def _readings(self, limits: Limits, answer: Decision | None, now: Situation) -> dict[str, float]:
        """NaN for one that is bad or frozen."""
        readings = _trusted(limits, now)
        for name, stillness in self._stillness_now(limits, answer, now).items():
            if (rule := limits.state[name].frozen) and stillness.is_frozen(rule):
                readings[name] = math.nan
        return readings

    def _stillness_now(self, limits: Limits, answer: Decision | None, now: Situation) -> dict[str, Stillness]:
        rules = {name: signal.frozen for name, signal in limits.state.items() if signal.frozen}
        if not rules:
            return {}
        readings, found = _trusted(limits, now), {}
        active, _ = may_hold(FLOATS, limits.active_when, readings)
        for name, rule in rules.items():
            start, measured = self._locate(limits, rule.action, now)
            action = start if math.isnan(measured) else measured
            moving = (action, max(now.clock_s - self._decided_at, 0.0)) if active else (math.nan, 0.0)
            found[name] = self._stillness.get(name, Stillness()).after(FLOATS, rule, readings[name], *moving)
            if answer and f"frozen:{name}" in answer.reasons:  # the service may have watched it for longer
                found[name] = Stillness(readings[name], math.inf, -math.inf, math.inf)
        return found


def _trusted(limits: Limits, now: Situation) -> dict[str, float]:
    return {name: trusted(now.state.get(name), signal, now.epoch_s) for name, signal in limits.state.items()}
