import numpy as np
import pytest

from bumpless.trainer.config import TrainConfig
from bumpless.trainer.destination import plant_for
from bumpless.trainer.envs.factory import Environment
from bumpless.trainer.resolve import resolve_config
from bumpless.trainer.td3.exploration import ExplorationNoise
from bumpless.trainer.td3.loop import Learner


def drawn(shape, **settings):
    noise = ExplorationNoise(3, TrainConfig(env="unused", **settings), np.random.default_rng(0))
    return np.array([shape(noise) for _ in range(20_000)])


def test_pink_noise_fades_slowly_and_its_spread_stays_the_same():
    noise = drawn(ExplorationNoise.normal, pink_noise=True)
    likeness = [np.mean(noise[lag:] * noise[: len(noise) - lag]) for lag in (0, 1, 16, 200)]
    assert likeness == pytest.approx([1, 0.63, 0.21, 0], abs=0.05)


@pytest.mark.parametrize("settings", [{"pink_noise": True}, {"noise_hold": 20}])
def test_a_correlated_warm_up_still_covers_the_range_evenly(settings):
    quartiles = np.quantile(drawn(ExplorationNoise.uniform, **settings), np.linspace(0, 1, 5))
    assert quartiles == pytest.approx([-1, -0.5, 0, 0.5, 1], abs=0.05)


def test_one_action_at_a_time_is_held_and_its_spread_stays_the_same():
    noise = drawn(ExplorationNoise.normal, noise_hold=20)
    held = noise[1:] == noise[:-1]
    assert held.sum(axis=1).max() == 1
    assert held.mean(axis=0) == pytest.approx([0.14] * 3, abs=0.02)  # half of the stretches, less their first steps
    assert noise.std(axis=0) == pytest.approx([1] * 3, abs=0.05)
    assert max(np.diff(np.flatnonzero(~column)).max() for column in held.T) == 20


def flywheel_learner(**settings):
    brief = {"steps": 3_000, "hidden_sizes": [32, 32], "batch_size": 64, "gamma": 0.95, "eval_episodes": 2}
    config = TrainConfig(env="tests.trainer.toys:Flywheel", episode_steps=300, **brief, **settings)
    plant, _ = plant_for(config, None)
    config = resolve_config(config, plant)
    return Learner(Environment(config.train_env), plant, config)


def test_a_prize_that_white_noise_never_wins_is_learnt_by_default():
    white, usual = flywheel_learner(noise_hold=1), flywheel_learner()
    for learner in (white, usual):
        for _ in range(learner.config.warm_up):
            learner.step(warming_up=True)
    assert white.history.highest_reward <= 0 < usual.history.highest_reward
    assert usual.learn()[1].mean_return > 240  # the best is about 280
