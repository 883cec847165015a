"""What an expectation claims, in a form that can be searched: how far each point is from keeping it."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from bumpless.app.audit.findings import Counterexample
from bumpless.app.audit.ranges import wobble
from bumpless.app.audit.region import Region
from bumpless.arrays import Floats
from bumpless.plant.limits import FromSignal, Limit, Span
from bumpless.plant.schema import Trend

STEPS_ALONG_SIGNAL = 53  # fifty steps across the range, and spares to be sure of both ends


class Violation(NamedTuple):
    counterexample: Counterexample
    detail: str


class Side(NamedTuple):
    """One end of a `then`, which holds where `sign * (proposal - limit) <= allowance`."""

    action: str
    sign: int
    limit: Limit
    allowance: float  # nothing, unless the limit only repeats the action's own bound


class LimitClaim:
    """A `when`/`then` expectation."""

    states_per_point = 1

    def __init__(self, region: Region, then: Mapping[str, Span]) -> None:
        self.region = region
        self.sides = [
            Side(name, sign, limit, wobble(action) if limit == bound else 0.0)
            for name, action in region.plant.action.items()
            if name in then
            for sign, limit, bound in ((-1, then[name].min, action.min), (1, then[name].max, action.max))
            if limit is not None
        ]

    def excess(self, points: Floats) -> Floats:
        """Above zero where the claim fails."""
        excess: Floats = self._excess_by_side(points).max(axis=1)
        return excess

    def explain(self, point: Floats) -> Violation:
        found = self.region.describe(point)
        if None in found["proposed"].values():
            return _not_finite(found)
        action, sign, limit, _ = self.sides[self._excess_by_side(point[None]).argmax()]
        end = f"`{limit.signal}` ({found['state'][limit.signal]:g})" if isinstance(limit, FromSignal) else f"{limit:g}"
        side = "above" if sign > 0 else "below"
        return Violation(found, f"proposes {action} = {found['proposed'][action]:.8g}, {side} {end}")

    def _excess_by_side(self, points: Floats) -> Floats:
        plant, proposed = self.region.plant, self.region.propose(points)
        excess = np.empty((len(points), len(self.sides)))
        for column, (action, sign, limit, allowance) in enumerate(self.sides):
            end = points[:, plant.signals.index(limit.signal)] if isinstance(limit, FromSignal) else limit
            width = plant.action[action].max - plant.action[action].min
            excess[:, column] = (sign * (proposed[:, plant.actions.index(action)] - end) - allowance) / width
        excess[~np.isfinite(proposed).all(axis=1)] = np.inf
        return excess


class TrendClaim:
    """A `falls` or `rises` expectation. A point stands for the whole line through it along the signal."""

    states_per_point = STEPS_ALONG_SIGNAL

    def __init__(self, region: Region, trend: Trend, *, rises: bool) -> None:
        self.region, self._trend, self._rises = region, trend, rises
        self._signal = region.plant.signals.index(trend.signal)
        self._action = region.plant.actions.index(trend.action)
        self._allowed = trend.tolerance + wobble(region.plant.action[trend.action])

    def excess(self, points: Floats) -> Floats:
        """Above zero where the claim fails."""
        excess: Floats = _climb(self._should_fall(self._lines(points))).max(axis=1) - self._allowed
        return excess

    def explain(self, point: Floats) -> Violation:
        lines = self._lines(point[None])
        values = self._should_fall(lines)[0]
        climb = _climb(values)
        end = climb.argmax()
        found = self.region.describe(lines[0, end])
        if np.isinf(climb[end]):
            return _not_finite(found)
        start = values[:end].argmin()
        found["versus"] = self.region.describe(lines[0, start])
        low, high = lines[0, [start, end], self._signal]
        return Violation(
            found,
            f"{self._trend.action} {'falls' if self._rises else 'rises'} by {climb[end]:.4g} as {self._trend.signal} "
            f"goes from {low:g} to {high:g}; the tolerance is {self._trend.tolerance:g}",
        )

    def _lines(self, points: Floats) -> Floats:
        """Even steps from end to end that pass through the point, so that each line tries values of its own."""
        low, high = self.region.low[self._signal], self.region.high[self._signal]
        step = (high - low) / (STEPS_ALONG_SIGNAL - 3)
        first = low - step + (points[:, [self._signal]] - low) % (step or 1)
        lines = np.repeat(points[:, None], STEPS_ALONG_SIGNAL, axis=1)
        lines[:, :, self._signal] = (first + step * np.arange(STEPS_ALONG_SIGNAL)).clip(low, high)
        return lines

    def _should_fall(self, lines: Floats) -> Floats:
        """The action along each line, turned over if it should rise. NaN where a proposal is not finite."""
        proposed = self.region.propose(lines.reshape(-1, lines.shape[2]))
        values = np.where(np.isfinite(proposed).all(axis=1), proposed[:, self._action], np.nan)
        return (-values if self._rises else values).reshape(lines.shape[:2])


Claim = LimitClaim | TrendClaim


def _climb(values: Floats) -> Floats:
    """How far each value lies above the lowest before it, so that many small rises add up."""
    return np.nan_to_num(values - np.minimum.accumulate(values, axis=-1), nan=np.inf)


def _not_finite(found: Counterexample) -> Violation:
    return Violation(found, "the proposal is not a finite number")
