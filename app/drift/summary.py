"""From each device's departure to the plant's drift.

Devices are judged one by one, since they often share their weather or their recipe, and two that drift opposite ways
must not cancel. The plant's score is the one that a quarter of them reach.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from bumpless.app.drift.views import Drift, RewardDrift, SignalDrift
from bumpless.arrays import Floats
from bumpless.drift.reference import Departure, Measure, Reference

SHARE = 0.25


def summarize(version: str, reference: Reference, departures: Sequence[Departure]) -> Drift:
    if not departures:
        return Drift(version=version, verdict="too_little_data")
    fleet = Departure(*map(np.array, zip(*departures, strict=True)))  # type: ignore[arg-type]
    signals = [_signal(measure, fleet, column) for column, measure in enumerate(reference.measures)]
    reward = None
    if reference.earnings:
        _, scored = _scored(np.array(fleet.reward_score))
        reward = RewardDrift(**scored, mean=_mean(np.array(fleet.reward)), training_mean=reference.earnings.mean)

    scores = [each.score for each in (*signals, reward) if each and each.score is not None]
    return Drift(
        version=version,
        verdict="too_little_data" if not scores else "drifted" if max(scores) > 1 else "steady",
        signals=signals,
        reward=reward,
    )


def _signal(measure: Measure, fleet: Departure, column: int) -> SignalDrift:
    """`outside` and `bias` are those of the device that gives the score."""
    by_range, by_response = fleet.range_score[:, column], fleet.response_score[:, column]
    device, scored = _scored(np.fmax(by_range, by_response))
    return SignalDrift(
        signal=measure.name,
        **scored,
        cause=None if scored["score"] is None else "response" if by_response[device] > by_range[device] else "range",
        mean=_mean(fleet.mean[:, column]) if measure.range else None,
        training_mean=measure.mean,
        training_range=measure.range,
        outside=_known(fleet.outside[device, column]),
        bias=_known(fleet.bias[device, column]),
    )


def _scored(scores: Floats) -> tuple[int, dict[str, Any]]:
    """The device that gives the plant's score, and the fields that tell of it."""
    judged = np.count_nonzero(~np.isnan(scores))
    device = int(np.argsort(-scores)[max(math.ceil(SHARE * judged) - 1, 0)])  # NaN sorts last
    return device, {"score": _known(scores[device]), "devices_drifted": np.count_nonzero(scores > 1)}


def _mean(values: Floats) -> float | None:
    known = values[np.isfinite(values)]
    return float(known.mean()) if known.size else None


def _known(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None
