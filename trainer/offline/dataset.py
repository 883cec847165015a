"""All that a run takes from its logs before it learns. The run's folder keeps it, as a live log moves on."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from itertools import compress
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import TypeAdapter

from bumpless.arrays import Floats
from bumpless.errors import BumplessError, listed
from bumpless.plant import Limits, Plant
from bumpless.plant.schema import Pid
from bumpless.trainer.checkpoint import read_about, read_state, write_checkpoint
from bumpless.trainer.config import SimulatorSection, TaskKind, TrainConfig
from bumpless.trainer.encoding import can_track, inverse_spread, tracked_pairs
from bumpless.trainer.logs import Episode, Logs, Transitions, load_logs
from bumpless.trainer.logs.section import Target
from bumpless.trainer.offline.dynamics import SIMULATOR_FILE, LearntModel, ModelSpec
from bumpless.trainer.offline.experience import HELD_OUT, Experience, episodes_of, kept, thinned
from bumpless.trainer.offline.identified import LONGEST_EPISODE, Identification, IdentifiedModel
from bumpless.trainer.offline.validation import Validation

DATASET_FILE = "study.npz"
MOST_CELLS = 20_000_000  # steps times signals and actions
SIMULATOR_SHARE = 0.2  # of those limits, as the simulator's inputs are five times as wide
MOST_CHANNELS = 64  # actions times measurements, for identification
NORMAL_STEPS = 100_000  # for the monitor, the features and the drift reference
REAL_SHARE = 0.5  # logged steps in the buffer, for each simulated one that the run will add


@dataclass(frozen=True)
class OfflineDataset:
    experience: Experience
    drawn: list[int]  # the columns of targets
    account: list[str]  # what became of the rows
    check: Validation | None  # of the ensemble, if the run needs one
    identification: Identification | None = None  # if the logs are of a loop

    @classmethod
    def of(cls, config: TrainConfig, plant: Plant, old: Transitions | None, folder: Path) -> Self:
        """Leaves the simulator in `folder`, if it passes its check."""
        assert config.logs
        logs = load_logs(config.logs, plant, config.seed)
        experience, account = _dealt(logs, config, plant, old)
        task = model_spec(config, plant)
        dataset = cls(experience, task.drawn.columns, account, None)
        if config.task is not TaskKind.LEARNT_SIMULATOR:
            return dataset
        # `evaluate` does without these, which are slow to import.
        from bumpless.trainer.offline.fitting import build
        from bumpless.trainer.offline.identification import identify

        _check_moved(plant, experience)
        model: IdentifiedModel | LearntModel
        corrects = identifies(config, plant)
        if corrects or _hides_controller(config, plant):
            tested = any(np.any(abs(e.actions - e.baseline) > 0) for e in logs.episodes if e.baseline is not None)
            unlogged = list(compress(logs.targets.names, logs.targets.filled > logs.steps / 2))
            model, found = identify(plant, task, experience, config.track, config.seed, unlogged, tested=tested)
            if corrects and not config.same_period:
                found = found.unless_too_quick(plant.period_s)
            dataset = replace(dataset, identification=found if corrects else replace(found, largest={}))
        if not (corrects or dataset.objection):
            model, check = build(task, experience, config.simulator, config.seed)
            dataset = replace(dataset, check=check)
        if not dataset.objection:
            model.save(folder / SIMULATOR_FILE)
        return dataset

    @property
    def objection(self) -> str | None:
        """Why nothing should be trained on these logs, and what would help."""
        found, check = self.identification, self.check
        if found and found.objection:
            test = (
                f"\nTo settle it, run a test, and then train on the decision log:\n  {found.test}" if found.test else ""
            )
            return f"{found.objection}.{test}"
        if cause := check and (check.objection or check.contradiction(found.signs if found else {})):
            return (
                f"the simulator learnt from these logs is not fit to train on: {cause}.\nAdd logs in which the action "
                "is moved freely, or keep near the logged actions with `algo: td3+bc`."
            )
        return None

    @property
    def identified(self) -> bool:
        """Whether the run's simulator is the identified model."""
        return bool(self.identification and not self.check)

    def save(self, folder: Path) -> None:
        arrays = {field.name: getattr(self.experience, field.name) for field in fields(Experience)}
        about = {
            "drawn": self.drawn,
            "account": self.account,
            "check": TypeAdapter(Validation | None).dump_python(self.check),
            "identification": TypeAdapter(Identification | None).dump_python(self.identification),
        }
        write_checkpoint(folder / DATASET_FILE, about, arrays)

    @classmethod
    def load(cls, folder: Path) -> Self:
        about, arrays = read_about(folder / DATASET_FILE), read_state(folder / DATASET_FILE)
        experience = Experience(Transitions(*arrays.pop("steps")), **arrays)
        check = TypeAdapter(Validation | None).validate_python(about["check"])
        found = TypeAdapter(Identification | None).validate_python(about.get("identification"))
        return cls(experience, about["drawn"], about["account"], check, found)

    @property
    def reward_scale(self) -> float | None:
        """None for rewards that differ only by rounding: the learner then scales them by their size."""
        rewards = self.experience.steps.reward[:, None]
        return inverse_spread(rewards.mean(axis=0), rewards.std(axis=0)).item() or None

    def lines(self) -> list[str]:
        return self.account + [line for part in (self.identification, self.check) if part for line in part.lines()]

    def episodes(self) -> list[Episode]:
        """Of the new logs, less what is held out."""
        experience = self.experience
        return episodes_of(
            thinned(kept(experience.steps, ~experience.old & (experience.part != HELD_OUT)), NORMAL_STEPS)
        )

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


