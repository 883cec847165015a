"""A policy's memory: a minimal GRU (Feng and others, 2024), which the actor and the critics both read.

Each step, every cell moves part of the way to a value that it reads off the inputs, and the inputs also say how far.
So a cell stays within -1..1 for ever, and a whole window of steps goes through the network in one product.

The networks are given a recollection: the cells, and how far each is from its new value. That gap is a rate of change,
which they would be slow to find as the small difference of two inputs.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bumpless.arrays import Floats32
from bumpless.trainer.backend import Array, joined, library, to_device, to_host
from bumpless.trainer.networks import Forward, Perceptrons

GAP_GAIN = 5.0


class Window(NamedTuple):
    """The steps around a sampled one: `memory_window` before it, then those of its stretch, then the state reached."""

    memory: Array  # [row, cell], as it was when the first real step was played
    inputs: Array  # [step, row, input]
    real: Array  # [step, row, 1]: 0 where a step lies outside the episode or the stretch


@dataclass(frozen=True)
class Recurrence:
    network: Perceptrons  # from the inputs to each cell's gate, then to each cell's value

    @classmethod
    def fresh(cls, inputs: int, cells: int, device: str) -> "Recurrence":
        """At first each cell is a fading average of one input, the earlier cells quick and the later ones slow."""
        rounds, watched = np.divmod(np.arange(cells), inputs)
        layer = np.zeros((inputs + 1, 2 * cells), np.float32)
        layer[watched, cells + np.arange(cells)] = 0.5
        layer[inputs, :cells] = np.linspace(1, -1, rounds[-1] + 1)[rounds]
        return cls(Perceptrons(to_device(layer.reshape(1, -1), device), (inputs, 2 * cells), device=device))

    @property
    def size(self) -> int:
        return self.network.sizes[-1] // 2

    def advance(self, inputs: Floats32, memory: Floats32) -> tuple[Floats32, Floats32]:
        """This step's recollection, and the next step's memory."""
        rows = to_device(inputs.reshape(-1, inputs.shape[-1]), self.network.device)
        gate, value = (to_host(each).reshape(memory.shape) for each in self._read(self.network(rows)[0]))
        return joined(memory, GAP_GAIN * (value - memory)), memory + gate * (value - memory)

    def recall(self, window: Window) -> "Recall":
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
