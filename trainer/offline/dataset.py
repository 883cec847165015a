"""All that a run takes from its logs before it learns. The run's folder keeps it, as a live log moves on."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import TypeAdapter

from bumpless.arrays import Floats
from bumpless.errors import BumplessError
from bumpless.plant import Limits, Plant
from bumpless.plant.schema import Pid
from bumpless.trainer.checkpoint import read_about, read_state, write_checkpoint
from bumpless.trainer.config import TaskKind, TrainConfig
from bumpless.trainer.encoding import can_track, inverse_spread
from bumpless.trainer.logs import Episode, Logs, Transitions, load_logs
from bumpless.trainer.logs.section import Target
from bumpless.trainer.offline.dynamics import SIMULATOR_FILE, ModelSpec
from bumpless.trainer.offline.experience import HELD_OUT, Experience, episodes_of, kept, thinned
from bumpless.trainer.offline.validation import Validation

DATASET_FILE = "study.npz"
MOST_CELLS = 20_000_000  # steps times signals and actions
SIMULATOR_SHARE = 0.2  # of those limits, as the simulator's inputs are five times as wide
NORMAL_STEPS = 100_000  # for the monitor, the features and the drift reference
REAL_SHARE = 0.5  # logged steps in the buffer, for each simulated one that the run will add


@dataclass(frozen=True)
class OfflineDataset:
    experience: Experience
    drawn: list[int]  # the columns of targets
    account: list[str]  # what became of the rows
    check: Validation | None  # of the simulator, if the run needs one

    @classmethod
    def of(cls, config: TrainConfig, plant: Plant, old: Transitions | None, folder: Path) -> Self:
        """Leaves the simulator in `folder`, if it passes its check."""
        experience, account = read_experience(config, plant, old)
        task, check = model_spec(config, plant), None
        if config.task is TaskKind.LEARNT_SIMULATOR:
            from bumpless.trainer.offline.fitting import build  # `evaluate` does without scikit-learn

            surrogate, check = build(task, experience, config.simulator, config.seed)
            if not check.objection:
                surrogate.save(folder / SIMULATOR_FILE)
        return cls(experience, task.drawn.columns, account, check)

    def save(self, folder: Path) -> None:
        arrays = {field.name: getattr(self.experience, field.name) for field in fields(Experience)}
        about = {
            "drawn": self.drawn,
            "account": self.account,
            "check": TypeAdapter(Validation | None).dump_python(self.check),
        }
        write_checkpoint(folder / DATASET_FILE, about, arrays)

    @classmethod
    def load(cls, folder: Path) -> Self:
        about, arrays = read_about(folder / DATASET_FILE), read_state(folder / DATASET_FILE)
        experience = Experience(Transitions(*arrays.pop("steps")), **arrays)
        check = TypeAdapter(Validation | None).validate_python(about["check"])
        return cls(experience, about["drawn"], about["account"], check)

    @property
    def reward_scale(self) -> float | None:
        """None for rewards that differ only by rounding: the learner then scales them by their size."""
        rewards = self.experience.steps.reward[:, None]
        return inverse_spread(rewards.mean(axis=0), rewards.std(axis=0)).item() or None

    def lines(self) -> list[str]:
        return [*self.account, *(self.check.lines() if self.check else [])]

    def episodes(self) -> list[Episode]:
        """Of the new logs."""
        return episodes_of(thinned(kept(self.experience.steps, ~self.experience.old), NORMAL_STEPS))

    def normal_states(self) -> list[Floats]:
        """Drawn targets keep changing. The longest episode holds its first, lest a steady one be taken for frozen."""
        states = [episode.states for episode in self.episodes()]
        longest = max(states, key=len)
        longest[:, self.drawn] = longest[0, self.drawn]
        return states

    def for_buffer(self, config: TrainConfig) -> Transitions:
        """The real steps that the critics learn from."""
        experience = self.experience
        new, old = (
            kept(experience.steps, (experience.part != HELD_OUT) & era) for era in (~experience.old, experience.old)
        )
        if not config.clones:  # old steps would contradict a plant that has changed; rollouts start from them instead
            return thinned(new, max(round(REAL_SHARE * config.steps), 1))
        if not len(old.last):
            return new
        wanted = max(round(len(new.last) * config.old_share / (1 - config.old_share)), 1)
        copies = math.ceil(wanted / len(old.last))
        return Transitions(*map(np.concatenate, zip(new, *[thinned(old, wanted // copies)] * copies, strict=True)))


def model_spec(config: TrainConfig, plant: Plant) -> ModelSpec:
    """A signal that a reward's term takes as its target is one, though `targets` may not list it."""
    assert config.logs
    reward, limits = config.logs.reward_for(plant), Limits(**{key: getattr(plant, key) for key in Limits.model_fields})
    targets = {
        term.target: Target(measure=name, min=plant.state[term.target].range[0], max=plant.state[term.target].range[1])
        for name, term in (reward.tracking if reward else {}).items()
        if isinstance(term.target, str) and can_track(plant, term.target)
    }
    declared = reward if reward and not reward.column else None
    return ModelSpec(plant=limits, reward=declared, targets=targets | config.logs.targets)


