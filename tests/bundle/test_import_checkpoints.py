"""Stable-Baselines3's own files, written by it here."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3 import DDPG, PPO, SAC, TD3
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize
from torch import nn

from bumpless.bundle import load_bundle
from bumpless.plant import load_plant

STATE = spaces.Box(np.float32([0, 20]), np.float32([100, 70]))
PERCENT, UNIT, LOPSIDED = spaces.Box(0, 100, (1,)), spaces.Box(-1, 1, (1,)), spaces.Box(*np.float32([[-1, 5], [3, 6]]))


class Noise(gymnasium.Env):
    def __init__(self, observations, actions):
        self.observation_space, self.action_space = observations, actions
        observations.seed(0)

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 0.0, False, False, {}


class Doubling(FlattenExtractor):
    def forward(self, observations):
        return 2 * observations


def saved(folder, algorithm, actions, observations=STATE, normalizing=None, **options):
    """An agent that has gathered statistics, and made no update."""
    env = VecNormalize(DummyVecEnv([lambda: Noise(observations, actions)]), clip_obs=1.5, **normalizing or {})
    policy = "MultiInputPolicy" if isinstance(observations, spaces.Dict) else "MlpPolicy"
    options["policy_kwargs"] = {"net_arch": [8, 8], **options.get("policy_kwargs", {})}
    agent = algorithm(policy, env, buffer_size=100, seed=0, **options).learn(40)
    agent.save(folder / "agent.zip"), env.save(folder / "vecnormalize.pkl")
    return lambda observed: agent.predict(env.normalize_obs(observed), deterministic=True)[0]


def bundle_actions(folder, states):
    return load_bundle(folder / "imported").actor.run(states, states)[0]


@pytest.mark.parametrize(
    ("algorithm", "options"),
    [
        (TD3, {}),
        (SAC, {}),
        (SAC, {"use_sde": True, "policy_kwargs": {"activation_fn": nn.SiLU, "clip_mean": 0.5}}),
        *((DDPG, {"policy_kwargs": {"activation_fn": kind}}) for kind in (nn.ELU, nn.GELU, nn.LeakyReLU, nn.Mish)),
    ],
)
def test_a_checkpoint_acts_as_it_does_in_its_own_library(import_model, tmp_path, algorithm, options):
    predict = saved(tmp_path, algorithm, PERCENT, **options)
    result = import_model(tmp_path / "agent.zip", "--statistics", tmp_path / "vecnormalize.pkl")
    assert result.exit_code == 0, result.output
    states = np.linspace([0, 70], [100, 20], 9)
    assert bundle_actions(tmp_path, states) == pytest.approx(predict(states), abs=1e-3)
    assert np.ptp(predict(states)) > 0.1


def test_it_asks_about_statistics_and_about_an_action_space_unlike_the_bounds(import_model, tmp_path):
    predict, statistics = saved(tmp_path, TD3, UNIT), f"--statistics={tmp_path / 'vecnormalize.pkl'}"
    assert "--statistics=FILE" in import_model(tmp_path / "agent.zip").output
    assert "--action-range=-1..1" in import_model(tmp_path / "agent.zip", statistics).output
    import_model(tmp_path / "agent.zip", statistics, "--action-range=-1..1")
    states = np.array([[30.0, 60]])
    assert bundle_actions(tmp_path, states) == pytest.approx(50 + 50 * predict(states), abs=1e-3)


def test_a_dict_observation_names_the_drafts_signals(import_model, tmp_path):
    observations = spaces.Dict({"level": spaces.Box(-np.inf, np.inf, (1,)), "heat": STATE})
    predict = saved(tmp_path, SAC, LOPSIDED, observations, {"norm_obs_keys": ["heat"]})
    import_model(tmp_path / "agent.zip", "--statistics", tmp_path / "vecnormalize.pkl", plant=None)
    plant = load_plant(tmp_path / "plant.yaml")
    assert plant.signals == ("heat_0", "heat_1", "level")
    assert [(action.min, action.max) for action in plant.action.values()] == [(-1, 3), (5, 6)]
    expected = predict({"heat": np.array([[30.0, 60]]), "level": np.array([[2.5]])})
    assert bundle_actions(tmp_path, np.array([[30, 60, 2.5]])) == pytest.approx(expected, abs=1e-4)


def test_what_cannot_be_converted_is_refused_with_the_way_round(import_model, tmp_path):
    saved(tmp_path, TD3, PERCENT, policy_kwargs={"features_extractor_class": Doubling})
    assert "features extractor `Doubling`; export" in import_model(tmp_path / "agent.zip").output
    PPO("MlpPolicy", Noise(STATE, PERCENT)).save(tmp_path / "ppo.zip")
    assert "not a checkpoint of TD3, DDPG or SAC" in import_model(tmp_path / "ppo.zip").output
    saved(tmp_path, TD3, PERCENT)
    (tmp_path / "cut.pkl").write_bytes((tmp_path / "vecnormalize.pkl").read_bytes()[:50])
    assert "cannot be unpickled" in import_model(tmp_path / "agent.zip", "--statistics", tmp_path / "cut.pkl").output
