"""The actor and the critics. Both see normalized inputs, and actions scaled to -1..1.

Gradients are worked out here and not by autograd, whose upkeep at these sizes costs more than the products.
A "slope" is the derivative of a loss with respect to some array, and has that array's shape.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch

from bumpless.arrays import Floats32
from bumpless.trainer.backend import Array, as_tensor, library, like, to_device, to_host

Layer = tuple[Array, Array]  # weight [member, in, out] and bias [member, 1, out]
NORM_EPSILON = 1e-5


@dataclass(frozen=True, eq=False)
class Perceptrons:
    """Independent ReLU networks of one shape, stacked so that one product a layer serves them all."""

    parameters: Array  # [member, weight]: one block, so that a step of Adam or of a target is one call
    sizes: Sequence[int]
    layer_norm: bool = False
    device: str = "cpu"

    @classmethod
    def random(
        cls, members: int, sizes: Sequence[int], rng: np.random.Generator, layer_norm: bool = False, device: str = "cpu"
    ) -> "Perceptrons":
        # As torch.nn.Linear draws them.
        drawn = [rng.uniform(-1, 1, (members, (ins + 1) * outs)) / ins**0.5 for ins, outs in pairwise(sizes)]
        return cls(to_device(np.concatenate(drawn, axis=1, dtype=np.float32), device), sizes, layer_norm, device)

    @cached_property
    def layers(self) -> list[Layer]:
        return self.cut(self.parameters)

    def __call__(self, inputs: Array) -> Array:
        """[row, in] to [member, row, out]."""
        return self.forward(inputs).outputs

    def forward(self, inputs: Array) -> "Forward":
        *hidden, (last_weight, last_bias) = self.layers
        entering, norms = [inputs], []
        for weight, bias in hidden:
            values = entering[-1] @ weight
            values += bias
            if self.layer_norm:
                sums = as_tensor(values)
                normalized, *moments = torch.native_layer_norm(sums, sums.shape[-1:], None, None, NORM_EPSILON)
                norms.append((sums, sums.shape[-1:], *moments))
                values = like(values, normalized)
            as_tensor(values).relu_()
            entering.append(values)
        return Forward(self, entering, norms, entering[-1] @ last_weight + last_bias)

    def cut(self, block: Array) -> list[Layer]:
        """Views of the parameters, or of their gradient."""
        layers, start = [], 0
        for ins, outs in pairwise(self.sizes):
            layer = block[:, start : (start := start + (ins + 1) * outs)].reshape(-1, ins + 1, outs)
            layers.append((layer[:, :ins], layer[:, ins:]))
        return layers

    def copy(self) -> "Perceptrons":
        return replace(self, parameters=self.parameters * 1)

    def first(self) -> "Perceptrons":
        """A live view of the first member."""
        return replace(self, parameters=self.parameters[:1])

    def load(self, parameters: Floats32) -> None:
        """In place, so that views and optimizers follow."""
        self.parameters[...] = to_device(parameters, self.device)


class Forward(NamedTuple):
    """One pass through a network, with what it takes to go back."""

    network: Perceptrons
    entering: list[Array]  # each layer's input
    norms: list[tuple[object, ...]]  # each LayerNorm's input, shape, mean and inverse spread
    outputs: Array

    def back(self, slope: Array) -> "Backward":
        """From the slope at the outputs."""
        slopes = [slope]
        for depth in range(len(self.entering) - 1, 0, -1):
            weight = self.network.layers[depth][0].mT
            slope = slope * weight if slope.shape[-1] == 1 else slope @ weight  # the same, but ten times quicker
            slope *= self.entering[depth] > 0
            if self.norms:
                slope = like(slope, _layer_norm_back(as_tensor(slope), *self.norms[depth - 1], *_NO_GAIN)[0])
            slopes.insert(0, slope)
        return Backward(self, slopes)


class Backward(NamedTuple):
    forward: Forward
    slopes: list[Array]  # at each layer's sums

    def of_parameters(self) -> Array:
        network, inputs = self.forward.network, self.forward.entering[0]
        arrays = library(inputs)
        gradient, ones = arrays.empty_like(network.parameters), arrays.ones_like(inputs[:, :1]).mT
        for (weight, bias), entering, slope in zip(
            network.cut(gradient), self.forward.entering, self.slopes, strict=True
        ):
            arrays.matmul(entering.mT, slope, out=weight)
            arrays.matmul(ones, slope, out=bias)
        return gradient

    def of_inputs(self, columns: slice) -> Array:
        first_weight = self.forward.network.layers[0][0]
        return (self.slopes[0] @ first_weight[:, columns].mT).sum(0)


@dataclass(frozen=True)
class Actor:
    network: Perceptrons

    def __call__(self, inputs: Array) -> Array:
        return squashed(self.network(inputs))

    def act(self, inputs: Floats32) -> Floats32:
        """For one row or many, from NumPy to NumPy wherever the weights are."""
        action = self(to_device(inputs.reshape(-1, inputs.shape[-1]), self.network.device))
        return to_host(action).reshape(*inputs.shape[:-1], action.shape[-1])

    def copy(self) -> "Actor":
        return Actor(self.network.copy())


def squashed(outputs: Array) -> Array:
    """The action, from what the actor's network gives."""
    return library(outputs).tanh(outputs[0])


def actor_gradient(proposal: Forward, slope: Array) -> Array:
    """From the slope at the action that `proposal` gave."""
    return proposal.back((slope * (1 - squashed(proposal.outputs) ** 2))[None]).of_parameters()


def follow(target: Perceptrons, live: Perceptrons, tau: float) -> None:
    """Polyak averaging."""
    as_tensor(target.parameters).lerp_(as_tensor(live.parameters), tau)


_layer_norm_back = torch.ops.aten.native_layer_norm_backward.default
_NO_GAIN = None, None, (True, False, False)
