"""Writes a policy as an ONNX graph of plain operators, and proves that the graph does what the trainer does."""

from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import helper, numpy_helper

from bumpless.arrays import Floats, Floats32
from bumpless.bundle import Actor
from bumpless.errors import BumplessError
from bumpless.trainer.devices import to_host
from bumpless.trainer.networks import Perceptrons
from bumpless.trainer.policy import Policy
from bumpless.trainer.recurrence import Recurrence

OPSET, IR_VERSION = 17, 8
PARITY_ROWS = 2_048
PARITY_TOLERANCE = 1e-3  # of an action's range


class Graph:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def add(self, result: str, operator: str, *operands: str | ArrayLike, **attributes: Any) -> str:
        """An operand is the name of a value, or a constant."""
        names = [each if isinstance(each, str) else f"{result}.{place}" for place, each in enumerate(operands)]
        for name, each in zip(names, operands, strict=True):
            if not isinstance(each, str):
                self.constants.append(numpy_helper.from_array(np.asarray(each, np.float32), name))
        self.nodes.append(helper.make_node(operator, names, [result], **attributes))
        return result


def to_onnx(policy: Policy) -> bytes:
    normalize, scale, graph = policy.normalize, policy.scale, Graph()
    inputs, outputs = dict(policy.layout.widths), {"action": len(scale.middle)}
    graph.add("inputs", "Concat", *inputs, axis=1)
    graph.add("centred", "Sub", "inputs", normalize.mean)
    graph.add("scaled", "Mul", "centred", normalize.scale)
    values = graph.add("normalized", "Clip", "scaled", -normalize.limit, normalize.limit)
    if policy.recurrence:
        inputs["memory"] = outputs["next_memory"] = policy.memory_size
        _add_recurrence(graph, policy.recurrence)
        values = graph.add("seen", "Concat", "normalized", "memory", axis=1)
    layers = _weights(policy.actor.network)
    for depth, (weight, bias) in enumerate(layers, start=1):
        values = graph.add(f"sum_{depth}", "Gemm", values, weight, bias)
        values = graph.add(f"layer_{depth}", "Relu" if depth < len(layers) else "Tanh", values)
    graph.add("stretched", "Mul", values, scale.half_range)
    graph.add("action", "Add", "stretched", scale.middle)

    whole = helper.make_graph(graph.nodes, "actor", _tables(inputs), _tables(outputs), graph.constants)
    opsets = [helper.make_opsetid("", OPSET)]
    model = helper.make_model(whole, producer_name="bumpless", opset_imports=opsets, ir_version=IR_VERSION)
    return bytes(model.SerializeToString())


def _add_recurrence(graph: Graph, recurrence: Recurrence) -> None:
    [(weight, bias)] = _weights(recurrence.network)
    gate, value = slice(recurrence.size), slice(recurrence.size, None)
    graph.add("gate_sum", "Gemm", "normalized", 2 * weight[:, gate], 2 * bias[gate])
    graph.add("gate", "Sigmoid", "gate_sum")  # of 2x, which is (1 + tanh x) / 2
    graph.add("value_sum", "Gemm", "normalized", weight[:, value], bias[value])
    graph.add("value", "Tanh", "value_sum")
    graph.add("way", "Sub", "value", "memory")
    graph.add("move", "Mul", "gate", "way")
    graph.add("next_memory", "Add", "memory", "move")


def _weights(network: Perceptrons) -> list[tuple[Floats32, Floats32]]:
    return [(to_host(weight[0]), to_host(bias[0, 0])) for weight, bias in network.layers]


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
    """The largest difference in action or memory, as a share of its range, on states visited and far beyond."""
    rng = np.random.default_rng(0)
    state = rng.choice(visited, PARITY_ROWS)
    state[::2] += 5 * visited.std(axis=0) * rng.normal(size=state[::2].shape)
    previous = policy.scale.to_plant(rng.uniform(-1, 1, (PARITY_ROWS, len(policy.scale.middle))))
    missing = rng.random(state.shape) < 0.2
    memory = rng.uniform(-1, 1, (PARITY_ROWS, policy.memory_size)).astype(np.float32)

    (ours, our_memory), (theirs, their_memory) = (
        run(state, previous, missing, memory) for run in (policy.act, exported.run)
    )
    worst = float(np.abs(np.hstack([(ours - theirs) / policy.scale.half_range, our_memory - their_memory])).max() / 2)
    if not worst <= PARITY_TOLERANCE:
        raise BumplessError(f"ONNX and the trainer disagree by {worst:.2g} of a range, so no bundle was written")
    return worst


def _tables(widths: dict[str, int]) -> list[onnx.ValueInfoProto]:
    return [
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", width]) for name, width in widths.items()
    ]
