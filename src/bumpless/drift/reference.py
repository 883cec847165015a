"""A compact account of a bundle's training data: where signals ranged, how they moved, and what was earned."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import msgspec
import numpy as np

from bumpless.arrays import Flags, Floats
from bumpless.errors import BumplessError


class Operation(NamedTuple):
    """Row by row: a state, the action taken in it, and the reward for that. NaN is unknown."""

    states: Floats
    actions: Floats  # with no columns, where actions were not recorded
    rewards: Floats  # only those that a policy can be held to: not an operator's, nor an explorer's
    follows: Flags | None = None  # whether each row came one period after the row before; by default all did

    @classmethod
    def of_states(cls, states: Floats) -> "Operation":
        return cls(states, np.empty((len(states), 0)), np.full(len(states), np.nan))

    def rows(self, which: slice) -> "Operation":
        follows = None if self.follows is None else self.follows[which]
        return Operation(self.states[which], self.actions[which], self.rewards[which], follows)

    def steps(self) -> tuple[Floats, Floats]:
        """The causes of each move of the state, and that move, wherever all are known.

        The causes are the state and the action, and how both had just moved, which stands in for what no sensor shows.
        """
        levels = np.hstack([self.states, self.actions])
        moves = np.diff(levels, axis=0)
        if self.follows is not None:
            moves[~self.follows[1:]] = np.nan
        causes, effects = np.hstack([levels[1:-1], moves[:-1]]), moves[1:, : self.states.shape[1]]
        known = np.isfinite(causes).all(axis=1) & np.isfinite(effects).all(axis=1)
        return causes[known], effects[known]


FILE = "reference.json"
FORMAT = 1
STRETCH = 128  # steps. Tolerances are set on stretches this long, so nothing shorter is judged.
MOST_OUTSIDE = 0.2  # the share of readings outside their range that scores 1
BENDS = 128
LARGEST_NUMBER = 1e40
SMALLEST_SCALE = 1e-30


class Departure(NamedTuple):
    """Of one device, for each of a reference's `measures`. A score above 1 is drift, and NaN too little data."""

    mean: Floats
    outside: Floats  # the share of readings
    range_score: Floats
    bias: Floats  # how much more it moved than the model expected, in its own units a step
    response_score: Floats
    reward: float
    reward_score: float


class Measure(NamedTuple):
    name: str
    mean: float | None
    range: tuple[float, float] | None  # None for a categorical signal


class Earnings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    mean: float
    tolerance: float  # how far below that the mean of a stretch may be
    most: float  # of one step's distance from the mean, so that a single wild reward is not taken for drift


@dataclass(frozen=True, eq=False)
class Response:
    """A model of each signal's next move."""

    middle: Floats
    reach: Floats  # it is not asked about causes farther than this from their middle
    bends: Floats
    weights: Floats
    most_error: Floats  # in one step, so that a restart or a glitch is not taken for drift
    tolerance: Floats  # for the mean error of a stretch

    def errors(self, operation: Operation) -> Floats:
        causes, effects = operation.steps()
        scaled = (causes - self.middle) / self.reach
        familiar = (np.abs(scaled) <= 1).all(axis=1)
        errors = effects[familiar] - basis(scaled[familiar], self.bends) @ self.weights
        return np.asarray(errors.clip(-self.most_error, self.most_error))


def basis(scaled: Floats, bends: Floats) -> Floats:
    """A constant, the causes, and planes through them that are bent at zero. The model is a weighted sum of these."""
    straight = np.column_stack([np.ones(len(scaled)), scaled])
    return np.hstack([straight, np.maximum(straight @ bends, 0)])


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
    earnings: Earnings | None

    @classmethod
    def fit(
        cls,
        operations: Sequence[Operation],
        signals: Sequence[str],
        actions: Sequence[str],
        categorical: Collection[str] = (),
    ) -> "Reference":
        from bumpless.drift.fitting import fit_reference

        return fit_reference(operations, tuple(signals), tuple(actions), categorical)

    @cached_property
    def measures(self) -> list[Measure]:
        """The signals, then the actions. A controller may hide a change by acting where the model cannot follow it."""
        signals = zip(self.signals, self.mean.tolist(), self.low.tolist(), self.high.tolist(), strict=True)
        measures = [
            Measure(name, None, None) if name in self.seen else Measure(name, mean, (low, high))
            for name, mean, low, high in signals
        ]
        if self.response:
            ends = np.column_stack(
                [self.response.middle - self.response.reach, self.response.middle + self.response.reach]
            )
            actions = zip(self.actions, ends[len(self.signals) :].tolist(), strict=False)
            measures += [Measure(f"action.{name}", None, (low, high)) for name, (low, high) in actions]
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
    earnings: Earnings | None
    arrays: dict[str, list[float]]  # flattened; the shapes follow from the names above


def _checked(file: _File) -> Reference:
    if file.format != FORMAT:
        raise ValueError(f"it has format {file.format}, and this release reads format {FORMAT}")
    signals, causes = len(file.signals), 2 * (len(file.signals) + len(file.actions))

    def array(name: str, *shape: int, least: float = -LARGEST_NUMBER) -> Floats:
        numbers = np.array(file.arrays.get(name, ()), np.float64)
        if numbers.size != np.prod(shape) or not ((numbers >= least) & (numbers <= LARGEST_NUMBER)).all():
            raise ValueError(f"{name} must be {np.prod(shape)} numbers from {least:g} to {LARGEST_NUMBER:g}")
        return numbers.reshape(shape)

    if (earnings := file.earnings) and not SMALLEST_SCALE <= earnings.tolerance <= earnings.most <= LARGEST_NUMBER:
        raise ValueError("the reward's tolerance is out of range")
    if not file.seen.keys() <= set(file.signals):
        raise ValueError("`seen` names an unknown signal")
    response = None
    if "weights" in file.arrays:
        response = Response(
            middle=array("middle", causes),
            reach=array("reach", causes, least=SMALLEST_SCALE),
            bends=array("bends", 1 + causes, BENDS),
            weights=array("weights", 1 + causes + BENDS, signals),
            most_error=array("most_error", signals, least=0),
            tolerance=array("tolerance", signals, least=SMALLEST_SCALE),
        )
    mean, low, high = (array(name, signals) for name in ("mean", "low", "high"))
    return Reference(file.signals, file.actions, file.seen, mean, low, high, response, earnings)
