"""Settles what a run does: its config, with the defaults that depend on other things, and its task."""

import math
from collections import ChainMap
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from bumpless.errors import BumplessError, listed
from bumpless.plant import Plant
from bumpless.plant.schema import Pid
from bumpless.trainer.checkpoint import State, read_about, read_state, write_checkpoint
from bumpless.trainer.config import FEWEST_NORMED, LearntSimulator, Simulator, TaskKind, TrainConfig, episodes_in
from bumpless.trainer.destination import run_folder
from bumpless.trainer.encoding import Normalization, TrackingErrors, tracked_pairs
from bumpless.trainer.envs.factory import DEFAULT_EPISODE_STEPS, Environment, without_baseline
from bumpless.trainer.logs import Transitions
from bumpless.trainer.offline.dataset import (
    OfflineDataset,
    identified_defaults,
    identifies,
    is_differentiable,
    log_defaults,
)
from bumpless.trainer.offline.dynamics import SIMULATOR_FILE
from bumpless.trainer.offline.experience import thinned
from bumpless.trainer.td3.loop import Learner
from bumpless.trainer.td3.probe import FallbackProbe
from bumpless.yamlfile import validate

LEARNT = "learnt.npz"
MOST_STEPS = 20_000
CORRECTION_STEPS, CORRECTION_UPDATES = 160_000, 20_000
LONGEST_HOLD = 100  # steps
MOST_HELD = 4  # actions. Among more, such as HalfCheetah's six, holding one showed no gain
UNATTENDED_STEPS, SHORT_EPISODE = 500, 200
# Asking past a rate limit costs nothing in training, but a rollout rolls back a version that does so more often.
SUCCESSOR_SMOOTHNESS = 0.5
SHAPING_KEYS = ("form", "hidden_sizes", "layer_norm", "recurrent", "memory_size", "previous", "track")
# The critics' values would be wrong at first with other values of these, but they may be changed.
INHERITED_KEYS = (*SHAPING_KEYS, "twin_critics", "critics", "drop_rate", "gamma", "reward_scale")


@dataclass(frozen=True)
class EarlierRun:
    """The one that `start_from` names."""

    source: Path
    names: list[list[str]]  # of the signals and the actions
    settings: dict[str, Any]
    state: State
    probe: FallbackProbe | None  # a correction's inputs are scaled by it

    @classmethod
    def read(cls, source: Path) -> Self:
        """From a bundle's folder, or a run's."""
        path = (source if (source / LEARNT).is_file() else run_folder(source)) / LEARNT
        if not path.is_file():
            raise BumplessError(f"start_from: {path} does not exist, and a bundle alone has no critics to go on with")
        about = read_about(path)
        settings = about["settings"] | {"form": about["settings"].get("form") or "direct"}
        probe = FallbackProbe.load(path.parent) if settings["form"] == "correction" else None
        return cls(source, about["names"], settings, read_state(path), probe)

    @property
    def steps(self) -> Transitions:
        """A sample of what the run learnt from."""
        return Transitions(*self.state["steps"])

    def defaults_for(self, config: TrainConfig, plant: Plant) -> dict[str, Any]:
        """The run's settings, if the config can go on from it."""
        limited = config.logs and any(action.max_step for action in plant.action.values())
        defaults = self.settings | ({"smoothness": SUCCESSOR_SMOOTHNESS} if limited else {})
        keys = defaults | config.model_dump(exclude_unset=True)
        validate(TrainConfig, keys, f"the config, with the settings of {self.source}")
        if self.names != [list(plant.signals), list(plant.actions)]:
            signals, actions = map(listed, self.names)
            raise BumplessError(f"start_from: {self.source} reads {signals} and sets {actions}, unlike this plant")
        for key in SHAPING_KEYS:
            if keys[key] != self.settings[key]:
                raise BumplessError(f"start_from: {self.source} has `{key}: {self.settings[key]}`, which cannot change")
        return defaults

    def hand_to(self, learner: Learner) -> None:
        """The actor is that of the bundle, and the critics those of the run's end."""
        ours, theirs = learner.td3.networks, self.state["networks"]
        if learner.layout.parts != self.state["inputs"]:
            raise BumplessError(
                f"start_from: {self.source} takes the inputs {self.state['inputs']}, and this run "
                f"{learner.layout.parts}: give it the same `features` and `drop_rate`"
            )
        if [each.dump().shape for each in ours] != [each.shape for each in theirs]:
            raise BumplessError(f"start_from: {self.source} has another number of critics, which cannot change")
        for live, parameters in zip(ours, theirs, strict=True):
            live.load(parameters)
        for network, parameters in zip(learner.policy.networks, self.state["policy"], strict=True):
            network.load(parameters)
        learner.td3.target_actor.network.load(self.state["policy"][0])
        learner.fix_normalization(Normalization(**self.state["normalize"]))


