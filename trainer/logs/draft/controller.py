"""The controller behind the logged actions: a PID or another rule that explains them, or else a PI to put there."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter
from scipy.spatial import KDTree

from bumpless.arrays import Floats
from bumpless.trainer.logs.draft.matching import Field
from bumpless.trainer.logs.draft.sample import LogSample
from bumpless.trainer.logs.episodes import Episode, Transitions

SPANS = (6, 24, 96)  # rows over which moves are compared: over one, rounding may hide the rule
GOOD_FIT = 0.8
FEWEST_MOVES = 50

WINDOW, MOST_WINDOWS = 60, 400  # the model runs freely through each window, so that noise does not bias it
LAGS = np.geomspace(0.2, 500, 40)  # time constants to try, in periods
DELAYS = range(8)
LEAST_EXPLAINED = 0.3  # of the error left by a model that is blind to the actions

BARELY = 0.1  # of its variation is left to an action that the state settles
MOST_STEPS = 4_000
FOLDS, NEIGHBOURS = 5, 3


class LoggedPid(NamedTuple):
    kp: float
    ki: float
    kd: float
    bias: float
    target: float | None  # the constant that it aims at, where the logs hold no target
    explained: float  # the share of the variance of the action's moves

    @property
    def fits(self) -> bool:
        return self.explained >= GOOD_FIT


def fit_pid(
    sample: LogSample, action: Field, measure: Field, target: Field | None, period_s: float
) -> LoggedPid | None:
    """The best of a few fits, good or not. `period_s` is the time between two points of the sample."""
    best = None
    for span in SPANS:
        for late in (0, 1):  # an action may be written a row after the reading that it answers
            output = np.where(np.roll(sample.stretch, -late) == sample.stretch, np.roll(sample[action], -late), np.nan)
            fit = _fit_pid(sample, output, sample[measure], sample[target] if target else None, span, period_s)
            best = fit if fit and (best is None or fit.explained > best.explained) else best
        if best and best.fits:
            break
    return best


def _fit_pid(
    sample: LogSample, output: Floats, reading: Floats, target: Floats | None, span: int, period_s: float
) -> LoggedPid | None:
    """Least squares on the velocity form, in which the integrator's unknown start drops out."""
    if np.isnan(output + reading).all():
        return None
    centre = float(np.nanmedian(reading))
    error, slope = (centre if target is None else target) - reading, sample.moves(reading) / period_s
    is_free = (output > np.nanmin(output)) & (output < np.nanmax(output)) & ~np.isnan(error)  # not saturated

    def terms(rows: int) -> tuple[Floats, Floats]:
        """The action's moves, and what kp, ki, kd and an unknown target would each add to them."""
        summed = np.cumsum(np.nan_to_num(error)) * period_s
        table = np.column_stack([sample.moves(each, rows) for each in (output, error, summed, -slope)])
        free = (sample.moves(np.cumsum(~is_free).astype(float), rows + 1) == 0) & ~np.isnan(table).any(axis=1)
        return table[free, 0], np.column_stack(
            [table[free, 1:], np.full(free.sum(), rows * period_s * (target is None))]
        )

    def solve(used: list[int]) -> Floats:
        """Twice, the second time without the moves that a rate limit or a hand may have made."""
        gains, kept = np.zeros(4), np.ones(len(moves), bool)
        for _ in range(2):
            gains[used] = np.linalg.lstsq(parts[kept][:, used], moves[kept])[0]
            kept = (miss := np.abs(moves - parts @ gains)) <= np.quantile(miss, 0.95)
        return gains

    def unexplained(gains: Floats, moves: Floats, parts: Floats) -> float:
        return float(np.square(moves - parts @ gains).sum() / max(np.square(moves).sum(), 1e-300))

    moves, parts = terms(span)
    if np.count_nonzero(moves) < FEWEST_MOVES:
        return None
    gains = solve([0])
    for richer in (solve([0, 1, 3]), solve([0, 1, 2, 3])):  # a term must earn its place, and all pull one way
        is_better = unexplained(richer, moves, parts) < 0.9 * unexplained(gains, moves, parts) - 1e-6
        if is_better and len(set(np.sign(richer[:3])) - {0}) == 1:
            gains = richer
    explained = 1 - unexplained(gains, moves, parts)
    if target is None and unexplained(gains, *terms(1)) > 0.5:
        explained = 0  # a process that follows a smooth test signal can look like this, but passes on no noise
    kp, ki, kd, drift = gains.tolist()
    shift = drift / ki if ki else 0.0
    integral = output - (kp + ki * period_s) * (error + shift)
    if ki:  # a rate limit may hold a start-up back, and hide the integrator until it lets go
        missed = np.abs(np.roll(sample.moves(integral), -1) - ki * period_s * (error + shift))
        is_free &= ~(missed > 3 * np.nanquantile(missed[is_free], 0.9))
    integral, is_first = integral[is_free], np.diff(sample.stretch[is_free], prepend=-1) != 0
    bias = float(np.median(integral[is_first] if ki and is_first.sum() >= 3 else integral))
    return LoggedPid(kp, ki, kd, bias, centre + shift if target is None else None, max(explained, 0.0))


