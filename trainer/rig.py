"""The device that the learner practises on: an environment behind the plant's envelope."""

import math
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bumpless.arrays import Floats
from bumpless.control.envelope import confine
from bumpless.control.reading import is_good
from bumpless.plant import Plant
from bumpless.trainer.checkpoint import State
from bumpless.trainer.environments import Environment
from bumpless.trainer.layout import Layout
from bumpless.trainer.sensors import Sensors

KEPT_READINGS = 1_000_000  # of the latest episodes, for the monitor


class Outcome(NamedTuple):
    reward: float
    next_inputs: Floats  # of the same episode, even when that is over
    terminated: bool
    over: bool  # by a true ending or a time limit


class Rig:
    """`inputs` is what the policy sees now. When an episode is over, the next one begins."""

    def __init__(
        self,
        env: Environment,
        plant: Plant,
        layout: Layout,
        new_sensors: Callable[[np.random.Generator], Sensors],
        rng: np.random.Generator,
        seed: int,
    ) -> None:
        self._rng = rng
        self._env, self._plant, self._layout, self._new_sensors = env, plant, layout, new_sensors
        self._safe = np.array([action.safe for action in plant.action.values()])
        self._low, self._high = np.array([signal.range for signal in plant.state.values()]).T
        self._finished: deque[Floats] = deque()
        self._kept = 0
        self._start: list[float]
        self._begin(seed)

    def step(self, wanted: Floats) -> Outcome:
        plant = self._plant
        self._wanted.append(wanted)
        sent = [
            confine(plant, name, value, self._measured, start, plant.period_s)
            for name, value, start in zip(plant.actions, wanted.tolist(), self._start, strict=True)
        ]
        action = np.array(sent)
        state, reward, terminated, truncated, _ = self._env.step(action)
        self._start = sent
        self._observe(state, action)
        if self._layout.features:
            reward -= self._layout.penalty(state[None]).item()
        outcome = Outcome(reward, self.inputs, terminated, terminated or truncated)
        if outcome.over:
            self._keep(np.array(self._states))
            self._begin(None)
        return outcome

    def episodes(self) -> list[Floats]:
        """The true states of the latest episodes."""
        return [*self._finished, np.array(self._states)]

    def state(self) -> State:
        """An environment cannot be saved without pickle, so this says how to play its episode again."""
        return {
            "origin": self._origin,
            "wanted": np.array(self._wanted),
            "inputs": self.inputs,
            "finished": list(self._finished),
        }

    def restore(self, state: State) -> bool:
        """Whether the episode came out as before. If not, a new one has begun."""
        origin = state["origin"]
        self._env.randomness, self._rng.bit_generator.state = origin["env"], origin["sensors"]
        self._begin(origin["seed"])
        for wanted in state["wanted"]:
            self.step(wanted)
        repeated = np.array_equal(self.inputs, state["inputs"])
        if not repeated:
            self._begin(None)
        self._finished = deque(state["finished"])
        self._kept = sum(episode.size for episode in self._finished)
        return repeated

    def _begin(self, seed: int | None) -> None:
        self._origin = {"seed": seed, "env": self._env.randomness, "sensors": self._rng.bit_generator.state}
        self._wanted: list[Floats] = []
        self._sensors = self._new_sensors(self._rng)
        self._states: list[Floats] = []
        self._memory = np.zeros(self._layout.memory_size, np.float32)
        self._start = [math.nan] * len(self._safe)  # as for a device with no history
        self._observe(self._env.reset(seed), self._safe)

    def _observe(self, state: Floats, previous: Floats) -> None:
        self._states.append(state)
        readings, imputed = self._sensors.read(state)
        self.inputs, self._memory = self._layout.read(readings, previous, imputed, self._memory)
        good = is_good(readings, self._low, self._high, 0.0, 0.0)
        if imputed is not None:
            good &= ~imputed  # interlocks see measured readings alone
        self._measured = dict(zip(self._plant.signals, np.where(good, readings, np.nan).tolist(), strict=True))

    def _keep(self, episode: Floats) -> None:
        self._finished.append(episode)
        self._kept += episode.size
        while self._kept > KEPT_READINGS and len(self._finished) > 1:
            self._kept -= self._finished.popleft().size
