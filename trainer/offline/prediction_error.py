"""How one reading answers the actions: a Box-Jenkins model with dead time, fitted by the prediction-error method.

Under feedback the action is a function of the noise, so a fit that takes the noise for white finds the controller's
inverse. Here the noise has a model of its own, and the fit is of changes, so that a drifting load or an integrating
plant needs no special case. Times are in periods, and actions in shares of their range.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import least_squares
from scipy.signal import lfilter

from bumpless.arrays import Flags, Floats, Indices
from bumpless.trainer.offline.channel import SLOWEST, Channel, stem_positions

ORDER = 5  # of the noise's autoregression, which has a moving average of order two beside it
AVERAGES = (0.1, 0.0), (0.7, 0.0), (0.9, -0.3), (0.97, -0.7)  # tried for a start
LONGEST_DELAY, SHORT_WINDOW = 60, 100
LAGS = np.geomspace(0.5, 500, 10)  # tried for a start
BANDS, SLIPS = (0.0025, 0.005, 0.01, 0.015, 0.02, 0.03, 0.05), (0.0, 0.5, 1.0)  # of a sticking valve
WORTHWHILE = 0.99  # of the squared error, at most, is left by a term that earns its place
FITTED = "push", "rate", "delay", "second_pole", "curve", "lead"  # of a channel
ENDS = np.array([(-np.inf, np.inf), (SLOWEST, 1), (0, LONGEST_DELAY), (0, 0.98), (-4, 4), (-3, 3)])
PRIOR = np.array([0, 0, 0, 1, 2, 2])  # pulls the last three to zero where the logs are silent, as so many errors
DRAWN = 3  # the first of `FITTED`, which the bootstrap varies
BLOCKS, DRAWS = 40, 200


@dataclass(frozen=True)
class Windows:
    """Unbroken pieces of the logs as rows [piece, step]. A short one repeats its last step."""

    reading: Floats  # before each step
    change: Floats  # in each step
    actions: Floats  # [action, piece, step]
    loads: Floats  # the change of each measured disturbance, likewise
    real: Flags
    others: Floats  # [signal, piece, step]: what else a controller may read, but for the targets
    targets: Floats  # likewise

    @cached_property
    def counted(self) -> Flags:
        """The steps with enough history to be predicted."""
        return self.real & (np.arange(self.real.shape[1]) >= ORDER)

    @cached_property
    def blocks(self) -> Indices:
        """Where each block of the counted steps begins. Errors in different blocks are taken to be independent."""
        count = int(self.counted.sum())
        return np.linspace(0, count, min(BLOCKS, count), endpoint=False).astype(np.int64)


class Fit(NamedTuple):
    channels: list[Channel]  # one for each action
    loads: Floats  # [disturbance, (at once, a step late, through the lag)]
    noise: Floats  # the moving average's reflection coefficients, which keep it invertible, then the autoregression

    def packed(self) -> Floats:
        own = [getattr(channel, name) for channel in self.channels for name in FITTED]
        return np.concatenate([own, self.loads.ravel(), self.noise])

    def unpacked(self, values: Floats) -> "Fit":
        own, loads, noise = np.split(values, np.cumsum([len(FITTED) * len(self.channels), self.loads.size]))
        rows = own.reshape(-1, len(FITTED)).tolist()
        channels = [
            replace(each, **dict(zip(FITTED, row, strict=True))) for each, row in zip(self.channels, rows, strict=True)
        ]
        return Fit(channels, loads.reshape(self.loads.shape), noise)

    def with_channel(self, action: int, channel: Channel) -> Self:
        return self._replace(channels=[*self.channels[:action], channel, *self.channels[action + 1 :]])


class OneStepPredictor:
    """A fit's errors one step ahead, on some windows."""

    def __init__(self, windows: Windows) -> None:
        self.windows = windows
        self._stems = {(action, 0.0, 0.0): values for action, values in enumerate(windows.actions)}
        self._latest: dict[int, tuple[Channel, Floats]] = {}

    def errors(self, fit: Fit) -> Floats:
        return self.whitened(fit, self.unexplained(fit))

    def loss(self, fit: Fit) -> float:
        return float(np.square(self.errors(fit)).mean())

    def unexplained(self, fit: Fit) -> Floats:
        left = self.windows.change - sum(self.effect(*each) for each in enumerate(fit.channels))
        for load, (now, late, lagged) in zip(self.windows.loads, fit.loads, strict=True):
            pole = 1 - _main_rate(fit)
            left = left - lfilter([now + lagged, late - now * pole, -late * pole], [1, -pole], load)
        return np.asarray(left)

    def effect(self, action: int, channel: Channel) -> Floats:
        """An action's part in each change of the reading."""
        if action not in self._latest or self._latest[action][0] != channel:
            felt = channel.curved(self.stem(action, channel))
            self._latest[action] = channel, respond(channel, np.diff(felt, prepend=felt[:, :1]))
        return self._latest[action][1]

    def stem(self, action: int, channel: Channel) -> Floats:
        if (action, channel.band, channel.slip) not in self._stems:
            pairs = list(product(BANDS, SLIPS))
            stems = stem_positions(self.windows.actions[action], *np.array(pairs).T[..., None])
            self._stems |= {(action, *pair): each for pair, each in zip(pairs, stems, strict=True)}
        return np.asarray(self._stems[action, channel.band, channel.slip])

    def whitened(self, fit: Fit, changes: Floats) -> Floats:
        """Through the inverse of the noise model, less what each window's unknown start can account for."""
        counted, numerator, denominator = self.windows.counted, [1, *-fit.noise[2:]], _average(*fit.noise[:2])
        steps = np.arange(counted.shape[1])
        starts = lfilter([1], denominator, [steps == ORDER, steps == ORDER + 1, (1 - _main_rate(fit)) ** steps])
        white = lfilter(numerator, denominator, changes) * counted
        products = np.einsum("it,jt->tij", starts[:, ORDER:], starts[:, ORDER:]).cumsum(axis=0)
        products = products[counted.sum(axis=1) - 1] + 1e-9 * np.eye(len(starts))
        weights = np.linalg.solve(products, (white @ starts.T)[..., None])[..., 0]
        return np.asarray((white - weights @ starts)[counted])


