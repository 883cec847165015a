"""Predicts missing readings from the other signals and the device's recent past."""

from dataclasses import dataclass

import numpy as np

from bumpless.arrays import Flags, Floats

MOST_SURPRISE = 5.0  # standard deviations; a wilder reading is no guide to the other signals


@dataclass(frozen=True, eq=False)
class Gaussian:
    """A zero-mean normal distribution, for what its known cells say about the others."""

    precision: Floats
    spread: Floats

    def complete(self, offsets: Floats, missing: Flags) -> Floats:
        """The expected value of each missing cell, and zero elsewhere."""
        most = MOST_SURPRISE * self.spread
        pull = np.vecmat(np.where(missing, 0, np.clip(offsets, -most, most)), self.precision)
        expected = np.zeros_like(offsets)
        counts = missing.sum(axis=1)
        for count in np.unique(counts):
            rows = np.flatnonzero(counts == count)[:, None]
            cells = np.nonzero(missing[rows[:, 0]])[1].reshape(len(rows), count)
            among = self.precision[cells[:, :, None], cells[:, None, :]]
            expected[rows, cells] = -np.linalg.solve(among, pull[rows, cells][..., None])[..., 0]
        return expected


class Predictor:
    """A linear forecast of each signal's next step, corrected by how the measured signals missed their forecasts."""

    def __init__(self, weights: Floats, most_level: Floats, surprises: Floats, states: Floats) -> None:
        self.weights = weights  # (2 * signals, signals): from trends and levels to steps
        self.most_level = most_level  # the forecast does not extrapolate beyond the levels that it was fitted on
        self.surprises = surprises  # covariance of the forecast's errors
        self.states = states  # covariance of the signals, for a device with no history
        self._surprises, self._states = _gaussian(surprises), _gaussian(states)

    def predict(self, state: Floats, last: Floats, trend: Floats, has_history: Flags) -> Floats:
        """A value for each NaN cell of `state`; the other cells of the result mean nothing."""
        missing = np.isnan(state)
        level = np.clip(last - trend, -self.most_level, self.most_level)
        predicted: Floats = last + np.vecmat(np.hstack([trend, level]), self.weights)
        predicted += self._surprises.complete(state - predicted, missing)
        if not has_history.all():
            predicted[~has_history] = self._states.complete(state[~has_history], missing[~has_history])
        return predicted


def _gaussian(covariance: Floats) -> Gaussian:
    root = np.linalg.inv(np.linalg.cholesky(covariance))
    return Gaussian(root.T @ root, np.sqrt(covariance.diagonal()))
