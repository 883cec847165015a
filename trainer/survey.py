"""Fits the monitor on all that a healthy device may go through, whoever is driving it."""

from collections.abc import Sequence

import numpy as np

from bumpless.arrays import Floats
from bumpless.control.learned import Version
from bumpless.control.monitor import Monitor
from bumpless.plant import Plant
from bumpless.trainer.closed_loop import MONITOR_SEED, simulate
from bumpless.trainer.config import Simulator
from bumpless.trainer.drivers import Guarded, Operated

POLICY_EPISODES, FALLBACK_EPISODES, OPERATED_EPISODES = 30, 10, 60


def survey(simulator: Simulator, plant: Plant, version: Version | None, episode_steps: int) -> list[Floats]:
    """The states of episodes under the policy, under the fallback, and under both by turns with an operator."""
    drivers = {
        Guarded(plant, version, POLICY_EPISODES): POLICY_EPISODES,
        Guarded(plant, None, FALLBACK_EPISODES): FALLBACK_EPISODES,
        Operated(plant, version, OPERATED_EPISODES, episode_steps, MONITOR_SEED): OPERATED_EPISODES,
    }
    episodes: list[Floats] = []
    for driver, devices in drivers.items():
        first = MONITOR_SEED + len(episodes)
        episodes += simulate(simulator, range(first, first + devices), driver).episodes()
    return episodes


def fit_monitor(plant: Plant, episodes: Sequence[Floats]) -> Monitor:
    """Shuffled, so that whichever part the monitor holds out to set its threshold has episodes of every kind."""
    order = np.random.default_rng(0).permutation(len(episodes))
    return Monitor.fit([episodes[index] for index in order], plant.signals)
