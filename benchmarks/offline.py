"""Direct policies from the logs of a mediocre, noisy controller, on two shipped plants and on Pendulum.

race      trains on them beside d3rlpy's TD3+BC. Each run is a process with one thread, timed from start to end, and two
          run at a time. It needs a quiet machine for about 15 minutes.
ranking   does fitted Q evaluation rank eight controllers, from bad to good, as their true returns do?
"""

import csv
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib.resources import files
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from scipy.stats import spearmanr

from benchmarks import run_parts
from benchmarks.environments import peer_environment
from bumpless.bundle import load_bundle
from bumpless.control.controller import Controller
from bumpless.control.types import Inputs, Mode
from bumpless.plant import parse_plant
from bumpless.trainer.config import Simulator
from bumpless.trainer.evaluation.simulate import Command, Guarded, InMemoryVersion, simulate, steps_of
from bumpless.trainer.offline.experience import Experience
from bumpless.trainer.offline.ope import FittedQ, HeldOutSteps

METHODS, PEER_UPDATES = ("td3", "td3+bc", "bc", "d3rlpy"), 6_000
SEEDS, GAMMA = range(3), 0.95
EPISODES = range(4_000_000, 4_000_020)
ONE_THREAD = {**os.environ, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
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
        f"plant: plant.yaml\nform: direct\nlogs: {{files: log.csv, time: time, device: device}}\nseed: {seed}\n"
    )
    return folder / "train.yaml"


def timed(*command):
    started = time.perf_counter()
    finished = subprocess.run(list(map(str, command)), env=ONE_THREAD, capture_output=True, text=True)
    if finished.returncode:
        raise SystemExit(finished.stderr)
    return time.perf_counter() - started


def learn(method, task, seed, folder, peer_python):
    """The seconds that it took, and the file or folder of the policy."""
    if method == "d3rlpy":
        script, policy = Path(__file__).with_name("peers") / "d3rlpy_td3_bc.py", folder / "policy.pt"
        (action,) = task.plant.action.values()
        arguments = folder / "log.csv", policy, seed, PEER_UPDATES, action.min, action.max
        return timed(peer_python, script, *arguments), policy
    version = method.replace("+", "-")
    options = "--version", version, "--set", f"algo={method}"
    return timed(sys.executable, "-m", "bumpless", "train", folder / "train.yaml", *options), folder / version


def true_return(task, policy):
    """Inside the plant's envelope, but with no monitor, so that the fallback helps nobody."""
    if policy.is_dir():
        driver = Guarded(task.plant, InMemoryVersion.of(task.plant, load_bundle(policy).actor), len(EPISODES))
        return simulate(Simulator(env=task.env), EPISODES, driver).returns.mean()
    network = torch.jit.load(policy)
    return operate(task, EPISODES, lambda state: network(torch.tensor(state).float()).numpy(), 0).returns.mean()


def race():
    python = peer_environment("d3rlpy", "torch==2.13.0", "d3rlpy") / "python"
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(2) as pool:
        folders = {each: Path(scratch, *map(str, each)) for each in product(TASKS, SEEDS)}
        for (name, seed), folder in folders.items():
            write_logs(TASKS[name], seed, folder)
        runs = {
            (name, seed, method): pool.submit(learn, method, TASKS[name], seed, folder, python)
            for (name, seed), folder in folders.items()
            for method in METHODS
        }
        results = {key: run.result() for key, run in runs.items()}

        print("| Plant | Method | Return, for each seed | Mean | Median seconds |\n|---|---|---|---|---|")
        for name, task in TASKS.items():
            for label, noise in (("the logged controller", {}), ("the same, without its noise", {"noise": 0})):
                print(f"| {name} | {label} | | {operate(task, EPISODES, **noise).returns.mean():.1f} | |")
            for method in METHODS:
                seconds, policies = zip(*(results[name, seed, method] for seed in SEEDS), strict=True)
                returns = [true_return(task, policy) for policy in policies]
                each = ", ".join(f"{value:.1f}" for value in returns)
                print(f"| {name} | {method} | {each} | {np.mean(returns):.1f} | {np.median(seconds):.1f} |")


def heating(bias, gain):
    return lambda state: bias + gain * (state[:, 1] - state[:, 0])


def pressure(base, slope):
    return lambda state: base + slope * state[:, 0]


def swinging(push, grip):
    def rule(state):
        cos, sin, speed = state.T
        return np.where(cos > 0.85, -grip * (6 * sin + speed), -push * np.sign((speed**2 / 30 + cos - 1) * speed))

    return rule


RULES = {
    "heater": [heating(*each) for each in ((0, 0), (90, 0), (40, 0), (10, 2), (35, 2), (35, 4), (40, 8), (40, 20))],
    "setpoint": [
        pressure(*each)
        for each in ((3, 0), (8, 0), (4.5, 0), (6.5, 0), (4.2, 0.032), (3.2, 0.032), (2.2, 0.032), (2.3, 0.04))
    ],
    "pendulum": [
        swinging(*each) for each in ((-1, 0), (0, 0), (0.8, 0), (0.2, 1), (0.4, 1), (0.8, 1), (1.2, 2), (2, 2))
    ],
}


@dataclass
class RuleActor:
    rule: object
    memory_size = 0

    def act(self, state, previous, missing, memory):
        return self.rule(state)[:, None], memory


def true_returns(name, episodes):
    task = TASKS[name]
    drivers = (Guarded(task.plant, InMemoryVersion.of(task.plant, RuleActor(rule)), episodes) for rule in RULES[name])
    return [simulate(Simulator(env=task.env), range(episodes), driver).returns.mean() for driver in drivers]


def estimates(name, seed):
    plant = TASKS[name].plant
    experience = Experience.of(steps_of([record(TASKS[name], seed)]), None, 0, np.random.default_rng(seed))
    shadow = HeldOutSteps(experience, plant)
    fitted = FittedQ(shadow.steps, GAMMA)
    return [fitted.value(shadow.of(InMemoryVersion.of(plant, RuleActor(rule)))) for rule in RULES[name]]


def ranking():
    print("| Plant | Rank correlation, for each seed | True rank of the policy that it puts first |\n|---|---|---|")
    for name in RULES:
        truth, guesses = true_returns(name, 20), [estimates(name, seed) for seed in SEEDS]
        correlations = ", ".join(f"{spearmanr(truth, guess).statistic:.2f}" for guess in guesses)
        places = ", ".join(str(sum(each >= truth[np.argmax(guess)] for each in truth)) for guess in guesses)
        print(f"| {name} | {correlations} | {places} |")


if __name__ == "__main__":
    run_parts(__doc__, race, ranking)
