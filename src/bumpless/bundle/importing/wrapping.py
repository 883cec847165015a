"""Puts a model between a bundle's inputs and its `action`, in the plant's units, for many devices at once.

It may have been exported for one device. Each way of batching takes a table for each of the model's inputs, with a row
for each device, and gives such tables of its outputs. None is trusted: the first that matches the original is kept.
"""

from collections.abc import Mapping
from itertools import accumulate, pairwise, product
from typing import NamedTuple

import numpy as np
import onnx
from onnx import compose, helper, inliner, shape_inference, version_converter

from bumpless.bundle.builder import Graph
from bumpless.bundle.graph import Flow, all_graphs
from bumpless.bundle.importing.original import TensorSpec
from bumpless.bundle.importing.units import Units
from bumpless.bundle.importing.wiring import Wiring

INNER = "model/"  # before each of the model's own names

OLDEST_OPSET, OLDEST_IR = 9, 4


class Batched(NamedTuple):
    """The whole batch goes through each operator. Recurrent layers keep the batch on the second of three axes."""

    axis: int
    memory_axis: int
    frees_reshapes: bool

    def connect(self, graph: Graph, inner: onnx.GraphProto, wiring: Wiring, tables: Mapping[str, str]) -> list[str]:
        for name, table in tables.items():
            end = wiring.inputs[name]
            if not end.shape:  # one value for all, which is right for a constant
                table = graph.reshaped(graph.apply("Gather", table, [0]), [])
            elif self._is_second(end, self.memory_axis if name in wiring.memory else self.axis):
                table = graph.apply("Transpose", graph.reshaped(table, [-1, *end.shape[::2]]), perm=[1, 0, 2])
            elif end.shape != (1, end.size):
                table = graph.reshaped(table, [-1, *end.shape[end.shape[0] == 1 :]])
            graph.add(INNER + name, "Identity", graph.cast(table, end.dtype))
        graph.nodes += self._with_free_reshapes(graph, inner) if self.frees_reshapes else inner.node
        results = []
        for position, name in enumerate([wiring.action, *wiring.memory.values()]):
            end, result = wiring.outputs[name], graph.cast(INNER + name, np.float32)
            if self._is_second(end, self.memory_axis if position else self.axis):
                result = graph.apply("Transpose", result, perm=[1, 0, 2])
            results.append(result if end.shape == (1, end.size) else graph.reshaped(result, [-1, end.size]))
        return results

    @staticmethod
    def _is_second(end: TensorSpec, axis: int) -> bool:
        return axis == 1 and len(end.shape) == 3 and end.shape[1] == 1

    def _with_free_reshapes(self, graph: Graph, inner: onnx.GraphProto) -> list[onnx.NodeProto]:
        """An exporter that traced one row has written its 1 into the shape of each Reshape."""
        shapes = {each.name: [size.dim_value for size in each.type.tensor_type.shape.dim] for each in inner.value_info}
        freed = [onnx.NodeProto.FromString(node.SerializeToString()) for node in inner.node]
        for node in freed:
            shape = shapes.get(node.output[0], []) if node.op_type == "Reshape" else []
            axis = self.axis if len(shape) == 3 else 0
            if all(shape) and shape[axis : axis + 1] == [1]:
                node.input[1] = graph.constant([*shape[:axis], -1, *shape[axis + 1 :]])
        return freed


class RowByRow:
    """The graph goes through the rows itself, which suits any model and is slower."""

    def connect(self, graph: Graph, inner: onnx.GraphProto, wiring: Wiring, tables: Mapping[str, str]) -> list[str]:
        body, wanted = Graph("row/"), [wiring.action, *wiring.memory.values()]
        for name in tables:
            end = wiring.inputs[name]
            body.add(INNER + name, "Identity", body.cast(body.reshaped(f"row/in/{name}", end.shape), end.dtype))
        body.nodes += inner.node
        rows_in = [_row(f"row/in/{name}", wiring.inputs[name]) for name in tables]
        rows_out = [
            _row(body.reshaped(body.cast(INNER + name, np.float32), [-1]), wiring.outputs[name]) for name in wanted
        ]
        results = [f"rows/{position}" for position in range(len(wanted))]
        row = helper.make_graph(body.nodes, "row", rows_in, rows_out, body.constants)
        graph.nodes.append(
            helper.make_node("Scan", list(tables.values()), results, body=row, num_scan_inputs=len(tables))
        )
        return results


Batching = Batched | RowByRow


def batchings(wiring: Wiring) -> list[Batching]:
    """The quickest and least changed first."""
    has_three_axes = any(len(wiring.inputs[name].shape) == 3 for name in wiring.roles)
    axes = product((0, 1), (1, 0)) if has_three_axes else [(0, 0)]
    return [*(Batched(*each, frees) for frees, each in product((False, True), axes)), RowByRow()]


def _row(name: str, end: TensorSpec) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [end.size])


def pruned(original: onnx.ModelProto, wiring: Wiring) -> onnx.ModelProto:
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
    if action_map := units.action_map:
        action = graph.scaled(
            graph.clipped(action, action_map.low, action_map.high), action_map.gain, action_map.offset
        )
    graph.add("action", "Identity", action)

    inputs, outputs = {"state": wiring.signals}, {"action": wiring.actions}
    inputs |= dict.fromkeys(wiring.given.values(), wiring.actions)
    if memory:
        graph.add("next_memory", "Concat", *memory, axis=1)
        inputs["memory"] = outputs["next_memory"] = sum(wiring.inputs[name].size for name in wiring.memory)
    opsets = {"": OLDEST_OPSET}  # a model may consist of `ai.onnx.ml` operators alone
    opsets |= {"" if each.domain == "ai.onnx" else each.domain: each.version for each in inner.opset_import}
    return graph.model(inputs, outputs, opsets, inner.ir_version)


def _input_tables(graph: Graph, wiring: Wiring, units: Units) -> dict[str, str]:
    """For each of the model's inputs, in its units, with a row for each device."""
    state, given = "state", wiring.given
    if statistics := units.statistics:
        state = graph.apply("Mul", graph.apply("Sub", state, statistics.mean), 1 / statistics.deviation)
        if np.isfinite(statistics.clip).any():
            reach = statistics.clip.clip(max=np.finfo(np.float32).max)
            state = graph.clipped(state, -reach, reach)
    if action_map := units.action_map:
        gain, offset = 1 / action_map.gain, -action_map.offset / action_map.gain
        given = {name: graph.scaled(role, gain, offset) for name, role in given.items()}
    tables = _split_columns(graph, state, wiring.state, wiring) | _split_columns(
        graph, "memory", list(wiring.memory), wiring
    )
    for name, value in wiring.constants.items():
        row = np.full((1, wiring.inputs[name].size), value)
        tables[name] = graph.apply("Expand", row, graph.apply("Shape", graph.apply("Gather", "state", [0], axis=1)))
    return tables | given


def _split_columns(graph: Graph, whole: str, names: list[str], wiring: Wiring) -> dict[str, str]:
    if len(names) == 1:
        return {names[0]: whole}
    ends = pairwise(accumulate((wiring.inputs[name].size for name in names), initial=0))
    return {
        name: graph.columns(f"import/in/{name}", whole, range(*end)) for name, end in zip(names, ends, strict=False)
    }
