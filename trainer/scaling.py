"""Between engineering units and the small numbers that networks like."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bumpless.arrays import Floats, Floats32
from bumpless.trainer.graph import Graph


@dataclass(frozen=True)
class Normalization:
    """`(inputs - mean) * scale`, kept within `limit` either way."""

    mean: Floats32
    scale: Floats32
    limit: float = 10.0

    @classmethod
    def none(cls, width: int) -> "Normalization":
        return cls(np.zeros(width, np.float32), np.ones(width, np.float32), float(np.finfo(np.float32).max))

    @classmethod
    def of(cls, mean: Floats, spread: Floats) -> "Normalization":
        """An input that has never varied is ignored: nothing was learnt about it, and 1 / 0 is no scale."""
        varied = spread > np.maximum(1e-7 * np.abs(mean), 1e-30)  # by more than float32 can lose
        scale = np.divide(1, spread, out=np.zeros_like(spread), where=varied)
        return cls(mean.astype(np.float32), scale.astype(np.float32))

    def __call__(self, inputs: Floats | Floats32) -> Floats32:
        scaled = np.subtract(inputs, self.mean, dtype=np.float32)
        scaled *= self.scale
        return scaled.clip(-self.limit, self.limit, out=scaled)

    def add_to(self, graph: Graph, inputs: str) -> str:
        graph.add("centred", "Sub", inputs, self.mean)
        graph.add("scaled", "Mul", "centred", self.scale)
        return graph.add("normalized", "Clip", "scaled", -self.limit, self.limit)


class RunningMoments:
    """Mean and spread of every row seen so far, by Welford's method."""

    def __init__(self, width: int) -> None:
        self._count = 0
        self.mean = np.zeros(width)
        self._squares = np.zeros(width)

    def add(self, row: Floats) -> None:
        self._count += 1
        surprise = row - self.mean
        self.mean += surprise / self._count
        self._squares += surprise * (row - self.mean)

    def state(self) -> dict[str, Any]:
        return {"count": self._count, "mean": self.mean, "squares": self._squares}

    def restore(self, state: dict[str, Any]) -> None:
        self._count, self.mean, self._squares = state["count"], state["mean"], state["squares"]

    @property
    def spread(self) -> Floats:
        return np.sqrt(self._squares / self._count)

    def normalization(self) -> Normalization:
        return Normalization.of(self.mean, self.spread)


class ActionScale:
    """Maps each action's own range to -1..1."""

    def __init__(self, low: Floats, high: Floats) -> None:
        self.middle = (low + high) / 2
        self.half_range = (high - low) / 2

    def to_plant(self, unit: Floats | Floats32) -> Floats:
        return self.middle + self.half_range * unit

    def to_unit(self, action: Floats) -> Floats:
        return (action - self.middle) / self.half_range
