"""An actor with all that stands between it and engineering units."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from bumpless.arrays import Flags, Floats, Floats32
from bumpless.plant import Plant
from bumpless.trainer.config import TrainConfig
from bumpless.trainer.networks import Actor
from bumpless.trainer.scaling import ActionScale, Normalization


@dataclass(frozen=True)
class Layout:
    """Which of a bundle's inputs the policy takes, and how wide each is. The actor sees them end to end."""

    widths: dict[str, int]

    @classmethod
    def of(cls, plant: Plant, config: TrainConfig) -> "Layout":
        widths = {"state": len(plant.signals)}
        # Under a rate limit, what an action does depends on the last one.
        rate_limited = any(action.max_step for action in plant.action.values())
        if rate_limited if config.previous is None else config.previous:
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
    memory_size: ClassVar[int] = 0

    def act(self, state: Floats, previous: Floats, missing: Flags | None, memory: Floats32) -> tuple[Floats, Floats32]:
        """As a bundle's graph does, so that the decision code can run it."""
        return self.propose(self.layout.join(state, previous, missing)), memory

    def propose(self, inputs: Floats) -> Floats:
        return self.scale.to_plant(self.actor.act(self.normalize(inputs)))
