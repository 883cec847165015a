"""Puts a plane above one value of a relaxed network. Going backward lets the paths through the network cancel."""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from bumpless.app.audit.proof.activations import Line
from bumpless.app.audit.proof.forward import Relaxation, Relaxed
from bumpless.app.audit.proof.linear import Linear
from bumpless.arrays import Floats

TUNING_STEPS = (0.5, 0.3, 0.2)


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
        turned.append(layer._replace(below=Line(slope, layer.below.offset * ~layer.bent)))
    return turned


def _line_above(layer: Relaxed, weight: Floats) -> Line:
    """The line that lies above once it is multiplied by `weight`."""
    return Line(*(np.where(weight > 0, *either) for either in zip(layer.above, layer.below, strict=True)))


def _dot(first: Floats, second: Floats) -> Floats:
    products: Floats = np.einsum("bv,bv->b", first, second)
    return products
