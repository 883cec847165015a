"""What a policy's networks are given, end to end: a bundle's inputs, and what its graph works out from them."""

from dataclasses import dataclass

import numpy as np

from bumpless.arrays import Flags, Floats, Floats32
from bumpless.plant import Plant
from bumpless.trainer.config import TrainConfig
from bumpless.trainer.encoding import OneHot, TrackingErrors
from bumpless.trainer.logs import Transitions
from bumpless.trainer.offline.experience import spans
from bumpless.trainer.policy.correction import Deviations
from bumpless.trainer.policy.features import FeatureGraph, Features


@dataclass(frozen=True)
class ObservationLayout:
    widths: dict[str, int]  # of the bundle's inputs that the policy takes
    derived: dict[str, OneHot | TrackingErrors]  # from the present state alone
    features: Features | None = None
    deviations: Deviations | None = None  # of a correction

    @classmethod
    def of(
        cls, plant: Plant, config: TrainConfig, features: Features | None = None, deviations: Deviations | None = None
    ) -> "ObservationLayout":
        widths = {"state": len(plant.signals)}
        # Under a rate limit, what an action does depends on the last one. A memory needs it to explain what it saw.
        needed = config.recurrent or any(action.max_step for action in plant.action.values())
        if deviations or (needed if config.previous is None else config.previous):
            widths["previous"] = len(plant.actions)
        if deviations:
            widths["fallback"] = len(plant.actions)
        if config.drop_rate:
            widths["missing"] = len(plant.signals)
        derived: dict[str, OneHot | TrackingErrors] = {
            "one_hot": OneHot.of(plant),
            "errors": TrackingErrors.of(plant, None if deviations else config.track),
        }
        return cls(widths, {name: part for name, part in derived.items() if part}, features, deviations)

    @property
    def table(self) -> FeatureGraph | None:
        return self.features.table if self.features else None

    @property
    def parts(self) -> dict[str, int]:
        """The width of each, in order."""
        derived = {name: len(part) for name, part in self.derived.items()}
        graphs = {"features": self.table, "deviations": self.deviations}
        return self.widths | derived | {name: graph.width for name, graph in graphs.items() if graph}

    @property
    def width(self) -> int:
        return sum(self.parts.values())

    @property
    def base_columns(self) -> slice:
        """Where the base lies among a correction's inputs. A direct policy has none."""
        start = self.widths["state"] + self.widths.get("previous", 0)
        return slice(start, start + self.widths.get("fallback", 0))

    @property
    def memory_size(self) -> int:
        """The features' memory comes first."""
        return sum(graph.memory_size for graph in (self.table, self.deviations) if graph)

    def read(
        self, state: Floats, previous: Floats, missing: Flags | None, memory: Floats32, base: Floats | None = None
    ) -> tuple[Floats, Floats32]:
        """The inputs, and the memory for the next step. With no `base`, the previous action serves as that."""
        base = previous if base is None else base
        tables, kept = [], self.table.memory_size if self.table else 0
        history, averages = memory[..., :kept], memory[..., kept:]
        if self.table:
            rows = state.reshape(-1, state.shape[-1])
            features, after = self.table(rows, history.reshape(len(rows), kept))
            tables.append(features.reshape(*state.shape[:-1], -1))
            memory = history = after.reshape(history.shape)
        if self.deviations:
            deviations, averages = self.deviations(state, previous, base, averages)
            tables.append(deviations)
            memory = np.hstack([history, averages])
        return self._joined(state, previous, missing, base, *tables), memory

    def join(self, state: Floats, previous: Floats, missing: Flags | None, base: Floats | None = None) -> Floats:
        """The inputs of devices with no history."""
        memory = np.zeros((*state.shape[:-1], self.memory_size), np.float32)
        return self.read(state, previous, missing, memory, base)[0]

    def along(self, states: Floats, previous: Floats) -> Floats:
        """A direct policy's inputs through one device's episode."""
        features = [self.features.along(states)] if self.features and self.table else []
        return self._joined(states, previous, None, previous, *features)

    def around(self, steps: Transitions) -> tuple[Floats, Floats]:
        """The inputs before each logged step, and after it."""
        episodes = [
            self.along(
                np.concatenate([steps.state[span], steps.next_state[span][-1:]]),
                np.concatenate([steps.previous[span][:1], steps.action[span]]),
            )
            for span in spans(steps.last)
        ]
        return np.concatenate([each[:-1] for each in episodes]), np.concatenate([each[1:] for each in episodes])

    def penalty(self, states: Floats) -> Floats:
        """What training takes off the reward for arriving in each of these states."""
        return self.features.penalty(states) if self.features else np.zeros(len(states))

    def _joined(
        self, state: Floats, previous: Floats, missing: Flags | None, base: Floats, *tables: Floats32
    ) -> Floats:
        flags = np.zeros_like(state) if missing is None else missing
        given = {"state": state, "previous": previous, "fallback": base, "missing": flags}
        derived = (part(state) for part in self.derived.values())
        return np.concatenate([*(given[name] for name in self.widths), *derived, *tables], axis=-1)
