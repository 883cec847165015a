"""A heater board that must follow a changing target: the `tclab` package's model, one step every ten seconds."""

import contextlib
import io
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box
from tclab import TCLabModel

from bumpless.arrays import Floats

PERIOD_S = 10
TARGETS_C = (20.0, 70.0)
TOO_HOT_C = 78.0  # full power settles near 81 degC, so only control keeps the board below this
SENSOR_NOISE_C = 0.043  # as in tclab
COST_PER_DEGREE = 0.1
COST_PER_PERCENT_MOVED = 0.002


class Board(TCLabModel):  # type: ignore[misc]
    """tclab's model with a clock and a noise source of its own, so that many can share a process."""

    def __init__(self, rng: np.random.Generator, ambient_c: float, start_c: float, strength: float) -> None:
        with contextlib.redirect_stdout(io.StringIO()):  # it prints a greeting
            super().__init__(synced=False)
        self.rng = rng
        self.tlast = 0.0
        self.Ta = self._T2 = self._H2 = ambient_c
        self._T1 = self._H1 = start_c
        self._P1: float = self.P1 * strength  # the public setter stops at the hardware's 255

    @property
    def true_temperature(self) -> float:
        return float(self._T1)

    def measurement(self, temperature: float) -> float:
        return float(self.quantize(temperature + self.rng.normal(0, SENSOR_NOISE_C)))


class Heater(gymnasium.Env[Floats, Floats]):
    """Observes temperature and target, and sets the power. An episode starts cold, unless `warm_start`.

    The target jumps at random moments, on average every `hold_s` seconds. `strength` multiplies the heater's output.
    """

    def __init__(
        self, ambient_c: float = 21.0, strength: float = 1.0, hold_s: int = 900, warm_start: bool = False
    ) -> None:
        if not hold_s > 0:
            raise ValueError("`hold_s` must be positive")
        self.ambient_c = ambient_c
        self.strength = strength
        self.hold_s = hold_s
        self.warm_start = warm_start
        self.observation_space = Box(np.array([0, TARGETS_C[0]]), np.array([100, TARGETS_C[1]]), dtype=np.float64)
        self.action_space = Box(0, 100, shape=(1,), dtype=np.float64)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Floats, dict[str, Any]]:
        super().reset(seed=seed)
        start_c = self.np_random.uniform(self.ambient_c, TOO_HOT_C) if self.warm_start else self.ambient_c
        self.board = Board(self.np_random, self.ambient_c, start_c, self.strength)
        self.target = self.np_random.uniform(*TARGETS_C)
        return self._observe(), {}

    def step(self, action: Floats) -> tuple[Floats, float, bool, bool, dict[str, Any]]:
        before = self.board.Q1()
        power = self.board.Q1(float(action[0]))
        self.board.update(self.board.tlast + PERIOD_S)

        temperature = self.board.true_temperature
        cost = COST_PER_DEGREE * abs(temperature - self.target) + COST_PER_PERCENT_MOVED * abs(power - before)
        if self.np_random.random() < PERIOD_S / self.hold_s:
            self.target = self.np_random.uniform(*TARGETS_C)
        return self._observe(), -cost, False, False, {"limit_broken": temperature > TOO_HOT_C}

    def _observe(self) -> Floats:
        return np.array([self.board.T1, self.target])
