"""Exploration that is correlated in time, for prizes that take a sustained push."""

from dataclasses import dataclass

import numpy as np

from bumpless.arrays import Floats

HELD_SHARE = 0.5  # of the stretches. In the others every action's noise is white


@dataclass
class NoiseHold:
    """Keeps one action's noise where it is for a stretch of steps, as a bump test does. Its spread stays the same.

    Lengths are log-uniform, as in temporally extended exploration (Dabney and others, 2021), so no time scale is
    assumed. One action at a time, since pink noise on all of them throws a body with many joints on its back.
    """

    steps_left: int = 0
    action: int | None = None
    level: float = 0.0

    def apply(self, noise: Floats, longest: int, rng: np.random.Generator) -> Floats:
        """Changes this step's fresh `noise` in place."""
        if longest == 1:
            return noise
        if not self.steps_left:
            self.steps_left = round(longest ** rng.random())
            self.action = int(rng.integers(len(noise))) if rng.random() < HELD_SHARE else None
            self.level = float(noise[self.action or 0])
        self.steps_left -= 1
        if self.action is not None:
            noise[self.action] = self.level
        return noise
