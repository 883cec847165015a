"""Seeded control loops of many kinds, and the logs that a historian would keep of them under their PI."""

import math
import re
import shlex
from collections import deque
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium.spaces import Box

KINDS = (
    "plain",
    "integrating",
    "reverse",
    "nonlinear",
    "delayed",
    "hidden",
    "sticky",
    "inverse",
    "steady",  # its target never moves, so its logs show only the controller
    "coarse",  # likewise, and the controller runs five times between rows
)
PERIOD_S = 10
SIGNALS = ("reading", "setpoint", "ambient")
PAIR = """
plant: pair
period_s: 1
state:
  a: {min: -30, max: 30}
  b: {min: -30, max: 30}
  a_target: {min: -5, max: 5, role: target}
  b_target: {min: -5, max: 5, role: target}
  load: {min: -200, max: 200, role: disturbance}
action: {u: {min: -50, max: 50, safe: 0}, v: {min: -50, max: 50, safe: 0}}
fallback:
  u: {pid: {measure: a, target: a_target, kp: 1, ki: 0.15}}
  v: {pid: {measure: b, target: b_target, kp: -0.5, ki: -0.05}}
reward: {tracking: {a: {target: a_target}, b: {target: b_target}}}
"""


class Loop(gymnasium.Env):
    """A valve, dead time and two lags, with a measured and a hidden load. `number` settles its kind and its figures."""

    action_space = Box(0, 100, (1,), dtype=np.float64)

    def __init__(self, number=0, signals=SIGNALS):
        rng, kind = np.random.default_rng([number, 14]), KINDS[number % len(KINDS)]
        self.kind, self._shown = kind, [SIGNALS.index(name) for name in signals]
        self.observation_space = Box(-np.inf, np.inf, (len(signals),), dtype=np.float64)
        self.lag, self.second_lag = math.exp(rng.uniform(1.2, 3.4)), rng.uniform(0.2, 2.5)
        self.delay = int(rng.integers(12, 30) if kind == "delayed" else rng.integers(0, 5))
        self.gain = math.exp(rng.uniform(-1, 0.7)) * (-1 if kind == "reverse" or rng.random() < 0.15 else 1)
        self.curve = rng.choice([-1, 1]) * rng.uniform(2, 3.5) if kind == "nonlinear" else 0
        self.band = rng.uniform(1, 3) if kind == "sticky" else 0
        self.lead = 0
        if kind == "inverse":
            self.second_lag, self.lead = rng.uniform(2, 3), -rng.uniform(0.5, 1.5)
        self.substeps = 5 if kind == "coarse" else 1
        if kind == "coarse":
            self.lag, self.second_lag, self.delay = rng.uniform(0.3, 1), 0.1, 0
        self.noise = abs(self.gain) * rng.uniform(0.02, 0.15)
        self.hidden = rng.uniform(5, 8) if kind in ("hidden", "steady", "coarse") else rng.uniform(0.5, 3)
        self.measured = rng.uniform(0, 5)
        self.hold = math.inf if kind in ("steady", "coarse") else rng.uniform(150, 400)
        # Skogestad's rules, as timidly as loops are usually tuned.
        dead = self.delay + 0.5 / self.substeps + self.second_lag * (0.5 - min(self.lead, 0))
        closed = dead + rng.uniform(1.5, 4) * max(dead, 1.5 / self.substeps)
        self.kp = self.lag / (self.gain * closed)
        self.ki = self.kp / (4 * closed if kind == "integrating" else min(self.lag, 4 * closed))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.stem, self.line = 50.0, deque([0.0] * (self.delay + 1), self.delay + 1)
        self.inner = self.level = self.load = self.ambient = self.target = 0.0
        return self._observe(), {}

    def step(self, action, share=1):
        """`share` of a period."""
        rng, command = self.np_random, float(action[0])
        if abs(gap := command - self.stem) > self.band:
            self.stem = command - math.copysign(0.3 * self.band, gap)
        opening = self.stem - 50
        self.line.append(100 * math.expm1(self.curve * opening / 100) / self.curve if self.curve else opening)
        self.load += -self.load * share / 80 + self.hidden * math.sqrt(share / 40) * rng.standard_normal()
        self.ambient += -self.ambient * share / 200 + math.sqrt(share / 100) * rng.standard_normal()
        self.inner += (self.line[0] - self.inner) * -math.expm1(-share / self.second_lag)
        drive = self.inner + self.lead * (self.line[0] - self.inner) + self.load + self.measured * self.ambient
        leak = 0 if self.kind == "integrating" else self.level
        self.level += (self.gain * drive - leak) * -math.expm1(-share / self.lag)
        reward = -abs(self.level - self.target)
        if rng.random() < share / self.hold:
            self.target = abs(self.gain) * rng.uniform(-10, 10)
        return self._observe(), reward, False, False, {}

    def _observe(self):
        reading = 100 + self.level + self.noise * self.np_random.standard_normal()
        return np.array([reading, 100 + self.target, 15 + 3 * self.ambient])[self._shown]

    def truth(self, *, integrates):
        """By the half rule, as identification reports it."""
        second = 1 / math.expm1(1 / self.second_lag)
        delay = {"delay_s": PERIOD_S * (self.delay + second * (0.5 - self.lead))}
        if integrates or self.kind == "integrating":
            return {"gain": self.gain * -math.expm1(-1 / self.lag) / PERIOD_S, **delay}
        return {"gain": self.gain, "lag_s": PERIOD_S * (self.lag + second / 2), **delay}

    def plant_text(self):
        return f"""
plant: loop
period_s: {PERIOD_S}
state:
  reading: {{min: 0, max: 200}}
  setpoint: {{min: 0, max: 200, role: target}}
  ambient: {{min: -20, max: 50, role: disturbance}}
action: {{valve: {{min: 0, max: 100, safe: 0}}}}
fallback:
  valve: {{pid: {{measure: reading, target: setpoint, kp: {self.kp:.6f}, ki: {self.ki / PERIOD_S:.8f}, bias: 50}}}}
reward: {{tracking: {{reading: {{target: setpoint}}}}}}
"""


