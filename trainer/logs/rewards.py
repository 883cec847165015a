"""A reward as a function of steps, so that a simulator can give it for steps that no log holds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from bumpless.arrays import Floats
from bumpless.errors import BumplessError
from bumpless.plant import Limits
from bumpless.trainer.logs.section import Reward, check_among
from bumpless.trainer.plugins import import_named

# (state, action, previous action, next state), each with a row a step, to one reward a step.
RewardFunction = Callable[[Floats, Floats, Floats, Floats], Floats]


def reward_function(reward: Reward | None, plant: Limits) -> RewardFunction | None:
    if reward is None or reward.column:
        return None
    return _Own(reward.function, plant) if reward.function else _Terms(reward, plant)


@dataclass
class _Terms:
    reward: Reward
    plant: Limits

    def __post_init__(self) -> None:
        targets = [term.target for term in self.reward.tracking.values() if isinstance(term.target, str)]
        check_among([*self.reward.tracking, *targets, *self.reward.limits], self.plant.signals, "signal", "reward")
        check_among([*self.reward.effort, *self.reward.moves], self.plant.actions, "action", "reward")

    def __call__(self, state: Floats, action: Floats, previous: Floats, next_state: Floats) -> Floats:
        before, after = (_by_name(self.plant.signals, each) for each in (state, next_state))
        now, earlier = (_by_name(self.plant.actions, each) for each in (action, previous))
        cost = np.zeros(state.shape[:-1])
        for name, term in self.reward.tracking.items():
            # The target that the action was chosen for, though it may have changed since.
            error = np.abs(after[name] - (before[term.target] if isinstance(term.target, str) else term.target))
            cost += term.weight * (error**2 if term.squared else error)
        for name, weight in self.reward.effort.items():
            cost += weight * np.abs(now[name])
        for name, weight in self.reward.moves.items():
            cost += weight * np.abs(now[name] - earlier[name])
        for name, limit in self.reward.limits.items():
            low, high = limit.allowed
            cost += limit.weight * np.abs(after[name] - np.clip(after[name], low, high))
        return -cost


@dataclass
class _Own:
    name: str
    plant: Limits

    def __post_init__(self) -> None:
        self._function = import_named(self.name)

    def __call__(self, state: Floats, action: Floats, previous: Floats, next_state: Floats) -> Floats:
        signals, actions = self.plant.signals, self.plant.actions
        steps = zip((signals, actions, actions, signals), (state, action, previous, next_state), strict=True)
        try:
            # Copies, so that a function that works in place cannot change the logs.
            rewards = np.asarray(self._function(*(_by_name(names, each.copy()) for names, each in steps)), float)
        except Exception as error:
            raise BumplessError(
                f"the reward `{self.name}` failed: {error!r}. It is called with state, action, previous and "
                "next_state: each maps names to arrays, with one value a step."
            ) from error
        if rewards.shape != state.shape[:-1] or not np.isfinite(rewards).all():
            raise BumplessError(f"the reward `{self.name}` must return one finite number for each step")
        return rewards


def _by_name(names: Sequence[str], values: Floats) -> dict[str, Floats]:
    return {name: values[..., place] for place, name in enumerate(names)}
