"""The caller's side of the promise: whatever the service does, the action stays inside the envelope."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from bumpless.control.envelope import confine
from bumpless.control.reading import to_number, trusted
from bumpless.plant import Limits


@dataclass(frozen=True)
class Decision:
    """The service's answer, or the client's own when there was none: then `id` is None and `error` says why."""

    action: dict[str, float]
    source: str  # the service's `policy`, `fallback`, `manual` or `safe`; the client's `hold` or `safe`
    reasons: list[str] = field(default_factory=list)
    id: str | None = None
    version: str | None = None
    anomaly: float | None = None
    valid_for_s: float = 0.0
    error: str | None = None


@dataclass(frozen=True)
class Situation:
    state: Mapping[str, Any]
    applied: Mapping[str, Any]
    epoch_s: float  # for the age of readings
    clock_s: float  # for intervals


class Watchdog:
    """One device's last action, and when that expires."""

    def __init__(self) -> None:
        self.last: Decision | None = None
        self._decided_at = self._expires_at = -math.inf

    def check(self, limits: Limits, answer: Decision, now: Situation) -> Decision:
        """The answer, corrected where it is outside the envelope. The service timed the move: a whole one passes."""
        stopped = answer.source == "safe" and "mode" in answer.reasons
        action = self._confined(limits, answer.action, now, limits.period_s, free=stopped)
        corrected = [f"corrected:{name}" for name, value in action.items() if value != answer.action.get(name)]
        return replace(answer, action=action, reasons=[*answer.reasons, *corrected])

    def stand_in(self, limits: Limits, error: str, now: Situation) -> Decision:
        """Holds the last action until it expires, then moves to `safe` as fast as the rate limit allows."""
        holding = self.last is not None and now.clock_s < self._expires_at
        wanted = self.last.action if self.last and holding else {}
        action = self._confined(limits, wanted, now, now.clock_s - self._decided_at, free=False)
        left_s = max(self._expires_at - now.clock_s, 0.0)
        return Decision(action, "hold" if holding else "safe", ["no_answer"], valid_for_s=left_s, error=error)

    def keep(self, decision: Decision, now: Situation) -> Decision:
        self.last, self._decided_at = decision, now.clock_s
        if decision.error is None:
            self._expires_at = now.clock_s + decision.valid_for_s
        return decision

    def _confined(
        self, limits: Limits, wanted: Mapping[str, Any], now: Situation, elapsed_s: float, *, free: bool
    ) -> dict[str, float]:
        """An action that is not named becomes `safe`."""
        readings = {name: trusted(now.state.get(name), signal, now.epoch_s) for name, signal in limits.state.items()}
        starts = {name: math.nan if free else self._position(limits, name, now) for name in limits.actions}
        return {
            name: confine(limits, name, to_number(wanted.get(name)), readings, start, elapsed_s)
            for name, start in starts.items()
        }

    def _position(self, limits: Limits, name: str, now: Situation) -> float:
        applied, action = to_number(now.applied.get(name)), limits.action[name]
        if action.min <= applied <= action.max:
            return applied
        return self.last.action.get(name, math.nan) if self.last else math.nan
