"""Exploration noise that is correlated in time, for what jitter never finds."""

import numpy as np
from scipy.special import erf

from bumpless.arrays import Floats
from bumpless.trainer.checkpoint import State
from bumpless.trainer.config import TrainConfig

HELD_SHARE = 0.5  # of the stretches
# Pink noise (Eberhard and others, 2023) as a sum of first-order lags, with time constants of so many steps.
PINK_POLES = np.exp(-1 / np.array([[0.5], [4], [32]]))


class ExplorationNoise:
    """White, unless the config makes it pink or lets it be held. Neither changes its spread.

    A hold keeps one action's noise where it is for a stretch of steps, as a bump test does. Lengths are log-uniform, so
    no time scale is assumed. Pink noise sways all actions at once, which throws a body with many joints on its back:
    it suits tasks that then start again.
    """

    def __init__(self, actions: int, config: TrainConfig, rng: np.random.Generator) -> None:
        self._actions, self._longest, self._rng = actions, config.noise_hold or 1, rng
        self._lags = rng.standard_normal((len(PINK_POLES), actions)) if config.pink_noise else None
        self._steps_left = 0
        self._held: tuple[int, float] | None = None  # an action, and its noise

    def normal(self) -> Floats:
        """The next step's, with a standard deviation of 1."""
        noise = self._rng.standard_normal(self._actions) if self._lags is None else self._pink(self._lags)
        if self._longest > 1:
            self._hold(noise)
        return noise

    def uniform(self) -> Floats:
        """The same, spread evenly over -1..1."""
        if self._lags is None and self._longest == 1:
            return self._rng.uniform(-1, 1, self._actions)
        return np.asarray(erf(self.normal() / 2**0.5))

    def state(self) -> State:
        return {"lags": self._lags, "steps_left": self._steps_left, "held": self._held}

    def restore(self, state: State) -> None:
        self._lags, self._steps_left, self._held = state["lags"], state["steps_left"], state["held"]

    def _pink(self, lags: Floats) -> Floats:
        self._lags = PINK_POLES * lags + np.sqrt(1 - PINK_POLES**2) * self._rng.standard_normal(lags.shape)
        return np.asarray(self._lags.sum(axis=0) / len(lags) ** 0.5)

    def _hold(self, noise: Floats) -> None:
        if not self._steps_left:
            self._steps_left, action = round(self._longest ** self._rng.random()), int(self._rng.integers(len(noise)))
            self._held = (action, float(noise[action])) if self._rng.random() < HELD_SHARE else None
        self._steps_left -= 1
        if self._held:
            action, level = self._held
            noise[action] = level
