"""A reading's distance from its target, as one more input of the policy.

Beside the whole range of a signal, the last degree of error is too small for a network to make out.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper

from bumpless.arrays import Floats
from bumpless.errors import BumplessError, listed
from bumpless.plant import Limits

CLOSE = 0.05  # of a target's range


@dataclass(frozen=True)
class Tracking:
    """For each target: its column, that of the reading which should follow it, and its range."""

    targets: tuple[int, ...] = ()
    measures: tuple[int, ...] = ()
    low: tuple[float, ...] = ()
    high: tuple[float, ...] = ()

    @classmethod
    def of(cls, plant: Limits, track: Mapping[str, str] | None) -> "Tracking":
        """`track` maps readings to their targets."""
        pairs = []
        for measure, target in (track or {}).items():
            if unknown := [name for name in (measure, target) if name not in plant.state]:
                raise BumplessError(f"track: there is no signal {listed(unknown)}; there are: {listed(plant.state)}")
            if not can_track(plant, target):
                raise BumplessError(f"track: the plant must give `{target}` a `min` and a higher `max`")
            pairs.append((plant.signals.index(target), plant.signals.index(measure), *plant.state[target].range))
        return cls(*zip(*pairs, strict=True))

    def __len__(self) -> int:
        return len(self.targets)

    @property
    def close(self) -> Floats:
        return CLOSE * np.subtract(self.high, self.low)

    def __call__(self, state: Floats) -> Floats:
        return np.tanh((state[..., list(self.targets)] - state[..., list(self.measures)]) / self.close)

    def graph(self, state: str, result: str) -> tuple[list[onnx.NodeProto], list[onnx.TensorProto]]:
        """Nodes and constants that do the same."""
        constants = {"targets": np.array(self.targets), "measures": np.array(self.measures)}
        constants["close"] = self.close.astype(np.float32)
        nodes = [
            helper.make_node("Gather", [state, f"{result}.targets"], [f"{result}.wanted"], axis=1),
            helper.make_node("Gather", [state, f"{result}.measures"], [f"{result}.read"], axis=1),
            helper.make_node("Sub", [f"{result}.wanted", f"{result}.read"], [f"{result}.error"]),
            helper.make_node("Div", [f"{result}.error", f"{result}.close"], [f"{result}.scaled"]),
            helper.make_node("Tanh", [f"{result}.scaled"], [result]),
        ]
        return nodes, [numpy_helper.from_array(value, f"{result}.{name}") for name, value in constants.items()]


def can_track(plant: Limits, target: str) -> bool:
    signal = plant.state.get(target)
    return signal is not None and signal.min is not None and signal.max is not None and signal.min < signal.max
