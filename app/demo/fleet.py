"""The simulated devices. Each step of a fleet is one call of `/act/batch`, on a clock of its own."""

import time
from dataclasses import dataclass, field
from typing import Any

import gymnasium
import numpy as np

from bumpless.arrays import Floats
from bumpless.client import Client
from bumpless.client.calls import Call, encode
from bumpless.plant import Plant
from bumpless.simulators.heater import Heater
from bumpless.simulators.setpoint import PressureMain

BOARDS = 120  # enough that the first stage, 5 %, can be judged
MAINS = 8


@dataclass
class SimulatedDevice:
    name: str
    process: gymnasium.Env[Floats, Floats]
    state: Floats
    answer: dict[str, Any] = field(default_factory=dict)
    reward: float | None = None
    dead_sensor: str | None = None

    def request(self, plant: Plant, now: float) -> dict[str, Any]:
        state = dict(zip(plant.signals, self.state.round(3).tolist(), strict=True))
        if self.dead_sensor:
            state[self.dead_sensor] = None
        sent = {"plant": plant.plant, "device": self.name, "state": state, "time": now}
        return sent | ({"applied": self.answer["action"], "reward": self.reward} if self.answer else {})

    def follow(self, plant: Plant, answer: dict[str, Any]) -> None:
        self.answer = answer
        self.state, reward, *_ = self.process.step(np.array([answer["action"][name] for name in plant.actions]))
        self.reward = round(float(reward), 4)


class Fleet:
    def __init__(self, plant: Plant, devices: list[SimulatedDevice]) -> None:
        self.plant, self.devices = plant, devices
        self._clock = float(int(time.time()))

    def step(self, client: Client) -> None:
        requests = [device.request(self.plant, self._clock) for device in self.devices]
        answers = client.send(Call("POST", "/act/batch", encode({"requests": requests})))["decisions"]
        for device, answer in zip(self.devices, answers, strict=True):
            device.follow(self.plant, answer)
        self._clock += self.plant.period_s


def heater_boards(plant: Plant) -> Fleet:
    """Each is worn to its own degree. One seed gives them all the same targets, as if they followed one recipe."""
    makes = np.random.default_rng(0).uniform((19, 0.8), (23, 0.92), (BOARDS, 2))
    boards = [Heater(ambient_c, strength) for ambient_c, strength in makes.tolist()]
    return Fleet(plant, [_started(f"board-{number:03}", board, seed=0) for number, board in enumerate(boards, 1)])


def water_mains(plant: Plant) -> Fleet:
    return Fleet(plant, [_started(f"main-{number}", PressureMain(), seed=number) for number in range(1, MAINS + 1)])


def _started(name: str, process: gymnasium.Env[Floats, Floats], seed: int) -> SimulatedDevice:
    return SimulatedDevice(name, process, process.reset(seed=seed)[0])
