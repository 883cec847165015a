"""The actor and the critics. Both see normalized inputs, and actions scaled to -1..1.

Gradients are worked out here and not by autograd, whose upkeep at these sizes costs more than the products.
A "slope" is the derivative of a loss with respect to some array, and has that array's shape.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from bumpless.arrays import Flags, Floats, Floats32
from bumpless.errors import BumplessError
from bumpless.trainer.encoding import ActionScale, Normalization
from bumpless.trainer.policy.observations import ObservationLayout

Array = Any  # float32, of either library

GAP_GAIN = 5.0


def check_available(device: str) -> None:
    found = torch.cuda.device_count()
    if device.startswith("cuda") and (torch.device(device).index or 0) >= found:
        raise BumplessError(
            f"`device: {device}` was asked for, but torch {torch.__version__} sees {found} CUDA devices"
        )


def to_device(values: Floats32, device: str) -> Array:
    return values if device == "cpu" else torch.from_numpy(values).to(device)


def to_host(values: Array) -> Floats32:
    return values if isinstance(values, np.ndarray) else values.numpy(force=True)


def library(values: Array) -> Any:
    return np if isinstance(values, np.ndarray) else torch


def as_tensor(values: Array) -> torch.Tensor:
    """The same memory, for a kernel that torch has and NumPy lacks."""
    return torch.from_numpy(values) if isinstance(values, np.ndarray) else values


def like(values: Array, result: torch.Tensor) -> Array:
    """Such a kernel's result, in the library of `values`."""
    return result.numpy() if isinstance(values, np.ndarray) else result


def joined(*parts: Array) -> Array:
    """Side by side."""
    return library(parts[0]).concatenate(parts, axis=-1)


