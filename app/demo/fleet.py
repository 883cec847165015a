"""Simulated devices of one plant. Each step is one call of `/act/batch`."""

import time
from dataclasses import dataclass, field
from typing import Any

import gymnasium
import numpy as np

from bumpless.arrays import Floats
from bumpless.client import Client
from bumpless.client.calls import Call, encode
from bumpless.plant import Plant


@dataclass
class SimulatedDevice:
    name: str
    process: gymnasium.Env[Floats, Floats]
    state: Floats
    reward: float | None = None
    answer: dict[str, Any] = field(default_factory=dict)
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
    def __init__(self, plant: Plant, processes: dict[str, gymnasium.Env[Floats, Floats]]) -> None:
        self.plant = plant
        self.devices = [
            SimulatedDevice(name, process, process.reset(seed=seed)[0])
            for seed, (name, process) in enumerate(processes.items())
        ]
        self._clock = round(time.time())

    def step(self, client: Client) -> None:
        requests = [device.request(self.plant, self._clock) for device in self.devices]
        answers = client.send(Call("POST", "/act/batch", encode({"requests": requests})))["decisions"]
        for device, answer in zip(self.devices, answers, strict=True):
            device.follow(self.plant, answer)
        self._clock += self.plant.period_s
