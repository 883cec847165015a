"""The replay buffer: n-step returns, prioritized sampling, and windows for a recurrent policy."""

from itertools import accumulate, pairwise
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from bumpless.arrays import Flags, Floats, Floats32, Indices
from bumpless.trainer.checkpoint import State
from bumpless.trainer.config import TrainConfig
from bumpless.trainer.encoding import Normalization
from bumpless.trainer.envs.training import EnvStep

BLOCK = 128
LEAST_ERROR = 1e-6  # so that no row is shut out for good

NO_MEMORY = np.zeros(0, np.float32)


class Priorities:
    """Prioritized replay (Schaul and others, 2016): rows are drawn in proportion to a power of their last error.

    They are kept in blocks, each with its sum. A draw picks a block and then a row in it, and never reads every row.
    """

    def __init__(self, capacity: int, power: float) -> None:
        self._blocks = np.zeros((-(-capacity // BLOCK), BLOCK))
        self._sums = np.zeros(len(self._blocks))
        self._power = power
        self._highest = 0.0

    def add(self, row: int) -> None:
        """A new row has no error yet, so it ranks with the worst so far."""
        block, place = divmod(row, BLOCK)
        self._blocks[block, place] = self._highest or 1.0
        self._sums[block] = self._blocks[block].sum()

    def revise(self, rows: Indices, errors: Floats32) -> None:
        priorities = (errors.astype(np.float64) + LEAST_ERROR) ** self._power
        blocks, places = np.divmod(rows, BLOCK)
        self._blocks[blocks, places] = priorities
        self._sums[blocks] = self._blocks[blocks].sum(axis=1)
        self._highest = max(self._highest, float(priorities.max()))

    def draw(self, size: int, correction: float, rng: np.random.Generator) -> tuple[Indices, Floats32]:
        """Rows, and a column of weights of at most 1. With a `correction` of 1 they undo the preference in full."""
        # Shares are drawn from (0, 1], so they never land on an empty block or row.
        across = self._sums.cumsum()
        blocks = across.searchsorted((1 - rng.random(size)) * across[-1])
        within = self._blocks[blocks].cumsum(axis=1)
        places = (within < (1 - rng.random((size, 1))) * within[:, -1:]).sum(axis=1)
        drawn = self._blocks[blocks, places]
        return blocks * BLOCK + places, ((drawn.min() / drawn[:, None]) ** correction).astype(np.float32)

    def state(self) -> State:
        return {"blocks": self._blocks, "sums": self._sums, "highest": self._highest}

    def restore(self, state: State) -> None:
        self._blocks, self._sums, self._highest = state["blocks"], state["sums"], state["highest"]


Array = TypeVar("Array", Floats32, Tensor)


class Minibatch(NamedTuple, Generic[Array]):
    """A row for each stretch of up to `n_step` steps. Inputs are normalized; actions are scaled to -1..1."""

    inputs: Array
    action: Array
    reward: Array  # of the whole stretch, discounted
    next_inputs: Array  # at its end
    discount: Array  # of what comes after it. 0 after a true ending alone: a time limit still has a future
    following: Array | None = None  # the inputs after its first step, for the smoothness penalty
    weight: Array | None = None  # makes up for uneven sampling
    # For a recurrent policy: the cells at the first real step; the inputs [step, row, input] of `memory_window` steps
    # before the stretch, of the stretch and of the state reached; and [step, row, 1], whether each step is real.
    sequence: tuple[Array, ...] | None = None


def to_tensors(batch: Minibatch[Floats32], device: str) -> Minibatch[Tensor]:
    tables = (None if part is None else torch.as_tensor(part, device=device) for part in batch[:-1])
    sequence = [torch.as_tensor(part, device=device) for part in batch.sequence] if batch.sequence else None
    return Minibatch[Tensor]._make([*tables, sequence and tuple(sequence)])


class ReplayBuffer:
    """The latest transitions, side by side in one table so that a sample is one gather.

    Inputs are kept in engineering units and normalized when sampled, so old rows follow the newest statistics.
    """

    def __init__(self, inputs: int, actions: int, config: TrainConfig, rng: np.random.Generator, capacity: int) -> None:
        edges = list(accumulate([0, inputs, actions, 1, inputs, 1, config.memory_cells]))
        self._inputs, self._action, self._reward, self._next, self._terminated, self._memory = (
            slice(*ends) for ends in pairwise(edges)
        )
        self._table = np.zeros((capacity, edges[-1]), np.float32)
        self._continued = np.zeros(capacity, bool)  # whether the next row is the same episode's next step
        self._in_episode = False
        self._added = 0
        self._config, self._rng = config, rng
        self._priorities = Priorities(capacity, config.priority) if config.priority else None
        self._ahead, self._behind = np.arange(config.n_step)[:, None], np.arange(-config.memory_window, 0)[:, None]
        self._discounts = config.gamma ** np.arange(config.n_step + 1, dtype=np.float32)

    def __len__(self) -> int:
        return min(self._added, len(self._table))

    def add(self, inputs: Floats, action: Floats, outcome: EnvStep, memory: Floats32 = NO_MEMORY) -> None:
        row = self._added % len(self._table)
        parts = inputs, action, [outcome.reward], outcome.next_inputs, [outcome.terminated], memory
        np.concatenate(parts, out=self._table[row])
        self._continued[row - 1], self._continued[row] = self._in_episode, False
        self._in_episode = not outcome.over
        self._added += 1
        if self._priorities:
            self._priorities.add(row)

    def add_many(
        self,
        inputs: Floats,
        action: Floats,
        reward: Floats,
        next_inputs: Floats,
        terminated: Flags,
        over: Flags,
        memory: Floats32 | float = 0.0,
    ) -> None:
        """Stretches of episodes, end to end, with `over` at the last step of each."""
        rows = np.arange(self._added, self._added + len(inputs)) % len(self._table)
        self._table[rows, self._memory] = memory
        self._table[rows, : self._memory.start] = np.column_stack([inputs, action, reward, next_inputs, terminated])
        self._continued[rows] = ~over
        self._continued[rows[-1:]] = self._in_episode = False
        self._added += len(inputs)
        if self._priorities:
            for row in rows.tolist():
                self._priorities.add(row)

    def reward_size(self) -> float:
        """The root mean square of the first rows' rewards."""
        return float(np.sqrt(np.square(self._table[: min(len(self), 10_000), self._reward], dtype=float).mean()))

    def cut_episode(self) -> None:
        self._in_episode = False

    def sample(self, size: int, normalize: Normalization, updates: int = 0) -> tuple[Indices, Minibatch[Floats32]]:
        """`updates` says how far the run has come, since the weights make up for more and more."""
        config, capacity = self._config, len(self._table)
        if self._priorities:
            correction = config.annealed(config.priority_correction, 1.0, updates)
            rows, weight = self._priorities.draw(size, correction, self._rng)
        else:
            rows, weight = self._rng.integers(len(self), size=size), None

        # A stretch stops with its episode, or with the newest row.
        stretch = (rows + self._ahead) % capacity
        real = np.ones(stretch.shape, bool)
        np.logical_and.accumulate(self._continued[stretch[:-1]], out=real[1:])
        length = real.sum(axis=0)
        steps = self._table.take(stretch, axis=0)
        first, last = steps[0], steps[length - 1, np.arange(size)]
        return rows, Minibatch(
            inputs=normalize(first[:, self._inputs]),
            action=first[:, self._action],
            reward=(self._discounts[:-1] @ (steps[..., self._reward.start] * real))[:, None],
            next_inputs=normalize(last[:, self._next]),
            discount=self._discounts[length, None] * (1 - last[:, self._terminated]),
            following=normalize(first[:, self._next]) if config.smoothness or config.corrects else None,
            weight=weight,
            sequence=self._sequence(stretch, real, last, normalize) if config.recurrent else None,
        )

    def learnt(self, rows: Indices, errors: Floats32) -> None:
        """Takes the critics' `errors` [critic, row, 1] on a sample."""
        if self._priorities:
            self._priorities.revise(rows, np.abs(errors).mean(axis=(0, 2)))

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

    def _sequence(
        self, stretch: Indices, real: Flags, last: Floats32, normalize: Normalization
    ) -> tuple[Floats32, ...]:
        """It starts from the memory of the time, so what lies further back is not lost, only not learnt from."""
        lead = (stretch[0] + self._behind) % len(self._table)
        real_lead = np.logical_and.accumulate(self._continued[lead][::-1])[::-1]
        rows, never = np.concatenate([lead, stretch, stretch[:1]]), np.zeros_like(real[:1])
        is_real = np.concatenate([real_lead, real, never])[..., None]
        inputs = np.where(is_real, self._table[rows, self._inputs], last[:, self._next])
        memory = self._table[stretch[0] - real_lead.sum(axis=0), self._memory]
        return memory, normalize(inputs), is_real.astype(np.float32)
