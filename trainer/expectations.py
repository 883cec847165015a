"""Teaches the actor its plant's `expect` rules, on states drawn from the whole declared range.

The rules gate promotion everywhere, while exploration visits a small part of that range. Reward alone would leave
the rest to chance.
"""

from typing import NamedTuple

import numpy as np
import torch

from bumpless.arrays import Floats
from bumpless.control.envelope import limit_value
from bumpless.control.screen import Columns
from bumpless.plant import Expectation, Plant
from bumpless.trainer.policy import Policy
from bumpless.trainer.scaling import RunningMoments

PENALTY_ROWS = 64
CHECK_ROWS = 8_192
MARGIN = 0.04  # inside a `then` limit, on the -1..1 scale: what holds between the samples must be provable too
OPEN_RANGE = 5.0  # how far a signal with no declared end is followed, in standard deviations
NEARLY_ONE = 0.999  # tanh never reaches a bound


class Probe(NamedTuple):
    """Inputs that put one rule to the test, with the limits that it sets on each action."""

    inputs: Floats
    low: Floats
    high: Floats


class Expectations:
    def __init__(self, plant: Plant, moments: RunningMoments, rng: np.random.Generator) -> None:
        self._plant, self._moments, self._rng = plant, moments, rng
        self._positions = {name: position for position, name in enumerate(plant.signals)}
        self._declared = np.array([(signal.min, signal.max) for signal in plant.state.values()], float).T
        self._imputable = np.array([signal.impute for signal in plant.state.values()])

    def penalty(self, policy: Policy) -> torch.Tensor:
        """Measured before the actor's tanh, where a saturated action still has a gradient."""
        total = torch.zeros(())
        for rule in self._plant.expect:
            if rule.then:
                inputs, low, high = self._limit_probe(rule, policy, PENALTY_ROWS)
                floor = _unsquashed(policy.scale.to_unit(low) + MARGIN)
                ceiling = _unsquashed(policy.scale.to_unit(high) - MARGIN)
                proposed = policy.actor.unsquashed(torch.from_numpy(policy.normalize(inputs)))
                excess = (floor - proposed).relu() + (proposed - ceiling).relu()
            else:
                inputs, column, _ = self._trend_probe(rule, policy, PENALTY_ROWS)
                lesser, greater = policy.actor.unsquashed(torch.from_numpy(policy.normalize(inputs))).chunk(2)
                excess = (lesser - greater)[:, column].relu()
            total = total + excess.sum() / PENALTY_ROWS
        return total

    def broken(self, policy: Policy) -> list[str]:
        """The rules that fail somewhere in a large sample."""
        return [rule.name for rule in self._plant.expect if not self._holds(rule, policy)]

    def _holds(self, rule: Expectation, policy: Policy) -> bool:
        if rule.then:
            inputs, low, high = self._limit_probe(rule, policy, CHECK_ROWS)
            proposed = policy.propose(inputs)
            return bool(((low <= proposed) & (proposed <= high)).all())
        inputs, column, tolerance = self._trend_probe(rule, policy, CHECK_ROWS)
        lesser, greater = np.split(policy.propose(inputs)[:, column], 2)
        return bool((lesser - greater <= tolerance).all())

    def _limit_probe(self, rule: Expectation, policy: Policy, rows: int) -> Probe:
        inputs = self._draw(rule, policy, rows)
        readings = Columns(inputs, self._positions)
        low, high = (np.full((rows, len(self._plant.actions)), end) for end in (-np.inf, np.inf))
        for name, span in rule.then.items():
            column = self._plant.actions.index(name)
            low[:, column] = limit_value(span.min, readings, -np.inf)
            high[:, column] = limit_value(span.max, readings, np.inf)
        return Probe(inputs, low, high)

    def _trend_probe(self, rule: Expectation, policy: Policy, rows: int) -> tuple[Floats, int, float]:
        """Pairs that differ in one signal, the action's column and the tolerance.

        The first half of the rows are those whose action should be the lesser.
        """
        trend = rule.falls or rule.rises
        assert trend is not None
        position = self._positions[trend.signal]
        lower = self._draw(rule, policy, rows)
        higher = lower.copy()
        room = self._region(rule)[1][position] - lower[:, position]
        higher[:, position] += room * self._rng.random(rows) ** 3  # mostly near, since far pairs step over small dips
        pairs = (higher, lower) if rule.falls else (lower, higher)
        return np.concatenate(pairs), self._plant.actions.index(trend.action), trend.tolerance

    def _draw(self, rule: Expectation, policy: Policy, rows: int) -> Floats:
        low, high = self._region(rule)
        # Drawn from past the ends and clipped, so that edges and corners, where rules break first, get their share.
        shares = self._rng.uniform(-0.2, 1.2, (rows, len(low) + len(self._plant.actions))).clip(0, 1)
        state = low + shares[:, : len(low)] * (high - low)
        previous = policy.scale.to_plant(2 * shares[:, len(low) :] - 1)
        return policy.layout.join(state, previous, self._imputable & (self._rng.random(state.shape) < 0.3))

    def _region(self, rule: Expectation) -> tuple[Floats, Floats]:
        signals = len(self._positions)
        mean, reach = self._moments.mean[:signals], OPEN_RANGE * self._moments.spread[:signals]
        low, high = self._declared.copy()
        for name, condition in rule.when.items():
            position = self._positions[name]
            low[position] = np.fmax(low[position], np.array(condition.above, float))
            high[position] = np.fmin(high[position], np.array(condition.below, float))
        return (
            np.where(np.isnan(low), np.fmin(mean, high) - reach, low),
            np.where(np.isnan(high), np.fmax(mean, low) + reach, high),
        )


def _unsquashed(unit: Floats) -> torch.Tensor:
    """Open ends stay open."""
    return torch.from_numpy(np.where(np.isinf(unit), unit, np.arctanh(unit.clip(-NEARLY_ONE, NEARLY_ONE)))).float()
