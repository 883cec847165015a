"""Teaches the actor its plant's `expect` rules, on states drawn from the whole declared range.

The rules gate promotion everywhere, while exploration visits a small part of that range. Reward alone would leave
the rest to chance.
"""

import numpy as np

from bumpless.arrays import Floats
from bumpless.control.envelope import limit_value
from bumpless.control.screen import Columns
from bumpless.plant import Expectation, Plant
from bumpless.trainer.encoding import RunningMoments
from bumpless.trainer.policy.networks import Array, Policy, to_device, to_host

SCOUTED, SUSPECTS, BYSTANDERS = 256, 16, 32  # an update tries many points, and learns from the worst and some others
CHECK_POINTS, CHECK_KEPT, CHECK_ROUNDS = 16_384, 128, 10  # in each evaluation
MARGIN = 0.06  # inside a `then` limit, on the -1..1 scale: the rule must be provable between the samples too
OPEN_RANGE = 5.0  # how far a signal with no declared end is followed, in standard deviations
NEARLY_ONE = 0.999  # tanh never reaches a bound


class ConstraintPenalty:
    """One rule. A point in its region is a row of shares in 0..1: state, missing flags, previous action, and a gap."""

    def __init__(self, rule: Expectation, plant: Plant, moments: RunningMoments, rng: np.random.Generator) -> None:
        self.name = rule.name
        self._rule, self._plant, self._moments, self._rng = rule, plant, moments, rng
        self._trend = rule.falls or rule.rises
        self._positions = {name: position for position, name in enumerate(plant.signals)}
        self._imputable = np.array([signal.impute for signal in plant.state.values()])
        self._low, self._high = np.array([(signal.min, signal.max) for signal in plant.state.values()], float).T
        self._values = {self._positions[name]: np.arange(len(values)) for name, values in plant.categories.items()}
        for name, condition in rule.when.items():
            if condition.among:
                self._values[self._positions[name]] = np.array(condition.positions)
            position, (above, below) = self._positions[name], np.array([condition.above, condition.below], float)
            self._low[position] = np.fmax(self._low[position], above)
            self._high[position] = np.fmin(self._high[position], below)
        self.suspects = self._fresh_points(SUSPECTS)

    def gradient(self, policy: Policy) -> Array:
        """Of the mean breach, measured before the actor's tanh, where a saturated action still has a slope."""
        # A narrow breach is seldom drawn twice, so the worst points are kept, and their surroundings searched.
        fresh = self._fresh_points(SCOUTED)
        points = np.concatenate([self.suspects, self._near(self.suspects), fresh])
        self.suspects = points[self._excess(points, policy).argsort()[-SUSPECTS:]]

        inputs = self._inputs(np.concatenate([self.suspects, fresh[:BYSTANDERS]]), policy)
        network = policy.actor.network
        proposal = network.forward(to_device(policy.perceive(inputs)[0], network.device))
        proposed = to_host(proposal.outputs)[0]
        if self._trend:
            column, slope = self._plant.actions.index(self._trend.action), np.zeros_like(proposed)
            lesser, greater = np.split(proposed[:, column], 2)
            slope[:, column] = np.outer([1, -1], lesser > greater).ravel()
        else:
            low, high = map(policy.scale.to_unit, self._limits(inputs))
            margin = np.minimum(MARGIN, (high - low) / 4)
            slope = (proposed > _unsquashed(high - margin)).astype(np.float32) - (proposed < _unsquashed(low + margin))
        return proposal.back(to_device(slope[None] / (SUSPECTS + BYSTANDERS), network.device)).of_parameters()

    def holds(self, policy: Policy) -> bool:
        """As far as a search can tell. The audit has the last word."""
        points = np.concatenate([self.suspects, self._fresh_points(CHECK_POINTS)])
        for _ in range(CHECK_ROUNDS):
            excess = self._excess(points, policy)
            if excess.max() > 0:
                return False
            worst = points[excess.argsort()[-CHECK_KEPT:]]
            points = np.concatenate([worst, self._near(worst.repeat(8, axis=0))])
        return True

    def _excess(self, points: Floats, policy: Policy) -> Floats:
        """How far past the rule the action goes at each point, in its own units."""
        inputs = self._inputs(points, policy)
        proposed = policy.propose(inputs)
        if self._trend:
            lesser, greater = np.split(proposed[:, self._plant.actions.index(self._trend.action)], 2)
            return lesser - greater - self._trend.tolerance
        low, high = self._limits(inputs)
        return np.asarray(np.maximum(low - proposed, proposed - high).max(axis=1))

    def _near(self, points: Floats) -> Floats:
        return (points + self._rng.normal(0, 0.02, points.shape)).clip(0, 1)

    def _fresh_points(self, count: int) -> Floats:
        """Drawn from past the ends and clipped, so that edges and corners, where rules break first, get their share."""
        width = 2 * len(self._plant.signals) + len(self._plant.actions) + 1
        return self._rng.uniform(-0.2, 1.2, (count, width)).clip(0, 1)

    def _inputs(self, points: Floats, policy: Policy) -> Floats:
        """A trend has two rows a point, apart in its signal. Those whose action should be the lesser come first."""
        signals, (low, high) = len(self._plant.signals), self._region()
        state = low + points[:, :signals] * (high - low)
        for position, values in self._values.items():
            state[:, position] = values[(points[:, position] * len(values)).astype(int).clip(max=len(values) - 1)]
        missing = self._imputable & (points[:, signals : 2 * signals] > 0.7)
        previous = policy.scale.to_plant(2 * points[:, 2 * signals : -1] - 1)
        if not self._trend:
            return policy.layout.join(state, previous, missing)
        position, higher = self._positions[self._trend.signal], state.copy()
        gap = (0.2 + 0.8 * points[:, -1]) ** 3  # mostly short, since a long one steps over small dips
        higher[:, position] += gap * (high[position] - state[:, position])
        pairs = np.concatenate((higher, state) if self._rule.falls else (state, higher))
        return policy.layout.join(pairs, np.tile(previous, (2, 1)), np.tile(missing, (2, 1)))

    def _region(self) -> tuple[Floats, Floats]:
        signals, low, high = len(self._plant.signals), self._low, self._high
        mean, reach = self._moments.mean[:signals], OPEN_RANGE * self._moments.spread[:signals]
        return (
            np.where(np.isnan(low), np.fmin(mean, high) - reach, low),
            np.where(np.isnan(high), np.fmax(mean, low) + reach, high),
        )

    def _limits(self, inputs: Floats) -> tuple[Floats, Floats]:
        readings = Columns(inputs, self._positions)
        low, high = (np.full((len(inputs), len(self._plant.actions)), end) for end in (-np.inf, np.inf))
        for name, span in self._rule.then.items():
            column = self._plant.actions.index(name)
            low[:, column] = limit_value(span.min, readings, -np.inf)
            high[:, column] = limit_value(span.max, readings, np.inf)
        return low, high


def _unsquashed(unit: Floats) -> Floats:
    """Open ends stay open."""
    return np.where(np.isinf(unit), unit, np.arctanh(unit.clip(-NEARLY_ONE, NEARLY_ONE)))
