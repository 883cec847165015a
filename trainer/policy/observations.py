"""What a policy's networks are given, end to end: a bundle's inputs, and what its graph works out from them."""

from dataclasses import dataclass

import numpy as np

from bumpless.arrays import Flags, Floats, Floats32
from bumpless.plant import Plant
from bumpless.trainer.config import TrainConfig
from bumpless.trainer.encoding import OneHot, TrackingErrors
from bumpless.trainer.logs import Transitions
from bumpless.trainer.offline.experience import spans
from bumpless.trainer.policy.features import FeatureGraph, Features


@dataclass(frozen=True)
class ObservationLayout:
    widths: dict[str, int]  # of the bundle's inputs that the policy takes
    derived: dict[str, OneHot | TrackingErrors]  # from the present state alone
    features: Features | None = None

    @classmethod
    def of(cls, plant: Plant, config: TrainConfig, features: Features | None = None) -> "ObservationLayout":
        widths = {"state": len(plant.signals)}
        # Under a rate limit, what an action does depends on the last one. A memory needs it to explain what it saw.
        needed = config.recurrent or any(action.max_step for action in plant.action.values())
        if needed if config.previous is None else config.previous:
            widths["previous"] = len(plant.actions)
        if config.drop_rate:
            widths["missing"] = len(plant.signals)
        derived: dict[str, OneHot | TrackingErrors] = {
            "one_hot": OneHot.of(plant),
            "errors": TrackingErrors.of(plant, config.track),
        }
        return cls(widths, {name: part for name, part in derived.items() if part}, features)

    @property
    def table(self) -> FeatureGraph | None:
        return self.features.table if self.features else None

    @property
    def parts(self) -> dict[str, int]:
        """The width of each, in order."""
        derived = {name: len(part) for name, part in self.derived.items()}
        return self.widths | derived | ({"features": self.table.width} if self.table else {})

    @property
    def width(self) -> int:
        return sum(self.parts.values())

    @property
    def memory_size(self) -> int:
        return self.table.memory_size if self.table else 0

    def read(self, state: Floats, previous: Floats, missing: Flags | None, memory: Floats32) -> tuple[Floats, Floats32]:
        """The inputs, and the features' memory for the next step."""
        if not self.table:
            return self._joined(state, previous, missing), memory
        rows = state.reshape(-1, state.shape[-1])
        features, after = self.table(rows, memory.reshape(len(rows), self.memory_size))
        inputs = self._joined(state, previous, missing, features.reshape(*state.shape[:-1], -1))
        return inputs, after.reshape(memory.shape)

    def join(self, state: Floats, previous: Floats, missing: Flags | None) -> Floats:
        """The inputs of devices with no history."""
        return self.read(state, previous, missing, np.zeros((*state.shape[:-1], self.memory_size), np.float32))[0]

    def along(self, states: Floats, previous: Floats) -> Floats:
        """The inputs through one device's episode."""
        features = [self.features.along(states)] if self.features and self.table else []
        return self._joined(states, previous, None, *features)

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

    def _joined(self, state: Floats, previous: Floats, missing: Flags | None, *features: Floats32) -> Floats:
        given = {"state": state, "previous": previous, "missing": np.zeros_like(state) if missing is None else missing}
        derived = (part(state) for part in self.derived.values())
        return np.concatenate([*(given[name] for name in self.widths), *derived, *features], axis=-1)
