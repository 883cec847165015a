"""Writes a policy as an ONNX graph of plain operators, and proves that the graph does what torch does."""

from typing import Any

import numpy as np
import onnx
import torch
from numpy.typing import ArrayLike
from onnx import helper, numpy_helper

from bumpless.arrays import Floats
from bumpless.bundle import Actor
from bumpless.errors import BumplessError
from bumpless.trainer.policy import Policy

OPSET, IR_VERSION = 17, 8
PARITY_ROWS = 2_048
PARITY_TOLERANCE = 1e-3  # of an action's range


class Chain:
    """A graph in which each operator takes the last one's result, and some constants."""

    def __init__(self, inputs: list[str]) -> None:
        self.nodes = [helper.make_node("Concat", inputs, ["inputs"], axis=1)]
        self.constants: list[onnx.TensorProto] = []

    def then(self, operator: str, result: str, **constants: ArrayLike) -> None:
        tensors = [
            numpy_helper.from_array(np.asarray(value, np.float32), f"{result}.{name}")
            for name, value in constants.items()
        ]
        self.constants += tensors
        self.nodes.append(helper.make_node(operator, [*self.nodes[-1].output, *(t.name for t in tensors)], [result]))


def to_onnx(policy: Policy) -> bytes:
    normalize, scale = policy.normalize, policy.scale
    chain = Chain(list(policy.layout.widths))
    chain.then("Sub", "centred", mean=normalize.mean)
    chain.then("Mul", "scaled", scale=normalize.scale)
    chain.then("Clip", "normalized", min=-normalize.limit, max=normalize.limit)
    for depth, (weight, bias) in enumerate(policy.actor.arrays, start=1):
        chain.then("Gemm", f"sum_{depth}", weight=weight, bias=bias)
        chain.then("Relu" if depth < len(policy.actor.arrays) else "Tanh", f"layer_{depth}")
    chain.then("Mul", "stretched", half_range=scale.half_range)
    chain.then("Add", "action", middle=scale.middle)

    inputs = [_table(name, width) for name, width in policy.layout.widths.items()]
    graph = helper.make_graph(chain.nodes, "actor", inputs, [_table("action", len(scale.middle))], chain.constants)
    opsets = [helper.make_opsetid("", OPSET)]
    model = helper.make_model(graph, producer_name="bumpless", opset_imports=opsets, ir_version=IR_VERSION)
    return bytes(model.SerializeToString())


def describe_scaling(policy: Policy) -> dict[str, Any]:
    """What the graph does around the network, for the manifest."""
    return {
        "inputs": policy.layout.widths,
        "mean": policy.normalize.mean.tolist(),
        "scale": policy.normalize.scale.tolist(),
        "clip": policy.normalize.limit,
        "action_middle": policy.scale.middle.tolist(),
        "action_half_range": policy.scale.half_range.tolist(),
    }


def check_parity(policy: Policy, exported: Actor, visited: Floats) -> float:
    """The largest difference from torch, as a share of the action's range, on states visited and far beyond."""
    rng = np.random.default_rng(0)
    state = rng.choice(visited, PARITY_ROWS)
    state[::2] += 5 * visited.std(axis=0) * rng.normal(size=state[::2].shape)
    previous = policy.scale.to_plant(rng.uniform(-1, 1, (PARITY_ROWS, len(policy.scale.middle))))
    missing = rng.random(state.shape) < 0.2

    with torch.no_grad():
        unit = policy.actor(torch.from_numpy(policy.normalize(policy.layout.join(state, previous, missing))))
    difference = np.abs(exported.run(state, previous, missing)[0] - policy.scale.to_plant(unit.numpy()))
    worst = float((difference / (2 * policy.scale.half_range)).max())
    if not worst <= PARITY_TOLERANCE:
        raise BumplessError(f"ONNX and torch disagree by {worst:.2g} of an action's range, so no bundle was written")
    return worst


def _table(name: str, width: int) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", width])
