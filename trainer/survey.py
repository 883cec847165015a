"""Fits the monitor on all that a healthy device may go through, whoever is driving it."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from bumpless.arrays import Floats
from bumpless.control.learned import Version
from bumpless.control.monitor import Monitor
from bumpless.plant import Plant
from bumpless.trainer.closed_loop import MONITOR_SEED, Trace, simulate
from bumpless.trainer.config import Simulator, episodes_in
from bumpless.trainer.drivers import Guarded, Operated

EPISODES, STEPS = 100, 36_000  # at most
SHARES = 0.3, 0.1, 0.6  # of the policy, the fallback and the operator


def survey(simulator: Simulator, plant: Plant, version: Version | None, episode_steps: int) -> list[Trace]:
    """Episodes under the policy, under the fallback, and under both by turns with an operator."""
    policy, fallback, operated = (round(share * episodes_in(STEPS, episode_steps, EPISODES)) for share in SHARES)
    drivers = {
        Guarded(plant, version, policy): policy,
        Guarded(plant, None, fallback): fallback,
        Operated(plant, version, operated, episode_steps, MONITOR_SEED): operated,
    }
    firsts = accumulate(drivers.values(), initial=MONITOR_SEED)
    return [simulate(simulator, range(*ends), driver) for driver, ends in zip(drivers, pairwise(firsts), strict=True)]


def states_without_policy(simulator: Simulator, plant: Plant, episode_steps: int) -> list[Floats]:
    return [episode for trace in survey(simulator, plant, None, episode_steps) for episode in trace.episodes()]


def fit_monitor(plant: Plant, episodes: Sequence[Floats]) -> Monitor:
    """Shuffled, so that whichever part the monitor holds out to set its threshold has episodes of every kind."""
    order = np.random.default_rng(0).permutation(len(episodes))
    return Monitor.fit([episodes[index] for index in order], plant.signals, plant.categories)
