"""The actor and the critics. Both see normalized inputs, and actions scaled to -1..1."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch

from bumpless.arrays import Floats32

Layer = tuple[torch.Tensor, torch.Tensor]  # weight [member, in, out] and bias [member, 1, out]


class Perceptrons:
    """Independent ReLU networks of one shape, stacked so that one product a layer serves them all.

    The tensors are held in plain lists: at these sizes, `torch.nn.Module`'s bookkeeping costs as much as the products.
    """

    def __init__(self, layers: list[Layer], layer_norm: bool = False) -> None:
        self.layers, self.layer_norm = layers, layer_norm
        self.parameters = [tensor for layer in layers for tensor in layer]

    @classmethod
    def random(
        cls, members: int, sizes: Sequence[int], generator: torch.Generator, layer_norm: bool = False
    ) -> "Perceptrons":
        def draw(fan_in: int, *shape: int) -> torch.Tensor:  # as torch.nn.Linear does
            bound = fan_in**-0.5
            return torch.empty(members, *shape).uniform_(-bound, bound, generator=generator).requires_grad_()

        return cls([(draw(ins, ins, outs), draw(ins, 1, outs)) for ins, outs in pairwise(sizes)], layer_norm)

    def __call__(self, inputs: torch.Tensor) -> torch.Tensor:
        """[row, in] to [member, row, out]."""
        *hidden, (last_weight, last_bias) = self.layers
        values = inputs.expand(len(last_weight), -1, -1)
        for weight, bias in hidden:
            values = torch.baddbmm(bias, values, weight)
            if self.layer_norm:
                values = torch.nn.functional.layer_norm(values, values.shape[-1:])
            values = values.relu_()
        return torch.baddbmm(last_bias, values, last_weight)

    def copy(self) -> "Perceptrons":
        """A copy that takes no gradient."""
        layers = [(weight.detach().clone(), bias.detach().clone()) for weight, bias in self.layers]
        return Perceptrons(layers, self.layer_norm)

    def load(self, parameters: Sequence[Floats32]) -> None:
        """In place, so that views and optimizers follow."""
        for tensor, values in zip(self.parameters, parameters, strict=True):
            tensor.detach().copy_(torch.from_numpy(values))

    def first(self) -> "Perceptrons":
        """A live view of the first member, which takes no gradient."""
        return Perceptrons([(weight.detach()[:1], bias.detach()[:1]) for weight, bias in self.layers], self.layer_norm)


class Actor:
    def __init__(self, network: Perceptrons) -> None:
        self.network = network
        # These arrays share the tensors' memory, so they follow every update.
        self.arrays = [(weight[0].numpy(), bias[0, 0].numpy()) for weight, bias in network.first().layers]

    def __call__(self, inputs: torch.Tensor) -> torch.Tensor:
        return self.unsquashed(inputs).tanh()

    def unsquashed(self, inputs: torch.Tensor) -> torch.Tensor:
        return self.network(inputs).squeeze(0)

    def act(self, inputs: Floats32) -> Floats32:
        """The same actions from NumPy, which is several times quicker for a few rows."""
        *hidden, (last_weight, last_bias) = self.arrays
        for weight, bias in hidden:
            inputs = np.maximum(inputs @ weight + bias, 0)
        action: Floats32 = np.tanh(inputs @ last_weight + last_bias)
        return action

    def copy(self) -> "Actor":
        return Actor(self.network.copy())
