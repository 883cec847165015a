"""Searches a simulator for the PID that earns most, since retuning is the cheapest rival that a policy has.

It is an evolution strategy. Each round tries a population of settings around the best guess so far, all on the same new
episodes and as one batch through the service's decision, and moves the guess towards the better ones.
"""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from bumpless.arrays import Floats
from bumpless.control.types import Source
from bumpless.plant import Plant
from bumpless.plant.draft import as_yaml
from bumpless.plant.schema import Gains, Pid
from bumpless.trainer.config import Simulator
from bumpless.trainer.encoding import tracked_pairs
from bumpless.trainer.envs.factory import Environment
from bumpless.trainer.evaluation.simulate import SEARCH_SEED, Command, Guarded, Trace, simulate, under_fallback

SEARCH_STEPS = 200_000  # of the simulator, at most
LONGEST_EPISODE = 2_000  # steps
POPULATION = 12
ROUNDS = 2, 10  # the least and the most
MOST_EPISODES = 3  # for each setting
SPREADS = 1.0, 0.25  # of the first round and the last, in natural logarithms of a gain
BIAS_SPREAD = 0.15  # of the action's range, for a spread of 1
PARENTS = np.array([0.5, 0.3, 0.15, 0.05])  # the weights of a round's best settings
RESET_PERIODS = 20  # the integral time to start from, where there is none
BUMP, BUMP_STEPS = 0.1, 30  # of the action's range, and how long its effect is watched


@dataclass(frozen=True)
class SearchedPid:
    plant: Plant  # the user's, with these in place of its fallbacks
    gains: dict[str, Gains]
    tried: int  # settings
    is_new: bool  # false if none beat the plant's own

    def lines(self) -> list[str]:
        """For `fallback` in the plant file."""
        return [f"{as_yaml(action)}: {as_yaml(spec)}" for action, spec in self._fallback.items()]

    def as_data(self) -> dict[str, Any]:
        return {"fallback": self._fallback, "tried": self.tried, "is_new": self.is_new}

    @property
    def _fallback(self) -> dict[str, Any]:
        return {action: {"pid": gains.model_dump(exclude_none=True)} for action, gains in self.gains.items()}


