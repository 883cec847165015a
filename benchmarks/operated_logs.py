"""Logs of a mediocre, noisy controller on each shipped plant and on Pendulum."""

import csv
from importlib.resources import files
from typing import NamedTuple

import numpy as np

from bumpless.control.controller import Controller
from bumpless.control.types import Inputs, Mode
from bumpless.plant import parse_plant
from bumpless.trainer.config import Simulator
from bumpless.trainer.evaluation.simulate import Command, simulate, steps_of

PENDULUM = """
plant: pendulum
period_s: 0.05
state: {cos: {min: -1, max: 1}, sin: {min: -1, max: 1}, speed: {min: -8, max: 8}}
action: {torque: {min: -2, max: 2, safe: 0}}
fallback: {torque: {constant: 0}}
"""


def sluggish_heating(state):
    """Proportional alone, and weak."""
    temperature, target = state.T
    return 35 + 4 * (target - temperature)


def generous_pressure(state):
    """Straight in the demand, with a wide reserve, and blind to the pipe's risk."""
    return 3.2 + 0.032 * state[:, 0]


def feeble_swing(state):
    """Pumps energy in gently, and catches the pendulum with too little gain to be sure of holding it."""
    cos, sin, speed = state.T
    energy = speed**2 / 30 + cos - 1
    return np.where(cos > 0.85, -6 * sin - 1 * speed, -0.8 * np.sign(energy * speed))


class Task(NamedTuple):
    env: str
    plant_text: str
    rule: object
    episodes: int  # that make about 20,000 steps

    @property
    def plant(self):
        return parse_plant(self.plant_text, self.env)


def shipped(name):
    return (files("bumpless") / "policies" / name / "plant.yaml").read_text()


TASKS = {
    "heater": Task("tclab-heater", shipped("heater"), sluggish_heating, 56),
    "setpoint": Task("example-setpoint-control", shipped("setpoint"), generous_pressure, 120),
    "pendulum": Task("Pendulum-v1", PENDULUM, feeble_swing, 100),
}
NOISE = 0.3  # of half an action's range


class Ruled:
    """A driver: any function from states to one action, with noise, inside the plant's envelope."""

    def __init__(self, plant, rule, devices, noise=0.0, seed=0):
        self.rule, self.rng = rule, np.random.default_rng(seed)
        (action,) = plant.action.values()
        self.noise = noise * (action.max - action.min) / 2
        self.controller = Controller(plant)
        self.memory = self.controller.fresh_memory(devices)

    def __call__(self, readings):
        wanted = self.rng.normal(np.reshape(self.rule(readings), (-1, 1)), self.noise)
        inputs = Inputs(readings, mode=np.full(len(readings), Mode.MANUAL, np.int8), manual=wanted)
        decisions, self.memory = self.controller.decide(inputs, self.memory)
        return Command(decisions.action, decisions.source)


def operate(task, seeds, rule=None, noise=NOISE):
    driver = Ruled(task.plant, rule or task.rule, len(seeds), noise, seeds[0])
    return simulate(Simulator(env=task.env), seeds, driver)


def record(task, seed):
    return operate(task, range(1_000 * seed, 1_000 * seed + task.episodes))


def logged_steps(task, seed):
    return steps_of([record(task, seed)])


def write_logs(task, seed, folder):
    """Writes log.csv, plant.yaml and train.yaml, as a user would have them."""
    folder.mkdir(parents=True, exist_ok=True)
    plant, trace = task.plant, record(task, seed)
    with (folder / "log.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["time", "device", *plant.signals, *plant.actions, "reward"])
        for device, step in np.argwhere(trace.running.T):
            at = step, device
            table.writerow(
                [round(step * plant.period_s, 6), device, *trace.state[at], *trace.action[at], trace.reward[at]]
            )
    (folder / "plant.yaml").write_text(task.plant_text)
    (folder / "train.yaml").write_text(
        f"plant: plant.yaml\nlogs: {{files: log.csv, time: time, device: device}}\nseed: {seed}\n"
    )
    return folder / "train.yaml"
