"""Reads Stable-Baselines3 files for `bumpless import`. They are pickles, so the service never comes here.

That library's own code loads them, and is then the judge of parity. The actor is written as plain ONNX operators.
"""

import json
import pickle
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from gymnasium import spaces
from stable_baselines3 import SAC, TD3
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor
from stable_baselines3.common.vec_env import VecNormalize
from stable_baselines3.sac.policies import Actor as SacActor
from stable_baselines3.td3.policies import Actor as Td3Actor
from torch import nn

from bumpless.arrays import Floats
from bumpless.bundle.builder import Graph
from bumpless.bundle.importing.original import Checkpoint, Original
from bumpless.bundle.importing.units import Statistics
from bumpless.errors import BumplessError

OPSETS, IR_VERSION = {"": 20}, 9
SAME_IN_ONNX = {nn.ReLU: "Relu", nn.Tanh: "Tanh", nn.Sigmoid: "Sigmoid", nn.SELU: "Selu", nn.Mish: "Mish"}
ADVICE = "export the actor to ONNX with torch, and import that"

# Acting needs none of these, and a pickled function fails to load in another release of Python.
LEFT_OUT: dict[str, Any] = {
    "learning_rate": 0.0,
    "lr_schedule": None,
    "action_noise": None,
    "buffer_size": 1,
    "replay_buffer_class": None,
    "replay_buffer_kwargs": {},
}


def to_onnx(actor: Td3Actor | SacActor, signals: int, low: Floats, high: Floats) -> onnx.ModelProto:
    """The deterministic action, in the units of the action space."""
    extractor = actor.features_extractor
    parts = list(extractor.extractors.values()) if type(extractor) is CombinedExtractor else [extractor]
    if unknown := [part for part in parts if type(part) not in (FlattenExtractor, nn.Flatten)]:
        raise BumplessError(f"the checkpoint has the features extractor `{type(unknown[0]).__name__}`; {ADVICE}")
    network = nn.Sequential(actor.latent_pi, actor.mu, nn.Tanh()) if isinstance(actor, SacActor) else actor.mu
    graph, value = Graph("actor/"), "observation"
    for layer in _in_order(network):
        value = _add(graph, layer, value)
    graph.add("action", "Identity", graph.scaled(value, (high - low) / 2, (high + low) / 2))
    return onnx.ModelProto.FromString(graph.model({"observation": signals}, {"action": len(low)}, OPSETS, IR_VERSION))


def _in_order(module: nn.Module) -> Iterator[nn.Module]:
    if type(module) is nn.Sequential:
        for part in module:
            yield from _in_order(part)
    else:
        yield module


def _add(graph: Graph, layer: nn.Module, value: str) -> str:
    match layer:
        case nn.Linear():
            weight, bias = (np.asarray(each.detach()) for each in (layer.weight.T, layer.bias))
            return graph.apply("Gemm", value, weight, bias)
        case nn.Hardtanh():
            return graph.clipped(value, layer.min_val, layer.max_val)
        case nn.LeakyReLU():
            return graph.apply("LeakyRelu", value, alpha=float(layer.negative_slope))
        case nn.ELU():
            return graph.apply("Elu", value, alpha=float(layer.alpha))
        case nn.GELU():
            return graph.apply("Gelu", value, approximate=layer.approximate)
        case nn.SiLU():
            return graph.apply("Mul", value, graph.apply("Sigmoid", value))
    if type(layer) not in SAME_IN_ONNX:
        raise BumplessError(f"the checkpoint has a layer of the kind `{type(layer).__name__}`; {ADVICE}")
    return graph.apply(SAME_IN_ONNX[type(layer)], value)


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
            mean[:], deviation[:] = by_key[key].mean, np.sqrt(by_key[key].var + wrapper.epsilon)
            clip[:] = wrapper.clip_obs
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
