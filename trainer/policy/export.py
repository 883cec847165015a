"""Writes a policy as an ONNX graph of plain operators, and proves that the graph does what the trainer does."""

from typing import Any

import numpy as np

from bumpless.arrays import Floats, Floats32
from bumpless.bundle import Actor
from bumpless.bundle.builder import Graph
from bumpless.errors import BumplessError
from bumpless.trainer.policy.networks import GAP_GAIN, EnsembleMLP, Policy, Recurrence

PARITY_ROWS = 2_048
PARITY_TOLERANCE = 1e-3  # of an action's range


def to_onnx(policy: Policy) -> bytes:
    layout, scale, graph = policy.layout, policy.scale, Graph()
    for name, part in layout.derived.items():
        part.add_to(graph, name)
    remembered = []
    if table := layout.table:
        history = [graph.columns("history", "memory", range(table.memory_size))] if table.memory_size else []
        features, *remembered = graph.include("features", table.model, "state", *history)
        graph.add("features", "Identity", features)
    if deviations := layout.deviations:
        graph.columns("averages", "memory", range(layout.memory_size - deviations.memory_size, layout.memory_size))
        derived, averages = graph.include("deviations", deviations.model, "state", "previous", "fallback", "averages")
        graph.add("deviations", "Identity", derived)
        remembered.append(averages)
    values = policy.normalize.add_to(graph, graph.add("inputs", "Concat", *layout.parts, axis=1))
    if policy.recurrence:
        graph.columns("cells", "memory", range(layout.memory_size, policy.memory_size))
        remembered.append(_add_recurrence(graph, policy.recurrence))
        values = graph.add("seen", "Concat", values, "cells", graph.add("magnified", "Mul", "gap", GAP_GAIN), axis=1)
    layers = _weights(policy.actor.network)
    for depth, (weight, bias) in enumerate(layers, start=1):
        values = graph.add(f"sum_{depth}", "Gemm", values, weight, bias)
        values = graph.add(f"layer_{depth}", "Relu" if depth < len(layers) else "Tanh", values)
    if policy.correction:
        policy.correction.add_to(graph, values, "action")
    else:
        graph.add("action", "Add", graph.add("stretched", "Mul", values, scale.half_range), scale.middle)

    inputs, outputs = dict(layout.widths), {"action": len(scale.middle)}
    if remembered:
        graph.add("next_memory", "Concat", *remembered, axis=1)
        inputs["memory"] = outputs["next_memory"] = policy.memory_size
    return graph.model(inputs, outputs)


def _add_recurrence(graph: Graph, recurrence: Recurrence) -> str:
    [(weight, bias)] = _weights(recurrence.network)
    gate, value = slice(recurrence.size), slice(recurrence.size, None)
    graph.add("gate_sum", "Gemm", "normalized", 2 * weight[:, gate], 2 * bias[gate])
    graph.add("gate", "Sigmoid", "gate_sum")
    graph.add("value_sum", "Gemm", "normalized", weight[:, value], bias[value])
    graph.add("value", "Tanh", "value_sum")
    graph.add("gap", "Sub", "value", "cells")
    graph.add("move", "Mul", "gate", "gap")
    return graph.add("next_cells", "Add", "cells", "move")


def _weights(network: EnsembleMLP) -> list[tuple[Floats32, Floats32]]:
    return [(weight[0].numpy(force=True), bias[0, 0].numpy(force=True)) for weight, bias in network.layers]


def describe_scaling(policy: Policy) -> dict[str, Any]:
    """What the graph does around the network, for the manifest."""
    direct = {"action_middle": policy.scale.middle.tolist(), "action_half_range": policy.scale.half_range.tolist()}
    return {
        "inputs": policy.layout.parts,
        "mean": policy.normalize.mean.tolist(),
        "scale": policy.normalize.scale.tolist(),
        "clip": policy.normalize.limit,
        **({} if policy.correction else direct),
    }


def check_parity(policy: Policy, exported: Actor, visited: Floats) -> float:
    """The largest difference in action or memory, as a share of its range, on states visited and far beyond."""
    rng = np.random.default_rng(0)
    state = rng.choice(visited, PARITY_ROWS)
    state[::2] += 5 * visited.std(axis=0) * rng.normal(size=state[::2].shape)
    previous = policy.scale.to_plant(rng.uniform(-1, 1, (PARITY_ROWS, len(policy.scale.middle))))
    missing = rng.random(state.shape) < 0.2
    memory = rng.uniform(-1, 1, (PARITY_ROWS, policy.memory_size)).astype(np.float32)
    base = rng.permutation(previous)

    ours, our_memory = policy.act(state, previous, missing, memory, base)
    theirs, their_memory = exported.run(state, previous, missing, memory, fallback=base)
    worst = float(np.abs(np.hstack([(ours - theirs) / policy.scale.half_range, our_memory - their_memory])).max() / 2)
    if not worst <= PARITY_TOLERANCE:
        raise BumplessError(f"ONNX and the trainer disagree by {worst:.2g} of a range, so no bundle was written")
    return worst
