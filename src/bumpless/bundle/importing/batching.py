"""Ways to run a model for many devices at once, though it may have been exported for one.

Each takes a table for each of the model's inputs, with a row for each device, and gives such tables of its outputs.
None is trusted: the first that matches the original is kept.
"""

from collections.abc import Mapping
from itertools import product
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper

from bumpless.bundle.builder import Graph
from bumpless.bundle.importing.original import End
from bumpless.bundle.importing.wiring import Wiring

INNER = "model/"  # before each of the model's own names


class Together(NamedTuple):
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
    def _is_second(end: End, axis: int) -> bool:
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


class OneByOne:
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


Batching = Together | OneByOne


def batchings(wiring: Wiring) -> list[Batching]:
    """The quickest and least changed first."""
    has_three_axes = any(len(wiring.inputs[name].shape) == 3 for name in wiring.roles)
    axes = product((0, 1), (1, 0)) if has_three_axes else [(0, 0)]
    return [*(Together(*each, frees) for frees, each in product((False, True), axes)), OneByOne()]


def _row(name: str, end: End) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [end.size])
