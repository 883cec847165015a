"""The functions between layers, each enclosed between two lines over an interval.

Any slope gives a true bound, because the line is then moved until it clears the function. Slopes decide tightness only.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bumpless.arrays import Floats

# ONNX Runtime approximates tanh and the logistic function, to within about 1e-6.
TANH_ERROR = 1e-5


class Line(NamedTuple):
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


def enclose(function: Activation, low: Floats, high: Floats) -> tuple[Line, Line]:
    """A line below and a line above. Each is the chord or the tangent in the middle, whichever lies closer."""
    middle, at_low, at_high = (low + high) / 2, function(low), function(high)
    chord = ((at_high - at_low) / np.maximum(high - low, 1e-300)).clip(0, 1)
    below, above = [], []
    for slope in (chord, function.derivative(middle)):
        inside = [np.minimum(np.maximum(point, low), high) for point in function.turning_points(slope)]
        gaps = [at_low - slope * low, at_high - slope * high, *(function(x) - slope * x for x in inside)]
        below.append(Line(slope, np.minimum.reduce(gaps) - function.error))
        above.append(Line(slope, np.maximum.reduce(gaps) + function.error))
    return _closer(below, middle, side=-1), _closer(above, middle, side=1)


def _closer(lines: list[Line], middle: Floats, side: int) -> Line:
    first, second = lines
    first_is = side * (first.at(middle) - second.at(middle)) <= 0
    return Line(np.where(first_is, first.slope, second.slope), np.where(first_is, first.offset, second.offset))
