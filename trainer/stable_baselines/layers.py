"""Writes an actor's layers as plain ONNX operators, of the kinds that an audit can prove things about."""

from collections.abc import Iterator

import numpy as np
import onnx
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor
from stable_baselines3.sac.policies import Actor as SacActor
from stable_baselines3.td3.policies import Actor as Td3Actor
from torch import nn

from bumpless.arrays import Floats
from bumpless.bundle.builder import Graph
from bumpless.errors import BumplessError

OPSETS, IR_VERSION = {"": 20}, 9
SAME_IN_ONNX = {nn.ReLU: "Relu", nn.Tanh: "Tanh", nn.Sigmoid: "Sigmoid", nn.SELU: "Selu", nn.Mish: "Mish"}
ADVICE = "export the actor to ONNX with torch, and import that"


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
