"""A network as layers, each a linear map and an activation, with bounds on what float32 does to them.

Rounding `n` times on the way to a result moves it by at most `n*u / (1 - n*u)` of the same sum taken over absolute
values, in whatever order the terms are added (u = 2**-24). So the bound also holds after a runtime fuses operators.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from bumpless.arrays import Floats

UNIT_ROUNDOFF = 2.0**-24
# Factors and inputs both stay below this, so no product overflows float32.
HUGE = 1e18
# An underflow loses up to 2**-126, which is what rounding a term of this size may lose.
UNDERFLOW = 2.0**-100
MOST_ROUNDINGS = 100_000
MOST_WEIGHTS = 4_000_000

# ONNX Runtime approximates tanh and the logistic function, to within about 1e-6.
TANH_ERROR = 1e-5


class UnprovableError(Exception):
    """The graph is of a kind that the prover does not know. The message ends the sentence "not proved, since ..."."""


@dataclass(frozen=True)
class Linear:
    """`sum(source @ weights[source]) + bias`. Source 0 is the network's input; source `k` is what layer `k` gives."""

    weights: dict[int, Floats]
    bias: Floats
    sizes: dict[int, Floats]  # the weights that the same operators would give with every number made positive
    bias_size: Floats
    roundings: int = 0

    def __post_init__(self) -> None:
        total = sum((size.sum(axis=0) for size in self.sizes.values()), self.bias_size)
        if not (total < HUGE).all() or self.roundings > MOST_ROUNDINGS:
            raise UnprovableError("the graph's numbers may overflow float32")

    @classmethod
    def of(cls, source: int, weights: Floats) -> "Linear":
        """For weights that only pick columns, which rounds nothing."""
        zeros = np.zeros(weights.shape[1])
        return cls({source: weights}, zeros, {source: weights}, zeros)

    @classmethod
    def constant(cls, values: Floats) -> "Linear":
        return cls({}, values, {}, np.abs(values))

    @property
    def width(self) -> int:
        return len(self.bias)

    @property
    def relative_error(self) -> float:
        """One rounding more than float32 makes, which covers the float64 in which bounds are worked out."""
        total = (self.roundings + 1) * UNIT_ROUNDOFF
        return total / (1 - total) if self.roundings else 0.0

    def times(self, matrix: Floats) -> "Linear":
        check_weights(max((len(each) for each in self.weights.values()), default=0), matrix.shape[1])
        size = np.abs(matrix)
        return Linear(
            {source: weights @ matrix for source, weights in self.weights.items()},
            self.bias @ matrix,
            {source: sizes @ size for source, sizes in self.sizes.items()},
            self.bias_size @ size + UNDERFLOW * (1 + size.sum(axis=0)),
            self.roundings + len(matrix) + 1,
        )

    def scaled(self, factors: Floats | float) -> "Linear":
        """Counts as two roundings, since a division may be made as a product with the reciprocal."""
        size = np.abs(factors)
        return Linear(
            {source: weights * factors for source, weights in self.weights.items()},
            self.bias * factors,
            {source: sizes * size for source, sizes in self.sizes.items()},
            self.bias_size * size + UNDERFLOW * (1 + size),
            self.roundings + 2,
        )

    def negated(self) -> "Linear":
        return replace(self, weights={source: -weights for source, weights in self.weights.items()}, bias=-self.bias)

    def plus(self, other: "Linear") -> "Linear":
        """A runtime may add one side into the other's running sum, where it shares in the other's roundings."""
        return self._merged(other, self.roundings + other.roundings + 1)

    def columns(self, which: Any) -> "Linear":
        return Linear(
            {source: weights[:, which] for source, weights in self.weights.items()},
            self.bias[which],
            {source: sizes[:, which] for source, sizes in self.sizes.items()},
            self.bias_size[which],
            self.roundings,
        )

    def beside(self, other: "Linear") -> "Linear":
        left, right = self._padded(0, other.width), other._padded(self.width, 0)
        return left._merged(right, max(self.roundings, other.roundings))

    def _padded(self, before: int, after: int) -> "Linear":
        rows_and_columns = (0, 0), (before, after)
        return Linear(
            {source: np.pad(weights, rows_and_columns) for source, weights in self.weights.items()},
            np.pad(self.bias, (before, after)),
            {source: np.pad(sizes, rows_and_columns) for source, sizes in self.sizes.items()},
            np.pad(self.bias_size, (before, after)),
        )

    def _merged(self, other: "Linear", roundings: int) -> "Linear":
        weights, sizes = _summed(self.weights, other.weights), _summed(self.sizes, other.sizes)
        return Linear(weights, self.bias + other.bias, sizes, self.bias_size + other.bias_size, roundings)


