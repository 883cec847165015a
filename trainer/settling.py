"""Fills in the defaults that depend on an earlier run, the logs, the plant or the environment."""

from contextlib import closing

from bumpless.arrays import Floats
from bumpless.errors import BumplessError
from bumpless.plant import Plant
from bumpless.trainer.config import TrainConfig
from bumpless.trainer.earlier_run import EarlierRun
from bumpless.trainer.environments import Environment
from bumpless.trainer.offline.defaults import with_log_defaults
from bumpless.trainer.tracking import Tracking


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