def respond(channel: Channel, moves: Floats) -> Floats:
    """The changes of the reading that follow these moves, from rest."""
    whole, part = divmod(channel.delay, 1)
    pole, lead = channel.second_pole, channel.lead
    numerator = channel.push * np.convolve([1 - part, part], [(1 - lead) * (1 - pole) + lead, -lead * pole])
    return shifted(lfilter(numerator, np.convolve([1, channel.rate - 1], [1, -pole]), moves), int(whole))


def shifted(values: Floats, steps: int) -> Floats:
    later = np.zeros_like(values)
    later[..., steps:] = values[..., : max(values.shape[-1] - steps, 0)]
    return later


def regress(columns: Sequence[Floats], values: Floats, rows: Flags) -> Floats:
    """The weights of least squares."""
    table = np.array([each[rows] for each in columns])
    scale = 1 / np.maximum(np.linalg.norm(table, axis=1), 1e-300)
    table *= scale[:, None]
    return np.asarray(scale * np.linalg.solve(table @ table.T + 1e-10 * np.eye(len(table)), table @ values[rows]))


def fit_response(predictor: OneStepPredictor) -> Fit:
    """Lags and delays first. Then a sticking valve, a curved one and an inverse response, if each earns its place."""
    fit = min((_refined(predictor, start, free=4) for start in _starts(predictor)), key=predictor.loss)
    for action in range(len(fit.channels)):
        sticking = [
            fit.with_channel(action, replace(fit.channels[action], band=band, slip=slip))
            for band, slip in product(BANDS, SLIPS)
        ]
        fit = _better(predictor, fit, _refined(predictor, min(sticking, key=predictor.loss), free=4))
    fit = _better(predictor, fit, _refined(predictor, fit, free=5))
    fit = _better(predictor, fit, _refined(predictor, fit, free=6))
    return fit._replace(channels=[channel.slower_first() for channel in fit.channels])


def fit_blind(predictor: OneStepPredictor, fit: Fit) -> Fit:
    """The same model, in which no action does anything."""
    blind = fit._replace(channels=[replace(channel, push=0.0) for channel in fit.channels])
    return _refined(predictor, _with_noise(predictor, blind), free=0)


def bootstrap(predictor: OneStepPredictor, fit: Fit, rng: np.random.Generator) -> Floats:
    """[draw, action, `DRAWN`]: one Gauss-Newton step from the fit, for each resampling of the blocks."""
    values, errors, free = fit.packed(), predictor.errors(fit), _free(fit, DRAWN)
    nudges = 1e-5 * np.eye(len(values))[free]
    slopes = np.array([predictor.errors(fit.unpacked(values + nudge)) - errors for nudge in nudges]).T / 1e-5
    scale = 1 / np.maximum(np.linalg.norm(slopes, axis=0), 1e-300)
    scores = np.add.reduceat(slopes * scale * errors[:, None], predictor.windows.blocks)
    counts = rng.multinomial(len(scores), np.full(len(scores), 1 / len(scores)), DRAWS) - 1
    curvature = (slopes * scale).T @ (slopes * scale) + 1e-9 * np.eye(len(scale))
    draws = values[free] - scale * np.linalg.solve(curvature, (counts @ scores).T).T
    return np.asarray(draws[:, : DRAWN * len(fit.channels)].reshape(DRAWS, -1, DRAWN).clip(*ENDS[:DRAWN].T))


