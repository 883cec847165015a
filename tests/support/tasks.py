"""Small environments, each with a difficulty that one of TD3's options is for."""

from collections import deque

import gymnasium
import numpy as np
from gymnasium.spaces import Box
from gymnasium.wrappers import TransformObservation, TransformReward


def blind_pendulum():
    """The angle is seen, and the velocity is not."""
    return TransformObservation(gymnasium.make("Pendulum-v1"), lambda seen: seen[:2], Box(-1, 1, (2,)))


def faint_pendulum():
    """Rewards in a unit ten thousand times too large."""
    return TransformReward(gymnasium.make("Pendulum-v1"), lambda reward: 1e-4 * reward)


def shaky_pendulum():
    """Every reading has noise."""
    env = gymnasium.make("Pendulum-v1")
    return TransformObservation(env, lambda seen: seen + env.np_random.normal(0, 0.05, 3), Box(-np.inf, np.inf, (3,)))


class StickyValve(gymnasium.Env):
    """A level must go to zero, and the valve ignores anything under half its stroke."""

    observation_space, action_space = Box(-3, 3, (1,)), Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level = self.np_random.uniform(-1, 1, 1)
        return self.level, {}

    def step(self, action):
        self.level = (self.level + action - action.clip(-0.5, 0.5)).clip(-3, 3)
        return self.level, -abs(self.level[0]) - 0.2 * action[0] ** 2, False, False, {}


class Follower(gymnasium.Env):
    """The action must match a random demand. The bill may come `late`, and a rare alarm may reverse what is wanted."""

    observation_space, action_space = Box(-1, 1, (2,)), Box(-1, 1, (1,))

    def __init__(self, late=0, alarms=0.0):
        self.late, self.alarms = late, alarms

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bills = deque([0.0] * self.late)
        return self._draw(), {}

    def step(self, action):
        demand, alarm = self.state
        self.bills.append(50 * (action[0] + demand) ** 2 if alarm else (action[0] - demand) ** 2)
        return self._draw(), -self.bills.popleft(), False, False, {}

    def _draw(self):
        self.state = np.array([self.np_random.uniform(-0.8, 0.8), self.np_random.random() < self.alarms])
        return self.state


class Casino(gymnasium.Env):
    """Every bet loses on average, but some seem to win by luck. A negative first action leaves, at no cost."""

    observation_space, action_space = Box(-1, 1, (4,)), Box(-1, 1, (8,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.uniform(-1, 1, 4), {}

    def step(self, action):
        leaves = bool(action[0] < 0)
        return self.np_random.uniform(-1, 1, 4), 0.0 if leaves else self.np_random.normal(-0.3, 1), leaves, False, {}


class Flywheel(gymnasium.Env):
    """Pays while it turns at half speed or more, either way. Jitter never gets it there, and every push has a cost."""

    observation_space = action_space = Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.speed = self.np_random.uniform(-0.1, 0.1, 1)
        return self.speed, {}

    def step(self, action):
        self.speed = self.speed + (action - self.speed) / 15
        return self.speed, (abs(self.speed[0]) >= 0.5) - 0.1 * action[0] ** 2, False, False, {}
