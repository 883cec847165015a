"""Builds an ONNX model, an operator at a time. Its inputs and outputs are tables of float32, with a row a device."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike
from onnx import compose, helper, numpy_helper

from bumpless.bundle.graph import all_nodes

IR_VERSION = 8
OPSETS = {"": 17, "ai.onnx.ml": 3}


class Graph:
    """A value is passed around as its name. `prefix` keeps the names made here apart from any others in the model.

    The methods that name no operator write only those that read the same in every opset from 9 on.
    """

    def __init__(self, prefix: str = "") -> None:
        self._prefix = prefix
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def add(self, result: str, operator: str, *operands: str | ArrayLike, **attributes: Any) -> str:
        """An operand is the name of a value, or a constant."""
        names = [each if isinstance(each, str) else self.constant(each) for each in operands]
        self.nodes.append(helper.make_node(operator, names, [result], **attributes))
        return result

    def apply(self, operator: str, *operands: str | ArrayLike, **attributes: Any) -> str:
        """As `add`, for a result whose name does not matter."""
        return self.add(f"{self._prefix}{operator}_{len(self.nodes)}", operator, *operands, **attributes)

    def constant(self, value: ArrayLike) -> str:
        """Whole numbers stay whole, for use as positions and shapes."""
        kind = np.int64 if np.issubdtype(np.asarray(value).dtype, np.integer) else np.float32
        name = f"{self._prefix}constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value, kind), name))
        return name

    def columns(self, result: str, table: str, positions: Iterable[int]) -> str:
        return self.add(result, "Gather", table, np.array(list(positions), np.int64), axis=1)

    def scaled(self, value: str, gain: ArrayLike, offset: ArrayLike) -> str:
        return self.apply("Add", self.apply("Mul", value, np.asarray(gain, float)), np.asarray(offset, float))

    def clipped(self, value: str, low: ArrayLike, high: ArrayLike) -> str:
        """Unlike `Clip`, this takes a limit for each column."""
        return self.apply("Min", self.apply("Max", value, np.asarray(low, float)), np.asarray(high, float))

    def reshaped(self, value: str, shape: ArrayLike) -> str:
        return self.apply("Reshape", value, np.asarray(shape, np.int64))

    def cast(self, value: str, dtype: DTypeLike) -> str:
        return self.apply("Cast", value, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def include(self, name: str, model: bytes, *operands: str) -> list[str]:
        """A whole model, given its inputs in order. Returns the names of its outputs."""
        inner = compose.add_prefix(onnx.ModelProto.FromString(model), f"{name}/").graph
        for each, operand in zip(inner.input, operands, strict=True):
            self.add(each.name, "Identity", operand)
        self.nodes += inner.node
        self.constants += inner.initializer
        return [each.name for each in inner.output]

    def model(
        self,
        inputs: Mapping[str, int],
        outputs: Mapping[str, int],
        opsets: Mapping[str, int] = OPSETS,
        ir_version: int = IR_VERSION,
    ) -> bytes:
        """Each input and output is given with its width."""
        whole = helper.make_graph(self.nodes, "actor", _tables(inputs), _tables(outputs), self.constants)
        used = {"", *(node.domain for node in all_nodes(whole))}
        imports = [helper.make_opsetid(domain, version) for domain, version in opsets.items() if domain in used]
        model = helper.make_model(whole, producer_name="bumpless", opset_imports=imports, ir_version=ir_version)
        return bytes(model.SerializeToString())


def _tables(widths: Mapping[str, int]) -> list[onnx.ValueInfoProto]:
    return [
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", width]) for name, width in widths.items()
    ]