def read_experience(config: TrainConfig, plant: Plant, old: Transitions | None = None) -> tuple[Experience, list[str]]:
    """The same config and logs give the same parts, so what a run held out can be found again."""
    assert config.logs
    logs = load_logs(config.logs, plant, config.seed)
    if not logs.has_rewards and config.algo != "bc":
        raise BumplessError("the logs hold no reward: declare one under `logs.reward`, or copy them with `algo: bc`")
    most = min(config.buffer_size, MOST_CELLS // (len(plant.signals) + len(plant.actions)))
    share = SIMULATOR_SHARE if config.task is TaskKind.LEARNT_SIMULATOR else 1
    new = thinned(Transitions.of(logs.episodes), round(most * share))
    new = new._replace(reward=np.nan_to_num(new.reward))
    experience = Experience.of(new, old and _rewarded(old, logs), config.old_share, np.random.default_rng(config.seed))

    account = logs.account.lines()
    if len(new.last) < logs.steps:
        account.append(f"Of {logs.steps:,} steps, {len(new.last):,} are learnt from, spread evenly over the logs.")
    if experience.old.any():
        account.append(f"{experience.old.sum():,} steps of the earlier run weigh {config.old_share:.0%} beside them.")
    return experience, account


def _rewarded(old: Transitions, logs: Logs) -> Transitions | None:
    """By today's reward, where that can be worked out. Steps with none are no use beside steps with one."""
    if logs.reward:
        return old._replace(reward=logs.reward(old.state, old.action, old.previous, old.next_state))
    return old if old.reward.any() or not logs.has_rewards else None


# Logs are few and plants small beside the tasks that the other defaults must serve.
FOR_LOGS = {
    "steps": 10_000,
    "start_steps": 1_000,
    "hidden_sizes": [64, 64],
    "batch_size": 128,
    "layer_norm": False,
    "n_step": 1,
    "robust_updates": 0,
    "expl_noise": 0.1,
    "lr": 0.003,
    "final_lr": 0.0,
    "tau": 0.02,
    "policy_noise": 0.05,
    "eval_every": 5_000,
}


GAMMA, TRACKING_GAMMA = 0.97, 0.9  # a far horizon blurs the last degree of error


def log_defaults(config: TrainConfig, plant: Plant, chosen: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a run that has only logs to learn from. `chosen` are the keys that are settled already."""
    track = chosen.get("track", _tracked(config, plant))
    defaults: dict[str, Any] = {**FOR_LOGS, "track": track, "gamma": TRACKING_GAMMA if track else GAMMA}
    if config.task is TaskKind.LOGS:
        # Choosing among policies by an estimate would favour the one that fools it most, so the last one stands.
        defaults["eval_every"] = chosen.get("steps", defaults["steps"])
    return defaults


def _tracked(config: TrainConfig, plant: Plant) -> dict[str, str]:
    """The targets of the PID fallbacks and of the logs."""
    loops = [each.pid for each in plant.fallback.values() if isinstance(each, Pid)]
    pairs = {each.measure: each.target for each in loops if isinstance(each.target, str)}
    pairs |= {each.measure: name for name, each in model_spec(config, plant).targets.items()}
    return {name: target for name, target in pairs.items() if name in plant.state and can_track(plant, target)}
