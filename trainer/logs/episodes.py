"""Logs as training takes them: in engineering units and the plant's order, one step a period, all finite."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bumpless.arrays import Flags, Floats
from bumpless.trainer.logs.account import Account
from bumpless.trainer.logs.rewards import RewardFunction
from bumpless.trainer.logs.targets import Targets


@dataclass(frozen=True, eq=False)
class Episode:
    """An unbroken stretch of one device. `actions[i]` leads from `states[i]` to `states[i + 1]`, for `rewards[i]`."""

    states: Floats  # (steps + 1, signals)
    actions: Floats  # (steps, actions)
    rewards: Floats | None  # (steps,); None when the config names no reward and the log holds none
    terminal: bool  # the process itself ended, not just its record
    file: str
    device: str
    start_s: float

    def __len__(self) -> int:
        return len(self.actions)

    @property
    def previous(self) -> Floats:
        """The action before each step. The first is taken to have been there already."""
        return np.concatenate([self.actions[:1], self.actions[:-1]])


class Transitions(NamedTuple):
    """One row a step."""

    state: Floats
    action: Floats
    previous: Floats
    next_state: Floats
    reward: Floats  # NaN without a reward
    terminal: Flags
    last: Flags  # of its episode, terminal or not

    @classmethod
    def of(cls, episodes: Sequence[Episode]) -> "Transitions":
        last = np.zeros(sum(map(len, episodes)), bool)
        last[np.cumsum([len(each) for each in episodes]) - 1] = True
        terminal = last.copy()
        terminal[last] = [each.terminal for each in episodes]
        return cls(
            np.concatenate([each.states[:-1] for each in episodes]),
            np.concatenate([each.actions for each in episodes]),
            np.concatenate([each.previous for each in episodes]),
            np.concatenate([each.states[1:] for each in episodes]),
            np.concatenate([np.full(len(each), np.nan) if each.rewards is None else each.rewards for each in episodes]),
            terminal,
            last,
        )


@dataclass(frozen=True, eq=False)
class Logs:
    episodes: list[Episode]
    account: Account
    targets: Targets
    reward: RewardFunction | None  # None when rewards come from a column, or there are none

    @property
    def steps(self) -> int:
        return sum(map(len, self.episodes))

    @property
    def has_rewards(self) -> bool:
        return all(episode.rewards is not None for episode in self.episodes)
