"""Puts a model between a bundle's `state`, `previous` and `memory` and its `action`, in the plant's units."""

from itertools import accumulate, pairwise

import numpy as np
import onnx
from onnx import compose, helper, inliner, shape_inference, version_converter

from bumpless.bundle.builder import Graph
from bumpless.bundle.flow import Flow, all_graphs
from bumpless.bundle.importing.batching import INNER, Batching
from bumpless.bundle.importing.units import Units
from bumpless.bundle.importing.wiring import Wiring

OLDEST_OPSET, OLDEST_IR = 9, 4


def essentials(original: onnx.ModelProto, wiring: Wiring) -> onnx.ModelProto:
    """Just what the action and the memory need, under names that leave a bundle's own free.

    Its `value_info` holds the shapes for one device.
    """
    model = inliner.inline_local_functions(original) if original.functions else original
    if any(each.domain in ("", "ai.onnx") and each.version < OLDEST_OPSET for each in model.opset_import):
        model = version_converter.convert_version(model, OLDEST_OPSET)
    model = compose.add_prefix(model, INNER)
    graph = model.graph
    needed = Flow(graph).behind(INNER + name for name in (wiring.action, *wiring.memory.values()))
    for each in all_graphs(graph):
        del each.value_info[:]
        for position in reversed(range(len(each.node))):
            if needed.isdisjoint(each.node[position].output):
                del each.node[position]
    for position in reversed(range(len(graph.initializer))):
        if graph.initializer[position].name not in needed:
            del graph.initializer[position]
    del graph.input[:], graph.output[:]
    for name in wiring.roles:
        kind = helper.np_dtype_to_tensor_dtype(wiring.inputs[name].dtype)
        graph.input.append(helper.make_tensor_value_info(INNER + name, kind, wiring.inputs[name].shape))
    model.ir_version = max(model.ir_version, OLDEST_IR)
    graph.value_info.extend(shape_inference.infer_shapes(model, data_prop=True).graph.value_info)
    return model


def wrap(inner: onnx.ModelProto, wiring: Wiring, units: Units, batching: Batching) -> bytes:
    graph = Graph("import/")
    graph.constants += inner.graph.initializer
    action, *memory = batching.connect(graph, inner.graph, wiring, _input_tables(graph, wiring, units))
    if stretch := units.stretch:
        action = graph.scaled(graph.clipped(action, stretch.low, stretch.high), stretch.gain, stretch.offset)
    graph.add("action", "Identity", action)

    inputs, outputs = {"state": wiring.signals}, {"action": wiring.actions}
    if wiring.previous:
        inputs["previous"] = wiring.actions
    if memory:
        graph.add("next_memory", "Concat", *memory, axis=1)
        inputs["memory"] = outputs["next_memory"] = sum(wiring.inputs[name].size for name in wiring.memory)
    opsets = {"": OLDEST_OPSET}  # a model may consist of `ai.onnx.ml` operators alone
    opsets |= {"" if each.domain == "ai.onnx" else each.domain: each.version for each in inner.opset_import}
    return graph.model(inputs, outputs, opsets, inner.ir_version)


def _input_tables(graph: Graph, wiring: Wiring, units: Units) -> dict[str, str]:
    """For each of the model's inputs, in its units, with a row for each device."""
    state, previous = "state", "previous"
    if statistics := units.statistics:
        state = graph.apply("Mul", graph.apply("Sub", state, statistics.mean), 1 / statistics.deviation)
        if np.isfinite(statistics.clip).any():
            reach = statistics.clip.clip(max=np.finfo(np.float32).max)
            state = graph.clipped(state, -reach, reach)
    if wiring.previous and (stretch := units.stretch):
        previous = graph.scaled(previous, 1 / stretch.gain, -stretch.offset / stretch.gain)
    tables = _shared_out(graph, state, wiring.state, wiring) | _shared_out(graph, "memory", list(wiring.memory), wiring)
    for name, value in wiring.constants.items():
        row = np.full((1, wiring.inputs[name].size), value)
        tables[name] = graph.apply("Expand", row, graph.apply("Shape", graph.apply("Gather", "state", [0], axis=1)))
    return tables | dict.fromkeys(wiring.previous, previous)


def _shared_out(graph: Graph, whole: str, names: list[str], wiring: Wiring) -> dict[str, str]:
    if len(names) == 1:
        return {names[0]: whole}
    ends = pairwise(accumulate((wiring.inputs[name].size for name in names), initial=0))
    return {
        name: graph.columns(f"import/in/{name}", whole, range(*end)) for name, end in zip(names, ends, strict=False)
    }
