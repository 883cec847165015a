"""Writes ONNX nodes. The operators used here read the same in every opset from 9 on."""

from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike
from onnx import helper, numpy_helper


class Nodes:
    """A value is passed around as its name. `prefix` keeps those apart from any others in the model."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def add(self, operator: str, *inputs: str, to_name: str | None = None, **attributes: Any) -> str:
        result = to_name or f"{self._prefix}{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [result], **attributes))
        return result

    def constant(self, value: ArrayLike, dtype: DTypeLike = np.float32) -> str:
        name = f"{self._prefix}constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def scaled(self, value: str, gain: ArrayLike, offset: ArrayLike) -> str:
        return self.add("Add", self.add("Mul", value, self.constant(gain)), self.constant(offset))

    def clipped(self, value: str, low: ArrayLike, high: ArrayLike) -> str:
        return self.add("Min", self.add("Max", value, self.constant(low)), self.constant(high))

    def reshaped(self, value: str, shape: ArrayLike) -> str:
        return self.add("Reshape", value, self.constant(shape, np.int64))

    def columns(self, table: str, start: int, count: int) -> str:
        return self.add("Gather", table, self.constant(range(start, start + count), np.int64), axis=1)

    def cast(self, value: str, dtype: DTypeLike, to_name: str | None = None) -> str:
        return self.add("Cast", value, to_name=to_name, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def table(name: str, width: int) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", width])
