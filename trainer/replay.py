"""The replay buffer."""

from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
import torch

from bumpless.arrays import Floats, Floats32
from bumpless.trainer.checkpoint import State
from bumpless.trainer.config import TrainConfig
from bumpless.trainer.priorities import Priorities, Rows
from bumpless.trainer.rig import Outcome
from bumpless.trainer.scaling import Normalization


class Batch(NamedTuple):
    """A row for each stretch of up to `n_step` steps. Inputs are normalized; actions are scaled to -1..1."""

    inputs: torch.Tensor
    action: torch.Tensor
    reward: torch.Tensor  # of the whole stretch, discounted
    next_inputs: torch.Tensor  # at its end
    discount: torch.Tensor  # of what comes after it. 0 after a true ending alone: a time limit still has a future
    following: torch.Tensor  # the inputs after its first step
    weight: torch.Tensor | None = None  # makes up for uneven sampling


class Replay:
    """The latest transitions, side by side in one table so that a sample is one gather.

    Inputs are kept in engineering units and normalized when sampled, so old rows follow the newest statistics.
    """

    def __init__(self, inputs: int, actions: int, config: TrainConfig, rng: np.random.Generator) -> None:
        capacity = min(config.buffer_size, config.steps)
        edges = list(accumulate([0, inputs, actions, 1, inputs, 1]))
        self._inputs, self._action, self._reward, self._next, self._terminated = (
            slice(*ends) for ends in pairwise(edges)
        )
        self._table = np.empty((capacity, edges[-1]), np.float32)
        self._continued = np.zeros(capacity, bool)  # whether the next row is the same episode's next step
        self._in_episode = False
        self._added = 0
        self._config, self._rng = config, rng
        self._priorities = Priorities(capacity, config.priority) if config.priority else None

    def __len__(self) -> int:
        return min(self._added, len(self._table))

    def add(self, inputs: Floats, action: Floats, outcome: Outcome) -> None:
        row = self._added % len(self._table)
        parts = inputs, action, [outcome.reward], outcome.next_inputs, [outcome.terminated]
        np.concatenate(parts, out=self._table[row])
        self._continued[row - 1], self._continued[row] = self._in_episode, False
        self._in_episode = not outcome.over
        self._added += 1
        if self._priorities:
            self._priorities.add(row)

    def cut_episode(self) -> None:
        self._in_episode = False

    def sample(self, size: int, normalize: Normalization, updates: int = 0) -> tuple[Rows, Batch]:
        """`updates` says how far the run has come, since the weights make up for more and more."""
        if self._priorities:
            correction = self._config.annealed(self._config.priority_correction, 1.0, updates)
            rows, weight = self._priorities.draw(size, correction, self._rng)
        else:
            rows, weight = self._rng.integers(len(self), size=size), None

        first = last = self._table.take(rows, axis=0)
        reward, discount = first[:, self._reward], np.full((size, 1), self._config.gamma, np.float32)
        next_inputs = following = normalize(first[:, self._next])
        if self._config.n_step > 1:
            reward, discount, last = self._look_ahead(rows, reward, discount)
            next_inputs = normalize(last[:, self._next])
        discount = discount * (1 - last[:, self._terminated])

        arrays = normalize(first[:, self._inputs]), first[:, self._action], reward, next_inputs, discount, following
        return rows, Batch(*map(torch.from_numpy, arrays if weight is None else (*arrays, weight)))

    def learnt(self, rows: Rows, errors: torch.Tensor) -> None:
        """Takes the critics' `errors` [critic, row, 1] on a sample."""
        if self._priorities:
            self._priorities.revise(rows, errors.abs().mean(dim=(0, 2)).numpy())

    def state(self) -> State:
        return {
            "table": self._table[: len(self)],
            "continued": self._continued[: len(self)],
            "in_episode": self._in_episode,
            "added": self._added,
            "priorities": self._priorities and self._priorities.state(),
        }

    def restore(self, state: State) -> None:
        self._added, self._in_episode = state["added"], state["in_episode"]
        self._table[: len(self)], self._continued[: len(self)] = state["table"], state["continued"]
        if self._priorities:
            self._priorities.restore(state["priorities"])

    def _look_ahead(self, rows: Rows, reward: Floats32, discount: Floats32) -> tuple[Floats32, Floats32, Floats32]:
        """The reward, the discount and the last row of each stretch, which stops with its episode or the buffer."""
        for _ in range(self._config.n_step - 1):
            goes_on = self._continued[rows]
            rows = (rows + goes_on) % len(self._table)
            reward = reward + goes_on[:, None] * discount * self._table[rows, self._reward]
            discount = np.where(goes_on[:, None], discount * self._config.gamma, discount)
        return reward, discount, self._table.take(rows, axis=0)
