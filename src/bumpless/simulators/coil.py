"""An air handler's hot-water coil, which holds the supply air at its target. One step is a minute.

An invented unit, with the usual troubles of a real one: the valve sticks, its effect is late and flattens as it opens,
the boiler and the airflow wander unseen, and the fan is off at night, so that each morning starts from a cold coil.
"""

import math
from collections import deque
from importlib.resources import files
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box

from bumpless.arrays import Floats
from bumpless.plant import PLANT_FILE, Plant, parse_plant

PERIOD_S = 60
DAY = 24 * 60  # times of day are in minutes
FIRST_MINUTE, FAN_STARTS, FAN_STOPS = 5 * 60 + 45, 6 * 60, 18 * 60
FAN_ON, FAN_OFF = 0.0, 1.0  # positions among the plant file's `values`
TARGETS_C = (17.0, 23.0)
RETURN_AIR_C, PLANT_ROOM_C, WATER_C = 21.0, 14.0, 65.0
OUTDOOR_SHARE = 0.6  # of the air that reaches the coil
TRANSFER_UNITS = 0.8  # with the valve open and the usual airflow
SENSOR_LAG_S, STILL_AIR_LAG_S = 30.0, 1800.0
SUPPLY_NOISE_C, OUTDOOR_NOISE_C = 0.05, 0.1
TOO_COLD_C, TOO_HOT_C = 5.0, 35.0
COST_PER_PERCENT_MOVED = 0.02  # against 1 for each degree of error


def shipped_plant() -> Plant:
    return parse_plant((files("bumpless") / "policies" / "coil" / PLANT_FILE).read_bytes())


class Wander:
    """An Ornstein-Uhlenbeck process: noise about zero, of this spread, that takes so many minutes to forget."""

    def __init__(self, rng: np.random.Generator, spread: float, minutes: float) -> None:
        self._rng, self._kept = rng, math.exp(-1 / minutes)
        self._kick = spread * math.sqrt(1 - self._kept**2)
        self._value = spread * rng.standard_normal()

    def step(self) -> float:
        self._value = self._kept * self._value + self._kick * self._rng.standard_normal()
        return self._value


class Coil(gymnasium.Env[Floats, Floats]):
    """Observes supply air, target, outdoor air and fan, and sets the valve. It starts just before the fan does.

    `gain` multiplies the coil's heat transfer, `lag_s` is its time constant and `delay_s` the dead time. The valve
    stays put until it is asked to be `stiction` percent away. The target jumps on average every `hold_s` seconds.
    """

    def __init__(
        self,
        gain: float = 1.0,
        lag_s: float = 180.0,
        delay_s: float = 120.0,
        stiction: float = 1.5,
        hold_s: int = 7200,
    ) -> None:
        if not (min(gain, lag_s, hold_s) > 0 and min(delay_s, stiction) >= 0):
            raise ValueError("`gain`, `lag_s` and `hold_s` must be positive, and `delay_s` and `stiction` not negative")
        self.gain, self.lag_s, self.delay_s, self.stiction, self.hold_s = gain, lag_s, delay_s, stiction, hold_s
        self.observation_space = Box(np.array([0, 15, -30, 0]), np.array([50, 25, 45, 1]), dtype=np.float64)
        self.action_space = Box(0, 100, shape=(1,), dtype=np.float64)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Floats, dict[str, Any]]:
        super().reset(seed=seed)
        rng = self.np_random
        self.minute = FIRST_MINUTE
        self.command = self.stem = 0.0
        self.in_transit = deque([0.0] * (int(self.delay_s // PERIOD_S) + 2))  # the stem's positions, newest first
        self.coil_c = self.supply_c = PLANT_ROOM_C
        self.target = rng.uniform(*TARGETS_C)
        self.season_c = rng.uniform(-8, 4)
        self.weather, self.gusts = Wander(rng, 2.0, 600), Wander(rng, 0.5, 20)
        self.boiler, self.airflow = Wander(rng, 2.5, 45), Wander(rng, 0.08, 90)
        self.outdoor_c = self._next_outdoor()
        return self._observe(), {}

    def step(self, action: Floats) -> tuple[Floats, float, bool, bool, dict[str, Any]]:
        before, self.command = self.command, min(max(float(action[0]), 0.0), 100.0)
        running = self._fan_runs()
        self._heat(self._opening(), running)
        cost = abs(self.supply_c - self.target) + COST_PER_PERCENT_MOVED * abs(self.command - before)
        broken = running and not TOO_COLD_C <= self.supply_c <= TOO_HOT_C

        self.minute += 1
        self.outdoor_c = self._next_outdoor()
        if self.np_random.random() < PERIOD_S / self.hold_s:
            self.target = self.np_random.uniform(*TARGETS_C)
        return self._observe(), -cost if running else 0.0, False, False, {"limit_broken": broken}

    def _opening(self) -> float:
        """What the coil feels of the valve now, from 0 to 1."""
        gap = self.command - self.stem
        if self.command in (0, 100):  # the actuator drives hard against its stops
            self.stem = self.command
        elif abs(gap) > self.stiction:  # it breaks free, and sliding friction stops it short
            self.stem = self.command - math.copysign(self.stiction / 2, gap)
        self.in_transit.pop()
        self.in_transit.appendleft(self.stem)
        late = self.delay_s % PERIOD_S / PERIOD_S
        return ((1 - late) * self.in_transit[-2] + late * self.in_transit[-1]) / 100

    def _heat(self, opening: float, running: bool) -> None:
        water_c, airflow = WATER_C + self.boiler.step(), math.exp(self.airflow.step())
        entering_c = OUTDOOR_SHARE * self.outdoor_c + (1 - OUTDOOR_SHARE) * RETURN_AIR_C if running else PLANT_ROOM_C
        effectiveness = 1 - math.exp(-self.gain * TRANSFER_UNITS * opening / airflow)
        settles_c = entering_c + effectiveness * (water_c - entering_c)
        earlier_c = self.coil_c
        self.coil_c = _approach(self.coil_c, settles_c, self.lag_s if running else STILL_AIR_LAG_S)
        self.supply_c = _approach(self.supply_c, (earlier_c + self.coil_c) / 2, SENSOR_LAG_S)

    def _fan_runs(self) -> bool:
        return FAN_STARTS <= self.minute % DAY < FAN_STOPS

    def _next_outdoor(self) -> float:
        daily_c = 4 * math.cos(2 * math.pi * (self.minute - 15 * 60) / DAY)  # warmest at three
        return self.season_c + daily_c + self.weather.step() + self.gusts.step()

    def _observe(self) -> Floats:
        supply = self.supply_c + SUPPLY_NOISE_C * self.np_random.standard_normal()
        outdoor = self.outdoor_c + OUTDOOR_NOISE_C * self.np_random.standard_normal()
        fan = FAN_ON if self._fan_runs() else FAN_OFF
        return np.array([min(max(supply, 0), 50), self.target, min(max(outdoor, -30), 45), fan])


def _approach(value: float, goal: float, lag_s: float) -> float:
    return goal + (value - goal) * math.exp(-PERIOD_S / lag_s)
