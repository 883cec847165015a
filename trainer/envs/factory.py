"""Any Gymnasium environment with continuous actions, made to look like a plant: flat, float64 and of finite length."""

import inspect
import math
import re
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from functools import partial
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import TimeLimit

import bumpless.simulators  # noqa: F401 (registers the shipped plants)
from bumpless.arrays import Floats
from bumpless.control.envelope import FLOATS, may_hold
from bumpless.errors import BumplessError, TooLargeError, listed
from bumpless.plant import Limits, Plant
from bumpless.plant.limits import MAX_ACTIONS, MAX_SIGNALS
from bumpless.trainer.config import LearntSimulator, Simulator
from bumpless.trainer.envs.learnt import open_simulator
from bumpless.trainer.envs.randomization import Prior
from bumpless.trainer.plugins import import_module

DEFAULT_EPISODE_STEPS = 1_000  # for an environment that states no limit, and so might never end
FLOAT32_MAX = float(np.finfo(np.float32).max)  # anything larger is infinite to the networks
# An environment with Gym's old interface fails inside Gymnasium's wrappers, so it is known by Python's error message.
OLD_RESET, OLD_STEP = re.compile(r"keyword argument '(seed|options)'"), re.compile(r"expected 5, got 4")
NEW_RESET = "`reset` must take `seed` and `options`, and return (observation, info)"
NEW_STEP = "`step` must return (observation, reward, terminated, truncated, info)"


class PlantReward:
    """Gives one episode's steps the rewards that the service would work out from the plant file."""

    def __init__(self, plant: Plant) -> None:
        self._plant, self._signals, self._actions = plant, plant.signals, plant.actions
        self._state: dict[str, float] = {}
        self._action: dict[str, float] = {}

    def begin(self, state: Floats) -> None:
        self._state, self._action = dict(zip(self._signals, state.tolist(), strict=False)), {}

    def step(self, action: Floats, state: Floats, own_reward: float) -> float:
        before, previous, reward = self._state, self._action, self._plant.reward
        self._state = dict(zip(self._signals, state.tolist(), strict=True))
        self._action = dict(zip(self._actions, action.tolist(), strict=True))
        if not may_hold(FLOATS, self._plant.active_when, before)[0]:
            return 0.0
        return reward(before, self._action, previous or self._action, self._state) if reward else own_reward


