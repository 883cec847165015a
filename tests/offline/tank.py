"""A plant that is quick to learn, and its logs."""

import csv
import json
from pathlib import Path

import gymnasium
import numpy as np
from click.testing import CliRunner
from gymnasium.spaces import Box

from bumpless.cli import main
from bumpless.plant import parse_plant

PLANT_TEXT = """
plant: tank
period_s: 1
state: {level: {min: 0, max: 200}, target: {min: 20, max: 60}}
action: {valve: {min: 0, max: 100, safe: 0}}
fallback: {valve: {constant: 40}}
"""
PLANT = parse_plant(PLANT_TEXT)
TRACKING = {"tracking": {"level": {"target": "target"}}}
QUICK = {"steps": 60, "hidden_sizes": [16], "batch_size": 32, "eval_episodes": 2, "episode_steps": 6}


class Tank(gymnasium.Env):
    """The level settles at `strength` times the valve. The sensor closes `sensing` of its gap to it on each step."""

    observation_space = Box(np.array([0, 20]), np.array([200, 60]), dtype=np.float64)
    action_space = Box(0, 100, (1,), dtype=np.float64)

    def __init__(self, strength=1.0, sensing=1.0):
        self.strength, self.sensing = strength, sensing

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level, self.target = self.np_random.uniform(20, 60, 2)
        self.reading = self.level
        return np.array([self.reading, self.target]), {}

    def step(self, action):
        self.level += 0.2 * (self.strength * action[0] - self.level) + self.np_random.normal(0, 0.1)
        self.reading += self.sensing * (self.level - self.reading)
        reward = -abs(self.reading - self.target)
        if self.np_random.random() < 0.03:
            self.target = self.np_random.uniform(20, 60)
        return np.array([max(self.reading, 0), self.target]), reward, False, False, {}


gymnasium.register("Tank-v0", Tank, max_episode_steps=30)


def wandering(state, rng):
    return rng.uniform(10, 80)


def write_log(controller=wandering, steps=300, name="log.csv", noted=None, **arguments):
    """`noted` gives what is written down as the action."""
    tank, rng = Tank(**arguments), np.random.default_rng(0)
    state, _ = tank.reset(seed=0)
    with Path(name).open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["time", "level", "target", "valve", "reward"])
        for step in range(steps + 1):
            valve = float(np.clip(controller(state, rng), 0, 100))
            after, reward, *_ = tank.step([valve])
            table.writerow([step, *state, noted(state, rng) if noted else valve, reward])
            state = after


def run(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def train(*options, **settings):
    """In the working folder, from log.csv."""
    if not Path("plant.yaml").exists():
        Path("plant.yaml").write_text(PLANT_TEXT)
    keys = {"plant": "plant.yaml", "logs": "log.csv", **QUICK, **settings}
    Path("train.yaml").write_text(json.dumps({key: value for key, value in keys.items() if value is not None}))
    return run("train", "train.yaml", *options)
