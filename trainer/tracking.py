"""A reading's distance from its target, as one more input of the policy.

Beside the whole range of a signal, the last degree of error is too small for a network to make out.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from bumpless.arrays import Floats
from bumpless.errors import BumplessError, listed
from bumpless.plant import Limits
from bumpless.trainer.graph import Graph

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

    def add_to(self, graph: Graph, result: str) -> str:
        """The same, from the graph's `state`."""
        wanted = graph.columns(f"{result}.wanted", "state", self.targets)
        read = graph.columns(f"{result}.read", "state", self.measures)
        error = graph.add(f"{result}.error", "Sub", wanted, read)
        return graph.add(result, "Tanh", graph.add(f"{result}.scaled", "Div", error, self.close))


def can_track(plant: Limits, target: str) -> bool:
    signal = plant.state.get(target)
    return signal is not None and signal.min is not None and signal.max is not None and signal.min < signal.max
