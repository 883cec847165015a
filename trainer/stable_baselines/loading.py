"""Loads a checkpoint and its VecNormalize with Stable-Baselines3's own code, which is then the judge of parity."""

import json
import pickle
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3 import SAC, TD3
from stable_baselines3.common.vec_env import VecNormalize

from bumpless.arrays import Floats
from bumpless.bundle.importing.original import Checkpoint, Original
from bumpless.bundle.importing.units import Statistics
from bumpless.errors import BumplessError
from bumpless.trainer.stable_baselines.layers import ADVICE, to_onnx

# Acting needs none of these, and a pickled function fails to load in another release of Python.
LEFT_OUT: dict[str, Any] = {
    "learning_rate": 0.0,
    "lr_schedule": None,
    "action_noise": None,
    "buffer_size": 1,
    "replay_buffer_class": None,
    "replay_buffer_kwargs": {},
}


class Observations:
    """An observation space as one row of signals, in the order in which the network joins them."""

    def __init__(self, space: spaces.Space[Any]) -> None:
        self._is_dict = isinstance(space, spaces.Dict)
        self.parts: dict[str, spaces.Box] = {}
        for key, part in space.items() if isinstance(space, spaces.Dict) else [("state", space)]:
            if not isinstance(part, spaces.Box):
                raise BumplessError(f"the observation holds a {type(part).__name__}, and only a Box can be imported")
            self.parts[key] = part
        self.names = [
            f"{key}_{index}" if part.low.size > 1 else key
            for key, part in self.parts.items()
            for index in range(part.low.size)
        ]

    def split(self, states: Floats) -> Any:
        columns = np.split(states, np.cumsum([part.low.size for part in self.parts.values()])[:-1], axis=1)
        shaped = {key: each.reshape(-1, *self.parts[key].shape) for key, each in zip(self.parts, columns, strict=True)}
        return shaped if self._is_dict else shaped["state"]

    def join(self, observations: Any) -> Floats:
        parts = [observations[key] for key in self.parts] if self._is_dict else [observations]
        return np.hstack([part.reshape(len(part), -1) for part in parts], dtype=np.float64)


@dataclass(frozen=True)
class VecNormalized(Statistics):
    wrapper: VecNormalize

    def apply(self, states: Floats) -> Floats:
        observations = Observations(self.wrapper.observation_space)
        return observations.join(self.wrapper.normalize_obs(observations.split(states)))


def load_checkpoint(path: Path) -> Original:
    algorithm = _algorithm(path)
    try:
        agent = algorithm.load(path, device="cpu", custom_objects=LEFT_OUT)
    except Exception as error:  # unpickling raises whatever the pickled code does
        raise BumplessError(f"Stable-Baselines3 cannot load {path}: {type(error).__name__}: {error}") from None
    observations, actions = Observations(agent.observation_space), _ranges(agent.action_space)

    def predict(states: Floats) -> Floats:
        return agent.predict(observations.split(states), deterministic=True)[0].astype(np.float64)

    signals = [ends for part in observations.parts.values() for ends in _ranges(part)]
    model = to_onnx(agent.actor, len(signals), *np.array(actions).T)
    return Original(path, model, Checkpoint(signals, observations.names, actions, predict))


def load_statistics(path: Path) -> Statistics:
    try:
        wrapper = pickle.loads(path.read_bytes())  # `VecNormalize.load` does just this, and wants an environment
    except Exception as error:
        raise BumplessError(f"{path} cannot be unpickled: {type(error).__name__}: {error}") from None
    if not isinstance(wrapper, VecNormalize):
        raise BumplessError(f"{path} holds a {type(wrapper).__name__}, not a VecNormalize")
    running = wrapper.obs_rms if wrapper.norm_obs else {}
    by_key = running if isinstance(running, dict) else {"state": running}
    columns = []
    for key, part in Observations(wrapper.observation_space).parts.items():
        mean, deviation, clip = np.zeros(part.shape), np.ones(part.shape), np.full(part.shape, np.inf)
        if key in by_key:
            mean[:], deviation[:], clip[:] = (
                by_key[key].mean,
                np.sqrt(by_key[key].var + wrapper.epsilon),
                wrapper.clip_obs,
            )
        columns.append([mean.ravel(), deviation.ravel(), clip.ravel()])
    mean, deviation, clip = np.hstack(columns)
    return VecNormalized(mean, deviation, clip, wrapper)


def _algorithm(path: Path) -> type[TD3] | type[SAC]:
    """Told by the settings that it saved, with nothing unpickled. DDPG saves as TD3."""
    try:
        with zipfile.ZipFile(path) as archive:
            settings = json.loads(archive.read("data"))
    except (KeyError, ValueError, zipfile.BadZipFile):
        raise BumplessError(f"{path} is a zip, and no Stable-Baselines3 checkpoint; {ADVICE}") from None
    if "policy_delay" in settings:
        return TD3
    if "target_entropy" in settings:
        return SAC
    raise BumplessError(f"{path} is not a checkpoint of TD3, DDPG or SAC; {ADVICE}")


def _ranges(space: Any) -> list[tuple[float, float]]:
    return list(zip(space.low.ravel().tolist(), space.high.ravel().tolist(), strict=True))
