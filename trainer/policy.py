"""An actor with all that stands between it and engineering units."""

from dataclasses import dataclass, replace

import numpy as np

from bumpless.arrays import Flags, Floats, Floats32
from bumpless.plant import Plant
from bumpless.trainer.config import TrainConfig
from bumpless.trainer.networks import Actor, Perceptrons
from bumpless.trainer.recurrence import Recurrence
from bumpless.trainer.scaling import ActionScale, Normalization


@dataclass(frozen=True)
class Layout:
    """Which of a bundle's inputs the policy takes, and how wide each is. The actor sees them end to end."""

    widths: dict[str, int]

    @classmethod
    def of(cls, plant: Plant, config: TrainConfig) -> "Layout":
        widths = {"state": len(plant.signals)}
        # Under a rate limit, what an action does depends on the last one. A memory needs it to explain what it saw.
        needed = config.recurrent or any(action.max_step for action in plant.action.values())
        if needed if config.previous is None else config.previous:
            widths["previous"] = len(plant.actions)
        if config.drop_rate:
            widths["missing"] = len(plant.signals)
        return cls(widths)

    @property
    def width(self) -> int:
        return sum(self.widths.values())

    def join(self, state: Floats, previous: Floats, missing: Flags | None) -> Floats:
        parts = {"state": state, "previous": previous, "missing": np.zeros_like(state) if missing is None else missing}
        return np.concatenate([parts[name] for name in self.widths], axis=-1)


@dataclass(frozen=True)
class Policy:
    layout: Layout
    normalize: Normalization
    actor: Actor
    scale: ActionScale
    recurrence: Recurrence | None = None

    @property
    def memory_size(self) -> int:
        return self.recurrence.size if self.recurrence else 0

    def act(self, state: Floats, previous: Floats, missing: Flags | None, memory: Floats32) -> tuple[Floats, Floats32]:
        """As a bundle's graph does, so that the decision code can run it."""
        seen, memory = self.perceive(self.layout.join(state, previous, missing), memory)
        return self.scale.to_plant(self.actor.act(seen)), memory

    def propose(self, inputs: Floats) -> Floats:
        """For a device with no history."""
        return self.scale.to_plant(self.actor.act(self.perceive(inputs)[0]))

    def perceive(self, inputs: Floats, memory: Floats32 | None = None) -> tuple[Floats32, Floats32]:
        """What the networks are given, and the memory that the next step gets."""
        seen = self.normalize(inputs)
        if memory is None:
            memory = np.zeros((*inputs.shape[:-1], self.memory_size), np.float32)
        if not self.recurrence:
            return seen, memory
        return np.concatenate([seen, memory], axis=-1), self.recurrence.advance(seen, memory)

    @property
    def networks(self) -> list[Perceptrons]:
        return [part.network for part in (self.actor, self.recurrence) if part]

    def copy(self) -> "Policy":
        """One that further learning leaves alone."""
        return replace(self, actor=self.actor.copy(), recurrence=self.recurrence and self.recurrence.copy())
