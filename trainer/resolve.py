"""Fills in the defaults that depend on an earlier run, the logs, the plant or the environment."""

from contextlib import closing
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

from bumpless.arrays import Floats
from bumpless.errors import BumplessError, listed
from bumpless.plant import Plant
from bumpless.trainer.checkpoint import State, read_about, read_state, write_checkpoint
from bumpless.trainer.config import TrainConfig
from bumpless.trainer.destination import run_folder
from bumpless.trainer.encoding import Normalization, Tracking
from bumpless.trainer.envs.factory import Environment
from bumpless.trainer.logs import Transitions
from bumpless.trainer.offline.dataset import with_log_defaults
from bumpless.trainer.offline.experience import thinned
from bumpless.trainer.td3.loop import Learner
from bumpless.yamlfile import validate

LEARNT = "learnt.npz"
MOST_STEPS = 20_000
# Asking past a rate limit costs nothing in training, but a rollout rolls back a version that does so more often.
SUCCESSOR_SMOOTHNESS = 0.5
SHAPING_KEYS = ("hidden_sizes", "layer_norm", "recurrent", "memory_size", "previous", "track")
# The critics' values would be wrong at first with other values of these, but they may be changed.
INHERITED_KEYS = (*SHAPING_KEYS, "twin_critics", "critics", "drop_rate", "gamma", "reward_scale")

# Logs are few and plants small beside the tasks that the other defaults must serve.


@dataclass(frozen=True)
class EarlierRun:
    """The one that `start_from` names."""

    source: Path
    names: list[list[str]]  # of the signals and the actions
    settings: dict[str, Any]
    state: State

    @classmethod
    def read(cls, source: Path) -> Self:
        """From a bundle's folder, or a run's."""
        path = (source if (source / LEARNT).is_file() else run_folder(source)) / LEARNT
        if not path.is_file():
            raise BumplessError(f"start_from: {path} does not exist, and a bundle alone has no critics to go on with")
        about = read_about(path)
        return cls(source, about["names"], about["settings"], read_state(path))

    @property
    def steps(self) -> Transitions:
        """A sample of what the run learnt from."""
        return Transitions(*self.state["steps"])

    def inherited_by(self, config: TrainConfig, plant: Plant) -> TrainConfig:
        """The config, with the run's settings for those that it leaves open."""
        config = config.with_defaults(self.settings)
        if config.logs and any(action.max_step for action in plant.action.values()):
            config = config.with_defaults({"smoothness": SUCCESSOR_SMOOTHNESS})
        validate(TrainConfig, config.model_dump(exclude_unset=True), f"the config, with the settings of {self.source}")
        if self.names != [list(plant.signals), list(plant.actions)]:
            signals, actions = map(listed, self.names)
            raise BumplessError(f"start_from: {self.source} reads {signals} and sets {actions}, unlike this plant")
        for key in SHAPING_KEYS:
            if getattr(config, key) != self.settings[key]:
                raise BumplessError(f"start_from: {self.source} has `{key}: {self.settings[key]}`, which cannot change")
        return config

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


def settled(config: TrainConfig, plant: Plant, earlier: EarlierRun | None) -> TrainConfig:
    """The first to set a key has its way, and the user comes before them all."""
    if config.clones and not config.logs:
        raise BumplessError(f"`algo: {config.algo}` keeps near the actions of `logs`, and the config names none")
    if earlier:
        config = earlier.inherited_by(config, plant)
    if config.logs and (config.clones or not config.has_env):
        config = with_log_defaults(config, plant)
    if config.has_tiny_layer:
        config = config.with_defaults({"layer_norm": False})
    Tracking.of(plant, config.track)  # a wrong name is refused before any work
    return config.sized_for(episode_steps_of(config)) if config.has_env else config


def scaled_to(config: TrainConfig, logged_rewards: Floats) -> TrainConfig:
    """Rewards that differ only by rounding have no spread to go by, so the learner scales them by their size."""
    spread = float(logged_rewards.std())
    varied = spread > 1e-9 * abs(logged_rewards.mean())
    return config.with_defaults({"reward_scale": 1 / spread}) if varied else config


def episode_steps_of(config: TrainConfig) -> int:
    """0 with no simulator."""
    if not config.has_env:
        return 0
    with closing(Environment(config)) as env:
        return env.episode_steps