def check_weights(rows: int, columns: int) -> None:
    if rows * columns > MOST_WEIGHTS:
        raise UnprovableError("the network is too wide")


def _summed(first: dict[int, Floats], second: dict[int, Floats]) -> dict[int, Floats]:
    return first | second | {source: first[source] + second[source] for source in first.keys() & second.keys()}


class LinearBound(NamedTuple):
    slope: Floats  # never negative
    offset: Floats

    def at(self, x: Floats) -> Floats:
        return self.slope * x + self.offset


@dataclass(frozen=True)
class Clamp:
    """Clip, Min, Max and ReLU. It rounds nothing."""

    floor: Floats | float = -np.inf
    ceiling: Floats | float = np.inf
    error = 0.0

    def __call__(self, x: Floats) -> Floats:
        return np.minimum(np.maximum(x, self.floor), self.ceiling)

    def derivative(self, x: Floats) -> Floats:
        return ((x > self.floor) & (x < self.ceiling)).astype(np.float64)

    def turning_points(self, slope: Floats) -> list[Floats | float]:
        return [end for end in (self.floor, self.ceiling) if np.isfinite(end).any()]

    def most_taken(self, most_given: float, column: int, *, mirrored: bool) -> float:
        """The largest `x` for which `f(x)`, or `-f(-x)` if mirrored, stays within `most_given`."""
        floor, ceiling = (np.take(end, column, mode="wrap") for end in (self.floor, self.ceiling))
        if mirrored:
            floor, ceiling = -ceiling, -floor
        return np.inf if most_given >= ceiling else most_given if most_given >= floor else -np.inf


RELU = Clamp(floor=0.0)


class Tanh:
    error = TANH_ERROR

    def __call__(self, x: Floats) -> Floats:
        return np.tanh(x)

    def derivative(self, x: Floats) -> Floats:
        return 1 - np.square(self(x))

    def turning_points(self, slope: Floats) -> list[Floats | float]:
        """Where tanh has that slope."""
        point = np.arccosh(1 / np.sqrt(slope.clip(1e-300, 1)))
        return [-point, point]

    def most_taken(self, most_given: float, column: int, *, mirrored: bool) -> float:
        return math.atanh(most_given) if abs(most_given) < 1 else math.copysign(math.inf, most_given)


Activation = Clamp | Tanh


class Layer(NamedTuple):
    linear: Linear
    activation: Activation


def enclose(function: Activation, low: Floats, high: Floats) -> tuple[LinearBound, LinearBound]:
    """A line below and a line above. Each is the chord or the tangent in the middle, whichever lies closer.

    Any slope gives a true bound, because the line is then moved until it clears the function.
    """
    middle, at_low, at_high = (low + high) / 2, function(low), function(high)
    chord = ((at_high - at_low) / np.maximum(high - low, 1e-300)).clip(0, 1)
    below, above = [], []
    for slope in (chord, function.derivative(middle)):
        inside = [np.minimum(np.maximum(point, low), high) for point in function.turning_points(slope)]
        gaps = [at_low - slope * low, at_high - slope * high, *(function(x) - slope * x for x in inside)]
        below.append(LinearBound(slope, np.minimum.reduce(gaps) - function.error))
        above.append(LinearBound(slope, np.maximum.reduce(gaps) + function.error))
    return _closer(below, middle, side=-1), _closer(above, middle, side=1)


def _closer(lines: list[LinearBound], middle: Floats, side: int) -> LinearBound:
    first, second = lines
    first_is = side * (first.at(middle) - second.at(middle)) <= 0
    return LinearBound(np.where(first_is, first.slope, second.slope), np.where(first_is, first.offset, second.offset))
