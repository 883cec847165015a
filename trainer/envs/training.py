"""The device that a direct policy is trained on: an environment behind the plant's envelope."""

import math
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bumpless.arrays import Flags, Floats, Floats32
from bumpless.control.controller import Controller
from bumpless.control.envelope import confine
from bumpless.control.monitor import Monitor
from bumpless.control.reading import is_good
from bumpless.control.screen import Screen, is_idle
from bumpless.control.types import Inputs, Reasons
from bumpless.errors import BumplessError
from bumpless.plant import Plant
from bumpless.trainer.checkpoint import State
from bumpless.trainer.config import TrainConfig
from bumpless.trainer.envs.factory import Environment
from bumpless.trainer.envs.faults import Delayed, Dropped
from bumpless.trainer.policy.observations import ObservationLayout

KEPT_READINGS = 1_000_000  # of the latest episodes, for the monitor
MOST_IDLE_EPISODES = 100


class Sensors:
    """One device's readings through one episode: late by up to `max_delay`, and with gaps that the `monitor` fills."""

    def __init__(self, plant: Plant, config: TrainConfig, monitor: Monitor | None, rng: np.random.Generator) -> None:
        self._delay, self._monitor = Delayed(int(rng.integers(config.max_delay + 1))), monitor
        if monitor:
            self._drop, self._screen = Dropped(config.drop_rate, rng), Screen(plant)
            self._droppable = np.array([signal.impute for signal in plant.state.values()])
            self._period_s = np.array([plant.period_s])
            self._memory = Controller(plant).fresh_memory()
            self._memory.learned = np.zeros((1, monitor.memory_size), np.float32)

    def read(self, state: Floats) -> tuple[Floats, Flags | None]:
        """The readings, and which of them were filled in."""
        late = self._delay(state)
        return self._with_gaps(late, self._monitor) if self._monitor else (late, None)

    def _with_gaps(self, state: Floats, monitor: Monitor) -> tuple[Floats, Flags]:
        memory = self._memory
        sent = Inputs(np.where(self._droppable, self._drop(state), state)[None])
        screened = self._screen.readings(
            sent, memory, self._period_s, lambda readings: monitor.fill(readings, memory.learned), Reasons(1)
        )
        memory.last_good, memory.gap_s = screened.last_good, screened.gap_s
        # The service would not ask the policy about a reading that stays bad, so here it simply comes back.
        usable = np.where(np.isnan(screened.usable.table), state, screened.usable.table)
        memory.learned = monitor.score(usable, memory.learned, screened.imputed).memory
        return usable[0], np.zeros(len(state), bool) if screened.imputed is None else screened.imputed[0]


class WholeDecision:
    """Passes the learner's action through the service's whole decision, by posing as a version that proposes it.

    It is used only for idling, deadbands or `max_correction`. Without those the envelope is enough, and far quicker.
    """

    version, monitor, memory_size = "learner", None, 0

    def __init__(self, plant: Plant) -> None:
        self.plant, self.signals, self.actions = plant.plant, plant.signals, plant.actions
        self.categories, self.actor = plant.categories, self
        self._wanted = np.zeros(len(plant.actions))
        self._controller = Controller(plant, self)
        self.forget()

    @staticmethod
    def is_needed(plant: Plant) -> bool:
        return bool(plant.active_when) or any(each.deadband or each.max_correction for each in plant.action.values())

    def forget(self) -> None:
        self._memory = self._controller.fresh_memory()

    def decide(self, wanted: Floats, readings: Floats, baseline: Floats) -> list[float]:
        self._wanted = wanted
        decisions, self._memory = self._controller.decide(Inputs(readings[None], baseline=baseline[None]), self._memory)
        return list(decisions.action[0].tolist())

    def act(self, state: Floats, previous: Floats, missing: Flags | None, memory: Floats32) -> tuple[Floats, Floats32]:
        return self._wanted[None], memory


class EnvStep(NamedTuple):
    reward: float
    next_inputs: Floats  # of the same episode, even when that is over
    terminated: bool
    over: bool  # by a true ending or a time limit


class TrainingEnv:
    """`inputs` is what the policy sees now. When an episode is over, the next one begins.

    The policy has no say while the unit is idle, so an episode runs from the first start-up to the next shut-down.
    """

    def __init__(
        self,
        env: Environment,
        plant: Plant,
        layout: ObservationLayout,
        new_sensors: Callable[[np.random.Generator], Sensors],
        rng: np.random.Generator,
        seed: int,
    ) -> None:
        self._rng = rng
        self._env, self._plant, self._layout, self._new_sensors = env, plant, layout, new_sensors
        self._safe = np.array(plant.safe)
        self._low, self._high = np.array(plant.ranges)
        self._finished: deque[Floats] = deque()
        self._kept = 0
        self._start: list[float]
        self._whole = WholeDecision(plant) if WholeDecision.is_needed(plant) else None
        self._begin(seed)

    def step(self, wanted: Floats) -> EnvStep:
        plant = self._plant
        self._wanted.append(wanted)
        if self._whole:
            sent = self._whole.decide(wanted, self._readings, self._env.baseline)
        else:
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
        outcome = EnvStep(reward, self.inputs, terminated, terminated or truncated or self._is_idle(state))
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
        self._observe(*self._started(seed))

    def _started(self, seed: int | None) -> tuple[Floats, Floats]:
        """The first state in which the unit runs, and the action before it."""
        if not self._whole:
            return self._env.reset(seed), self._safe
        for attempt in range(MOST_IDLE_EPISODES):
            self._whole.forget()
            state, action, over = self._env.reset(None if attempt else seed), self._safe, False
            while not over and self._is_idle(state):
                action = np.array(self._whole.decide(self._safe, state, self._env.baseline))
                state, _, terminated, truncated, _ = self._env.step(action)
                over = terminated or truncated
            if not over:
                return state, action
        raise BumplessError(f"`active_when` never held in {MOST_IDLE_EPISODES} episodes of `{self._env.name}`")

    def _is_idle(self, state: Floats) -> bool:
        return bool(self._plant.active_when and is_idle(self._plant, state[None]).item())

    def _observe(self, state: Floats, previous: Floats) -> None:
        self._states.append(state)
        readings, imputed = self._sensors.read(state)
        self._readings = readings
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
