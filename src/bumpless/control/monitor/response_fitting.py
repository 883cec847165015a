"""Chooses the signals that the response check judges, and sets its limits beyond what healthy operation showed."""

from collections.abc import Collection, Sequence

import numpy as np
from scipy.linalg import solve_banded

from bumpless.arrays import Flags, Floats
from bumpless.control.monitor.response import SPANS, ResponseCheck, findings
from bumpless.drift import Operation, Reference
from bumpless.drift.fitting import regress, sampled_steps
from bumpless.drift.response import Response

WINDOWS = 4, 8, 16, 32, 64  # steps. A noisy or slow plant needs a long one
NEARLY_BEST = 1.25
LEAST_LIMIT, MOST_LIMIT = 0.12, 0.4  # of the push that the strongest action has over its range
NOISE_MARGIN = 3.5  # standard deviations of the averaged error
COVERED, MARGIN = 0.999, 1.5  # of the pushes that healthy operation seemed to lose
MOST_JUDGED = 16
USUALLY = 0.8  # the share of states in which a gain must hold to within a half
NEEDED = 1.15  # times the error, for a model that is not told the actions
NUDGE = 0.1  # of an action's reach


def fit_check(reference: Reference, operations: Sequence[Operation], unmoved: Collection[str]) -> ResponseCheck | None:
    model, signals = reference.response, reference.signals
    if model is None or not reference.actions:
        return None
    causes, effects = sampled_steps(operations)
    scaled, actions = model.scaled(causes).clip(-1, 1), range(len(signals), len(signals) + len(reference.actions))
    gains = np.array([_gain(_slopes(model, scaled, action)) for action in actions])
    authority = 2 * np.abs(gains).max(axis=0)

    movable = [name not in unmoved and name not in reference.seen for name in signals]
    candidates = np.flatnonzero(movable & (MOST_LIMIT * authority > model.tolerance))
    strongest = np.argsort(model.tolerance[candidates] / authority[candidates], kind="stable")
    columns = np.sort(candidates[strongest[:MOST_JUDGED]])
    pulls = np.array([max(-np.median(_slopes(model, scaled, column)[:, column]), 0) for column in columns])
    forces = scaled[:, actions] @ gains[:, columns], scaled[:, columns] * pulls
    errors = (effects - model.moves(scaled)).clip(-model.most_error, model.most_error)[:, columns]
    least = np.maximum(LEAST_LIMIT * authority, model.tolerance)[columns]
    limits = np.array([np.maximum(_healthy_limit(errors, forces, window), least) for window in WINDOWS])

    shares = limits / authority[columns]
    plain = (shares.min(axis=0) <= MOST_LIMIT) & _needs_actions(model, scaled, effects[:, columns], errors, actions)
    # Among causes that move together the model may have a slope backwards. The data must show the push arriving.
    arriving = effects[:, columns] + forces[1]
    plain &= ((forces[0] - forces[0].mean(axis=0)) * arriving).mean(axis=0) > 0
    cost = shares[:, plain].sum(axis=1)
    quickest = int(np.argmax(cost <= NEARLY_BEST * cost.min()))
    judged = columns[plain].tolist()
    names = tuple(signals[column] for column in judged)
    parts = model.of_signals(judged), gains[:, judged], pulls[plain], limits[quickest, plain], WINDOWS[quickest]
    return ResponseCheck(signals, reference.actions, names, *parts)


def _needs_actions(model: Response, scaled: Floats, effects: Floats, errors: Floats, actions: range) -> Flags:
    """Whether each signal is predicted worse without them. A clock only goes along with the action."""
    blind = scaled.reshape(len(scaled), 2, -1).copy()
    blind[:, :, actions] = 0
    _, without = regress(blind.reshape(scaled.shape), model.bends, effects)
    # In a single step, noise may hide what the action does.
    rough, close = (
        np.array([_faded(each, steps).std(axis=0) for steps in (1, *WINDOWS)]) for each in (without, errors)
    )
    return np.asarray((rough > NEEDED * close).any(axis=0))


def _slopes(model: Response, scaled: Floats, cause: int) -> Floats:
    """Of each signal's move with one cause, in a sample of the states."""
    rows = scaled[:: len(scaled) // 2_000 + 1]
    nudge = NUDGE * (np.arange(scaled.shape[1]) == cause)
    return (model.moves(rows + nudge) - model.moves(rows - nudge)) / (2 * NUDGE)


def _gain(slopes: Floats) -> Floats:
    """The usual slope of each signal's move, or 0 where it differs so from state to state that none is usual."""
    usual = np.median(slopes, axis=0)
    return np.where((np.abs(slopes - usual) < np.abs(usual) / 2).mean(axis=0) >= USUALLY, usual, 0.0)


def _healthy_limit(errors: Floats, forces: Sequence[Floats], window: int) -> Floats:
    erred, *forced = (np.stack([_faded(rows, window * span) for span in SPANS], axis=1) for rows in (errors, *forces))
    lost = np.quantile(findings(erred, *forced).lost, COVERED, axis=0)
    return np.asarray(np.maximum(MARGIN * lost, NOISE_MARGIN * np.sqrt(np.square(erred[:, 0]).mean(axis=0))))


def _faded(rows: Floats, steps: float) -> Floats:
    """The fading average, from the mean on."""
    mean, bands = rows.mean(axis=0), np.repeat([[1.0], [1 / steps - 1]], len(rows), axis=1)
    return np.asarray(mean + solve_banded((1, 0), bands, (rows - mean) / steps, check_finite=False))
