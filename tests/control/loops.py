"""A valve on a first-order process, with the decision function closing the loop."""

from math import nan
from types import SimpleNamespace

import numpy as np

from bumpless.control.controller import Controller
from bumpless.control.types import MODES, SOURCES, Inputs
from bumpless.plant import Plant

PERIOD_S = 10
PI = {"pid": {"measure": "level", "target": "target", "kp": 1, "ki": 0.02, "bias": 25}}


def tank(fallback=PI, level=None, valve=None, **keys):
    return Plant.model_validate(
        {
            "plant": "tank",
            "period_s": PERIOD_S,
            "state": {
                "level": {"min": -50, "max": 150, **(level or {})},
                "target": {"min": 0, "max": 100},
                "pump": {"values": ["off", "on"]},
            },
            "action": {"valve": {"min": 0, "max": 100, "max_step": 10, "safe": 0, **(valve or {})}},
            "fallback": {"valve": fallback},
            **keys,
        }
    )


def _version(name, **actor):
    return SimpleNamespace(
        version=name,
        plant="tank",
        signals=("level", "target"),
        actions=("valve",),
        categories={},
        actor=SimpleNamespace(**actor),
        monitor=None,
    )


def direct(action, name="direct"):
    """`action` is a number, or a function of the error."""

    def act(state, previous, missing, memory):
        error = state[:, 1:] - state[:, :1]
        return action(error) if callable(action) else np.full_like(error, action), memory + 1

    return _version(name, memory_size=1, act=act)


def correcting(correction, size=20, name="correcting"):
    """`correction` is a number, or a function of the error and the base."""

    def act(state, previous, missing, memory, base):
        return base + (correction(state[:, 1:] - state[:, :1], base) if callable(correction) else correction), memory

    return _version(name, memory_size=0, max_correction=[size], act=act)


class Loop:
    """The level settles at the valve's position less the `load`. With `lag=0` it never moves, and the loop is open."""

    def __init__(self, plant, version=None, level=50.0, lag=0.2):
        self.controller = Controller(plant, version)
        self.memory = self.controller.fresh_memory()
        self.level, self.lag, self.load, self.attended = level, lag, 0.0, False

    def step(
        self, target=50, pump=1, reading=None, mode="auto", elapsed_s=PERIOD_S, local=False, excitation=None, **sent
    ):
        inputs = Inputs(
            np.array([[self.level if reading is None else reading, target, pump]], float),
            elapsed_s=np.array([elapsed_s], float),
            mode=None if mode == "auto" else np.array([MODES.index(mode)], np.int8),
            local=np.array([True]) if local else None,
            excitation=excitation,
            attended=self.attended,
            **{name: np.array([[value]], float) for name, value in sent.items()},
        )
        decisions, self.memory = self.controller.decide(inputs, self.memory)
        self.action, self.source = float(decisions.action[0, 0]), SOURCES[decisions.source[0]]
        self.reasons, self.decisions = decisions.reasons.lists()[0], decisions
        self.base = nan if decisions.base is None else float(decisions.base[0, 0])
        self.level += self.lag * min(elapsed_s / PERIOD_S, 1) * (self.action - self.load - self.level)
        return self.action

    def run(self, steps, **arguments):
        return [self.step(**arguments) for _ in range(steps)]
