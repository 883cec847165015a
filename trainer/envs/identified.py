"""An identified model as a Gymnasium environment: the logs as they would have been under other actions.

A reading is the logged one, plus the model's answer to the difference between the actions taken and those logged. So
noise, loads and all that the model misses are the plant's own. Each episode draws another gain, lag and delay.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.spaces import Box

from bumpless.arrays import Flags, Floats, Indices
from bumpless.trainer.config import Use
from bumpless.trainer.logs import reward_function
from bumpless.trainer.offline.channel import Channel, Running
from bumpless.trainer.offline.identified import SHORTEST_EPISODE, IdentifiedModel

BORROWED_SHARE = 0.7  # of the episodes in practice, whose targets are those of another time
LOAD_SHIFT = 0.07  # of each action's range, as a standard deviation, in practice
LOAD_SCALES = 0.7, 1.8  # of the logged loads, in practice: the least and the most
START_UP = 3  # response times, which stay as they were logged
CALM_SHARE = 0.75  # of the episodes in practice, if the logs are of a test
HOLD = 5  # response times for which a drawn target stays, on average


class Replay(NamedTuple):
    """One episode. All but the first three have an entry, or a column, for each of the model's links."""

    states: Floats  # as logged, but for the targets
    earned: Floats  # by the logged controller, up to the first join. Empty if the logs lack the targets
    position: Floats | None  # of the actuators, unless the unit is starting up
    channels: list[Channel]
    stems: Floats  # at the start
    expected: Floats  # what came out of the valve and the dead time under the logged actions
    offsets: Floats  # where two pieces of the logs are joined, the reading goes on from where it was

    def window(self, start: int, steps: int) -> tuple[Floats, Floats, Floats]:
        return self.states[start:][: steps + 1], self.expected[start:][:steps], self.offsets[start:][:steps]


