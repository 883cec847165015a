"""Fits the linear forecast that stands in for missing readings."""

import numpy as np

from bumpless.arrays import Floats
from bumpless.control.monitor.fitting.record import Record, folds
from bumpless.control.monitor.predictor import Predictor

RIDGES = (1e9, 10.0, 1.0, 0.1, 1e-2, 1e-3, 1e-5)
TOLERANCE = 0.1  # of the best held-out error: a stronger penalty within this wins, as it holds up better in long gaps


def fit_predictor(record: Record, trends: Floats) -> Predictor:
    """Each signal's own past comes first. The other signals' pasts count as far as they help on held-out rows."""
    levels = record.rows - trends
    before = np.flatnonzero(record.follows) - 1
    past, steps = np.hstack([trends[before], levels[before]]), record.steps[before + 1]

    own = _own_weights(past, steps)
    weights = own + _ridge_weights(past, steps - past @ own)
    most_level = np.abs(levels).max(axis=0)
    return Predictor(weights, most_level, _covariance(steps - past @ weights), _covariance(record.rows))


def _own_weights(past: Floats, steps: Floats) -> Floats:
    signals = steps.shape[1]
    weights = np.zeros((2 * signals, signals))
    for signal in range(signals):
        own = [signal, signals + signal]
        weights[own, signal] = np.linalg.lstsq(past[:, own], steps[:, signal])[0]
    return weights


def _ridge_weights(inputs: Floats, targets: Floats) -> Floats:
    """Ridge regression with, for each target, the penalty that predicts held-out rows best."""
    count = max(len(inputs), 1)
    size = np.maximum(np.sqrt(np.square(inputs).sum(axis=0) / count), 1e-6)
    inputs = inputs / size
    gram, cross = inputs.T @ inputs, inputs.T @ targets

    def solutions(gram: Floats, cross: Floats) -> Floats:
        strengths, axes = np.linalg.eigh(gram)
        along = axes.T @ cross
        return np.array([axes / (strengths + ridge * count) @ along for ridge in RIDGES])

    errors = np.tile(np.square(targets).sum(axis=0), (len(RIDGES), 1))
    for held in folds(len(inputs)):
        held_gram, held_cross = inputs[held].T @ inputs[held], inputs[held].T @ targets[held]
        weights = solutions(gram - held_gram, cross - held_cross)
        errors += (weights * (held_gram @ weights - 2 * held_cross)).sum(axis=1)
    chosen = (errors <= (1 + TOLERANCE) * np.abs(errors.min(axis=0))).argmax(axis=0)
    best = np.take_along_axis(solutions(gram, cross), chosen[None, None], axis=0)[0]
    return np.asarray(best / size[:, None])


def _covariance(rows: Floats) -> Floats:
    """Correlations that chance could explain are shrunk away, and strong ones are kept whole."""
    count, signals = max(len(rows), 1), rows.shape[1]
    spread = np.maximum(np.sqrt(np.square(rows).sum(axis=0) / count), 1e-4)
    correlation = (rows / spread).T @ (rows / spread) / count
    np.fill_diagonal(correlation, 1)
    chance = np.square(1 - correlation**2).sum() / count
    observed = np.square(correlation).sum() - signals
    shrink = np.clip(chance / max(observed, 1e-12), 1e-4, 1)
    covariance: Floats = ((1 - shrink) * correlation + shrink * np.eye(signals)) * np.outer(spread, spread)
    return covariance