def search_pid(
    simulator: Simulator,
    plant: Plant,
    track: Mapping[str, str] | None = None,
    steps: int = SEARCH_STEPS,
    *,
    derivative: bool = True,
) -> SearchedPid | None:
    """In about so many `steps`. None if nothing is tracked, or no action moves what is."""
    pairs = list(dict(tracked_pairs(plant, track)).items())
    if not pairs:
        return None
    with closing(Environment(simulator)) as env:
        if env.episode_steps > LONGEST_EPISODE:
            simulator = simulator.model_copy(update={"episode_steps": LONGEST_EPISODE})
    usual = under_fallback(simulator, plant, range(SEARCH_SEED, SEARCH_SEED + 1))
    own = {name: spec.pid for name in plant.actions if isinstance(spec := plant.fallback[name], Pid)}
    first = own or _from_bump_tests(simulator, plant, pairs, usual)
    if not first:
        return None
    space, start = _SearchSpace(plant, first, derivative), with_pids(plant, first)
    affordable = min(steps, SEARCH_STEPS) // (len(usual.state) * (POPULATION + 2))
    rounds = int(np.clip(affordable, *ROUNDS))
    episodes = int(np.clip(affordable // rounds, 1, MOST_EPISODES))

    rng, guess, seed = np.random.default_rng(0), space.start, SEARCH_SEED
    for spread in np.geomspace(*SPREADS, rounds):
        offsets = spread * rng.standard_normal((POPULATION // 2, *guess.shape))
        points = guess + np.concatenate([offsets, -offsets])
        seeds = np.tile(np.arange(seed, seed := seed + episodes), POPULATION).tolist()
        driver = Guarded(start, None, len(seeds))
        driver.controller.retune(space.gains(points).repeat(episodes, axis=0))
        returns = simulate(simulator, seeds, driver).returns.reshape(POPULATION, episodes).sum(axis=1)
        guess = np.tensordot(PARENTS, points[np.argsort(-returns)[: len(PARENTS)]], 1)

    finalists = [space.rounded(guess), first]
    final = range(seed, seed + rounds * episodes)
    earned = [under_fallback(simulator, with_pids(plant, each), final).returns.sum() for each in finalists]
    best = finalists[0] if earned[0] > earned[1] else first
    return SearchedPid(with_pids(plant, best), best, rounds * POPULATION + 2, best is not own)


def with_pids(plant: Plant, gains: Mapping[str, Gains]) -> Plant:
    keys = plant.model_dump(by_alias=True)
    keys["fallback"] |= {action: {"pid": each.model_dump()} for action, each in gains.items()}
    return Plant.model_validate(keys)


class _SearchSpace:
    """A point has a row for each PID: the logarithms of `kp` and `ki`, the derivative time, and the bias."""

    def __init__(self, plant: Plant, first: dict[str, Gains], derivative: bool) -> None:
        self._derivative = derivative
        self._first, self._period_s, actions = first, plant.period_s, [plant.action[name] for name in first]
        self._low, self._high = np.array([(action.min, action.max) for action in actions]).T
        self._bias_unit = BIAS_SPREAD * (self._high - self._low)
        kp, ki, kd = np.array([(each.kp, each.ki, each.kd) for each in first.values()]).T
        self._sign, reset_s = np.sign(kp + ki), RESET_PERIODS * plant.period_s
        kp, ki = np.abs(np.where(kp, kp, ki * reset_s)), np.abs(np.where(ki, ki, kp / reset_s))
        bias = [a.safe if each.bias is None else each.bias for a, each in zip(actions, first.values(), strict=True)]
        lead = np.arcsinh(np.abs(kd) / kp / plant.period_s)  # like a logarithm, but it reaches 0
        self.start = np.column_stack([np.log(kp), np.log(ki), lead, bias / self._bias_unit])

    def gains(self, points: Floats) -> Floats:
        """`kp`, `ki`, `kd` and `bias` in place of each row."""
        log_kp, log_ki, lead, bias = np.moveaxis(points, -1, 0)
        kp, ki = self._sign * np.exp(log_kp), self._sign * np.exp(log_ki)
        kd = kp * self._period_s * np.sinh(np.maximum(lead, 0)) * self._derivative
        return np.stack([kp, ki, kd, (bias * self._bias_unit).clip(self._low, self._high)], axis=-1)

    def rounded(self, point: Floats) -> dict[str, Gains]:
        """So that the PID which is printed is the one which is judged."""
        return {
            action: _with_settings(gains, row)
            for (action, gains), row in zip(self._first.items(), self.gains(point), strict=True)
        }


def _with_settings(gains: Gains, settings: Floats) -> Gains:
    kp, ki, kd, bias = (float(f"{value:.3g}") + 0.0 for value in settings)
    return Gains(measure=gains.measure, target=gains.target, kp=kp, ki=ki, kd=kd, bias=bias)


def _from_bump_tests(
    simulator: Simulator, plant: Plant, pairs: list[tuple[str, str | float]], usual: Trace
) -> dict[str, Gains]:
    """Bumps each action up and down in open loop, and gives it the reading that it moves most."""
    if not usual.running.any():
        return {}
    low, high = np.array(plant.bounds)
    bump = BUMP * (high - low)
    centre = usual.action[usual.running].mean(axis=0).clip(low + bump, high - bump)
    held = centre + np.concatenate([np.diag(bump), -np.diag(bump)])
    command = Command(held, np.full(len(held), Source.MANUAL, np.int8))
    trace = simulate(simulator, [SEARCH_SEED] * len(held), lambda *_: command).while_active(plant)
    watched = trace.state[trace.running.all(axis=1)][:BUMP_STEPS]
    up, down = np.split(watched[..., [plant.signals.index(measure) for measure, _ in pairs]], 2, axis=1)
    effects = (up - down).sum(axis=0) / max(len(watched), 1) / (2 * bump[:, None])  # by action, then pair

    gains = {}
    for action, pair in zip(*linear_sum_assignment(np.log(np.abs(effects) + 1e-30), maximize=True), strict=True):
        if abs(effect := effects[action, pair]) > 1e-30:
            loop = Gains(measure=pairs[pair][0], target=pairs[pair][1], kp=1)
            settings = np.array([1 / effect, 1 / effect / (RESET_PERIODS * plant.period_s), 0, centre[action]])
            gains[plant.actions[action]] = _with_settings(loop, settings)
    return gains
