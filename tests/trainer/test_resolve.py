"""Defaults that depend on more than the config."""

import numpy as np
import pytest

from bumpless.plant import parse_plant
from bumpless.trainer.config import TaskKind, TrainConfig
from bumpless.trainer.logs import Episode, Transitions
from bumpless.trainer.offline.dataset import OfflineDataset
from bumpless.trainer.offline.experience import Experience
from bumpless.trainer.resolve import resolve_config
from tests.trainer.toys import COUNTER_PLANT


@pytest.mark.parametrize(("hidden_sizes", "layer_norm"), [([3, 8], True), ([8, 2], False)])
def test_layer_norm_is_the_default_only_where_it_leaves_something_of_each_layer(hidden_sizes, layer_norm):
    config = TrainConfig(env="Counter-v0", hidden_sizes=hidden_sizes)
    assert resolve_config(config, parse_plant(COUNTER_PLANT)).layer_norm is layer_norm


@pytest.mark.parametrize(("rewards", "scale"), [([1, 5], 0.5), ([0, 0], None), ([0.3, 0.1 + 0.2], None)])
def test_logged_rewards_are_scaled_by_their_spread_unless_that_is_only_rounding(rewards, scale):
    episode = Episode(np.zeros((101, 2)), np.zeros((100, 1)), np.array(rewards * 50, float), False, "", "", 0)
    experience = Experience.of(Transitions.of([episode]), None, 0, np.random.default_rng(0))
    assert OfflineDataset(experience, [], [], None).reward_scale == scale


@pytest.mark.parametrize(
    ("settings", "task", "steps", "eval_every"),
    [
        ({"env": "Counter-v0"}, TaskKind.SIMULATOR, 30_000, 2_500),
        ({"env": "Counter-v0", "algo": "td3+bc"}, TaskKind.SIMULATOR, 10_000, 5_000),
        ({}, TaskKind.LEARNT_SIMULATOR, 10_000, 5_000),
        ({"algo": "bc", "steps": 700}, TaskKind.LOGS, 700, 700),
    ],
)
def test_the_task_sets_the_defaults(settings, task, steps, eval_every):
    config = resolve_config(TrainConfig(logs="log.csv", plant="plant.yaml", **settings), parse_plant(COUNTER_PLANT))
    assert (config.task, config.steps, config.eval_every) == (task, steps, eval_every)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"env_args": {"ends_at": 40}}, (0.993, 3, "mean")),
        ({"env_args": {"ends_at": 40}, "gamma": 0.9, "buffer_size": 2, "algo": "ddpg"}, (0.9, 2, "min")),
        ({"env_args": {"ends_at": 40}, "episode_steps": 100}, (0.99, 2, "min")),  # the usual horizon spans it
        ({"env_args": {"ends_at": 300}}, (0.99, 2, "min")),  # its time is up
        ({}, (0.99, 2, "min")),
    ],
)
def test_a_task_that_ends_when_left_alone_gets_a_longer_horizon(settings, expected):
    config = TrainConfig(**{"env": "Counter-v0", "episode_steps": 300, **settings})
    config = resolve_config(config, parse_plant(COUNTER_PLANT))
    assert (config.gamma, config.n_step, config.critic_target) == expected
