"""Runs simulated devices side by side, one episode each, and keeps what happened."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, fields

import numpy as np

from bumpless.arrays import Codes, Flags, Floats
from bumpless.control.types import Source
from bumpless.trainer.config import Simulator
from bumpless.trainer.drivers import Driver
from bumpless.trainer.environments import Environment
from bumpless.trainer.faults import Fault
from bumpless.trainer.logs import Episode, Transitions

# Each use has seeds of its own, so that nothing is judged on episodes that it was chosen or fitted on.
SELECTION_SEED, MONITOR_SEED, MANIFEST_SEED = 1_000_000, 2_000_000, 3_000_000


@dataclass(frozen=True)
class Trace:
    """Indexed by step, then device. Where `running` is false the episode is over, and the rest means nothing."""

    running: Flags
    state: Floats
    readings: Floats
    action: Floats
    source: Codes
    reward: Floats
    limit_broken: Flags
    terminated: Flags  # a true ending, as against a time limit

    @property
    def returns(self) -> Floats:
        return np.asarray(self.reward.sum(axis=0))

    @property
    def fallback_share(self) -> float:
        """The share of decisions that were not the policy's."""
        return self.share(self.source != Source.POLICY)

    def share(self, flags: Flags) -> float:
        return float(flags[self.running].mean())

    def of_device(self, device: int) -> "Trace":
        steps = self.running[:, device]
        return Trace(*(getattr(self, field.name)[steps, device : device + 1] for field in fields(self)))

    def episodes(self) -> list[Floats]:
        return [self.state[running, device] for device, running in enumerate(self.running.T)]


def simulate(simulator: Simulator, seeds: Sequence[int], driver: Driver, fault: Fault | None = None) -> Trace:
    with ExitStack() as stack:
        envs = [stack.enter_context(closing(Environment(simulator))) for _ in seeds]
        state = np.array([env.reset(seed) for env, seed in zip(envs, seeds, strict=True)])
        running = np.ones(len(envs), bool)
        steps = []
        while running.any():
            readings = fault(state) if fault else state
            action, source = driver(readings)
            reward, (limit_broken, terminated) = np.zeros(len(envs)), np.zeros((2, len(envs)), bool)
            steps.append((running, state, readings, action, source, reward, limit_broken, terminated))
            running, state = running.copy(), state.copy()
            for device in np.flatnonzero(running).tolist():
                outcome = envs[device].step(action[device])
                state[device], reward[device], terminated[device], truncated, limit_broken[device] = outcome
                running[device] = not (terminated[device] or truncated)
    return Trace(*map(np.array, zip(*steps, strict=True)))


def steps_of(traces: Sequence[Trace]) -> Transitions:
    """Simulated episodes as a log would hold them. Their last steps lack a next state, so only true endings stay."""
    episodes = []
    for trace in traces:
        for device, running in enumerate(trace.running.T):
            states, actions, rewards = (each[running, device] for each in (trace.state, trace.action, trace.reward))
            if trace.terminated[:, device].any() or len(states) == 1:
                episodes.append(Episode(np.concatenate([states, states[-1:]]), actions, rewards, True, "", "", 0))
            else:
                episodes.append(Episode(states, actions[:-1], rewards[:-1], False, "", "", 0))
    return Transitions.of(episodes)
