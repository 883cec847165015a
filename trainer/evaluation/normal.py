"""What healthy devices go through, whoever drives them: the data for a bundle's monitor and drift reference."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from bumpless.arrays import Floats
from bumpless.control.learned import LoadedVersion
from bumpless.control.monitor import Monitor
from bumpless.control.types import Source
from bumpless.drift import Operation, Reference
from bumpless.plant import Plant
from bumpless.trainer.config import Simulator, episodes_in
from bumpless.trainer.evaluation.simulate import MONITOR_SEED, Guarded, Operated, Trace, simulate
from bumpless.trainer.logs import Episode

EPISODES, STEPS = 100, 36_000  # at most
SHARES = 0.3, 0.1, 0.6  # of the policy, the fallback and the operator


def normal_operation(
    simulator: Simulator, plant: Plant, version: LoadedVersion | None, episode_steps: int
) -> list[Trace]:
    """The active steps of episodes under the policy, under the fallback, and under both by turns with an operator."""
    policy, fallback, operated = (round(share * episodes_in(STEPS, episode_steps, EPISODES)) for share in SHARES)
    drivers = {
        Guarded(plant, version, policy): policy,
        Guarded(plant, None, fallback): fallback,
        Operated(plant, version, operated, episode_steps, MONITOR_SEED): operated,
    }
    firsts = accumulate(drivers.values(), initial=MONITOR_SEED)
    traces = [simulate(simulator, range(*ends), driver) for driver, ends in zip(drivers, pairwise(firsts), strict=True)]
    return [trace.while_active(plant) for trace in traces]


def states_without_policy(simulator: Simulator, plant: Plant, episode_steps: int) -> list[Floats]:
    return [
        episode for trace in normal_operation(simulator, plant, None, episode_steps) for episode in trace.episodes()
    ]


def with_response_check(
    plant: Plant, monitor: Monitor, traces: Sequence[Trace] = (), logged: Sequence[Episode] = ()
) -> tuple[Monitor, Reference]:
    """The monitor with its response check, and the drift reference whose model that uses."""
    operations = [*(each for trace in traces for each in operations_in(trace)), *map(_logged, logged)]
    reference = Reference.fit(operations, plant.signals, plant.actions, plant.categories, plant.with_role("target"))
    return monitor.with_response(reference, operations, plant), reference


def operations_in(trace: Trace) -> list[Operation]:
    by_policy = np.where(trace.source == Source.POLICY, trace.reward, np.nan)
    # What the policy earns on a device that an operator has upset is no standard to hold it to.
    by_policy[:, (trace.running & (trace.source >= Source.MANUAL)).any(axis=0)] = np.nan
    return [Operation(trace.state[each], trace.action[each], by_policy[each]) for each in trace.stretches()]


def _logged(episode: Episode) -> Operation:
    rewards = np.full(len(episode), np.nan) if episode.rewards is None else episode.rewards
    return Operation(episode.states[:-1], episode.actions, rewards)
