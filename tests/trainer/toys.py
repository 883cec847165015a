"""Environments small enough to learn, or to check by hand, in a moment."""

import json
from pathlib import Path

import gymnasium
import numpy as np
from click.testing import CliRunner
from gymnasium import spaces
from gymnasium.wrappers import TransformObservation

from bumpless.cli import main
from bumpless.plant import parse_plant
from bumpless.trainer.config import TrainConfig
from bumpless.trainer.envs.factory import Environment
from bumpless.trainer.td3.loop import Learner

LOW, HIGH = np.array([10.0, -0.004]), np.array([50.0, 0.001])


class Copycat(gymnasium.Env):
    """Each action should copy one signal. Scales are uneven and bounds lopsided, so a scaling mistake shows."""

    observation_space = spaces.Box(np.array([1e5, 0]), np.array([2e5, 1e-3]), dtype=np.float64)
    action_space = spaces.Box(LOW, HIGH, dtype=np.float64)

    def __init__(self, fussiness=1.0):
        self.fussiness = fussiness

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._draw(), {}

    def step(self, action):
        reward = -self.fussiness * np.abs((action - LOW) / (HIGH - LOW) - self.shares).mean()
        return self._draw(), reward, False, False, {}

    def _draw(self):
        self.shares = self.np_random.random(2)
        space = self.observation_space
        return space.low + self.shares * (space.high - space.low)


class Counter(gymnasium.Env):
    """Observes the step's number and the last action, and pays that action."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,), dtype=np.float64)
    action_space = spaces.Box(0, 10, (1,), dtype=np.float64)

    def __init__(self, ends_at=None, pay=1.0):
        self.ends_at, self.pay = ends_at, pay

    def reset(self, *, seed=None, options=None):
        self.state = np.zeros(2)
        return self.state, {}

    def step(self, action):
        self.state[:] = self.state[0] + 1, action[0]  # in place, as careless environments do
        return self.state, self.pay * action[0], self.state[0] == self.ends_at, False, {}


class Ceiling(gymnasium.Env):
    """Pays for getting close to a level, and fines overshooting it. With no reading, it is best to stay low."""

    observation_space = action_space = spaces.Box(0, 1, (1,), dtype=np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level = self.np_random.random(1)
        return self.level, {}

    def step(self, action):
        over, self.level = (action - self.level).item(), self.np_random.random(1)
        return self.level, -5 * over if over > 0 else over, False, False, {}


class Nested(gymnasium.Env):
    observation_space = spaces.Dict(gear=spaces.Discrete(3), speed=spaces.Box(0, 9, (2, 1)))
    action_space = spaces.Box(-1, 3, (2, 2))

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        assert action in self.action_space
        return self.observation_space.sample(), 0, False, False, {}


class Wearing(Counter):
    """Remembers its earlier episodes, so none can be played again from its seed."""

    episodes = 0

    def reset(self, *, seed=None, options=None):
        self.episodes += 1
        self.state = np.array([self.episodes % 50, 0.0])
        return self.state, {}


class Unbounded(Counter):
    action_space = spaces.Box(-np.inf, np.inf, (1,))


class Flywheel(gymnasium.Env):
    """Pays while it turns at half speed or more, either way. Jitter never gets it there, and every push has a cost."""

    observation_space = action_space = spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.speed = self.np_random.uniform(-0.1, 0.1, 1)
        return self.speed, {}

    def step(self, action):
        self.speed = self.speed + (action - self.speed) / 15
        return self.speed, (abs(self.speed[0]) >= 0.5) - 0.1 * action[0] ** 2, False, False, {}


def blind_pendulum():
    """The angle is seen, and the velocity is not."""
    return TransformObservation(gymnasium.make("Pendulum-v1"), lambda seen: seen[:2], spaces.Box(-1, 1, (2,)))


def make_counter(pay=1.0):
    return gymnasium.wrappers.TimeLimit(Counter(pay=pay), 3)


gymnasium.register("Ceiling-v0", Ceiling, max_episode_steps=20)
gymnasium.register("Copycat-v0", Copycat, max_episode_steps=10)
gymnasium.register("Counter-v0", Counter, max_episode_steps=5)
gymnasium.register("Endless-v0", Counter)
gymnasium.register("Nested-v0", Nested, max_episode_steps=4)
gymnasium.register("Wearing-v0", Wearing, max_episode_steps=5)
gymnasium.register("Unbounded-v0", Unbounded, max_episode_steps=5)

PLAIN = {"layer_norm": False, "n_step": 1, "robust_updates": 0, "reward_scale": 1, "expl_noise": 0.1}
QUICK = {**PLAIN, "steps": 60, "hidden_sizes": [16], "batch_size": 32, "eval_episodes": 2}
EVERY_OPTION = {
    "recurrent": True,
    "final_expl_noise": 0.02,
    "reward_scale": 2,
    "actor_lr": 0.005,
    "critic_lr": 0.01,
    "n_step": 3,
    "priority": 0.6,
    "critics": 4,
    "critic_subset": 2,
    "layer_norm": True,
    "updates_per_step": 2,
    "smoothness": 0.01,
}

COUNTER_PLANT = """
plant: counter
period_s: 1
state: {step: {min: 0, max: 100}, last: {min: 0, max: 10}}
action: {push: {min: 0, max: 10, safe: 0}}
fallback: {push: {constant: 2}}
"""

COPYCAT_PLANT = """
plant: copycat
period_s: 1
state: {a: {min: 1e5, max: 2e5}, b: {}}
action: {x: {min: 10, max: 50, safe: 10}, y: {min: -0.004, max: 0.001, safe: 0}}
fallback: {x: hold, y: hold}
"""


def learner_for(plant=COUNTER_PLANT, imputer=None, **settings):
    config = TrainConfig(**{"env": "Counter-v0", **QUICK, **settings})
    return Learner(Environment(config.train_env), parse_plant(plant), config, imputer)


def train(*options, env="Counter-v0", **settings):
    Path("train.yaml").write_text(json.dumps({"env": env, **QUICK, **settings}))
    return CliRunner().invoke(main, ["train", "train.yaml", *options], catch_exceptions=False)
