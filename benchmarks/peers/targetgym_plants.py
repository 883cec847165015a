"""TargetGym's plants as Gymnasium environments, with the action of its tuned PID as `info["baseline"]`.

TargetGym's own wrapper is slow, and repeats its episodes. Under this one, seeds 0 to 9 give its recorded returns.
"""

from functools import cache

import gymnasium
import jax
import numpy as np
from gymnasium.spaces import Box
from jax.flatten_util import ravel_pytree
from target_gym.registry import REGISTRY

jax.config.update("jax_cpu_enable_async_dispatch", False)


@cache
def compiled(name):
    """`reset` and `step`. Each gives one flat array, since JAX charges for every array that crosses over."""
    env, params = REGISTRY[name].make_env(), REGISTRY[name].make_test_params()
    observation, state = env.reset_env(jax.random.PRNGKey(0), params)
    unravel, skipped = ravel_pytree(state)[1], len(observation) + 2

    def packed(observation, state, reward, ended):
        return jax.numpy.hstack([reward, ended, observation, ravel_pytree(state)[0]])

    def reset(seed):
        return packed(*env.reset_env(jax.random.PRNGKey(seed), params), 0.0, False)

    def step(seed, last, action):
        return packed(*env.step_env(jax.random.PRNGKey(seed), unravel(last[skipped:]), action, params)[:4])

    return jax.jit(reset), jax.jit(step), len(observation), env.action_space(params).shape


class TargetGym(gymnasium.Env):
    def __init__(self, name):
        self._reset, self._step, self._signals, actions = compiled(name)
        self._pid = REGISTRY[name].make_pid()
        self.max_episode_steps = int(REGISTRY[name].make_test_params().max_steps_in_episode)
        self.observation_space = Box(-np.inf, np.inf, (self._signals,), np.float32)
        self.action_space = Box(-1, 1, actions or (1,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._seed = np.uint32(self.np_random.integers(2**20, 2**32) if seed is None else seed)
        self._last, self._steps = self._reset(self._seed), 0
        self._pid.reset()
        observation, _, _, _, info = self._outcome()
        return observation, info

    def step(self, action):
        self._last = self._step(self._seed, self._last, np.asarray(action, np.float32))
        self._steps += 1
        return self._outcome()

    def _outcome(self):
        last = np.asarray(self._last)
        observation, out_of_time = last[2 : 2 + self._signals].copy(), self._steps >= self.max_episode_steps
        info = {"baseline": np.ravel(self._pid(observation))}
        return observation, float(last[0]), bool(last[1]) and not out_of_time, out_of_time, info