class Environment:
    """A user's simulator. If its arguments have a prior, it is made anew for each episode, with values drawn from that.

    Its spaces and `parameters` are then those of the typical values.
    """

    def __init__(self, simulator: Simulator) -> None:
        self.name = simulator.env
        self._simulator, self._prior = simulator, Prior(simulator.env_args)
        for arguments in self._prior.extremes:  # a value that it refuses must stop the run now, not an hour in
            Environment(simulator.with_arguments(arguments)).close()
        simulator = simulator.with_arguments(self._prior.typical)
        self._env, self._maker, self._arguments = make(simulator)
        stated = stated_limit(self._env)
        self.episode_steps = simulator.episode_steps or stated or simulator.time_limit or DEFAULT_EPISODE_STEPS
        self.episode_steps = min(self.episode_steps, simulator.time_limit or self.episode_steps)
        self._steps = 0
        for name, value in simulator.env_args.items():  # or it would fail later, deep inside the environment
            if name in self.parameters and not (isinstance(value, int | float) and np.isfinite(value)):
                raise BumplessError(f"`{self.name}` takes a number for `{name}`, not `{value}`")

        self._states, self._actions = self._env.observation_space, self._continuous(self._env.action_space)
        if not self._states.is_np_flattenable:
            raise BumplessError(f"`{self.name}` has observations of no fixed size: {self._states}")
        if spaces.flatdim(self._states) > MAX_SIGNALS or self._actions.low.size > MAX_ACTIONS:
            raise TooLargeError(f"`{self.name}` has more than {MAX_SIGNALS:,} signals or {MAX_ACTIONS} actions")
        flat = spaces.flatten_space(self._states)
        assert isinstance(flat, spaces.Box)
        self.state_low, self.state_high, self.action_low, self.action_high = (
            np.asarray(ends, np.float64).ravel()
            for ends in (flat.low, flat.high, self._actions.low, self._actions.high)
        )
        # What the simulator's own controller would do now, for `external` fallbacks. NaN if it does not say.
        self.baseline = self._no_baseline = np.full(len(self.action_low), np.nan)
        self.position = self._no_baseline  # of the actuators, where an episode begins in a loop that is running
        plant = simulator.plant
        self._plant_reward = PlantReward(plant) if plant and (plant.reward or plant.active_when) else None

    @property
    def model(self) -> gymnasium.Env[Any, Any]:
        """The user's own object, under Gymnasium's wrappers."""
        return self._env.unwrapped

    @property
    def parameters(self) -> dict[str, Any]:
        """The arguments of its class or function whose defaults are floats, at the values in use."""
        declared, given = inspect.signature(self._maker).parameters, self._arguments
        return {name: given.get(name, p.default) for name, p in declared.items() if isinstance(p.default, float)}

    @property
    def signal_names(self) -> list[str] | None:
        """For a dict observation: its keys, in the order in which they are flattened."""
        return _names(self._states, "") if isinstance(self._states, spaces.Dict) else None

    @property
    def randomness(self) -> dict[str, Any] | None:
        """The state of the generator that Gymnasium gives it, unless it has swapped that for another kind."""
        bits = getattr(self.model.np_random, "bit_generator", None)
        return dict(bits.state) if isinstance(bits, np.random.PCG64) else None

    @randomness.setter
    def randomness(self, state: dict[str, Any] | None) -> None:
        if state:
            self.model.np_random.bit_generator.state = state

    def reset(self, seed: int | None = None) -> Floats:
        self._steps = 0
        if self._prior:
            seed = self._redraw(seed)
        try:
            answer = self._env.reset(seed=seed)
        except TypeError as error:
            if OLD_RESET.search(str(error)):
                raise self._old_interface(NEW_RESET) from None
            raise
        if not (isinstance(answer, tuple | list) and len(answer) == 2 and isinstance(answer[1], Mapping)):
            raise self._old_interface(NEW_RESET)
        observation, info = answer
        state, self.baseline = self._flat(observation), self._baseline_in(info)
        if isinstance(self._simulator, LearntSimulator):
            self.position = info.get("applied", self._no_baseline)
        if self._plant_reward:
            self._plant_reward.begin(state)
        return state

    def step(self, action: Floats) -> tuple[Floats, float, bool, bool, bool]:
        """State, reward, whether it truly ended, whether time ran out, and whether the process broke a limit."""
        shaped = action.astype(self._actions.dtype).reshape(self._actions.shape)
        try:
            observation, reward, terminated, truncated, info = self._env.step(shaped)
        except ValueError as error:
            if OLD_STEP.search(str(error)):
                raise self._old_interface(NEW_STEP) from None
            raise
        self._steps += 1
        terminated = terminated and self._steps != self._simulator.time_limit
        reward = float(reward) if isinstance(reward, float) else np.asarray(reward, np.float64).item()
        if not abs(reward) <= FLOAT32_MAX:
            raise BumplessError(f"`{self.name}` gave the reward {reward} for the action {action.tolist()}")
        out_of_time = truncated or self._steps >= self.episode_steps
        state, self.baseline = self._flat(observation), self._baseline_in(info)
        if self._plant_reward:
            reward = self._plant_reward.step(action, state, reward)
        return state, reward, bool(terminated), bool(out_of_time), bool(info.get("limit_broken"))

    def close(self) -> None:
        self._env.close()

    def check_fits(self, plant: Limits) -> None:
        sizes, wanted = (len(self.state_low), len(self.action_low)), (len(plant.signals), len(plant.actions))
        if sizes != wanted:
            raise BumplessError(
                f"`{self.name}` has {sizes[0]} signals and {sizes[1]} actions, "
                f"but the plant `{plant.plant}` has {wanted[0]} and {wanted[1]}"
            )
        names = self.signal_names or []
        if any(name in names and name != theirs for name, theirs in zip(plant.signals, names, strict=False)):
            raise BumplessError(
                f"the plant `{plant.plant}` must list its signals in the order of `{self.name}`: {listed(names)}"
            )
        for (name, action), low, high in zip(plant.action.items(), self.action_low, self.action_high, strict=True):
            rounding = 1e-6 * max(abs(action.min), abs(action.max))  # spaces are often float32
            if action.min < low - rounding or action.max > high + rounding:
                raise BumplessError(
                    f"the plant `{plant.plant}` lets `{name}` range over {action.min:g}..{action.max:g}, "
                    f"but `{self.name}` takes only {low:g}..{high:g}"
                )
        self.reset(0)  # one that cannot take a step is refused before any work
        self.step(np.array(plant.safe))

    def _old_interface(self, remedy: str) -> BumplessError:
        return BumplessError(f"`{self.name}` has Gym's old interface: for Gymnasium, {remedy}")

    def _redraw(self, seed: int | None) -> int:
        """Returns the seed of the new one's episode. With none given, both come from the last one's generator."""
        if seed is None:
            seed = int.from_bytes(self.model.np_random.bytes(4))
        drawn = self._simulator.with_arguments(self._prior.draw(np.random.default_rng([seed, 1])))
        self._env.close()
        self._env = make(drawn).env
        self.model.np_random = np.random.default_rng(seed)  # in case its `reset` passes over the seed
        if (
            self._env.observation_space.shape != self._states.shape
            or self._env.action_space.shape != self._actions.shape
        ):
            raise BumplessError(f"a prior must not change how many signals and actions `{self.name}` has")
        return seed

    def _continuous(self, space: spaces.Space[Any]) -> spaces.Box:
        if not isinstance(space, spaces.Box) or not np.issubdtype(space.dtype, np.floating):
            raise BumplessError(f"TD3 needs continuous actions (a Box of floats), and `{self.name}` takes {space}")
        return space

    def _baseline_in(self, info: dict[str, Any]) -> Floats:
        if "baseline" not in info:
            return self._no_baseline
        with suppress(TypeError, ValueError):
            return np.array(info["baseline"], np.float64).reshape(self._no_baseline.shape)
        raise BumplessError(
            f'`{self.name}` gave {info["baseline"]!r} as `info["baseline"]`, which must hold one number for each action'
        )

    def _flat(self, observation: Any) -> Floats:
        if isinstance(self._states, spaces.Box):  # as `flatten` does, which is slow to find that out
            state = np.asarray(observation, self._states.dtype).astype(np.float64).ravel()
        else:
            state = np.array(spaces.flatten(self._states, observation), np.float64)
        if not math.hypot(*state.tolist()) <= FLOAT32_MAX:
            raise BumplessError(f"`{self.name}` gave an observation that is not finite in float32: {state.tolist()}")
        return state


