"""Logs as training takes them: in engineering units and the plant's order, one step a period, with rewards."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, SupportsInt

import numpy as np

from bumpless.arrays import Flags, Floats
from bumpless.errors import BumplessError, listed
from bumpless.plant import Limits
from bumpless.plant.limits import check_known
from bumpless.trainer.logs.section import LoggedReward, Target
from bumpless.trainer.plugins import import_named
from bumpless.yamlfile import ContradictionError

HOLD_PERIODS = 30  # of a target that is drawn

# (state, action, previous action, next state), each with a row a step, to one reward a step.
RewardFunction = Callable[[Floats, Floats, Floats, Floats], Floats]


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
    baseline: Floats | None = None  # (steps, actions): what the user's controller wanted; NaN where it is not logged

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


@dataclass
class LoadReport:
    """What became of every row of the logs."""

    rows: int = 0
    dropped: Counter[str] = field(default_factory=Counter)  # rows, by the reason
    lost: int = 0  # of those, the rows that should have been of use
    gaps: int = 0
    bad_cells: Counter[str] = field(default_factory=Counter)  # text, or out of range; by signal
    _files_by_note: dict[str, list[str]] = field(default_factory=dict)

    @property
    def used(self) -> int:
        return self.rows - self.dropped.total()

    @property
    def notes(self) -> list[str]:
        return [
            f"{listed(files, most=3)}: {note}" if any(files) else note for note, files in self._files_by_note.items()
        ]

    def drop(self, count: SupportsInt, reason: str, is_loss: bool = True) -> None:
        if int(count):
            self.dropped[reason] += int(count)
            self.lost += int(count) * is_loss

    def note(self, note: str, file: str = "") -> None:
        self._files_by_note.setdefault(note, []).append(Path(file).name)

    def lines(self) -> list[str]:
        lines = [f"{self.rows:,} rows read, {self.used:,} used."]
        lines += [f"  {count:,} dropped: {reason}" for reason, count in self.dropped.most_common()]
        if self.gaps:
            lines.append(f"Gaps in time: {self.gaps:,}. Each ends an episode.")
        if self.bad_cells:
            cells = listed(f"{count:,} of {name}" for name, count in self.bad_cells.most_common())
            lines.append(f"Cells that are text, marked bad or out of range, and so were not used: {cells}.")
        return lines + self.notes

    def report(self) -> dict[str, object]:
        counts = {"rows": self.rows, "used": self.used, "dropped": dict(self.dropped), "gaps": self.gaps}
        return {**counts, "bad_cells": dict(self.bad_cells), "notes": self.notes}


class Targets:
    """Signals that say where a reading should be. Where the logs lack them, they are drawn."""

    def __init__(self, targets: Mapping[str, Target], plant: Limits) -> None:
        for name, target in targets.items():
            with _as_user_error("targets"):
                check_known((name, target.measure), plant.state, "signal")
            low, high = plant.state[name].range
            if target.min < low or target.max > high:
                raise BumplessError(f"logs.targets.{name}: goes outside the plant's range, {low:g}..{high:g}")
        self.names = tuple(targets)
        self.columns = [plant.signals.index(name) for name in targets]
        self.measures = [plant.signals.index(target.measure) for target in targets.values()]
        self.low = np.array([target.min for target in targets.values()])
        self.high = np.array([target.max for target in targets.values()])
        self.filled = np.zeros(len(targets), int)  # how many states have had each one drawn

    def __len__(self) -> int:
        return len(self.names)

    def draw(self, count: int, random: np.random.Generator) -> Floats:
        """(count, targets), evenly over their ranges."""
        return random.uniform(self.low, self.high, (count, len(self)))

    def put(self, states: Floats, targets: Floats) -> Floats:
        """A copy of the states with these targets."""
        changed = states.copy()
        changed[..., self.columns] = targets
        return changed

    def fill(self, states: Floats, random: np.random.Generator) -> None:
        """In states that follow one another, each target that the log lacks is drawn, and held for a while."""
        drawn = np.repeat(self.draw(len(states) // HOLD_PERIODS + 1, random), HOLD_PERIODS, axis=0)[: len(states)]
        logged = states[:, self.columns]
        self.filled += np.isnan(logged).sum(axis=0)
        states[:, self.columns] = np.where(np.isnan(logged), drawn, logged)


@dataclass(frozen=True, eq=False)
class Logs:
    episodes: list[Episode]
    account: LoadReport
    targets: Targets
    reward: RewardFunction | None  # None when rewards come from a column, or there are none

    @property
    def steps(self) -> int:
        return sum(map(len, self.episodes))

    @property
    def has_rewards(self) -> bool:
        return all(episode.rewards is not None for episode in self.episodes)


def reward_function(reward: LoggedReward | None, plant: Limits) -> RewardFunction | None:
    """So that a simulator can give the reward for steps that no log holds."""
    if reward is None or reward.column:
        return None
    with _as_user_error("reward"):
        reward.check_names(plant)
    return _NamedReward(reward, plant)


class _NamedReward:
    """The terms, or the user's function. Either takes signals and actions by name."""

    def __init__(self, reward: LoggedReward, plant: Limits) -> None:
        self._names = plant.signals, plant.actions, plant.actions, plant.signals
        self._own, self._function = reward.function, import_named(reward.function) if reward.function else reward

    def __call__(self, state: Floats, action: Floats, previous: Floats, next_state: Floats) -> Floats:
        # Copies, so that a function that works in place cannot change the logs.
        arrays = [np.moveaxis(each, -1, 0).copy() for each in (state, action, previous, next_state)]
        by_name = [dict(zip(names, each, strict=False)) for names, each in zip(self._names, arrays, strict=True)]
        if not self._own:
            return np.asarray(self._function(*by_name), float)
        try:
            rewards = np.asarray(self._function(*by_name), float)
        except Exception as error:
            raise BumplessError(
                f"the reward `{self._own}` failed: {error!r}. It is called with state, action, previous and "
                "next_state: each maps names to arrays, with one value a step."
            ) from error
        if rewards.shape != state.shape[:-1] or not np.isfinite(rewards).all():
            raise BumplessError(f"the reward `{self._own}` must return one finite number for each step")
        return rewards


@contextmanager
def _as_user_error(key: str) -> Iterator[None]:
    try:
        yield
    except ContradictionError as error:
        raise BumplessError(f"logs.{key}: {error}") from None