class FirstOrderModel(NamedTuple):
    """How one reading answers the actions. Times are in periods."""

    gains: Floats  # in the steady state, for each action
    lag: float
    delay: int

    def pi(self, action: int, period_s: float) -> tuple[float, float]:
        """`kp` and `ki`. Half a period counts as delay, and the loop is asked to be at most 20 times the faster."""
        delay = self.delay + 0.5
        closed = max(delay, self.lag / 20, 1) + delay
        kp = self.lag / (float(self.gains[action]) * closed)
        return kp, kp / (min(self.lag, 4 * closed) * period_s)


def fit_response(episodes: Sequence[Episode], reading: int) -> FirstOrderModel | None:
    """None if the logs do not show the actions moving it."""
    length = min(WINDOW, max(map(len, episodes)))
    starts = [(each, start) for each in episodes for start in range(0, len(each) - length + 1, max(length // 2, 1))]
    starts = starts[:: len(starts) // MOST_WINDOWS + 1]
    if length < 10:
        return None
    readings = np.array([each.states[start : start + length + 1, reading] for each, start in starts])
    steps = np.arange(-DELAYS[-1], length)
    actions = np.array([each.actions[np.maximum(start + steps, 0)] for each, start in starts])
    actions -= actions.mean(axis=(0, 1))
    readings -= readings.mean()

    def fit(inputs: Floats, lag: float) -> tuple[float, Floats]:
        kept = np.exp(-1 / lag)
        with_offset = np.concatenate([inputs, np.ones((*inputs.shape[:2], 1))], axis=2)
        forced = lfilter([1 - kept], [1, -kept], with_offset, axis=1).reshape(-1, with_offset.shape[2])
        left = (readings[:, 1:] - readings[:, :1] * kept ** np.arange(1, length + 1)).ravel()
        weights = np.linalg.lstsq(forced.T @ forced, forced.T @ left)[0]
        return float(np.square(left - forced @ weights).sum()), weights[:-1]

    fits = {(lag, delay): fit(actions[:, DELAYS[-1] - delay :][:, :length], lag) for lag in LAGS for delay in DELAYS}
    (lag, delay), (error, gains) = min(fits.items(), key=lambda each: each[1][0])
    blind = min(fit(actions[:, :length, :0], lag)[0] for lag in LAGS)
    return FirstOrderModel(gains, float(lag), delay) if error < (1 - LEAST_EXPLAINED) * blind else None


def free_shares(episodes: Sequence[Episode], readings: Sequence[int]) -> Floats:
    """For each action, the share of its variation that the best of a few simple rules leaves unexplained."""
    steps = Transitions.of(_some(episodes))
    state, action = steps.state[:, readings], steps.action
    follows = np.flatnonzero(~steps.last[:-1]) + 1
    shares = []
    for values in action.T:
        inside = (values > values.min()) & (values < values.max())  # a saturated controller hides its rule
        moving = follows[inside[follows] & inside[follows - 1]]
        by_rule = [_left_by_neighbours(state, values)]
        if inside.mean() > 0.3:
            by_rule.append(_left_by_line(state[inside], values[inside]))
        if len(moving) > 0.3 * len(values) and np.mean(values[moving] != values[moving - 1]) > 0.5:
            # A PID's move is a line through the last few readings.
            recent = np.hstack([state[np.maximum(moving - back, 0)] for back in range(3)])
            by_rule.append(_left_by_line(recent, values[moving] - values[moving - 1]))
        shares.append(min(by_rule))
    return np.array(shares)


def _some(episodes: Sequence[Episode]) -> list[Episode]:
    """About `MOST_STEPS` steps, in pieces from all over the logs."""
    pieces = [(each, start) for each in episodes for start in range(0, len(each), 100)]
    chosen = pieces[:: sum(map(len, episodes)) // MOST_STEPS + 1]
    return [
        Episode(each.states[start : start + 101], each.actions[start : start + 100], None, False, "", "", 0)
        for each, start in chosen
    ]


def _share(errors: Floats, values: Floats) -> float:
    spread = np.abs(values - values.mean()).mean()
    return float(np.abs(errors).mean() / spread) if np.ptp(values) else 0.0


def _standard(state: Floats) -> Floats:
    return np.asarray((state - state.mean(axis=0)) / np.maximum(state.std(axis=0), 1e-300))


def _left_by_line(state: Floats, values: Floats) -> float:
    if len(values) < 5 * (state.shape[1] + 1):
        return 1.0
    inputs = np.column_stack([_standard(state), np.ones(len(state))])
    return _share(values - inputs @ np.linalg.lstsq(inputs, values)[0], values)


def _left_by_neighbours(state: Floats, values: Floats) -> float:
    """Neighbours come from other times: the step before is always near, in state and in action."""
    if len(values) < FOLDS * NEIGHBOURS:
        return float(np.ptp(values) > 0)
    state, fold = _standard(state), np.arange(len(values)) * FOLDS // len(values)
    guesses = np.empty(len(values))
    for held in (fold == each for each in range(FOLDS)):
        nearest = KDTree(state[~held]).query(state[held], NEIGHBOURS)[1]
        guesses[held] = np.median(values[~held][nearest], axis=1)
    return _share(values - guesses, values)
