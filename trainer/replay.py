"""The replay buffer."""

from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
import torch

from bumpless.arrays import Floats
from bumpless.trainer.checkpoint import State
from bumpless.trainer.scaling import Normalization


class Batch(NamedTuple):
    """Transitions, a row each. Inputs are normalized; actions are scaled to -1..1."""

    inputs: torch.Tensor
    action: torch.Tensor
    reward: torch.Tensor
    next_inputs: torch.Tensor
    terminated: torch.Tensor  # 1 after a true ending alone: a time limit still has a future


class Replay:
    """The latest transitions, side by side in one table so that a sample is one gather.

    Inputs are kept in engineering units and normalized when sampled, so old rows follow the newest statistics.
    """

    def __init__(self, capacity: int, inputs: int, actions: int, rng: np.random.Generator) -> None:
        edges = list(accumulate([0, inputs, actions, 1, inputs, 1]))
        self._fields = [slice(*pair) for pair in pairwise(edges)]
        self._table = np.empty((capacity, edges[-1]), np.float32)
        self._added = 0
        self._rng = rng

    def __len__(self) -> int:
        return min(self._added, len(self._table))

    def add(self, inputs: Floats, action: Floats, reward: float, next_inputs: Floats, terminated: bool) -> None:
        row = self._table[self._added % len(self._table)]
        np.concatenate((inputs, action, [reward], next_inputs, [terminated]), out=row)
        self._added += 1

    def sample(self, size: int, normalize: Normalization) -> Batch:
        rows = self._table.take(self._rng.integers(len(self), size=size), axis=0)
        inputs, action, reward, next_inputs, terminated = (rows[:, field] for field in self._fields)
        return Batch(*map(torch.from_numpy, (normalize(inputs), action, reward, normalize(next_inputs), terminated)))

    def state(self) -> State:
        return {"table": self._table[: len(self)], "added": self._added}

    def restore(self, state: State) -> None:
        self._added = state["added"]
        self._table[: len(self)] = state["table"]
