"""A learnt simulator as a Gymnasium environment.

An episode starts in a logged state. What the ensemble missed of the steps that followed it is played back as the
disturbance, so noise, demand and the like are the plant's own.
"""

from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box
from gymnasium.wrappers import TimeLimit

from bumpless.arrays import Floats, Floats32
from bumpless.trainer.config import LearntSimulator, SimulatorSection
from bumpless.trainer.envs.identified import IdentifiedPlant
from bumpless.trainer.offline.dynamics import ENDING, REWARD, LearntModel
from bumpless.trainer.offline.identified import IdentifiedModel, load_model

TARGETS_AN_EPISODE = 3
NEAR_SHARE, NEAR = 0.5, 0.05  # of rollouts, whose target is within about this share of its range from the reading


class LearntPlant(gymnasium.Env[Floats, Floats]):
    """For judging a policy. `action_gain` multiplies each action's distance from its safe value."""

    def __init__(self, model: LearntModel, action_gain: float, episode_steps: int) -> None:
        self._model, self._dynamics, self._task, self._gain = model, model.dynamics, model.task, action_gain
        signals, actions = self._task.plant.state.values(), self._task.plant.action.values()
        self.observation_space = Box(*np.array([signal.range for signal in signals]).T, dtype=np.float64)
        low, high, self._safe = np.array([(action.min, action.max, action.safe) for action in actions]).T
        self.action_space = Box(low, high, dtype=np.float64)
        limits = self._task.reward.limits if self._task.reward else {}
        self._limits = {self._task.plant.signals.index(name): limit.allowed for name, limit in limits.items()}
        self.episode_steps = episode_steps

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Floats, dict[str, Any]]:
        super().reset(seed=seed)
        self._row, self._steps = np.array([self._first_row()]), 0
        self._course = self._dynamics.start(self._row)
        self._previous = self._model.steps.previous[self._row]
        self._aim()
        return self._course.state[0], {}

    def step(self, action: Floats) -> tuple[Floats, float, bool, bool, dict[str, Any]]:
        model, before, action = self._model, self._course, action[None]
        felt = self._safe + self._gain * (action - self._safe)
        answers = self._dynamics.predict(model.ensemble, before, felt)
        outputs = answers.sum(axis=0) / len(answers)
        self._course = self._dynamics.advance(before, felt, outputs + model.missed[self._row], self._row)
        state = self._course.state
        reward = model.reward(before.state, action, self._previous, state) if model.reward else outputs[:, REWARD]

        self._row, self._previous, self._steps = (self._row + 1) % len(model.missed), action, self._steps + 1
        self._after_step()
        broken = any(not low <= state[0, column] <= high for column, (low, high) in self._limits.items())
        ended = bool(outputs[0, ENDING] > 0.5)
        return state[0], float(reward[0]) - self._penalty(answers - outputs), ended, False, {"limit_broken": broken}

    def _first_row(self) -> int:
        return int(self.np_random.choice(self._model.openings))

    def _aim(self) -> None:
        targets = self._task.drawn
        self._course.state[:, targets.columns] = targets.draw(1, self.np_random)

    def _after_step(self) -> None:
        if self._steps % (self.episode_steps // TARGETS_AN_EPISODE + 1) == 0:
            self._aim()

    def _penalty(self, deviations: Floats32) -> float:
        return 0.0


class LearntRollouts(LearntPlant):
    """For learning: short episodes from any logged state, with less reward where the ensemble's members disagree."""

    def __init__(self, model: LearntModel, action_gain: float, section: SimulatorSection) -> None:
        super().__init__(model, action_gain, section.rollout_steps)
        self._chances = np.cumsum(model.weight)
        spread = self._task.view.outputs(model.steps).std(axis=0)
        self._cost = np.divide(section.penalty * spread[REWARD], spread, out=np.zeros_like(spread), where=spread > 0)

    def _first_row(self) -> int:
        return int(np.searchsorted(self._chances, self.np_random.random() * self._chances[-1]))

    def _aim(self) -> None:
        """A rollout is too short to reach a far target, and holding one must be learnt too."""
        targets, state = self._task.drawn, self._course.state
        if self.np_random.random() < NEAR_SHARE:
            near = self.np_random.normal(state[:, targets.measures], NEAR * (targets.high - targets.low))
            state[:, targets.columns] = near.clip(targets.low, targets.high)
        else:
            super()._aim()

    def _after_step(self) -> None:
        """The target stays: to the critics, a jump would be noise."""

    def _penalty(self, deviations: Floats32) -> float:
        return float((np.sqrt(np.square(deviations[:, 0]).sum(axis=0) / len(deviations)) * self._cost).max())


def open_simulator(simulator: LearntSimulator, /, action_gain: float = 1.0) -> gymnasium.Env[Floats, Floats]:
    model = load_model(Path(simulator.env))
    plant: IdentifiedPlant | LearntPlant
    if isinstance(model, IdentifiedModel):
        plant = IdentifiedPlant(model, simulator.use, action_gain, simulator.episode_steps)
    elif simulator.rollouts is None:
        plant = LearntPlant(model, action_gain, simulator.episode_steps or model.episode_steps)
    else:
        plant = LearntRollouts(model, action_gain, simulator.rollouts)
    return TimeLimit(plant, plant.episode_steps)
