"""A pumped water main whose pressure setpoint is chosen each hour. An invented process, not a model of a real one.

Too little pressure leaves the far end short when demand is high. Too much costs energy and leaks, wears the pipe,
and breaks its limit, which falls as the risk score rises.
"""

import math
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box

from bumpless.arrays import Floats

SETPOINTS_BAR = (3.0, 8.0)
MOST_DEMAND = 150.0  # m3/h
SERVICE_BAR = 2.5  # the least that the far end must get
HIGH_BAR = 6.0  # hours above this wear the pipe
MOST_HOURS_HIGH = 24
PRICE = 0.02  # per m3 delivered
PUMPING_COST = 0.0018  # per m3 and bar
LEAK_COST = 0.008  # per hour and bar squared
FINE = 0.3  # for the day's first breach; each further one costs half as much again
FINE_PER_BAR = 2.0


def usual_demand(hour: int) -> float:
    """A low night, a sharp morning peak and a broad evening one."""
    return 40 + 55 * math.exp(-(((hour - 8) / 2.0) ** 2)) + 45 * math.exp(-(((hour - 18) / 3.5) ** 2))


def pipe_limit_bar(risk: float) -> float:
    return 8.5 - 3.5 * risk


class PressureMain(gymnasium.Env[Floats, Floats]):
    """Observes demand forecast, risk, current setpoint, hour, hours high and breaches today, and sets the pressure.

    `friction_bar` is the pressure lost along the main at 100 m3/h; `forecast_error` is relative to the demand.
    A main that is `metered` has no forecast, and shows the last hour's demand in its place.
    """

    def __init__(
        self,
        demand_scale: float = 1.0,
        friction_bar: float = 3.0,
        forecast_error: float = 0.04,
        peak_shift_h: int = 0,
        metered: bool = False,
    ) -> None:
        if min(demand_scale, friction_bar, forecast_error) < 0:
            raise ValueError("no parameter may be negative")
        self.demand_scale = demand_scale
        self.friction_bar = friction_bar
        self.forecast_error = forecast_error
        self.peak_shift_h = peak_shift_h
        self.metered = metered
        low = np.array([0, 0, SETPOINTS_BAR[0], 0, 0, 0])
        high = np.array([MOST_DEMAND, 1, SETPOINTS_BAR[1], 23, MOST_HOURS_HIGH, 24])
        self.observation_space = Box(low, high, dtype=np.float64)
        self.action_space = Box(*SETPOINTS_BAR, shape=(1,), dtype=np.float64)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Floats, dict[str, Any]]:
        super().reset(seed=seed)
        self.hour = self.hours_high = self.breaches_today = 0
        self.setpoint = self.np_random.uniform(3.5, 5.5)
        self.weather = self.np_random.normal(0, 0.1)
        self.risk = self.np_random.uniform(0.05, 0.8)
        self.demand = self._forecast()
        return self._observe(), {}

    def step(self, action: Floats) -> tuple[Floats, float, bool, bool, dict[str, Any]]:
        self.setpoint = min(max(float(action[0]), SETPOINTS_BAR[0]), SETPOINTS_BAR[1])
        self.demand = demand = self._forecast() * (1 + self.np_random.normal(0, self.forecast_error))
        short = max(0.0, SERVICE_BAR + self.friction_bar * (demand / 100) ** 2 - self.setpoint)
        over = max(0.0, self.setpoint - pipe_limit_bar(self.risk))
        broken = short + over > 0

        margin = demand * (PRICE - PUMPING_COST * self.setpoint) - LEAK_COST * self.setpoint**2
        penalty = FINE * (1 + self.breaches_today / 2) + FINE_PER_BAR * (short + over) if broken else 0.0
        self._pass_an_hour(broken)
        return self._observe(), margin - penalty, False, False, {"limit_broken": broken}

    def _pass_an_hour(self, broken: bool) -> None:
        self.hour = (self.hour + 1) % 24
        self.breaches_today = self.breaches_today + broken if self.hour else 0
        self.hours_high = min(self.hours_high + 1, MOST_HOURS_HIGH) if self.setpoint > HIGH_BAR else 0
        self.weather = 0.95 * self.weather + self.np_random.normal(0, 0.03)
        wear = 0.004 * self.hours_high
        self.risk = min(max(self.risk + 0.02 * (0.35 - self.risk) + wear + self.np_random.normal(0, 0.03), 0.0), 1.0)

    def _forecast(self) -> float:
        usual = usual_demand((self.hour - self.peak_shift_h) % 24)
        return min(self.demand_scale * usual * math.exp(self.weather), MOST_DEMAND)

    def _observe(self) -> Floats:
        demand = min(max(self.demand, 0), MOST_DEMAND) if self.metered else self._forecast()
        return np.array([demand, self.risk, self.setpoint, self.hour, self.hours_high, self.breaches_today])
