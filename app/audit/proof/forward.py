"""Goes through a network for many boxes of inputs at once, holding every value between two planes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bumpless.app.audit.proof.activations import RELU, Line, enclose
from bumpless.app.audit.proof.linear import Linear
from bumpless.app.audit.proof.operators import Layer
from bumpless.arrays import Flags, Floats

# Planes are worked out in float64, whose rounding is far below this share of the values that they bound.
SLACK = 1e-10


class Range(NamedTuple):
    """As [box, value]."""

    low: Floats
    high: Floats

    @property
    def largest(self) -> Floats:
        return np.maximum(-self.low, self.high)


class Planes(NamedTuple):
    """Each as [slope for each input then the constant, box, value]. An input runs from -1 to 1 across its box."""

    middle: Floats  # halfway between the plane below and the plane above
    half_gap: Floats


class Relaxed(NamedTuple):
    """One layer over each box, with lines in place of its activation."""

    linear: Linear
    error: Floats  # how far rounding may move what goes into the activation
    below: Line
    above: Line
    bent: Flags  # ReLUs that turn inside the box, where any slope from 0 to 1 gives a line below
    looseness: Floats  # the distance between the lines in the middle of the interval
    pull: Floats  # how much each input moves what goes in, as [input, box, value]


class Relaxation:
    def __init__(self, layers: Sequence[Layer], boxes: Range) -> None:
        self.centre, self.radius = (boxes.low + boxes.high) / 2, (boxes.high - boxes.low) / 2
        self.ranges, self.layers = [boxes], list[Relaxed]()
        middle = np.concatenate([np.eye(boxes.low.shape[1])[:, None] * self.radius, self.centre[None]])
        sources = [Planes(middle, np.zeros_like(middle))]
        for linear, activation in layers:
            error = self.error(linear)
            planes = _through(linear, sources, error)
            floor, ceiling = planes.middle - planes.half_gap, planes.middle + planes.half_gap
            low, high = self.interval(linear)
            low = np.maximum(low, floor[-1] - np.abs(floor[:-1]).sum(axis=0))
            high = np.minimum(high, ceiling[-1] + np.abs(ceiling[:-1]).sum(axis=0))

            below, above = enclose(activation, low, high)
            bent = (low < 0) & (high > 0) & (activation is RELU)
            looseness = above.at((low + high) / 2) - below.at((low + high) / 2)
            self.layers.append(Relaxed(linear, error, below, above, bent, looseness, np.abs(planes.middle[:-1])))
            self.ranges.append(Range(activation(low) - activation.error, activation(high) + activation.error))
            if len(self.layers) < len(layers):
                sources.append(_along(floor, below, ceiling, above))

    def error(self, linear: Linear) -> Floats:
        """How far a value may lie from the planes for it."""
        return (linear.relative_error + SLACK) * self._size(linear)

    def interval(self, linear: Linear) -> Range:
        """From the ranges of the sources alone: loose, but exact where the map only picks a column."""
        rounding = linear.relative_error * self._size(linear)
        low, high = linear.bias - rounding, linear.bias + rounding
        for index, weights in linear.weights.items():
            source, positive, negative = self.ranges[index], np.maximum(weights, 0), np.minimum(weights, 0)
            low += source.low @ positive + source.high @ negative
            high += source.high @ positive + source.low @ negative
        return Range(low, high)

    def _size(self, linear: Linear) -> Floats:
        return sum((self.ranges[index].largest @ sizes for index, sizes in linear.sizes.items()), linear.bias_size)


def _through(linear: Linear, sources: Sequence[Planes], error: Floats) -> Planes:
    middles = [_times(sources[index].middle, weights) for index, weights in linear.weights.items()]
    half_gaps = [_times(sources[index].half_gap, np.abs(weights)) for index, weights in linear.weights.items()]
    middle, half_gap = sum(middles[1:], middles[0]), sum(half_gaps[1:], half_gaps[0])
    middle[-1] += linear.bias
    half_gap[-1] += error
    return Planes(middle, half_gap)


def _along(floor: Floats, below: Line, ceiling: Floats, above: Line) -> Planes:
    """The planes after an activation. Neither line falls, so the floor stays the floor."""
    floor, ceiling = floor * (below.slope / 2), ceiling * (above.slope / 2)
    floor[-1] += below.offset / 2
    ceiling[-1] += above.offset / 2
    return Planes(ceiling + floor, ceiling - floor)


def _times(stack: Floats, matrix: Floats) -> Floats:
    """As one large product, which is much quicker than many small ones."""
    return (stack.reshape(-1, stack.shape[2]) @ matrix).reshape(*stack.shape[:2], -1)
