"""A learnt simulator, as its file holds it."""

from dataclasses import asdict, dataclass
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np

from bumpless.arrays import Flags, Floats, Indices
from bumpless.errors import BumplessError
from bumpless.plant import Limits
from bumpless.trainer.checkpoint import read_about, read_state, write_checkpoint
from bumpless.trainer.logs import RewardFunction, Targets, Transitions, reward_function
from bumpless.trainer.logs.section import Reward, Target
from bumpless.trainer.offline.experience import remaining
from bumpless.trainer.surrogate.dynamics import Dynamics
from bumpless.trainer.surrogate.ensemble import Ensemble
from bumpless.trainer.surrogate.view import View
from bumpless.yamlfile import Section

SIMULATOR_FILE = "simulator.npz"
LONGEST_EPISODE = 200


class Task(Section):
    """With no `reward`, the ensemble predicts it, and a target is then a signal like any other."""

    plant: Limits
    reward: Reward | None
    targets: dict[str, Target]

    @cached_property
    def drawn(self) -> Targets:
        return Targets(self.targets if self.reward else {}, self.plant)

    @cached_property
    def view(self) -> View:
        return View(self.plant, self.drawn.columns)


@dataclass(frozen=True)
class Surrogate:
    task: Task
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


def read_task(path: Path) -> Task:
    if not path.is_file():
        raise BumplessError(f"the simulator {path} does not exist")
    about = read_about(path)
    if "task" not in about:
        raise BumplessError(f"{path} is no simulator: a run from logs leaves one as {SIMULATOR_FILE} in its folder")
    return Task.model_validate(about["task"])


def load_surrogate(path: Path) -> Surrogate:
    """Every simulated device asks for it, so the latest is kept."""
    return _load(path.resolve(), path.stat().st_mtime_ns if path.is_file() else 0)


@lru_cache(maxsize=1)
def _load(path: Path, _modified: int) -> Surrogate:
    task, state = read_task(path), read_state(path)
    return Surrogate(task, Ensemble(**state.pop("ensemble")), Transitions(**state.pop("steps")), **state)
