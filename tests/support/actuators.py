"""A valve with the flaws of real ones, and callers that keep no exact time."""

from dataclasses import dataclass

import numpy as np


@dataclass
class Valve:
    """From 0 to 100. Offset, noise and rounding together stay inside the default tolerance of 2."""

    rng: np.random.Generator
    position: float
    offset: float
    noise: float
    digits: int
    stiction: float
    lag_periods: float

    @classmethod
    def drawn(cls, rng, position):
        offset, noise, digits = rng.uniform(-1, 1), rng.choice([0, 0.4]), rng.choice([0, 1, 9])
        return cls(rng, position, offset, noise, digits, rng.choice([0, 0.8]), rng.choice([0.01, 0.3, 1]))

    def reading(self):
        return round(float(self.position + self.offset + self.noise * self.rng.uniform(-1, 1)), int(self.digits))

    def follow(self, action, periods):
        if abs(action - self.position) > self.stiction:
            self.position += (action - self.position) * -np.expm1(-periods / self.lag_periods)


def call_intervals(rng, period_s, periods, quickest=0.1):
    """At one rate, from quick to slow, with a fifth of jitter. A slow caller moves no further for each call."""
    rate = rng.choice([quickest, 0.5, 1, 1, 1.7])
    return period_s * rate * rng.uniform(0.8, 1.2, int(periods / min(rate, 1)))
