"""Defaults that depend on more than the config."""

import numpy as np
import pytest

from bumpless.plant import parse_plant
from bumpless.trainer.config import TrainConfig
from bumpless.trainer.resolve import scaled_to, settled
from tests.trainer.toys import COUNTER_PLANT


@pytest.mark.parametrize(("hidden_sizes", "layer_norm"), [([3, 8], True), ([8, 2], False)])
def test_layer_norm_is_the_default_only_where_it_leaves_something_of_each_layer(hidden_sizes, layer_norm):
    config = TrainConfig(env="Counter-v0", hidden_sizes=hidden_sizes)
    assert settled(config, parse_plant(COUNTER_PLANT), None).layer_norm is layer_norm


@pytest.mark.parametrize(("rewards", "scale"), [([1, 5], 0.5), ([0, 0], None), ([0.3, 0.1 + 0.2], None)])
def test_logged_rewards_are_scaled_by_their_spread_unless_that_is_only_rounding(rewards, scale):
    assert scaled_to(TrainConfig(env="unused"), np.array(rewards, float)).reward_scale == scale
