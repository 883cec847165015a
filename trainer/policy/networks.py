"""The networks, which see normalized inputs and actions scaled to -1..1, and the policy that is made of them."""

from collections.abc import Iterable, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from bumpless.arrays import Flags, Floats, Floats32
from bumpless.trainer.encoding import ActionScale, Normalization
from bumpless.trainer.policy.correction import CorrectionScale
from bumpless.trainer.policy.observations import ObservationLayout

GAP_GAIN = 5.0


def flatten(tensors: Iterable[Tensor]) -> Floats32:
    """A stacked network's parameters, or what is shaped like them, as checkpoints hold them: a row a member."""
    return torch.cat([each.flatten(1) for each in tensors], dim=1).numpy(force=True)


def unflatten(rows: Floats32, into: Sequence[Tensor]) -> None:
    parts = torch.split(torch.tensor(rows), [each[0].numel() for each in into], dim=1)
    for tensor, part in zip(into, parts, strict=True):
        tensor.detach().copy_(part.reshape(tensor.shape))


@cache
@torch.inference_mode(False)  # whoever asks first, autograd must be able to keep them
def _no_affine(width: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """A gain and a shift that change nothing. Without any, LayerNorm's kernel is not vectorized."""
    return torch.ones(width, device=device), torch.zeros(width, device=device)


class EnsembleMLP(nn.Module):
    """Independent ReLU networks of one shape, stacked so that one product a layer serves them all."""

    def __init__(self, tensors: Iterable[Tensor], layer_norm: bool = False) -> None:
        """Each layer's weight [member, in, out], then its bias [member, 1, out]."""
        super().__init__()
        self.layer_norm = layer_norm
        self.tensors = [nn.Parameter(each) for each in tensors]
        self.registered = nn.ParameterList(self.tensors)  # a plain list is several times quicker to walk
        self.layers = list(zip(self.tensors[::2], self.tensors[1::2], strict=True))

    @classmethod
    def random(cls, members: int, sizes: Sequence[int], rng: np.random.Generator, layer_norm: bool = False) -> Self:
        """As `nn.Linear` draws them, but from the run's own generator."""
        tensors: list[Tensor] = []
        for ins, outs in pairwise(sizes):
            drawn = rng.uniform(-1, 1, (members, ins + 1, outs)) / ins**0.5
            tensors += (torch.tensor(part, dtype=torch.float32) for part in (drawn[:, :ins], drawn[:, ins:]))
        return cls(tensors, layer_norm)

    def forward(self, inputs: Tensor) -> Tensor:
        """[row, in] to [member, row, out]."""
        *hidden, (last_weight, last_bias) = self.layers
        values = inputs.expand(last_bias.shape[0], -1, -1)
        for weight, bias in hidden:
            values = torch.baddbmm(bias, values, weight)
            if self.layer_norm:
                values = torch.layer_norm(values, values.shape[-1:], *_no_affine(values.shape[-1], values.device))
            values = values.relu_()
        return torch.baddbmm(last_bias, values, last_weight)

    def first(self) -> "EnsembleMLP":
        """A live view of the first member, through which no gradient reaches its weights."""
        return EnsembleMLP((each.detach()[:1] for each in self.tensors), self.layer_norm).requires_grad_(False)

    def as_tensor(self, rows: Floats | Floats32) -> Tensor:
        """On the network's device."""
        return torch.as_tensor(rows, dtype=torch.float32, device=self.tensors[0].device)

    def dump(self) -> Floats32:
        return flatten(self.tensors)

    def load(self, rows: Floats32) -> None:
        """In place, so that views and optimizers follow."""
        unflatten(rows, self.tensors)


class ActorNetwork(nn.Module):
    def __init__(self, network: EnsembleMLP) -> None:
        super().__init__()
        self.network = network

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.tanh(self.network(inputs).squeeze(0))

    def act(self, inputs: Floats32) -> Floats32:
        """For one row or many, from NumPy to NumPy wherever the weights are."""
        with torch.inference_mode():
            action = self.forward(self.network.as_tensor(inputs.reshape(-1, inputs.shape[-1])))
        return action.numpy(force=True).reshape(*inputs.shape[:-1], action.shape[-1])


class Recurrence(nn.Module):
    """A policy's memory: a minimal GRU (Feng and others, 2024), which the actor and the critics both read.

    Each step, every cell moves part of the way to a value that it reads off the inputs, and the inputs also say how
    far. So a cell stays within -1..1 for ever, and a whole sequence goes through the network in one product.

    The networks are given the cells, and how far each is from its new value. That gap is a rate of change, which they
    would be slow to find as the small difference of two inputs.
    """

    def __init__(self, inputs: int, cells: int) -> None:
        """At first each cell is a fading average of one input, the earlier cells quick and the later ones slow."""
        super().__init__()
        rounds, watched = np.divmod(np.arange(cells), inputs)
        weight, bias = np.zeros((1, inputs, 2 * cells), np.float32), np.zeros((1, 1, 2 * cells), np.float32)
        weight[0, watched, cells + np.arange(cells)] = 0.5
        bias[0, 0, :cells] = np.linspace(1, -1, rounds[-1] + 1)[rounds]
        self.size = cells
        self.network = EnsembleMLP(map(torch.tensor, (weight, bias)))  # to each cell's gate, then to each one's value

    def forward(self, cells: Tensor, inputs: Tensor, real: Tensor | float = 1.0) -> tuple[list[Tensor], Tensor]:
        """What the networks are given at each step of `inputs` [step, row, input], and the cells after the last.

        Where `real` [step, row, 1] is 0 the cells stay as they are.
        """
        gates, values = self.network(inputs.flatten(0, 1)).view(*inputs.shape[:2], -1).chunk(2, dim=-1)
        given = []
        for gate, value in zip(real * torch.sigmoid(2 * gates), values.tanh(), strict=True):
            gap = value - cells
            given.append(torch.cat([cells, GAP_GAIN * gap], dim=-1))
            cells = cells + gate * gap
        return given, cells

    def advance(self, inputs: Floats32, memory: Floats32) -> tuple[Floats32, Floats32]:
        """One step, from NumPy to NumPy."""
        cells, rows = memory.reshape(-1, self.size), inputs.reshape(1, -1, inputs.shape[-1])
        with torch.inference_mode():
            [given], after = self.forward(self.network.as_tensor(cells), self.network.as_tensor(rows))
        return given.numpy(force=True).reshape(*memory.shape[:-1], -1), after.numpy(force=True).reshape(memory.shape)


@dataclass(frozen=True)
class Policy:
    layout: ObservationLayout
    normalize: Normalization
    actor: ActorNetwork
    scale: ActionScale
    recurrence: Recurrence | None = None
    correction: CorrectionScale | None = None

    @property
    def max_correction(self) -> list[float] | None:
        return self.correction.sizes.tolist() if self.correction else None

    @property
    def memory_size(self) -> int:
        """The layout's memory comes first, then the recurrent cells."""
        return self.layout.memory_size + self._cells

    @property
    def _cells(self) -> int:
        return self.recurrence.size if self.recurrence else 0

    def act(
        self, state: Floats, previous: Floats, missing: Flags | None, memory: Floats32, fallback: Floats | None = None
    ) -> tuple[Floats, Floats32]:
        """As a bundle's graph does, so that the decision code can run it."""
        inputs, seen, memory = self.observe(state, previous, missing, memory, fallback)
        return self.to_plant(self.actor.act(seen), inputs), memory

    def propose(self, inputs: Floats) -> Floats:
        """For a device with no history."""
        return self.to_plant(self.actor.act(self.perceive(inputs)[0]), inputs)

    def to_plant(self, unit: Floats32, inputs: Floats) -> Floats:
        """The whole action, from what the actor made of these inputs."""
        if self.correction:
            return self.correction.to_plant(unit, inputs[..., self.layout.base_columns])
        return self.scale.to_plant(unit)

    def to_unit(self, action: Floats, inputs: Floats) -> Floats:
        if self.correction:
            return self.correction.to_unit(action, inputs[..., self.layout.base_columns])
        return self.scale.to_unit(action)

    def observe(
        self, state: Floats, previous: Floats, missing: Flags | None, memory: Floats32, base: Floats | None
    ) -> tuple[Floats, Floats32, Floats32]:
        """The inputs, what the networks are given, and the next step's memory."""
        kept = self.layout.memory_size
        inputs, history = self.layout.read(state, previous, missing, memory[:, :kept], base)
        seen, cells = self.perceive(inputs, memory[:, kept:])
        return inputs, seen, np.hstack([history, cells]) if kept else cells

    def perceive(self, inputs: Floats, memory: Floats32 | None = None) -> tuple[Floats32, Floats32]:
        """What the networks are given, and the recurrent cells that the next step gets."""
        seen = self.normalize(inputs)
        if memory is None:
            memory = np.zeros((*inputs.shape[:-1], self._cells), np.float32)
        if not self.recurrence:
            return seen, memory
        recollection, memory = self.recurrence.advance(seen, memory)
        return np.concatenate([seen, recollection], axis=-1), memory

    @property
    def networks(self) -> list[EnsembleMLP]:
        return [part.network for part in (self.actor, self.recurrence) if part]

    def copy(self) -> "Policy":
        """One that further learning leaves alone."""
        return replace(self, actor=deepcopy(self.actor), recurrence=deepcopy(self.recurrence))
