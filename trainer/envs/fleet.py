"""The devices that a correction is trained on: several environments, stepped at once by the service's own decision."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bumpless.arrays import Flags, Floats, Floats32
from bumpless.control.controller import Controller
from bumpless.control.learned import LoadedVersion
from bumpless.control.types import Inputs, Source
from bumpless.plant import Plant
from bumpless.plant.schema import Pid
from bumpless.trainer.checkpoint import State
from bumpless.trainer.config import TrainConfig
from bumpless.trainer.envs.factory import Environment
from bumpless.trainer.envs.faults import Dropped
from bumpless.trainer.policy.networks import Policy

SEEDS = 2**24, 2**31  # beyond those that policies are chosen and judged on
NOISE_KEPT = 0.85  # from one step to the next. White noise hardly moves a plant with a lag
NOISE_RANGE = 8  # the largest size of noise over the least
NOISE_STEPS = 100  # for which a device keeps one size, on average
SHIFTED_SHARE = 1 / 3  # of the episodes
OUTAGE_SHARE = 0.005  # of the steps have no readings at all, so that the policy learns to take over again
LOAD_SHARE = 0.75  # times `spread`: the largest load, as a share of the action's range
LATE_SHARE = 0.1  # times `spread`: the most extra lag, and the most extra delay, as shares of the horizon


@dataclass
class NoisyPolicy:
    """A policy with noise on it.

    The decision asks a policy about some devices only, and does not say which. So extra cells at the end of each
    device's memory, the `note`, carry its noise in and carry out what the networks saw and chose.
    """

    policy: Policy

    def __post_init__(self) -> None:
        self.max_correction = self.policy.max_correction
        actions, own = len(self.policy.scale.middle), self.policy.memory_size
        # Of the note's parts: the noise, the actor's output, the inputs, and the recurrent cells.
        self.widths = actions, actions, self.policy.layout.width, own - self.policy.layout.memory_size
        self.memory_size = own + sum(self.widths)
        self.note = np.s_[:, -sum(self.widths) :]
        self.noise = np.s_[:, -sum(self.widths) : actions - sum(self.widths)]

    def act(
        self, state: Floats, previous: Floats, missing: Flags | None, memory: Floats32, fallback: Floats
    ) -> tuple[Floats, Floats32]:
        policy, noise = self.policy, memory[self.noise]
        inputs, seen, remembered = policy.observe(state, previous, missing, memory[:, : policy.memory_size], fallback)
        unit = (policy.actor.act(seen) + noise).clip(-1, 1)
        cells = memory[:, policy.layout.memory_size : policy.memory_size]
        return policy.to_plant(unit, inputs), np.hstack([remembered, noise, unit, inputs, cells], dtype=np.float32)


class FleetStep(NamedTuple):
    """One step of every device."""

    note: Floats32  # the `NoisyPolicy`'s
    asked: Flags  # whether the policy was run, so that the note is new
    acted: Flags  # whether its proposal was followed
    reward: Floats
    terminated: Flags
    over: Flags  # by a true ending or a time limit


class Actuators:
    """In some episodes each action has another gain about its `mean`, and arrives late and through a lag.

    Under a PID's integrator it meets another load too. A policy that never saw one pulls the action back to its usual
    level, and the integrator pushes against it, until the correction stands where it was never trained, and hunts.
    """

    def __init__(self, plant: Plant, devices: int, spread: float, horizon: float, mean: Floats) -> None:
        self._low, self._high = np.array(plant.bounds)
        self._spread, self._latest, self._mean = spread, LATE_SHARE * spread * horizon, mean
        integrates = [isinstance(spec, Pid) and spec.pid.ki != 0 for spec in map(plant.fallback.get, plant.actions)]
        self._largest_load = LOAD_SHARE * spread * (self._high - self._low) * integrates
        self.gain, self.lag, self.felt = np.ones((3, devices, len(mean)))
        self.load = np.zeros_like(self.gain)
        self.sent, self.delay = np.zeros((2, int(self._latest) + 2, devices, len(mean)))  # by age; `delay` weighs them

    def draw(self, device: int, rng: np.random.Generator) -> None:
        gain, lag, delay = rng.random((3, len(self._mean)))
        shifted = rng.random() < SHIFTED_SHARE
        if self._largest_load.any():
            self.load[device] = shifted * self._largest_load * rng.uniform(-1, 1, len(gain))
        self.gain[device] = (1 + self._spread) ** (shifted * (2 * gain - 1))
        self.lag[device], self.felt[device] = shifted * self._latest * lag, np.nan
        ages = np.arange(len(self.sent))[:, None]
        self.delay[:, device] = np.maximum(1 - np.abs(ages - shifted * self._latest * delay), 0)

    def __call__(self, action: Floats) -> Floats:
        inside = (action > self._low) & (action < self._high)  # shut is shut, whatever the gain
        scaled = np.where(inside, self._mean + self.gain * (action - self._mean) + self.load, action)
        first = np.isnan(self.felt)
        self.sent = np.where(first, scaled, np.concatenate([scaled[None], self.sent[:-1]]))
        before = np.where(first, scaled, self.felt)
        self.felt = before + ((self.delay * self.sent).sum(axis=0) - before) / (1 + self.lag)
        return np.asarray(self.felt.clip(self._low, self._high))

    def state(self) -> list[Floats]:
        return [self.gain, self.load, self.lag, self.felt, self.sent, self.delay]

    def restore(self, state: list[Floats]) -> None:
        self.gain, self.load, self.lag, self.felt, self.sent, self.delay = state


class TrainingFleet:
    """When a device's episode is over, its next one begins."""

    def __init__(
        self,
        envs: Sequence[Environment],
        plant: Plant,
        config: TrainConfig,
        version: LoadedVersion,
        actuators: Actuators,
        rng: np.random.Generator,
    ) -> None:
        assert isinstance(version.actor, NoisyPolicy)
        self._envs, self._noisy, self._actuators, self._rng = envs, version.actor, actuators, rng
        self._controller = Controller(plant, version)
        self._memory = self._controller.fresh_memory(len(envs))
        self._droppable = np.array([signal.impute for signal in plant.state.values()])
        self._drop, self._outage = Dropped(config.drop_rate, rng), Dropped(OUTAGE_SHARE, rng)

        devices, actions = len(envs), len(plant.actions)
        self._states = np.zeros((config.max_delay + 1, devices, len(plant.signals)))  # the latest, newest first
        self._delay = np.zeros(devices, int)
        self._baseline = np.full((devices, actions), np.nan)
        self._noise, self._noise_size = rng.standard_normal((devices, actions)), self._noise_sizes()
        self._seeds, self._returns = [0] * devices, np.zeros(devices)
        self._played: list[list[Floats]] = [[] for _ in envs]  # each episode's actions so far
        self.finished: list[tuple[float, int]] = []  # returns and lengths, until the learner takes them
        for device in range(devices):
            self._begin(device)

    def step(self, noise: float) -> FleetStep:
        """`noise` is the largest standard deviation, on the actor's -1..1 scale."""
        devices = len(self._envs)
        readings = self._states[self._delay, np.arange(devices)]
        readings = np.where(self._droppable, self._drop(readings), readings) + self._outage(np.zeros((devices, 1)))
        self._memory.learned[self._noisy.noise] = noise * self._next_noise()
        decisions, self._memory = self._controller.decide(Inputs(readings, baseline=self._baseline), self._memory)
        note = self._memory.learned[self._noisy.note].copy()

        self._states[1:] = self._states[:-1]
        outcomes = [self._play(device, action) for device, action in enumerate(self._actuators(decisions.action))]
        reward, terminated, over = map(np.array, zip(*outcomes, strict=True))
        self._returns += reward
        reward -= self._noisy.policy.layout.penalty(self._states[0])
        for device in np.flatnonzero(over).tolist():
            self.finished.append((float(self._returns[device]), len(self._played[device])))
            self._begin(device)
        asked = np.asarray(np.isfinite(decisions.proposed).all(axis=1))
        # A policy that has just taken over is made to carry on from the fallback, whatever it chose.
        obeyed = np.isclose(decisions.wanted, decisions.proposed).all(axis=1)
        return FleetStep(note, asked, obeyed & np.equal(decisions.source, Source.POLICY), reward, terminated, over)

    def state(self) -> State:
        """An environment cannot be saved without pickle, so this says how to play each episode again."""
        return {
            "episodes": [(seed, np.array(played)) for seed, played in zip(self._seeds, self._played, strict=True)],
            "memory": (self._memory.plant_part(), self._memory.learned),
            "sensors": (self._states, self._delay, self._drop.out, self._outage.out),
            "actuators": self._actuators.state(),
            "noise": (self._noise, self._noise_size),
            "returns": self._returns,
        }

    def restore(self, state: State) -> bool:
        """Whether the episodes came out as before. If not, new ones have begun."""
        for device, (seed, played) in enumerate(state["episodes"]):
            self._reset(device, seed)
            for action in played:
                self._play(device, action)
        replayed = self._states[0]
        self._memory = self._controller.memory_from(*state["memory"])
        self._states, self._delay, self._drop.out, self._outage.out = state["sensors"]
        self._actuators.restore(state["actuators"])
        (self._noise, self._noise_size), self._returns = state["noise"], state["returns"]
        repeated = np.array_equal(replayed, self._states[0])
        for device in range(0 if repeated else len(self._envs)):
            self._begin(device)
        return repeated

    def _begin(self, device: int) -> None:
        self._reset(device, int(self._rng.integers(*SEEDS)))
        self._memory.put([device], self._controller.fresh_memory())
        self._actuators.draw(device, self._rng)
        self._delay[device], self._returns[device] = self._rng.integers(len(self._states)), 0

    def _reset(self, device: int, seed: int) -> None:
        env = self._envs[device]
        self._seeds[device], self._played[device] = seed, []
        self._states[:, device], self._baseline[device] = env.reset(seed), env.baseline

    def _play(self, device: int, action: Floats) -> tuple[float, bool, bool]:
        env = self._envs[device]
        self._played[device].append(action)
        self._states[0, device], reward, terminated, truncated, _ = env.step(action)
        self._baseline[device] = env.baseline
        return reward, terminated, terminated or truncated

    def _next_noise(self) -> Floats:
        redrawn = self._rng.random(self._noise_size.shape) < 1 / NOISE_STEPS
        self._noise_size = np.where(redrawn, self._noise_sizes(), self._noise_size)
        self._noise = NOISE_KEPT * self._noise + self._rng.normal(0, (1 - NOISE_KEPT**2) ** 0.5, self._noise.shape)
        return self._noise_size * self._noise

    def _noise_sizes(self) -> Floats:
        return NOISE_RANGE ** -self._rng.random((len(self._envs), 1))
