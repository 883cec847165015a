"""An actor with all that stands between it and engineering units."""

from dataclasses import dataclass, replace

import numpy as np

from bumpless.arrays import Flags, Floats, Floats32
from bumpless.trainer.layout import Layout
from bumpless.trainer.networks import Actor, Perceptrons
from bumpless.trainer.recurrence import Recurrence
from bumpless.trainer.scaling import ActionScale, Normalization


@dataclass(frozen=True)
class Policy:
    layout: Layout
    normalize: Normalization
    actor: Actor
    scale: ActionScale
    recurrence: Recurrence | None = None

    @property
    def memory_size(self) -> int:
        """The features' memory comes first, then the recurrent cells."""
        return self.layout.memory_size + self._cells

    @property
    def _cells(self) -> int:
        return self.recurrence.size if self.recurrence else 0

    def act(self, state: Floats, previous: Floats, missing: Flags | None, memory: Floats32) -> tuple[Floats, Floats32]:
        """As a bundle's graph does, so that the decision code can run it."""
        kept = self.layout.memory_size
        inputs, history = self.layout.read(state, previous, missing, memory[:, :kept])
        seen, cells = self.perceive(inputs, memory[:, kept:])
        return self.scale.to_plant(self.actor.act(seen)), np.hstack([history, cells]) if kept else cells

    def propose(self, inputs: Floats) -> Floats:
        """For a device with no history."""
        return self.scale.to_plant(self.actor.act(self.perceive(inputs)[0]))

    def perceive(self, inputs: Floats, memory: Floats32 | None = None) -> tuple[Floats32, Floats32]:
        """What the networks are given, and the recurrent cells that the next step gets."""
        seen = self.normalize(inputs)
        if memory is None:
            memory = np.zeros((*inputs.shape[:-1], self._cells), np.float32)
        if not self.recurrence:
            return seen, memory
        recollection, memory = self.recurrence.advance(seen, memory)
        return np.concatenate([seen, recollection], axis=-1), memory

    @property
    def networks(self) -> list[Perceptrons]:
        return [part.network for part in (self.actor, self.recurrence) if part]

    def copy(self) -> "Policy":
        """One that further learning leaves alone."""
        return replace(self, actor=self.actor.copy(), recurrence=self.recurrence and self.recurrence.copy())