@contextmanager
def fast_arithmetic() -> Iterator[None]:
    """Threads cost small networks more than they give, and Adam's fading moments turn into slow denormal numbers."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    try:
        # An overflow ends as a loss that is not finite, which the update reports with its cause.
        with threadpool_limits(1, "blas"), np.errstate(all="ignore"):
            yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(threads)


Layer = tuple[Array, Array]  # weight [member, in, out] and bias [member, 1, out]
NORM_EPSILON = 1e-5


@dataclass(frozen=True, eq=False)
class EnsembleMLP:
    """Independent ReLU networks of one shape, stacked so that one product a layer serves them all."""

    parameters: Array  # [member, weight]: one block, so that a step of Adam or of a target is one call
    sizes: Sequence[int]
    layer_norm: bool = False
    device: str = "cpu"

    @classmethod
    def random(
        cls, members: int, sizes: Sequence[int], rng: np.random.Generator, layer_norm: bool = False, device: str = "cpu"
    ) -> "EnsembleMLP":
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

    def copy(self) -> "EnsembleMLP":
        return replace(self, parameters=self.parameters * 1)

    def first(self) -> "EnsembleMLP":
        """A live view of the first member."""
        return replace(self, parameters=self.parameters[:1])

    def load(self, parameters: Floats32) -> None:
        """In place, so that views and optimizers follow."""
        self.parameters[...] = to_device(parameters, self.device)


class Forward(NamedTuple):
    """One pass through a network, with what it takes to go back."""

    network: EnsembleMLP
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
    network: EnsembleMLP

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


def soft_update(target: EnsembleMLP, live: EnsembleMLP, tau: float) -> None:
    """Polyak averaging."""
    as_tensor(target.parameters).lerp_(as_tensor(live.parameters), tau)


_layer_norm_back = torch.ops.aten.native_layer_norm_backward.default
_NO_GAIN = None, None, (True, False, False)


class SequenceBatch(NamedTuple):
    """The steps around a sampled one: `memory_window` before it, then those of its stretch, then the state reached."""

    memory: Array  # [row, cell], as it was when the first real step was played
    inputs: Array  # [step, row, input]
    real: Array  # [step, row, 1]: 0 where a step lies outside the episode or the stretch


@dataclass(frozen=True)
class Recurrence:
    network: EnsembleMLP  # from the inputs to each cell's gate, then to each cell's value

    @classmethod
    def fresh(cls, inputs: int, cells: int, device: str) -> "Recurrence":
        """At first each cell is a fading average of one input, the earlier cells quick and the later ones slow."""
        rounds, watched = np.divmod(np.arange(cells), inputs)
        layer = np.zeros((inputs + 1, 2 * cells), np.float32)
        layer[watched, cells + np.arange(cells)] = 0.5
        layer[inputs, :cells] = np.linspace(1, -1, rounds[-1] + 1)[rounds]
        return cls(EnsembleMLP(to_device(layer.reshape(1, -1), device), (inputs, 2 * cells), device=device))

    @property
    def size(self) -> int:
        return self.network.sizes[-1] // 2

    def advance(self, inputs: Floats32, memory: Floats32) -> tuple[Floats32, Floats32]:
        """This step's recollection, and the next step's memory."""
        rows = to_device(inputs.reshape(-1, inputs.shape[-1]), self.network.device)
        gate, value = (to_host(each).reshape(memory.shape) for each in self._read(self.network(rows)[0]))
        return joined(memory, GAP_GAIN * (value - memory)), memory + gate * (value - memory)

    def recall(self, window: SequenceBatch) -> "Recall":
        steps, rows, width = window.inputs.shape
        reading = self.network.forward(window.inputs.reshape(-1, width))
        gates, values = self._read(reading.outputs.reshape(steps, rows, -1))
        gates *= window.real
        memories, gaps = [window.memory], []
        for gate, value in zip(gates, values, strict=True):
            gaps.append(value - memories[-1])
            memories.append(memories[-1] + gate * gaps[-1])
        return Recall(reading, gates, values, memories[:-1], gaps)

    def copy(self) -> "Recurrence":
        return Recurrence(self.network.copy())

    def _read(self, sums: Array) -> tuple[Array, Array]:
        squashed = library(sums).tanh(sums)
        return (1 + squashed[..., : self.size]) / 2, squashed[..., self.size :]


class Recall(NamedTuple):
    """A window played again with today's weights, step by step."""

    reading: Forward
    gates: Array
    values: Array
    memories: list[Array]
    gaps: list[Array]

    def at(self, step: int) -> Array:
        return joined(self.memories[step], GAP_GAIN * self.gaps[step])

    def gradient(self, step: int, slope: Array) -> Array:
        """Back through time, from the slope at that step's recollection."""
        at_sums, cells = library(slope).zeros_like(self.reading.outputs), self.gates.shape[-1]
        by_step = at_sums.reshape(len(self.gates), len(slope), -1)
        at_memory, at_gap = slope[:, :cells], GAP_GAIN * slope[:, cells:]
        for now in range(step, -1, -1):
            if now < step:
                at_gap = at_memory * self.gates[now]
                by_step[now, :, :cells] = 2 * at_gap * (1 - self.gates[now]) * self.gaps[now]
            by_step[now, :, cells:] = at_gap * (1 - self.values[now] ** 2)
            at_memory = at_memory - at_gap
        return self.reading.back(at_sums).of_parameters()


@dataclass(frozen=True)
class Policy:
    layout: ObservationLayout
    normalize: Normalization
    actor: Actor
    scale: ActionScale
    recurrence: Recurrence | None = None

    @property
    def memory_size(self) -> int:
        """The features' memory comes first, then the recurrent cells."""
        return self.layout.memory_size + self._cells

    @property
    def _cells(self) -> int:
        return self.recurrence.size if self.recurrence else 0

    def act(self, state: Floats, previous: Floats, missing: Flags | None, memory: Floats32) -> tuple[Floats, Floats32]:
        """As a bundle's graph does, so that the decision code can run it."""
        kept = self.layout.memory_size
        inputs, history = self.layout.read(state, previous, missing, memory[:, :kept])
        seen, cells = self.perceive(inputs, memory[:, kept:])
        return self.scale.to_plant(self.actor.act(seen)), np.hstack([history, cells]) if kept else cells

    def propose(self, inputs: Floats) -> Floats:
        """For a device with no history."""
        return self.scale.to_plant(self.actor.act(self.perceive(inputs)[0]))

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
        return replace(self, actor=self.actor.copy(), recurrence=self.recurrence and self.recurrence.copy())