class IdentifiedPlant(gymnasium.Env[Floats, Floats]):
    """`action_gain` multiplies the effect of each action's distance from its first logged value."""

    def __init__(self, model: IdentifiedModel, use: Use, action_gain: float, episode_steps: int | None) -> None:
        self.model, self._use, self._gain, task = model, use, action_gain, model.task
        self._signals, self._actions = task.plant.signals, task.plant.actions
        self._ranges = [signal.range for signal in task.plant.state.values()]
        self._bounds = [(action.min, action.max - action.min) for action in task.plant.action.values()]
        self.observation_space = Box(*np.array(self._ranges).T, dtype=np.float64)
        self.action_space = Box(*np.cumsum(self._bounds, axis=1).T, dtype=np.float64)
        assert task.reward
        self._terms, self._function = task.reward, task.reward.function and reward_function(task.reward, task.plant)
        self._pieces = model.pieces[use == "held_out"]
        self._lengths = np.array([each.stop - each.start for each in self._pieces])
        self.shortest, self.episode_steps = episode_steps or SHORTEST_EPISODE, episode_steps or model.episode_steps

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Floats, dict[str, Any]]:
        super().reset(seed=seed)
        replay = self.draw(self.np_random)
        expected = replay.expected + (self._gain - 1) * replay.expected[0]
        parts = self.model.links, replay.channels, replay.stems.tolist(), expected.T.tolist(), replay.offsets.T.tolist()
        self._links = [
            (link.action, link.reading, Running(channel, stem), arrived, offsets)
            for link, channel, stem, arrived, offsets in zip(*parts, strict=True)
        ]
        self._logged = replay.states.tolist()
        self._step, self._state, self._previous = 0, self._logged[0], list[float]()
        return np.array(self._state), {} if replay.position is None else {"applied": replay.position}

    def draw(self, rng: np.random.Generator) -> Replay:
        model, rows = self.model, self._draw_rows(self.shortest, rng)
        states = np.concatenate([model.steps.state[rows[:1]], model.steps.next_state[rows]])
        self._aim(states, rng)
        joined = np.diff(rows, prepend=rows[0] - 1) != 1
        jumps = (model.steps.next_state[np.roll(rows, 1)] - model.steps.state[rows]) * joined[:, None]
        # Next season's load needs another position than any in the logs.
        shifts = rng.normal(0, LOAD_SHIFT * (self._use == "practice"), len(self._actions))
        channels, firsts = [], []
        expected, offsets = np.zeros((2, len(rows), len(model.links)))
        for at, ((action, reading, channel, draws), logged) in enumerate(zip(model.links, model.stems, strict=True)):
            push, rate, delay = draws[rng.integers(len(draws))].tolist()
            channels.append(replace(channel, push=push, rate=rate, delay=delay))
            stems = (logged[rows] + shifts[action]).clip(0, 1)
            expected[:, at] = _arrived(channels[-1], stems, joined)
            firsts.append(stems[0])
            offsets[:, at], jumps[:, reading] = jumps[:, reading], 0
        if self._use == "practice" and not len(model.unlogged):
            first = min(round(START_UP * model.response_steps) * model.starts_up[rows[0]], len(rows) - 1)
            self._rescale_loads(states[first:], expected[first:], offsets[first:], rng)
        elif self._use == "practice" and rng.random() < CALM_SHARE:
            self._remove_loads(rows, states, expected, offsets, rng)
        low, span = np.array(self._bounds).T
        before = (model.steps.previous[rows[0]] + shifts * span).clip(low, low + span)
        position = None if model.starts_up[rows[0]] else before
        earned = model.steps.reward[rows[(joined.cumsum() == 0) & (not len(model.unlogged))]]
        return Replay(states, earned, position, channels, np.array(firsts), expected, offsets)

    def step(self, action: Floats) -> tuple[Floats, float, bool, bool, dict[str, Any]]:
        step, taken = self._step, action.tolist()
        state = self._logged[step + 1]
        for column, reading, running, expected, offsets in self._links:
            low, span = self._bounds[column]
            running.output += offsets[step]
            arriving = running.arriving((taken[column] - low) / span)
            state[reading] += running.advance(self._gain * arriving - expected[step])
        for _, reading, *_ in self._links:
            state[reading] = min(max(state[reading], self._ranges[reading][0]), self._ranges[reading][1])

        reward = self._reward(self._state, taken, self._previous or taken, state)
        self._state, self._previous, self._step = state, taken, step + 1
        limits = ((state[self._signals.index(name)], *limit.allowed) for name, limit in self._terms.limits.items())
        broken = any(not low <= value <= high for value, low, high in limits)
        return np.array(state), reward, False, self._step + 1 == len(self._logged), {"limit_broken": broken}

    def _reward(self, *parts: list[float]) -> float:
        if self._function:
            return float(self._function(*(np.array([part]) for part in parts))[0])
        names = self._signals, self._actions, self._actions, self._signals
        return float(self._terms(*(dict(zip(*each, strict=True)) for each in zip(names, parts, strict=True))))

    def _draw_rows(self, fewest: int, rng: np.random.Generator) -> Indices:
        rows = np.zeros(0, np.int64)
        while len(rows) < fewest:
            piece = self._pieces[rng.choice(len(self._pieces), p=self._lengths / self._lengths.sum())]
            spare = max(piece.stop - piece.start - self.episode_steps, 0)
            skipped = np.clip(rng.integers(-self.episode_steps // 2, spare + self.episode_steps // 2 + 1), 0, spare)
            more = np.arange(piece.start + skipped, piece.stop)
            rows = np.concatenate([rows, more if len(rows) else self._from_calm(more)])[: self.episode_steps]
        return rows

    def _rescale_loads(self, states: Floats, expected: Floats, offsets: Floats, rng: np.random.Generator) -> None:
        """Larger or smaller, and perhaps upside down. Otherwise a policy learns the loads of a few days by heart."""
        factor, columns = rng.choice([-1, 1]) * np.exp(rng.uniform(*np.log(LOAD_SCALES))), self.model.readings
        states[:, columns] += (factor - 1) * (states[:, columns] - states[0, columns])
        expected += (factor - 1) * (expected - expected[0])
        offsets *= factor

    def _remove_loads(
        self, rows: Indices, states: Floats, expected: Floats, offsets: Floats, rng: np.random.Generator
    ) -> None:
        """Leaves only noise. A test's wide swings bring out the model's errors, which would pass for large loads."""
        model, moved = self.model, [link.reading for link in self.model.links]
        rise = (model.steps.next_state[rows] - model.steps.state[rows]).mean(axis=0)
        pushes = np.array([link.channel.push for link in model.links])
        shares = pushes / np.bincount(moved, pushes**2)[moved]  # of a reading's rise, for each link to it
        expected[:], offsets[:] = expected.mean(axis=0) - shares * rise[moved], 0
        states[:, moved] = rng.normal(states.mean(axis=0), model.noise, states.shape)[:, moved]

    def _from_calm(self, rows: Indices) -> Indices:
        """A PID that takes over adds its proportional term to the position, so it does so where the error is least."""
        targets, early = self.model.task.drawn, self.model.steps.state[rows[: len(rows) // 10 + 1]]
        errors = np.abs(early[:, targets.measures] - early[:, targets.columns]).sum(axis=1)
        return rows if self.model.starts_up[rows[0]] else rows[errors.argmin() :]

    def _aim(self, states: Floats, rng: np.random.Generator) -> None:
        """Practice on the logged targets alone would let a policy learn by heart when they come."""
        model, targets = self.model, self.model.task.drawn
        if self._use == "practice" and rng.random() < BORROWED_SHARE:
            rows = np.roll(np.resize(self._draw_rows(1, rng), len(states)), rng.integers(len(states)))
            states[:, targets.columns] = model.steps.state[rows][:, targets.columns]
        changes = np.cumsum(rng.random(len(states)) < 1 / (HOLD * model.response_steps))
        drawn = targets.draw(changes[-1] + 1, rng)[changes]
        states[:, np.array(targets.columns, int)[model.unlogged]] = drawn[:, model.unlogged]


def _arrived(channel: Channel, stems: Floats, joined: Flags) -> Floats:
    """Each piece starts from rest."""
    steps = np.arange(len(stems))
    sent = np.maximum(steps - channel.delay, np.maximum.accumulate(steps * joined))
    return np.asarray(np.interp(sent, steps, channel.curved(stems)))