def without_baseline(simulator: Simulator, plant: Plant) -> list[str]:
    """The actions whose fallback is `external`, and for which the simulator gives no baseline."""
    if not plant.external:
        return []
    with closing(Environment(simulator)) as env:
        env.reset(0)
        return [name for name in plant.external if np.isnan(env.baseline[plant.actions.index(name)])]


def _names(space: spaces.Space[Any], path: str) -> list[str]:
    if isinstance(space, spaces.Dict):
        return [name for key, part in space.items() for name in _names(part, f"{path}_{key}" if path else str(key))]
    width = spaces.flatdim(space)
    return [path] if width == 1 else [f"{path}_{index}" for index in range(width)]


class MadeEnv(NamedTuple):
    env: gymnasium.Env[Any, Any]
    maker: Callable[..., object]  # the class or function that `env_args` go to
    arguments: dict[str, Any]  # what it was given


def make(simulator: Simulator) -> MadeEnv:
    arguments: dict[str, Any] = {"max_episode_steps": simulator.episode_steps, **simulator.env_args}
    try:
        if isinstance(simulator, LearntSimulator):
            return _call(partial(open_simulator, simulator), **arguments)
        if maker := _callable(simulator.env):
            return _call(maker, **arguments)
        env = gymnasium.make(simulator.env, disable_env_checker=True, **arguments)
    except (gymnasium.error.Error, ImportError, TypeError, ValueError) as error:
        raise BumplessError(f"cannot make the environment `{simulator.env}`: {error}") from None
    model = env.unwrapped
    return MadeEnv(env, type(model), model.spec.kwargs if model.spec else {})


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


def _call(maker: Callable[..., object], /, max_episode_steps: int | None, **arguments: Any) -> MadeEnv:
    env = maker(**arguments)
    if not isinstance(env, gymnasium.Env):
        advice = f". If it has Gym's old interface, {NEW_RESET}, and {NEW_STEP}" if hasattr(env, "step") else ""
        raise TypeError(f"it returned {type(env).__name__}, which is no `gymnasium.Env`{advice}")
    for space in ("observation_space", "action_space"):
        if not hasattr(env, space):
            raise TypeError(f"it has no `{space}`")
    return MadeEnv(TimeLimit(env, max_episode_steps) if max_episode_steps else env, maker, arguments)
