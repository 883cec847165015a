"""A summary of a bundle's training data: where signals ranged, how they moved, and what was earned."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import msgspec
import numpy as np

from bumpless.arrays import Floats
from bumpless.drift.response import LARGEST_NUMBER, SMALLEST_SCALE, Operation, Response, stored_array
from bumpless.errors import BumplessError

FILE = "reference.json"
FORMAT = 1
STRETCH = 128  # steps. Tolerances are set on stretches this long, so nothing shorter is judged.
MOST_OUTSIDE = 0.2  # the share of readings outside their range that scores 1


class Departure(NamedTuple):
    """Of one device, for each of a reference's `measures`. A score above 1 is drift, and NaN too little data."""

    mean: Floats
    outside: Floats  # the share of readings
    range_score: Floats
    bias: Floats  # how much more it moved than the model expected, in its own units a step
    response_score: Floats
    reward: float
    reward_score: float


class SignalReference(NamedTuple):
    name: str
    mean: float | None
    range: tuple[float, float] | None  # None for a categorical signal


class RewardReference(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    mean: float
    tolerance: float  # how far below that the mean of a stretch may be
    most: float  # of one step's distance from the mean, so that a single wild reward is not taken for drift


@dataclass(frozen=True, eq=False)
class Reference:
    """It lacks `response` or `earnings` where the data held too little of them."""

    signals: tuple[str, ...]
    actions: tuple[str, ...]  # none, if the data had none
    seen: dict[str, list[float]]  # of each categorical signal, the positions of the values that occurred
    mean: Floats
    low: Floats
    high: Floats
    response: Response | None
    earnings: RewardReference | None

    @classmethod
    def fit(
        cls,
        operations: Sequence[Operation],
        signals: Sequence[str],
        actions: Sequence[str],
        categorical: Collection[str] = (),
        targets: Collection[str] = (),
    ) -> "Reference":
        from bumpless.drift.fitting import fit_reference

        return fit_reference(operations, tuple(signals), tuple(actions), categorical, targets)

    @cached_property
    def measures(self) -> list[SignalReference]:
        """The signals, then the actions. A controller may hide a change by acting where the model cannot follow it."""
        signals = zip(self.signals, self.mean.tolist(), self.low.tolist(), self.high.tolist(), strict=True)
        measures = [
            SignalReference(name, None, None) if name in self.seen else SignalReference(name, mean, (low, high))
            for name, mean, low, high in signals
        ]
        if self.response:
            middle, reach = self.response.middle, self.response.reach
            ends = np.column_stack([middle - reach, middle + reach])
            actions = zip(self.actions, ends[len(self.signals) :].tolist(), strict=False)
            measures += [SignalReference(f"action.{name}", None, (low, high)) for name, (low, high) in actions]
        return measures

    def compare(self, operation: Operation, roles: Mapping[str, str] | None = None) -> Departure:
        """By its role, a target may be anywhere, and neither it nor a disturbance is the plant's response."""
        response, earnings = self.response, self.earnings
        values = np.hstack([operation.states, operation.actions])[:, : len(self.measures)]
        strange = [
            (column < each.range[0]) | (column > each.range[1])
            if each.range
            else ~np.isin(column, self.seen[each.name])
            for each, column in zip(self.measures, values.T, strict=True)
        ]
        outside = _mean(np.where(np.isnan(values), np.nan, np.transpose(strange)))
        role = [(roles or {}).get(name, "measurement") for name in self.signals]
        outside[[column for column, each in enumerate(role) if each == "target"]] = np.nan
        bias, response_score = np.full((2, len(self.measures)), np.nan)
        if response:
            numeric = [
                column
                for column, name in enumerate(self.signals)
                if name not in self.seen and role[column] == "measurement"
            ]
            bias[numeric] = _mean(response.errors(operation))[numeric]
            response_score[numeric] = np.abs(bias[numeric]) / response.tolerance[numeric]
        shortfall = np.nan
        if earnings:
            short = (earnings.mean - operation.rewards).clip(-earnings.most, earnings.most)
            shortfall = float(np.maximum(_mean(short), 0)) / earnings.tolerance
        reward = float(_mean(operation.rewards))
        return Departure(_mean(values), outside, outside / MOST_OUTSIDE, bias, response_score, reward, shortfall)

    def to_json(self) -> bytes:
        arrays = {"mean": self.mean, "low": self.low, "high": self.high}
        arrays |= vars(self.response) if self.response else {}
        flat = {name: array.ravel().tolist() for name, array in arrays.items()}
        return msgspec.json.encode(_File(FORMAT, self.signals, self.actions, self.seen, self.earnings, flat))

    @classmethod
    def from_json(cls, content: bytes) -> "Reference":
        try:
            return _checked(msgspec.json.decode(content, type=_File))
        except (msgspec.DecodeError, ValueError) as error:
            raise BumplessError(f"{FILE} is not valid: {error}") from None


def _mean(rows: Floats) -> Floats:
    """Of each column that has a stretch of numbers."""
    counts = np.count_nonzero(~np.isnan(rows), axis=0)
    return np.asarray(np.nansum(rows, axis=0) / np.where(counts >= STRETCH, counts, np.nan))


class _File(msgspec.Struct, forbid_unknown_fields=True):
    format: int
    signals: tuple[str, ...]
    actions: tuple[str, ...]
    seen: dict[str, list[float]]
    earnings: RewardReference | None
    arrays: dict[str, list[float]]  # flattened; the shapes follow from the names above


def _checked(file: _File) -> Reference:
    if file.format != FORMAT:
        raise ValueError(f"it has format {file.format}, and this release reads format {FORMAT}")
    signals = len(file.signals)
    if (earnings := file.earnings) and not SMALLEST_SCALE <= earnings.tolerance <= earnings.most <= LARGEST_NUMBER:
        raise ValueError("the reward's tolerance is out of range")
    if not file.seen.keys() <= set(file.signals):
        raise ValueError("`seen` names an unknown signal")
    response = None
    if "weights" in file.arrays:
        response = Response.from_arrays(file.arrays, signals + len(file.actions), signals)
    mean, low, high = (stored_array(file.arrays, name, signals) for name in ("mean", "low", "high"))
    return Reference(file.signals, file.actions, file.seen, mean, low, high, response, earnings)