def _starts(predictor: OneStepPredictor) -> list[Fit]:
    """A long ARX model, which feedback does not bias, gives a noise model. Under it a grid is searched."""
    windows, counted = predictor.windows, predictor.windows.counted
    moves = np.diff(windows.actions, prepend=windows.actions[..., :1])
    delays = range(min(LONGEST_DELAY, counted.shape[1] // 4, counted.sum() // (20 * len(moves))) + 1)
    past = [shifted(windows.change, steps) for steps in range(1, 2 * ORDER + 1)]
    past += [shifted(load, steps) for load in windows.loads for steps in range(3)]
    weights = regress([*past, *(shifted(each, steps) for each in moves for steps in delays)], windows.change, counted)
    whiten = [1, *-weights[: 2 * ORDER]]
    change, starts = lfilter(whiten, 1, windows.change) * counted, []
    for actions, action_moves in zip(windows.actions, lfilter(whiten, 1, moves), strict=True):
        tried, centre = [], float(actions[counted].mean())
        for lag in LAGS:
            prompt = respond(channel := Channel(1.0, -math.expm1(-1 / lag), centre=centre), action_moves)
            size = max(float(np.square(prompt[counted]).sum()), 1e-300)
            for delay in delays:
                match = float(np.vdot(shifted(prompt, delay), change))
                tried.append((match**2 / size, replace(channel, push=match / size, delay=delay + 0.1, second_pole=0.1)))
        # One of each sign, as feedback makes a false optimum of the other.
        best = max(tried, key=lambda each: each[0])[1]
        other = max(tried, key=lambda each: (each[1].push * best.push < 0, each[0]))[1]
        starts.append((best, other))
    fit = Fit([best for best, _ in starts], np.zeros((len(windows.loads), 3)), np.zeros(ORDER + 2))
    fits = [fit, *(fit.with_channel(action, other) for action, (_, other) in enumerate(starts))]
    return [_with_noise(predictor, each) for each in fits]


def _with_noise(predictor: OneStepPredictor, fit: Fit) -> Fit:
    left, fits = predictor.unexplained(fit), []
    for average in AVERAGES:
        summed = lfilter([1], _average(*average), left)
        weights = regress([shifted(summed, steps + 1) for steps in range(ORDER)], summed, predictor.windows.counted)
        fits.append(fit._replace(noise=np.array([*average, *weights])))
    return min(fits, key=predictor.loss)


def _refined(predictor: OneStepPredictor, fit: Fit, free: int) -> Fit:
    """Varies the first `free` of each channel's `FITTED`, and the models of the loads and the noise."""
    values, varied, actions = fit.packed(), _free(fit, free), len(fit.channels)
    # In short windows, a moving average that hardly fades would turn each unknown start into a free trend.
    surest = 0.999 if predictor.windows.real.shape[1] > SHORT_WINDOW else 0.5
    ends = np.tile([-np.inf, np.inf], (len(values), 1))
    ends[: actions * len(FITTED)], ends[-ORDER - 2 : -ORDER] = np.tile(ENDS, (actions, 1)), (-surest, surest)
    prior, usual = np.tile(PRIOR, actions), math.sqrt(predictor.loss(fit)) or 1.0

    def misses(some: Floats) -> Floats:
        values[varied] = some
        return np.concatenate([predictor.errors(fit.unpacked(values)) / usual, prior * values[: len(prior)]])

    start = values[varied].clip(*ends[varied].T)
    values[varied] = least_squares(misses, start, bounds=ends[varied].T, x_scale="jac", ftol=3e-5, max_nfev=30).x
    return fit.unpacked(values)


def _free(fit: Fit, first: int) -> Flags:
    own = np.tile(np.arange(len(FITTED)) < first, len(fit.channels))
    return np.concatenate([own, np.ones(fit.loads.size + len(fit.noise), bool)])


def _better(predictor: OneStepPredictor, plain: Fit, richer: Fit) -> Fit:
    chance = 1 - 30 / predictor.windows.counted.sum()  # in short logs, one of many forms fits better by luck
    return richer if predictor.loss(richer) < min(WORTHWHILE, chance) * predictor.loss(plain) else plain


def _main_rate(fit: Fit) -> float:
    """The rate of the action with the most effect, which the loads and the unknown start are taken to share."""
    return max(fit.channels, key=lambda channel: abs(channel.push)).rate


def _average(first: float, second: float) -> list[float]:
    return [1, -first * (1 - second), -second]
