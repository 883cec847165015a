"""Closed loops in which a sensor freezes or an actuator seizes, through the service's decision code."""

from dataclasses import dataclass
from importlib.resources import files
from typing import NamedTuple

import numpy as np

from bumpless.control.controller import Controller
from bumpless.control.types import Inputs, Source
from bumpless.plant import load_plant
from bumpless.trainer.config import load_config
from bumpless.trainer.envs.factory import Environment
from bumpless.trainer.evaluation.normal import normal_operation, with_response_check
from bumpless.trainer.evaluation.simulate import InMemoryVersion
from bumpless.trainer.policy.features import fit_monitor

FRESH = 9_000_000


def shipped(name):
    """The plant and its simulator. No `frozen` is declared, so that only the monitor can notice."""
    folder = files("bumpless.policies") / name
    plant = load_plant(folder / "plant.yaml").model_dump(by_alias=True, exclude_unset=True)
    for signal in plant["state"].values():
        signal.pop("frozen", None)
    return type(load_plant(folder / "plant.yaml")).model_validate(plant), load_config(folder / "train.yaml").eval_env


@dataclass
class NoCorrection:
    max_correction: list
    memory_size = 0

    def act(self, state, previous, missing, memory, fallback):
        return fallback, memory


def watched(plant, simulator, episode_steps, actor=None):
    """A version with the monitor that training gives, and its drift reference. By default it acts as the fallback."""
    actor = actor or NoCorrection([(each.max - each.min) / 5 for each in plant.action.values()])
    traces = normal_operation(simulator, plant, InMemoryVersion.of(plant, actor), episode_steps)
    monitor = fit_monitor(plant, [episode for trace in traces for episode in trace.episodes()])
    monitor, reference = with_response_check(plant, monitor, traces)
    return InMemoryVersion.of(plant, actor, monitor), reference


class Run(NamedTuple):
    """By step, then device."""

    unresponsive: np.ndarray
    fell_back: np.ndarray  # while the unit ran
    active: np.ndarray
    astray: np.ndarray  # how far the action was from where it stood as the fault began, as a share of its range
    reasons: set


def run(plant, simulator, version, devices, steps, fault=None, during=range(0), signal=0, applied=None):
    """`fault` is "frozen" or "seized". `applied` is "echo", of the action sent, or "true"."""
    controller = Controller(plant, version)
    memory, span = controller.fresh_memory(devices), np.array([each.max - each.min for each in plant.action.values()])
    envs = [Environment(simulator.model_copy(update={"episode_steps": steps})) for _ in range(devices)]
    state = np.array([env.reset(FRESH + device) for device, env in enumerate(envs)])
    sent = position = np.tile([float(each.safe) for each in plant.action.values()], (devices, 1))
    rows, reasons = [], set()
    for step in range(steps):
        if step <= during.start:
            last_reading, last_position = state[:, signal].copy(), position
        if fault == "frozen" and step in during:
            state[:, signal] = last_reading
        told = {"echo": sent, "true": position, None: None}[applied]
        decisions, memory = controller.decide(Inputs(state, applied=told), memory)
        sent = decisions.action
        position = last_position if fault == "seized" and step in during else sent
        state = np.array([env.step(action)[0] for env, action in zip(envs, position, strict=True)])

        active, lost = ~decisions.reasons.any_of("idle"), decisions.reasons.any_of("no_response")
        astray = (np.abs(sent - last_position) / span).max(axis=1)
        rows.append((lost, active & (decisions.source != Source.POLICY), active, astray))
        if lost.any():
            reasons.update(*decisions.reasons.lists())
    return Run(*map(np.array, zip(*rows, strict=True)), reasons)


def steps_until(flags):
    """For each device, or infinity."""
    return np.where(flags.any(axis=0), flags.argmax(axis=0), np.inf)
