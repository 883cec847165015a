"""Reads an ONNX graph as layers, each a linear map and an activation. Whatever it does not know, it refuses."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import onnx

from bumpless.app.audit.proof.linear import Linear, UnprovableError
from bumpless.app.audit.proof.operators import OPERATORS, Call, Layer
from bumpless.bundle.actor import open_session, time_limit
from bumpless.errors import BumplessError

CONSTANTS_LIMIT_S = 5.0
MOST_LAYERS = 64


@dataclass(frozen=True)
class Network:
    layers: list[Layer]  # each reads the input and earlier layers
    output: Linear

    @cached_property
    def size(self) -> int:
        maps = [layer.linear for layer in self.layers] + [self.output]
        return sum(weights.size for linear in maps for weights in linear.weights.values())


def trace(model_bytes: bytes, inputs: Mapping[str, Linear]) -> Network:
    """`inputs` gives each of the graph's inputs in terms of source 0."""
    model = onnx.ModelProto.FromString(model_bytes)
    if model.functions:
        raise UnprovableError("the graph defines operators of its own")
    varying, fixed = _nodes_behind_action(model.graph, set(inputs))
    for node in varying:
        if node.op_type not in OPERATORS or node.domain not in ("", "ai.onnx"):
            raise UnprovableError(f"the graph uses `{node.op_type}`")
    computed = set(inputs).union(*(node.output for node in varying))
    needed = {name for node in varying for name in node.input if name} - computed
    values: dict[str, Any] = {**_constants(model, fixed, sorted(needed)), **inputs}

    layers: list[Layer] = []
    for node in varying:
        attributes = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
        call = Call(node.op_type, [values.get(name) for name in node.input], attributes, len(node.output), layers)
        result = OPERATORS[node.op_type](call)
        values.update(zip(node.output, [result] if isinstance(result, Linear) else result, strict=True))
        if len(layers) > MOST_LAYERS:
            raise UnprovableError(f"the graph has more than {MOST_LAYERS} layers")
    if "action" not in values:
        raise UnprovableError("the action does not depend on the state")
    return Network(layers, values["action"])


def _nodes_behind_action(graph: onnx.GraphProto, inputs: set[str]) -> tuple[list[onnx.NodeProto], list[onnx.NodeProto]]:
    """Those that depend on the inputs, and those that do not."""
    wanted, behind = {"action"}, []
    for node in reversed(graph.node):
        if wanted.intersection(node.output):
            wanted.update(name for name in node.input if name)
            behind.append(node)
    depends, varying, fixed = set(inputs), [], []
    for node in reversed(behind):
        if depends.intersection(node.input):
            depends.update(name for name in node.output if name)
            varying.append(node)
        else:
            fixed.append(node)
    return varying, fixed


def _constants(model: onnx.ModelProto, nodes: Sequence[onnx.NodeProto], names: Sequence[str]) -> dict[str, Any]:
    """Worked out by the runtime itself, so that they are the very numbers that it serves with."""
    if not names:
        return {}
    outputs = [onnx.ValueInfoProto(name=name) for name in names]
    graph = onnx.helper.make_graph(nodes, "constants", [], outputs, model.graph.initializer)
    alone = onnx.helper.make_model(graph, opset_imports=model.opset_import, ir_version=max(model.ir_version, 4))
    try:
        session = open_session(alone.SerializeToString())
        with time_limit(CONSTANTS_LIMIT_S) as options:
            return dict(zip(names, map(np.asarray, session.run(names, {}, options)), strict=True))
    except BumplessError:
        raise UnprovableError("the graph has branches, loops or nodes out of order") from None
