"""Builds an ONNX model, an operator at a time. Its inputs and outputs are tables of float32, with a row a device."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import compose, helper, numpy_helper

IR_VERSION = 8
OPSETS = {"": 17, "ai.onnx.ml": 3}


class Graph:
    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []

    def add(self, result: str, operator: str, *operands: str | ArrayLike, **attributes: Any) -> str:
        """An operand is the name of a value, or a constant. Whole numbers stay whole, for use as positions."""
        names = [each if isinstance(each, str) else f"{result}.{place}" for place, each in enumerate(operands)]
        for name, each in zip(names, operands, strict=True):
            if not isinstance(each, str):
                kind = np.int64 if np.issubdtype(np.asarray(each).dtype, np.integer) else np.float32
                self._constants.append(numpy_helper.from_array(np.asarray(each, kind), name))
        self._nodes.append(helper.make_node(operator, names, [result], **attributes))
        return result

    def columns(self, result: str, table: str, positions: Iterable[int]) -> str:
        return self.add(result, "Gather", table, np.array(list(positions), np.int64), axis=1)

    def include(self, name: str, model: bytes, *operands: str) -> list[str]:
        """A whole model, given its inputs in order. Returns the names of its outputs."""
        inner = compose.add_prefix(onnx.ModelProto.FromString(model), f"{name}/").graph
        for each, operand in zip(inner.input, operands, strict=True):
            self.add(each.name, "Identity", operand)
        self._nodes += inner.node
        self._constants += inner.initializer
        return [each.name for each in inner.output]

    def model(self, inputs: Mapping[str, int], outputs: Mapping[str, int]) -> bytes:
        """Each input and output is given with its width."""
        whole = helper.make_graph(self._nodes, "actor", _tables(inputs), _tables(outputs), self._constants)
        used = {"", *(node.domain for node in self._nodes)}
        opsets = [helper.make_opsetid(domain, version) for domain, version in OPSETS.items() if domain in used]
        model = helper.make_model(whole, producer_name="bumpless", opset_imports=opsets, ir_version=IR_VERSION)
        return bytes(model.SerializeToString())


def _tables(widths: Mapping[str, int]) -> list[onnx.ValueInfoProto]:
    return [
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", width]) for name, width in widths.items()
    ]