def save_for_later(folder: Path, learner: Learner, steps: Transitions) -> None:
    config, plant, policy = learner.config, learner.plant, learner.best_policy
    settings = {key: getattr(config, key) for key in INHERITED_KEYS}
    settings |= {"previous": "previous" in policy.layout.widths, "twin_critics": config.uses("twin_critics")}
    settings["reward_scale"] = learner.td3.reward_scale
    state = {
        "inputs": policy.layout.parts,
        "networks": learner.td3.state()["networks"],
        "policy": [network.dump() for network in policy.networks],
        "normalize": asdict(policy.normalize),
        "steps": thinned(steps, MOST_STEPS),
    }
    write_checkpoint(folder / LEARNT, {"names": [plant.signals, plant.actions], "settings": settings}, state)


def resolve_config(
    config: TrainConfig, plant: Plant, earlier: EarlierRun | None = None, *, as_released: bool = False
) -> TrainConfig:
    """The config that the whole run uses. The first to give a key has its way, and the user comes before them all.

    `as_released` gives the defaults of 0.1.0, under which a run that it began must go on.
    """
    if config.clones and not config.logs:
        raise BumplessError(f"`algo: {config.algo}` keeps near the actions of `logs`, and the config names none")
    if config.algo == "apg" and not is_differentiable(config, plant):
        raise BumplessError(
            "`algo: apg` corrects PID fallbacks on a model identified from `logs`. It needs a reward of declared "
            "terms, and takes no `env`, `features`, `drop_rate`, `max_delay`, `practice_args` or GPU"
        )
    keys = ChainMap(config.given)
    if earlier:
        keys.maps.append(earlier.defaults_for(config, plant))
    if min(keys.get("hidden_sizes", config.hidden_sizes)) < FEWEST_NORMED:
        keys.maps.append({"layer_norm": False})
    if not as_released and _corrects(config, plant, keys.get("form")):
        if given := [key for key in ("pink_noise", "noise_hold") if keys.get(key) is not None]:
            raise BumplessError(f"`{given[0]}` is for `form: direct`, and this run trains a correction")
        tracked_pairs(plant, keys.get("track"))  # a wrong name is refused before any work
        episode_steps = _episode_steps(config.eval_env) if config.env else config.episode_steps
        if identifies(config, plant):
            keys.maps.append(identified_defaults(config, plant, keys))
        keys.maps.append({"max_travel": 2.0 if config.logs or _moves_matter(plant) else 4.0})
        keys.maps.append(correction_defaults(episode_steps or DEFAULT_EPISODE_STEPS, keys))
        return config.model_copy(update=keys)
    if given := [key for key in ("envs", "max_travel", "spread") if keys.get(key) is not None]:
        raise BumplessError(f"`{given[0]}` is for `form: correction`, and this run trains a direct policy")
    if config.clones or not config.env:
        keys.maps.append(log_defaults(config, plant, keys))
    if config.env:
        episode_steps = _episode_steps(config.eval_env)
        keys.maps.append(budget(config, episode_steps, keys))
        if not (as_released or config.logs):
            keys.maps.append(direct_defaults(config, plant, episode_steps))
    TrackingErrors.of(plant, keys.get("track"))
    return config.model_copy(update=keys)


def _corrects(config: TrainConfig, plant: Plant, form: str | None) -> bool:
    """By default, where every action has a controller to improve on, and there is a simulator or a loop to identify."""
    if form == "direct":
        return False
    if form is None and config.logs:
        return identifies(config, plant)
    if plant.external and not config.env:
        raise BumplessError(
            f"a correction of `{next(iter(plant.external))}` cannot be learnt from logs while its fallback is "
            "`external`: even a logged `baseline` does not show how your controller would answer other readings. "
            "Write its gains as a `pid`, which `bumpless init` fits where it can, or give an `env` that plays it"
        )
    lacking = without_baseline(config.eval_env, plant) if config.env else []
    if form is None:
        return not lacking and all(
            isinstance(plant.fallback[name], Pid) or name in plant.external for name in plant.actions
        )
    if lacking:
        raise BumplessError(
            f'a correction of `{lacking[0]}` needs its `external` fallback from the simulator, as `info["baseline"]`'
        )
    if "hold" in plant.fallback.values():
        raise BumplessError("a correction cannot be built on `hold`, which would add each correction to the last")
    return True


def _moves_matter(plant: Plant) -> bool:
    """Whether the plant file says so. A well-tuned PID may hardly move, and twice as much then buys little."""
    return bool(plant.reward and plant.reward.moves) or any(action.deadband for action in plant.action.values())


