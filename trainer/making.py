"""From a config's `env` to a Gymnasium environment: a registered id, `module:id`, `module:callable` or a file."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import gymnasium
from gymnasium.wrappers import TimeLimit

import bumpless.simulators  # noqa: F401 (registers the shipped plants)
from bumpless.errors import BumplessError
from bumpless.trainer.config import Simulator
from bumpless.trainer.named import import_module
from bumpless.trainer.surrogate.environment import open_simulator


class Made(NamedTuple):
    env: gymnasium.Env[Any, Any]
    maker: Callable[..., object]  # the class or function that `env_args` go to
    arguments: dict[str, Any]  # what it was given


def make(simulator: Simulator) -> Made:
    arguments: dict[str, Any] = {"max_episode_steps": simulator.episode_steps, **simulator.env_args}
    try:
        if simulator.is_learnt:
            return _call(partial(open_simulator, simulator.env, simulator.episode_steps), **arguments)
        if maker := _callable(simulator.env):
            return _call(maker, **arguments)
        env = gymnasium.make(simulator.env, disable_env_checker=True, **arguments)
    except (gymnasium.error.Error, ImportError, TypeError, ValueError) as error:
        raise BumplessError(f"cannot make the environment `{simulator.env}`: {error}") from None
    model = env.unwrapped
    return Made(env, type(model), model.spec.kwargs if model.spec else {})


def stated_limit(env: gymnasium.Env[Any, Any]) -> int | None:
    """That of the outermost time limit. An environment that was never registered has no spec to say it."""
    while isinstance(env, gymnasium.Wrapper):
        if isinstance(env, TimeLimit):
            return env._max_episode_steps
        env = env.env
    return None


def _callable(name: str) -> Callable[..., object] | None:
    module_name, colon, attribute = name.partition(":")
    if not colon:
        return None
    maker: Callable[..., object] | None = getattr(import_module(module_name), attribute, None)
    if callable(maker) and attribute not in gymnasium.registry:
        return maker
    if attribute.isidentifier() and all(spec.name != attribute for spec in gymnasium.registry.values()):
        raise ValueError(f"`{module_name}` has no function, class or registered id called `{attribute}`")
    return None


def _call(maker: Callable[..., object], /, max_episode_steps: int | None, **arguments: Any) -> Made:
    env = maker(**arguments)
    if not isinstance(env, gymnasium.Env):
        raise TypeError(f"it returned {type(env).__name__}, which is no `gymnasium.Env`")
    for space in ("observation_space", "action_space"):
        if not hasattr(env, space):
            raise TypeError(f"it has no `{space}`")
    return Made(TimeLimit(env, max_episode_steps) if max_episode_steps else env, maker, arguments)
