"""A policy's memory: a minimal GRU (Feng and others, 2024), which the actor and the critics both read.

Each step, every cell moves part of the way to a value that it reads off the inputs, and the inputs also say how far.
So a cell stays within -1..1 for ever, and a whole window of steps goes through the network in one product.
"""

from dataclasses import dataclass
from typing import NamedTuple

from bumpless.arrays import Floats32
from bumpless.trainer.devices import Array, joined, library, to_device, to_host
from bumpless.trainer.networks import Forward, Perceptrons


class Window(NamedTuple):
    """The steps around a sampled one: `memory_window` before it, then those of its stretch."""

    memory: Array  # [row, cell], as it was when the first real step was played
    inputs: Array  # [step, row, input]
    real: Array  # [step, row, 1]: 0 where a step lies outside the episode


@dataclass(frozen=True)
class Recurrence:
    network: Perceptrons  # from the inputs to each cell's gate, then to each cell's value

    @property
    def size(self) -> int:
        return self.network.sizes[-1] // 2

    def advance(self, inputs: Floats32, memory: Floats32) -> Floats32:
        """The memory that the next step is given."""
        rows = to_device(inputs.reshape(-1, inputs.shape[-1]), self.network.device)
        gate, value = (to_host(each).reshape(memory.shape) for each in self._read(self.network(rows)[0]))
        return memory + gate * (value - memory)

    def recall(self, window: Window) -> "Recall":
        steps, rows, width = window.inputs.shape
        reading = self.network.forward(window.inputs.reshape(-1, width))
        gates, values = self._read(reading.outputs.reshape(steps, rows, -1))
        gates *= window.real
        memories = [window.memory]
        for gate, value in zip(gates, values, strict=True):
            memories.append(memories[-1] + gate * (value - memories[-1]))
        return Recall(reading, gates, values, memories)

    def copy(self) -> "Recurrence":
        return Recurrence(self.network.copy())

    def _read(self, sums: Array) -> tuple[Array, Array]:
        squashed = library(sums).tanh(sums)
        return (1 + squashed[..., : self.size]) / 2, squashed[..., self.size :]


class Recall(NamedTuple):
    """A window played again with today's weights. `memories[k]` is what step k is given."""

    reading: Forward
    gates: Array
    values: Array
    memories: list[Array]

    def gradient(self, step: int, slope: Array) -> Array:
        """Back through time, from the slope at `memories[step]`."""
        at_sums = library(slope).zeros_like(self.reading.outputs)
        by_step = at_sums.reshape(len(self.gates), len(slope), -1)
        for earlier in reversed(range(step)):
            gate, value = self.gates[earlier], self.values[earlier]
            moved = slope * gate
            by_step[earlier] = joined(2 * moved * (1 - gate) * (value - self.memories[earlier]), moved * (1 - value**2))
            slope = slope - moved
        return self.reading.back(at_sums).of_parameters()