def run_under_pi(loop, steps, seed=0, added=None):
    """Rows of reading, setpoint, ambient and valve. `added` is a test signal, one value for each step."""
    (state, _), integral, rows = loop.reset(seed=seed), 50.0, []
    for step in range(steps):
        for substep in range(loop.substeps):
            error = state[1] - state[0]
            integral = min(max(integral + loop.ki * error / loop.substeps, 0), 100)
            valve = min(max(integral + loop.kp * error + (0 if added is None else added[step]), 0), 100)
            if not substep:
                rows.append([*state, valve])
            state = loop.step([valve], 1 / loop.substeps)[0]
    return np.array(rows)


def run_pair():
    """Rows of `PAIR`'s signals and actions under its two PIs. `v` moves both readings."""
    rng, gains, rows = np.random.default_rng(0), np.array([[1, 0.5], [0, -2]]), []
    level, summed, action = np.zeros((3, 2))
    for target in np.repeat(rng.uniform(-5, 5, (30, 2)), 50, axis=0):
        reading = level + rng.normal(0, 0.05, 2)
        summed += target - reading
        late, action = action, [1, -0.5] * (target - reading) + [0.15, -0.05] * summed
        rows.append([*reading, *target, late[0] + rng.normal(0, 20), *action])  # the load seems to follow `u`
        level = level + (gains @ late - level) / [6, 10] + rng.normal(0, 0.03, 2)
    return np.array(rows)


def coin_flips(loop, size, steps):
    """The signal of `bumpless excite`, held for half the PI's integral time."""
    hold = max(round(loop.kp / loop.ki / 2), 2)
    return np.repeat(np.random.default_rng(0).choice([-size, size], steps // hold + 1), hold)


def run_the_test(loop, server, refusal, steps):
    """Runs the loop under the service, with the `excite` that the refusal names. Writes decisions.csv."""
    state, _ = loop.reset(seed=1)
    for step in range(steps):
        named = dict(zip(SIGNALS, state.tolist(), strict=True))
        answer = server.act("one", named, time=1_800_000_000 + step * PERIOD_S)
        state = loop.step([answer["action"]["valve"]])[0]
        if not step:
            started = server.run(*shlex.split(re.search(r"bumpless (excite .*)", refusal)[1]), "--seed", 0)
            assert started.returncode == 0, started.stderr
    server.drain()
    exported = server.run("log", "export", "--out", "decisions.csv")
    assert exported.returncode == 0, exported.stderr


def write_rows(rows, names=(*SIGNALS, "valve"), period_s=PERIOD_S):
    """As log.csv."""
    lines = [f"{period_s * step},{','.join(f'{value:.2f}' for value in row)}" for step, row in enumerate(rows)]
    Path("log.csv").write_text("\n".join([",".join(["time_s", *names]), *lines, ""]))
