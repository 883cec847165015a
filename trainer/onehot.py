"""A categorical signal reaches a network as one input of 0 or 1 for each of its values."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from bumpless.arrays import Floats
from bumpless.plant import Limits


@dataclass(frozen=True)
class OneHot:
    """For each added input: the state's column that it reads, and the position that turns it on."""

    columns: tuple[int, ...] = ()
    positions: tuple[int, ...] = ()

    @classmethod
    def of(cls, plant: Limits) -> "OneHot":
        pairs = [
            (plant.signals.index(name), position)
            for name, values in plant.categories.items()
            for position in range(len(values))
        ]
        return cls(*zip(*pairs, strict=True))

    def __len__(self) -> int:
        return len(self.columns)

    def __call__(self, state: Floats) -> Floats:
        return np.asarray(np.maximum(1 - np.abs(state[..., list(self.columns)] - self.positions), 0))

    def graph(self, state: str, result: str) -> tuple[list[onnx.NodeProto], list[onnx.TensorProto]]:
        """Nodes and constants that do the same, as a difference of two ramps, which the audit's prover can follow."""
        positions = np.array(self.positions, np.float32)
        constants: dict[str, NDArray[Any]] = {
            "columns": np.array(self.columns, np.int64),
            "before": positions - 1,
            "at": positions,
        }
        constants |= {"zero": np.array(0, np.float32), "one": np.array(1, np.float32)}

        def node(operator: str, output: str, *inputs: str) -> onnx.NodeProto:
            return helper.make_node(operator, [f"{result}.{name}" for name in inputs], [output])

        nodes = [
            helper.make_node("Gather", [state, f"{result}.columns"], [f"{result}.read"], axis=1),
            node("Sub", f"{result}.past_before", "read", "before"),
            node("Clip", f"{result}.reached", "past_before", "zero", "one"),
            node("Sub", f"{result}.past", "read", "at"),
            node("Clip", f"{result}.passed", "past", "zero", "one"),
            node("Sub", result, "reached", "passed"),
        ]
        return nodes, [numpy_helper.from_array(value, f"{result}.{name}") for name, value in constants.items()]
