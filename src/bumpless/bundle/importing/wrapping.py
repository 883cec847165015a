"""Puts a model between a bundle's `state`, `previous` and `memory` and its `action`, in the plant's units."""

import numpy as np
import onnx
from onnx import compose, helper, inliner, shape_inference, version_converter

from bumpless.bundle.flow import Flow, all_graphs
from bumpless.bundle.importing.batching import INNER, Batching
from bumpless.bundle.importing.nodes import Nodes, table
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
    nodes = Nodes("import/")
    action, *memory = batching.connect(nodes, inner.graph, wiring, _input_tables(nodes, wiring, units))
    if stretch := units.stretch:
        action = nodes.scaled(nodes.clipped(action, stretch.low, stretch.high), stretch.gain, stretch.offset)
    nodes.add("Identity", action, to_name="action")

    inputs, outputs = [table("state", wiring.signals)], [table("action", wiring.actions)]
    if wiring.previous:
        inputs.append(table("previous", wiring.actions))
    if memory:
        width = sum(wiring.inputs[name].size for name in wiring.memory)
        inputs.append(table("memory", width))
        outputs.append(table(nodes.add("Concat", *memory, axis=1, to_name="next_memory"), width))
    graph = helper.make_graph(nodes.nodes, "actor", inputs, outputs, [*inner.graph.initializer, *nodes.constants])
    opsets = {"": OLDEST_OPSET}  # a model may consist of `ai.onnx.ml` operators alone
    opsets |= {"" if each.domain == "ai.onnx" else each.domain: each.version for each in inner.opset_import}
    model = helper.make_model(
        graph,
        producer_name="bumpless",
        opset_imports=[helper.make_opsetid(*each) for each in opsets.items()],
        ir_version=inner.ir_version,
    )
    return bytes(model.SerializeToString())


def _input_tables(nodes: Nodes, wiring: Wiring, units: Units) -> dict[str, str]:
    """For each of the model's inputs, in its units, with a row for each device."""
    state, previous = "state", "previous"
    if statistics := units.statistics:
        state = nodes.add("Sub", state, nodes.constant(statistics.mean))
        state = nodes.add("Mul", state, nodes.constant(1 / statistics.deviation))
        if np.isfinite(statistics.clip).any():
            reach = statistics.clip.clip(max=np.finfo(np.float32).max)
            state = nodes.clipped(state, -reach, reach)
    if wiring.previous and (stretch := units.stretch):
        previous = nodes.scaled(previous, 1 / stretch.gain, -stretch.offset / stretch.gain)
    tables = _shared_out(nodes, state, wiring.state, wiring) | _shared_out(nodes, "memory", list(wiring.memory), wiring)
    for name, value in wiring.constants.items():
        row = nodes.constant(np.full((1, wiring.inputs[name].size), value))
        tables[name] = nodes.add("Expand", row, nodes.add("Shape", nodes.columns("state", 0, 1)))
    return tables | dict.fromkeys(wiring.previous, previous)


def _shared_out(nodes: Nodes, whole: str, names: list[str], wiring: Wiring) -> dict[str, str]:
    if len(names) == 1:
        return {names[0]: whole}
    sizes = [wiring.inputs[name].size for name in names]
    return {name: nodes.columns(whole, sum(sizes[:index]), sizes[index]) for index, name in enumerate(names)}
