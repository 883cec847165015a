"""What sets a correction apart from a direct policy: the inputs that it derives, and how its output joins the base."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from bumpless.arrays import Floats, Floats32
from bumpless.bundle.actor import open_session
from bumpless.bundle.builder import Graph
from bumpless.plant import Plant
from bumpless.trainer.encoding import correction_sizes, tracked_pairs

FINE = 0.25  # the slope of `shaped` at zero, where good corrections mostly lie
QUICK_SHARE = 0.25  # of the horizon, for the quicker of the two fading averages

Unit = TypeVar("Unit", Floats, Tensor)


def shaped(unit: Unit) -> Unit:
    """From the actor's -1..1 to a share of the largest correction."""
    return unit * (FINE + (1 - FINE) * abs(unit))


@dataclass(frozen=True)
class CorrectionScale:
    """Maps -1..1 to the whole action, given the base."""

    sizes: Floats

    @classmethod
    def of(cls, plant: Plant) -> "CorrectionScale":
        return cls(correction_sizes(plant))

    def to_plant(self, unit: Floats | Floats32, base: Floats) -> Floats:
        return base + self.sizes * shaped(unit.astype(np.float64))

    def to_unit(self, action: Floats, base: Floats) -> Floats:
        share = (action - base) / self.sizes
        return np.sign(share) * (np.sqrt(FINE**2 + 4 * (1 - FINE) * np.abs(share)) - FINE) / (2 * (1 - FINE))

    def add_to(self, graph: Graph, unit: str, result: str) -> str:
        share = graph.apply("Mul", unit, graph.scaled(graph.apply("Abs", unit), 1 - FINE, FINE))
        return graph.add(result, "Add", "fallback", graph.apply("Mul", share, self.sizes))


class Deviations:
    """Small differences, which a network could not make out beside the readings themselves.

    They are each tracking error; the last action less the base; and each reading and action less its last value, a
    quick fading average and a slow one. Each goes through `asinh` after division by its `usual` size, so that the
    usual ones are seen sharply and a large one is still told from a huge one.

    The memory is a 1 once there is a history, then the three averages. With no history, each average is the present
    value. Training runs the very graph that goes into the bundle.
    """

    def __init__(
        self, plant: Plant, track: Mapping[str, str] | None, horizon: float, usual: Floats | float = 1.0
    ) -> None:
        signals, actions = len(plant.signals), len(plant.actions)
        numbers = [column for column, name in enumerate(plant.signals) if name not in plant.categories]
        rates = np.repeat([1, min(1 / (QUICK_SHARE * horizon), 0.5), 1 / horizon], len(numbers) + actions)
        weights, offsets = error_weights(plant, track)
        self.errors, self.leads = slice(len(offsets)), slice(len(offsets), len(offsets) + actions)
        self.width, self.memory_size = self.leads.stop + len(rates), 1 + len(rates)

        self._constants = np.eye(signals)[:, numbers], rates, weights, offsets, np.asarray(1 / usual)

        graph = Graph()
        graph.add("latest", "Concat", graph.columns("readings", "state", numbers), "previous", axis=1)
        graph.add("now", "Tile", "latest", [1, 3])
        graph.add("has_history", "Greater", graph.columns("flag", "memory", [0]), 0.5)
        graph.add(
            "averages", "Where", "has_history", graph.columns("kept", "memory", range(1, self.memory_size)), "now"
        )
        graph.add("changes", "Sub", "now", "averages")
        graph.add("next_averages", "Add", "averages", graph.apply("Mul", "changes", rates))
        graph.add("next_memory", "Concat", graph.scaled("flag", 0, 1), "next_averages", axis=1)
        errors = [graph.add("errors", "Gemm", "state", weights, offsets)] if len(offsets) else []
        graph.add(
            "differences", "Concat", *errors, graph.add("leads", "Sub", "previous", "fallback"), "changes", axis=1
        )
        graph.add("deviations", "Asinh", graph.apply("Div", "differences", usual))
        self.model = graph.model(
            {"state": signals, "previous": actions, "fallback": actions, "memory": self.memory_size},
            {"deviations": self.width, "next_memory": self.memory_size},
        )
        self._session = open_session(self.model)

    def __call__(self, state: Floats, previous: Floats, base: Floats, memory: Floats32) -> tuple[Floats32, Floats32]:
        given = {"state": state, "previous": previous, "fallback": base, "memory": memory}
        feed = {name: np.ascontiguousarray(table, np.float32) for name, table in given.items()}
        deviations, memory = self._session.run(None, feed)
        return deviations, memory

    def in_torch(self) -> Callable[[Tensor, Tensor, Tensor, Tensor], tuple[Tensor, Tensor]]:
        """The same with a gradient, for devices with a history: it takes and gives the averages alone."""
        numbers, rates, weights, offsets, scale = (torch.tensor(each, dtype=torch.float32) for each in self._constants)

        def derive(state: Tensor, previous: Tensor, base: Tensor, averages: Tensor) -> tuple[Tensor, Tensor]:
            changes = torch.cat([state @ numbers, previous] * 3, dim=1) - averages
            differences = torch.cat([torch.addmm(offsets, state, weights), previous - base, changes], dim=1)
            return (differences * scale).asinh(), torch.addcmul(averages, rates, changes)

        return derive


def error_weights(plant: Plant, track: Mapping[str, str] | None) -> tuple[Floats, Floats]:
    """`state @ weights + offsets` has a column for each tracked pair: its target less its reading."""
    pairs = tracked_pairs(plant, track)
    weights, offsets = np.zeros((len(plant.signals), len(pairs))), np.zeros(len(pairs))
    for column, (reading, target) in enumerate(pairs):
        weights[plant.signals.index(reading), column] -= 1
        if isinstance(target, str):
            weights[plant.signals.index(target), column] += 1
        else:
            offsets[column] = target
    return weights, offsets