def correction_defaults(episode_steps: int, chosen: Mapping[str, Any]) -> dict[str, Any]:
    """Steps are cheap beside updates, so many are taken. `gamma` and `reward_scale` come later, from the probe."""
    steps = chosen.get("steps", CORRECTION_STEPS)
    return {
        "form": "correction",
        "steps": steps,
        "start_steps": steps // 32,
        "envs": min(max(steps // 2_000, 1), 16),
        "updates_per_step": min(max(CORRECTION_UPDATES / steps, CORRECTION_UPDATES / CORRECTION_STEPS), 1),
        "spread": 0.2,
        "hidden_sizes": [64, 64],
        "n_step": min(3, chosen.get("buffer_size", 3)),
        "robust_updates": 100 * steps,  # all of them: a new target jolts the reward as much at the end as at first
        **({} if "lr" in chosen else {"lr": 0.002, "actor_lr": 0.001}),
        "final_lr": 0.0,
        "expl_noise": 0.8,
        "policy_noise": 0.05,
        "log_every": max(steps // 100, 250),
        "eval_every": max(steps // 10, 2_500),
        "eval_episodes": episodes_in(8_000, episode_steps, 12),
    }


def direct_defaults(config: TrainConfig, plant: Plant, episode_steps: int) -> dict[str, Any]:
    """For a direct policy that learns on a simulator alone.

    Where the plant fails if left alone, plain TD3 settles for a dash and a fall: the fall lies past its horizon, and
    the lesser critic never risks the moves that would save it. Without `saturation_cost` it just stands still.
    """
    if episode_steps <= SHORT_EPISODE or not _ends_unattended(config.eval_env, plant):
        hold = min(max(episode_steps // 5, 1), LONGEST_HOLD)
        return {"noise_hold": hold} if len(plant.actions) <= MOST_HELD else {}
    wary = not config.uses("twin_critics") or config.critic_subset  # a subset is drawn for its minimum
    return {
        "gamma": 0.993,
        "n_step": min(3, config.buffer_size),
        "critic_target": "min" if wary else "mean",
        "policy_noise": 0.1,
        "pink_noise": True,
        "saturation_cost": 0.01,
    }


def _ends_unattended(simulator: Simulator, plant: Plant) -> bool:
    """Whether an episode truly ends before its time while the actions stay at their safe values."""
    safe = np.array([action.safe for action in plant.action.values()])
    with closing(Environment(simulator)) as env, suppress(BumplessError):  # the run itself reports a faulty step
        env.reset(0)
        for _ in range(UNATTENDED_STEPS):
            _, _, terminated, out_of_time, _ = env.step(safe)
            if terminated or out_of_time:
                return not out_of_time
    return False


def budget(config: TrainConfig, episode_steps: int, chosen: Mapping[str, Any]) -> dict[str, Any]:
    """Long episodes need more steps, and cost more to evaluate."""
    episodes = chosen.get("eval_episodes", episodes_in(5_000, episode_steps, 10))
    return {
        "steps": min(max(config.steps, 100 * episode_steps), 100_000),
        "start_steps": min(max(config.start_steps, 5 * episode_steps), 5_000),
        "eval_episodes": episodes,
        "eval_every": config.eval_every * math.ceil(episodes * episode_steps / 1_000),
    }


@dataclass(frozen=True)
class Task:
    """What a run learns from, and what it is judged on."""

    eval_env: Simulator | None  # without one, held-out logs judge
    train_env: Simulator | None  # without one, nothing is explored
    dataset: OfflineDataset | None
    episode_steps: int = 0  # of `eval_env`

    @classmethod
    def of(cls, config: TrainConfig, plant: Plant, dataset: OfflineDataset | None, folder: Path) -> Self:
        """`folder` is the run's own, where a learnt simulator lies."""
        match config.task:
            case TaskKind.SIMULATOR:
                explored = None if config.clones else config.train_env.scored_by(plant)
                return cls(config.eval_env.scored_by(plant), explored, dataset, _episode_steps(config.eval_env))
            case TaskKind.LEARNT_SIMULATOR:
                file = str(folder / SIMULATOR_FILE)
                learnt = LearntSimulator(env=file, env_args=config.env_args, episode_steps=config.episode_steps)
                rollouts = None if config.corrects else config.simulator  # a PID's integral needs whole episodes
                explored = learnt.with_arguments(config.practice_args).model_copy(update={"rollouts": rollouts})
                return cls(learnt.used_for("selection"), explored.used_for("practice"), dataset, _episode_steps(learnt))
            case TaskKind.LOGS:
                return cls(None, None, dataset)


def _episode_steps(simulator: Simulator) -> int:
    with closing(Environment(simulator)) as env:
        return env.episode_steps
