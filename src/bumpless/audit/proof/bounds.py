"""Bounds a network over many boxes of inputs at once (CROWN).

Going forward holds each activation between two lines. Going backward then puts a plane above one value, which lets the
paths through the network cancel.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from bumpless.arrays import Flags, Floats
from bumpless.audit.proof.network import RELU, Layer, Linear, LinearBound, enclose

# Planes are worked out in float64, whose rounding is far below this share of the values that they bound.
SLACK = 1e-10

TUNING_STEPS = (0.5, 0.3, 0.2)


class ValueBounds(NamedTuple):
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
    below: LinearBound
    above: LinearBound
    bent: Flags  # ReLUs that turn inside the box, where any slope from 0 to 1 gives a line below
    looseness: Floats  # the distance between the lines in the middle of the interval
    pull: Floats  # how much each input moves what goes in, as [input, box, value]


class Relaxation:
    def __init__(self, layers: Sequence[Layer], boxes: ValueBounds) -> None:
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
            self.ranges.append(ValueBounds(activation(low) - activation.error, activation(high) + activation.error))
            if len(self.layers) < len(layers):
                sources.append(_along(floor, below, ceiling, above))

    def error(self, linear: Linear) -> Floats:
        """How far a value may lie from the planes for it."""
        return (linear.relative_error + SLACK) * self._size(linear)

    def interval(self, linear: Linear) -> ValueBounds:
        """From the ranges of the sources alone: loose, but exact where the map only picks a column."""
        rounding = linear.relative_error * self._size(linear)
        low, high = linear.bias - rounding, linear.bias + rounding
        for index, weights in linear.weights.items():
            source, positive, negative = self.ranges[index], np.maximum(weights, 0), np.minimum(weights, 0)
            low += source.low @ positive + source.high @ negative
            high += source.high @ positive + source.low @ negative
        return ValueBounds(low, high)

    def _size(self, linear: Linear) -> Floats:
        return sum((self.ranges[index].largest @ sizes for index, sizes in linear.sizes.items()), linear.bias_size)


def _through(linear: Linear, sources: Sequence[Planes], error: Floats) -> Planes:
    middles = [_times(sources[index].middle, weights) for index, weights in linear.weights.items()]
    half_gaps = [_times(sources[index].half_gap, np.abs(weights)) for index, weights in linear.weights.items()]
    middle, half_gap = sum(middles[1:], middles[0]), sum(half_gaps[1:], half_gaps[0])
    middle[-1] += linear.bias
    half_gap[-1] += error
    return Planes(middle, half_gap)


def _along(floor: Floats, below: LinearBound, ceiling: Floats, above: LinearBound) -> Planes:
    """The planes after an activation. Neither line falls, so the floor stays the floor."""
    floor, ceiling = floor * (below.slope / 2), ceiling * (above.slope / 2)
    floor[-1] += below.offset / 2
    ceiling[-1] += above.offset / 2
    return Planes(ceiling + floor, ceiling - floor)


def _times(stack: Floats, matrix: Floats) -> Floats:
    """As one large product, which is much quicker than many small ones."""
    return (stack.reshape(-1, stack.shape[2]) @ matrix).reshape(*stack.shape[:2], -1)


class Ceiling(NamedTuple):
    """For each box. An input runs from -1 to 1 across it."""

    peak: Floats  # the value is nowhere above this
    slopes: Floats  # of the plane whose highest point that is
    blame: Floats  # how much the width of each input loosens the plane


def ceiling_of(value: Linear, relaxation: Relaxation) -> Ceiling:
    """The lowest of a few planes, each made by turning the lines below the ReLUs to lower the one before."""
    layers = relaxation.layers
    peak, slopes, weights = _plane(value, relaxation, layers)
    best_peak, best_slopes = peak, slopes
    for step in TUNING_STEPS if any(layer.bent.any() for layer in layers) else ():
        layers = _turned(layers, weights, relaxation.centre + np.sign(slopes) * relaxation.radius, step)
        peak, slopes, weights = _plane(value, relaxation, layers)
        best_slopes = np.where((peak < best_peak)[:, None], slopes, best_slopes)
        best_peak = np.minimum(peak, best_peak)

    blame = np.zeros_like(slopes)
    for layer, weight in zip(layers, weights, strict=True):
        share = np.abs(weight) * layer.looseness / np.maximum(layer.pull.sum(axis=0), 1e-100)
        blame += np.einsum("ibv,bv->bi", layer.pull, share)
    return Ceiling(best_peak, best_slopes, blame)


def _plane(value: Linear, relaxation: Relaxation, layers: list[Relaxed]) -> tuple[Floats, Floats, list[Floats]]:
    """Its peak, its slopes, and the weight in it of what each layer gives."""
    weights: defaultdict[int, Any] = defaultdict(float)  # by source

    def pass_on(linear: Linear, rows: Floats, error: Floats) -> Floats:
        """Hands `rows @ linear` to the sources, and returns the constant that is left."""
        for source, matrix in linear.weights.items():
            weights[source] += rows @ matrix.T
        return rows @ linear.bias + _dot(np.abs(rows), error)

    constant = pass_on(value, np.ones((len(relaxation.centre), 1)), relaxation.error(value))
    for source, layer in reversed(list(enumerate(layers, start=1))):
        line = _line_above(layer, weights[source])
        constant += (weights[source] * line.offset).sum(axis=1)
        constant += pass_on(layer.linear, weights[source] * line.slope, layer.error)
    slopes = weights[0] * relaxation.radius
    peak = constant + _dot(weights[0], relaxation.centre) + np.abs(slopes).sum(axis=1)
    return peak, slopes, [weights[source + 1] for source in range(len(layers))]


def _turned(layers: list[Relaxed], weights: list[Floats], corner: Floats, step: float) -> list[Relaxed]:
    """Follows the corner where the plane peaks through the lines, and turns each so that it is higher there."""
    values, turned = [corner], []
    for layer, weight in zip(layers, weights, strict=True):
        before = sum((values[source] @ matrix for source, matrix in layer.linear.weights.items()), layer.linear.bias)
        values.append(_line_above(layer, weight).at(before))
        slope = (layer.below.slope + step * np.sign(before) * (layer.bent & (weight < 0))).clip(0, 1)
        turned.append(layer._replace(below=LinearBound(slope, layer.below.offset * ~layer.bent)))
    return turned


def _line_above(layer: Relaxed, weight: Floats) -> LinearBound:
    """The line that lies above once it is multiplied by `weight`."""
    return LinearBound(*(np.where(weight > 0, *either) for either in zip(layer.above, layer.below, strict=True)))


def _dot(first: Floats, second: Floats) -> Floats:
    products: Floats = np.einsum("bv,bv->b", first, second)
    return products
