"""Fitted models as plain arrays: one product a layer serves them all, and they are stored without pickle."""

from dataclasses import dataclass, replace

import numpy as np

from bumpless.arrays import Floats, Floats32

Layer = tuple[Floats32, Floats32]  # weight [member, in, out] and bias [member, 1, out]


@dataclass(frozen=True)
class Ensemble:
    """Each member is a linear model, plus a network for what that one misses."""

    mean: Floats
    scale: Floats
    linear: Layer
    network: list[Layer]

    def standard(self, inputs: Floats) -> Floats32:
        return ((inputs - self.mean) * self.scale).astype(np.float32)

    def predict(self, inputs: Floats) -> Floats32:
        """[row, in] to [member, row, out]."""
        return self.from_standard(self.standard(inputs))

    def from_standard(self, standard: Floats32) -> Floats32:
        """Inputs that are left off the end count as zeros."""
        straight = _apply(self.linear, standard)
        if not self.network:
            return straight
        for layer in self.network[:-1]:
            standard = np.maximum(_apply(layer, standard), 0)
        return straight + _apply(self.network[-1], standard)

    def member(self, index: int) -> "Ensemble":
        linear, *network = ((weight[[index]], bias[[index]]) for weight, bias in (self.linear, *self.network))
        return replace(self, linear=linear, network=network)

    def linear_only(self) -> "Ensemble":
        return replace(self, network=[])


def _apply(layer: Layer, values: Floats32) -> Floats32:
    weight, bias = layer
    return values @ weight[:, : values.shape[-1]] + bias
