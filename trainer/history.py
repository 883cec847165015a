"""The numbers that a run logs: a row now and then, each with the means since the last."""

from collections import defaultdict

import numpy as np

from bumpless.arrays import Floats
from bumpless.trainer.checkpoint import State
from bumpless.trainer.rig import Outcome
from bumpless.trainer.td3 import Update

Row = dict[str, float]  # a measure that was not taken is absent


def column(rows: list[Row], name: str) -> tuple[Floats, Floats]:
    """The steps at which a measure was taken, and its values."""
    steps, values = np.array([(row["step"], row[name]) for row in rows if name in row], float).reshape(-1, 2).T
    return steps, values


def loss_names(critics: int) -> list[str]:
    return [f"critic_{number}_loss" for number in range(1, critics + 1)]


class History:
    def __init__(self) -> None:
        self.rows: list[Row] = []
        self.highest_reward = -np.inf
        self._pending: defaultdict[str, list[float]] = defaultdict(list)
        self._return, self._length = 0.0, 0

    def note_step(self, outcome: Outcome) -> None:
        self.highest_reward = max(self.highest_reward, outcome.reward)
        self._return += outcome.reward
        self._length += 1
        if outcome.over:
            self._pending["explore_return"].append(self._return)
            self._pending["explore_length"].append(self._length)
            self.cut_episode()

    def cut_episode(self) -> None:
        self._return, self._length = 0.0, 0

    def note_update(self, update: Update, reward_scale: float) -> None:
        losses = update.losses.tolist()
        for name, loss in zip(loss_names(len(losses)), losses, strict=True):
            self._pending[name].append(loss)
        if len(losses) > 1:
            gaps = update.errors.max(axis=0) - update.errors.min(axis=0)
            self._pending["critic_gap"].append(float(gaps.sum()) / len(gaps) / reward_scale)

    def close_row(self, step: int, measures: Row) -> None:
        means = {name: float(np.mean(values)) for name, values in self._pending.items()}
        self.rows.append({"step": step, **means, **measures})
        self._pending.clear()

    def state(self) -> State:
        episode = self._return, self._length
        return {"rows": self.rows, "highest": self.highest_reward, "pending": self._pending, "episode": episode}

    def restore(self, state: State) -> None:
        self.rows, self.highest_reward = state["rows"], state["highest"]
        self._pending = defaultdict(list, state["pending"])
        self._return, self._length = state["episode"]
