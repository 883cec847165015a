"""Fitted Q evaluation (Le, Voloshin and Yue, 2019): what a policy would earn, from steps that another one took.

Q is linear in a fixed set of random features. Each round of fitting is then a few products, with nothing to tune.
"""

import numpy as np

from bumpless.arrays import Floats
from bumpless.trainer.logs import Transitions
from bumpless.trainer.offline.shadowing import Choices

FEATURES = 500
RIDGE = 5e-4  # for each row
CAUTION = 3  # standard errors. Far from the logs Q is a guess, which must not flatter a policy
USUAL = 0.9  # of the logged steps
HORIZONS = 3  # rounds go on for so many times 1 / (1 - gamma)
MOST_ROUNDS = 300


class FittedQ:
    def __init__(self, steps: Transitions, gamma: float) -> None:
        self._steps, self._gamma = steps, gamma
        self._features = Features(np.column_stack([steps.state, steps.previous, steps.action]))
        self._logged = self._features(steps.state, steps.previous, steps.action)
        self._inverse = np.linalg.inv(self._logged.T @ self._logged + RIDGE * len(steps.last) * np.eye(FEATURES))
        self._usual_error = float(np.quantile(self._standard_error(self._logged), USUAL))
        ends = [steps.reward.min(), steps.reward.max(), *[0.0] * bool(steps.terminal.any())]
        self._least, self._most = min(ends), max(ends)

    def value(self, choices: Choices) -> float:
        """As a reward a step: the discounted mean of those to come, if the policy took over at one of the steps."""
        steps, gamma = self._steps, self._gamma
        now = self._features(steps.state, steps.previous, choices.action)
        following = self._features(steps.next_state, steps.action, choices.next_action)
        doubt_now, doubt_following = self._doubt(now), self._doubt(following)
        weights, level, misfit, span = np.zeros(FEATURES), 0.0, 0.0, 0.0
        for _ in range(min(round(HORIZONS / max(1 - gamma, 1e-9)), MOST_ROUNDS)):
            # No value can lie beyond the rewards seen, and saying so keeps the rounds from running away.
            later = (level + following @ weights - misfit * doubt_following).clip(self._least * span, self._most * span)
            targets = steps.reward + gamma * later * ~steps.terminal
            level, span = targets.mean(), 1 + gamma * span
            weights = self._inverse @ ((targets - level) @ self._logged)
            misfit = CAUTION * (targets - self._logged @ weights).std()
        values = level + now @ weights - misfit * doubt_now
        return float(np.clip(values / span, self._least, self._most).mean())

    def _doubt(self, features: Floats) -> Floats:
        """How far the standard error of Q is above that at a usual logged step, for a misfit of 1."""
        return np.maximum(self._standard_error(features) - self._usual_error, 0)

    def _standard_error(self, features: Floats) -> Floats:
        return np.asarray(np.sqrt(((features @ self._inverse) * features).sum(axis=1)))


class Features:
    """Ramps in random directions, each bent at a logged row, and centred on those rows."""

    def __init__(self, rows: Floats) -> None:
        rng, spread = np.random.default_rng(0), rows.std(axis=0)
        scale = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 1e-9 * np.abs(rows.mean(axis=0)))
        directions = rng.normal(size=(len(scale), FEATURES)) * (rng.random((len(scale), FEATURES)) < 3 / len(scale))
        self._directions = scale[:, None] * directions
        self._bends = (rng.choice(rows, FEATURES).T * self._directions).sum(axis=0)
        self._mean = self._ramps(rows).mean(axis=0)

    def __call__(self, *parts: Floats) -> Floats:
        return np.asarray(self._ramps(np.column_stack(parts)) - self._mean)

    def _ramps(self, rows: Floats) -> Floats:
        return np.asarray(np.maximum(rows @ self._directions - self._bends, 0))
