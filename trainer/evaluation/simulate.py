"""Runs simulated devices side by side, one episode each, under a driver that sets their actions."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, fields, replace
from typing import NamedTuple, Protocol

import numpy as np

from bumpless.arrays import Codes, Flags, Floats
from bumpless.control.controller import Controller
from bumpless.control.learned import Corrector, DirectPolicy, LoadedVersion
from bumpless.control.monitor import Monitor
from bumpless.control.screen import is_idle
from bumpless.control.types import Inputs, Mode, Source
from bumpless.plant import Plant
from bumpless.trainer.config import Simulator
from bumpless.trainer.envs.factory import Environment
from bumpless.trainer.envs.faults import SensorFault
from bumpless.trainer.logs import Episode, Transitions

# Each use has seeds of its own, so that nothing is judged on episodes that it was chosen or fitted on.
SELECTION_SEED, MONITOR_SEED, MANIFEST_SEED = 1_000_000, 2_000_000, 3_000_000  # `evaluate` starts at 4,000,000
SEARCH_SEED, PROBE_SEED, CHECK_SEED = 5_000_000, 6_000_000, 7_000_000


@dataclass(frozen=True)
class InMemoryVersion:
    """What the decision needs of a version, for a policy that has not been written as a bundle."""

    plant: str
    signals: Sequence[str]
    actions: Sequence[str]
    actor: DirectPolicy | Corrector
    monitor: Monitor | None = None
    version: str = "candidate"
    categories: Mapping[str, Sequence[str]] = field(default_factory=dict)

    @classmethod
    def of(cls, plant: Plant, actor: DirectPolicy | Corrector, monitor: Monitor | None = None) -> "InMemoryVersion":
        return cls(plant.plant, plant.signals, plant.actions, actor, monitor, categories=plant.categories)


class Command(NamedTuple):
    action: Floats
    source: Codes
    base: Floats | None = None  # of a correction


class SimulatedController(Protocol):
    """What drives the devices of a simulation."""

    def __call__(self, readings: Floats, baseline: Floats | None = None) -> Command:
        """It is given a `baseline` only by a simulator that has one."""


class Guarded:
    """The service's own decision. With no version, the fallback acts alone."""

    def __init__(self, plant: Plant, version: LoadedVersion | None, devices: int) -> None:
        self.controller = Controller(plant, version)
        self._memory = self.controller.fresh_memory(devices)
        self.position: Floats | None = None  # of the actuators, sent as `applied` with the next request

    def __call__(self, readings: Floats, baseline: Floats | None = None) -> Command:
        inputs = self._inputs(readings)
        inputs.baseline, inputs.applied, self.position = baseline, self.position, None
        decisions, self._memory = self.controller.decide(inputs, self._memory)
        return Command(decisions.action, decisions.source, decisions.base)

    def _inputs(self, readings: Floats) -> Inputs:
        return Inputs(readings)


class Operated(Guarded):
    """As a real plant is run: now the policy, now the fallback, now an operator who holds some value for a while."""

    def __init__(self, plant: Plant, version: LoadedVersion | None, devices: int, steps: int, seed: int) -> None:
        super().__init__(plant, version, devices)
        self._rng = np.random.default_rng(seed)
        self._low, self._high = np.array(plant.bounds)
        self._change_rate = np.geomspace(1, 20, devices) / steps  # some keep at it all episode, some are restless
        self.mode, self._manual = self._draw()

    def _draw(self) -> tuple[Codes, Floats]:
        devices, low, high = len(self._change_rate), self._low, self._high
        mode = self._rng.choice([Mode.AUTO, Mode.FALLBACK, Mode.MANUAL, Mode.STOP], devices, p=[0.3, 0.15, 0.5, 0.05])
        share = self._rng.uniform(-0.2, 1.2, (devices, len(low))).clip(0, 1)  # operators like the ends
        return mode.astype(np.int8), low + share * (high - low)

    def _inputs(self, readings: Floats) -> Inputs:
        changing = self._rng.random(len(readings)) < self._change_rate
        if changing.any():
            mode, manual = self._draw()
            self.mode[changing], self._manual[changing] = mode[changing], manual[changing]
        return Inputs(readings, mode=self.mode, manual=self._manual)


