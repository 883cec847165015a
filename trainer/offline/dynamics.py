"""A simulator learnt from logs: its inputs, its ensemble, one step of it, and its file. It runs on NumPy alone."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bumpless.arrays import Flags, Floats, Floats32, Indices
from bumpless.errors import BumplessError
from bumpless.plant import Limits
from bumpless.trainer.checkpoint import read_about, write_checkpoint
from bumpless.trainer.encoding import OneHot
from bumpless.trainer.logs import RewardFunction, Targets, Transitions, reward_function
from bumpless.trainer.logs.section import LoggedReward, Target
from bumpless.trainer.offline.experience import remaining, spans
from bumpless.yamlfile import Section

# A sensor that lags hides part of the state. Fading averages of the past bring it back, and smooth coarse readings.
FADING = np.array([1.0, 0.25, 0.05])[:, None]

Layer = tuple[Floats32, Floats32]  # weight [member, in, out] and bias [member, 1, out]

REWARD, ENDING = -2, -1  # the outputs after the signals' changes
REACH = 3.0  # how far a signal with no declared end may go beyond the logs, in multiples of its range there

SIMULATOR_FILE = "simulator.npz"
LONGEST_EPISODE = 200


class ModelInputs:
    """`targets` are columns that say what is wanted, and so move nothing. Categories are read, never predicted.

    A memory is [..., rate, column]: the fading averages of the predicted signals, then of the actions.
    """

    def __init__(self, plant: Limits, targets: Sequence[int]) -> None:
        self._one_hot = OneHot.of(plant)
        self.categorical = sorted(set(self._one_hot.columns))
        self.predicted = np.setdiff1d(np.arange(len(plant.signals)), [*targets, *self.categorical])
        self.action_inputs = (1 + len(FADING)) * len(plant.actions)  # the first inputs; the action itself leads them
        self._safe = np.array([action.safe for action in plant.action.values()])

    def inputs(self, state: Floats, action: Floats, memory: Floats) -> Floats:
        readings, count, rows = state[..., self.predicted], len(self.predicted), state.shape[:-1]
        trends = readings[..., None, :] - memory[..., :count]
        parts = [action, memory[..., count:].reshape(*rows, -1), readings, trends.reshape(*rows, -1)]
        return np.concatenate([*parts, self._one_hot(state)] if self.categorical else parts, axis=-1)

    def outputs(self, steps: Transitions) -> Floats:
        """The change of each predicted signal, the reward, and whether the process ended."""
        changes = (steps.next_state - steps.state)[:, self.predicted]
        endings = np.flatnonzero(steps.terminal)
        changes[endings] = changes[endings - 1]  # logs seldom hold the state after an ending
        return np.column_stack([changes, steps.reward, steps.terminal])

    def remember(self, state: Floats, action: Floats, memory: Floats) -> Floats:
        now = np.concatenate([state[..., self.predicted], action], axis=-1)
        return np.asarray(memory + FADING * (now[..., None, :] - memory))

    def memories(self, steps: Transitions) -> Floats:
        """As `remember` gives them before each step. An episode starts at rest, with its actions at `safe`."""
        from scipy.signal import lfilter  # slow to import, and most runs have no use for it

        now = np.concatenate([steps.state[:, self.predicted], steps.action], axis=1)
        memory = np.empty((len(now), len(FADING), now.shape[1]))
        for span in spans(steps.last):
            rest = np.concatenate([now[span.start, : len(self.predicted)], self._safe])
            for index, rate in enumerate(FADING.ravel()):
                memory[span, index] = rest + lfilter([0, rate], [1, rate - 1], now[span] - rest, axis=0)
        return memory


@dataclass(frozen=True)
class Ensemble:
    """Each member is a linear model, plus a network for what that one misses."""

    mean: Floats
    scale: Floats
    linear: Layer
    network: list[Layer]

    def standard(self, inputs: Floats) -> Floats32:
        return ((inputs - self.mean) * self.scale).astype(np.float32)

    def predict(self, inputs: Floats) -> Floats32:
        """[row, in] to [member, row, out]."""
        return self.from_standard(self.standard(inputs))

    def from_standard(self, standard: Floats32) -> Floats32:
        """Inputs that are left off the end count as zeros."""
        straight = _apply(self.linear, standard)
        if not self.network:
            return straight
        for layer in self.network[:-1]:
            standard = np.maximum(_apply(layer, standard), 0)
        return straight + _apply(self.network[-1], standard)

    def member(self, index: int) -> "Ensemble":
        linear, *network = ((weight[[index]], bias[[index]]) for weight, bias in (self.linear, *self.network))
        return replace(self, linear=linear, network=network)

    def linear_only(self) -> "Ensemble":
        return replace(self, network=[])


def _apply(layer: Layer, values: Floats32) -> Floats32:
    weight, bias = layer
    return values @ weight[:, : values.shape[-1]] + bias


class ModelState(NamedTuple):
    """Where simulated devices are."""

    state: Floats  # as read
    level: Floats  # of the predicted signals, before rounding
    memory: Floats


@dataclass
class Dynamics:
    plant: Limits
    view: ModelInputs
    steps: Transitions

    def __post_init__(self) -> None:
        logged = self.steps.state[:, self.view.predicted]
        low, high = np.array([signal.range for signal in self.plant.state.values()])[self.view.predicted].T
        reach = REACH * np.ptp(logged, axis=0)
        self._low, self._high = (
            np.maximum(low, logged.min(axis=0) - reach),
            np.minimum(high, logged.max(axis=0) + reach),
        )
        self._whole = (logged == logged.round()).all(axis=0)
        self.memories = self.view.memories(self.steps)

    def start(self, rows: Indices) -> ModelState:
        """In logged states, with the history that led to them."""
        state = self.steps.state[rows]
        return ModelState(state, state[:, self.view.predicted], self.memories[rows])

    def predict(self, ensemble: Ensemble, course: ModelState, action: Floats) -> Floats32:
        return ensemble.predict(self.view.inputs(course.state, action, course.memory))

    def advance(self, course: ModelState, action: Floats, outputs: Floats | Floats32, rows: Indices) -> ModelState:
        """Targets stay. Categories follow the logs, at `rows`."""
        view = self.view
        level = np.minimum(np.maximum(course.level + outputs[:, :REWARD], self._low), self._high)
        state = course.state.copy()
        state[:, view.predicted] = np.where(self._whole, level.round(), level)
        if view.categorical:
            state[:, view.categorical] = self.steps.next_state[rows][:, view.categorical]
        return ModelState(state, level, view.remember(course.state, action, course.memory))


class ModelSpec(Section):
    """With no `reward`, the ensemble predicts it, and a target is then a signal like any other."""

    plant: Limits
    reward: LoggedReward | None
    targets: dict[str, Target]

    @cached_property
    def drawn(self) -> Targets:
        return Targets(self.targets if self.reward else {}, self.plant)

    @cached_property
    def view(self) -> ModelInputs:
        return ModelInputs(self.plant, self.drawn.columns)


@dataclass(frozen=True)
class LearntModel:
    task: ModelSpec
    ensemble: Ensemble
    steps: Transitions
    missed: Floats  # what the ensemble's mean does not explain of each step
    weight: Floats  # each step's chance of starting a rollout
    old: Flags

    @cached_property
    def dynamics(self) -> Dynamics:
        return Dynamics(self.task.plant, self.task.view, self.steps)

    @cached_property
    def reward(self) -> RewardFunction | None:
        return reward_function(self.task.reward, self.task.plant)

    @cached_property
    def episode_steps(self) -> int:
        """As long as the logged episodes go, unless there are targets to reach."""
        return LONGEST_EPISODE if len(self.task.drawn) else min(LONGEST_EPISODE, int(self._ahead.max()))

    @cached_property
    def openings(self) -> Indices:
        """The rows of the new logs that have a whole episode ahead of them, or as much of one as any has."""
        return np.flatnonzero(self._ahead >= min(self.episode_steps, self._ahead.max()))

    @cached_property
    def _ahead(self) -> Indices:
        return remaining(self.steps.last) * ~self.old

    def save(self, path: Path) -> None:
        arrays = {"missed": self.missed, "weight": self.weight, "old": self.old}
        state = {"ensemble": asdict(self.ensemble), "steps": self.steps._asdict(), **arrays}
        write_checkpoint(path, {"task": self.task.model_dump(mode="json", by_alias=True)}, state)


def read_spec(path: Path) -> ModelSpec:
    if not path.is_file():
        raise BumplessError(f"the simulator {path} does not exist")
    about = read_about(path)
    if "task" not in about:
        raise BumplessError(f"{path} is no simulator: a run from logs leaves one as {SIMULATOR_FILE} in its folder")
    return ModelSpec.model_validate(about["task"])