def identifies(config: TrainConfig, plant: Plant) -> bool:
    """Whether the run is a correction to PIDs, on a model identified from their logs. Where it can be, it is."""
    is_pid = all(isinstance(each, Pid) for each in plant.fallback.values())
    return is_pid and config.form != "direct" and _can_identify(config, plant)


def is_differentiable(config: TrainConfig, plant: Plant) -> bool:
    """Whether a gradient can run through all that the run practises on."""
    reward = model_spec(config, plant).reward if identifies(config, plant) else None
    extras = config.features or config.drop_rate or config.max_delay or config.practice_args or config.env_args
    return bool(reward and not reward.function and not extras and config.device == "cpu")


def _can_identify(config: TrainConfig, plant: Plant) -> bool:
    """Such a model predicts readings alone: no rewards, and no endings."""
    if not config.logs or config.task is not TaskKind.LEARNT_SIMULATOR or config.simulator != SimulatorSection():
        return False
    channels = len(plant.actions) * len(plant.with_role("measurement"))
    return bool(model_spec(config, plant).reward) and not config.logs.terminal and 0 < channels <= MOST_CHANNELS


def _hides_controller(config: TrainConfig, plant: Plant) -> bool:
    """Whether the logs may be of a controller that is not known, whose inverse an ensemble would take for the plant."""
    is_loop = bool(plant.external and tracked_pairs(plant, config.track))
    return is_loop and config.form is None and _can_identify(config, plant)


def _check_moved(plant: Plant, experience: Experience) -> None:
    used = np.ptp(experience.steps.action[~experience.old & (experience.part != HELD_OUT)], axis=0)
    if fixed := [name for name, moved in zip(plant.actions, used, strict=True) if not moved]:
        raise BumplessError(
            f"{listed(fixed)} never changes in the logs, so they cannot show its effect: "
            "take it out of the plant's actions, or add logs in which it moves"
        )


def read_experience(config: TrainConfig, plant: Plant, old: Transitions | None = None) -> tuple[Experience, list[str]]:
    """The same config and logs give the same parts, so what a run held out can be found again."""
    assert config.logs
    return _dealt(load_logs(config.logs, plant, config.seed), config, plant, old)


def _dealt(logs: Logs, config: TrainConfig, plant: Plant, old: Transitions | None) -> tuple[Experience, list[str]]:
    if not logs.has_rewards and config.algo != "bc":
        raise BumplessError("the logs hold no reward: declare one under `logs.reward`, or copy them with `algo: bc`")
    most = min(config.buffer_size, MOST_CELLS // (len(plant.signals) + len(plant.actions)))
    share = SIMULATOR_SHARE if config.task is TaskKind.LEARNT_SIMULATOR else 1
    new = thinned(Transitions.of(logs.episodes), round(most * share))
    new = new._replace(reward=np.nan_to_num(new.reward))
    rng = np.random.default_rng(config.seed)
    if identifies(config, plant):  # the model is of the plant as it is now, and is judged on whole episodes
        experience = Experience.of(new, None, 0, rng, LONGEST_EPISODE)
    else:
        experience = Experience.of(new, old and _rewarded(old, logs), config.old_share, rng)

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


APG_STEPS, APG_WARM_UP = 20_000, 2_000
GAMMA, TRACKING_GAMMA = 0.97, 0.9  # a far horizon blurs the last degree of error


def identified_defaults(config: TrainConfig, plant: Plant, chosen: Mapping[str, Any]) -> dict[str, Any]:
    """There is no `spread`, as the model draws its own gain, lag and delay."""
    if chosen.get("algo", "apg" if is_differentiable(config, plant) else "td3") != "apg":
        return {"spread": 0.0}
    steps = chosen.get("steps", APG_STEPS)
    warm_up = chosen.get("start_steps", min(steps // 4, APG_WARM_UP))
    return {
        "spread": 0.0,
        "algo": "apg",
        "steps": steps,
        "start_steps": warm_up,
        "envs": min(max(warm_up // 125, 1), 16),  # each must get past its start-up, or the inputs are scaled wrongly
        "eval_every": max(steps // 4, 1),
        "batch_size": 192,
        "hidden_sizes": [32, 32],
        "layer_norm": False,
        "eval_episodes": 8,
        "expl_noise": 0.4,
        **({} if "lr" in chosen else {"actor_lr": 0.01}),
    }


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