class Bare(Guarded):
    """With no monitor, interlocks or limits on its moves. While a reading is lost, the actuators stay where they are.

    A correction still has its base, and an idle unit is still idle.
    """

    def __init__(self, plant: Plant, version: LoadedVersion, devices: int) -> None:
        kept = {"plant": True, "period_s": True, "fallback": True, "active_when": True}
        parts = {"state": {"__all__": {"values"}}, "action": {"__all__": {"min", "max", "safe", "idle"}}}
        unguarded = Plant.model_validate(plant.model_dump(include={**kept, **parts}) | {"recover_after": 1})
        unwatched = replace(InMemoryVersion.of(plant, version.actor), signals=version.signals, actions=version.actions)
        super().__init__(unguarded, unwatched, devices)

    def _inputs(self, readings: Floats) -> Inputs:
        return Inputs(readings, mode=np.where(np.isnan(readings).any(axis=1), Mode.MANUAL, Mode.AUTO).astype(np.int8))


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
    base: Floats | None = None  # what a correction was added to

    @property
    def returns(self) -> Floats:
        return np.asarray(self.reward.sum(axis=0))

    @property
    def fallback_share(self) -> float:
        """The share of decisions that were not the policy's."""
        return self.share(self.source != Source.POLICY)

    def share(self, flags: Flags) -> float:
        return float(flags[self.running].sum() / max(self.running.sum(), 1))

    def of_device(self, device: int) -> "Trace":
        steps = self.running[:, device]
        parts = (getattr(self, field.name) for field in fields(self))
        return Trace(*(part[steps, device : device + 1] for part in parts if part is not None))

    def while_active(self, plant: Plant) -> "Trace":
        """With the idle steps counted as not running."""
        idle = is_idle(plant, np.concatenate(self.state)).reshape(self.running.shape)
        return replace(self, running=self.running & ~idle)

    def stretches(self) -> list[tuple[slice, int]]:
        """The steps and the device of each unbroken run of `running`."""
        edges = np.argwhere(np.diff(self.running.T, prepend=False, append=False)).reshape(-1, 2, 2).tolist()
        return [(slice(start, stop), device) for (device, start), (_, stop) in edges]

    def episodes(self) -> list[Floats]:
        return [self.state[stretch] for stretch in self.stretches()]


def simulate(
    simulator: Simulator, seeds: Sequence[int], driver: SimulatedController, fault: SensorFault | None = None
) -> Trace:
    with ExitStack() as stack:
        envs = [stack.enter_context(closing(Environment(simulator))) for _ in seeds]
        state = np.array([env.reset(seed) for env, seed in zip(envs, seeds, strict=True)])
        if isinstance(driver, Guarded):
            driver.position = np.array([env.position for env in envs])
        running = np.ones(len(envs), bool)
        steps, bases = [], []
        has_baseline = any(not np.isnan(env.baseline).all() for env in envs)
        while running.any():
            readings = fault(state) if fault else state
            baseline = [np.array([env.baseline for env in envs])] if has_baseline else []
            action, source, base = driver(readings, *baseline)
            bases.append(base)
            reward, (limit_broken, terminated) = np.zeros(len(envs)), np.zeros((2, len(envs)), bool)
            steps.append((running, state, readings, action, source, reward, limit_broken, terminated))
            running, state = running.copy(), state.copy()
            for device in np.flatnonzero(running).tolist():
                outcome = envs[device].step(action[device])
                state[device], reward[device], terminated[device], truncated, limit_broken[device] = outcome
                running[device] = not (terminated[device] or truncated)
    trace = Trace(*map(np.array, zip(*steps, strict=True)))
    return trace if base is None else replace(trace, base=np.array(bases))


def under_fallback(simulator: Simulator, plant: Plant, seeds: range) -> Trace:
    """Its active steps."""
    return simulate(simulator, seeds, Guarded(plant, None, len(seeds))).while_active(plant)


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
