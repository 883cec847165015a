"""A categorical signal reaches a network as one input of 0 or 1 for each of its values."""

from dataclasses import dataclass

import numpy as np

from bumpless.arrays import Floats, Floats32
from bumpless.plant import Limits
from bumpless.trainer.graph import Graph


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

    def add_to(self, graph: Graph, result: str) -> str:
        """The same from the graph's `state`, as a difference of two ramps, which the audit's prover can follow."""
        read, positions = graph.columns(f"{result}.read", "state", self.columns), np.array(self.positions, np.float32)

        def ramp(name: str, start: Floats32) -> str:
            return graph.add(name, "Clip", graph.add(f"{name}.past", "Sub", read, start), 0.0, 1.0)

        return graph.add(result, "Sub", ramp(f"{result}.reached", positions - 1), ramp(f"{result}.passed", positions))
