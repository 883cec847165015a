"""A PI controller from logs: a first-order model with a delay, and Skogestad's rule."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter

from bumpless.arrays import Floats
from bumpless.trainer.logs.episodes import Episode

WINDOW, MOST_WINDOWS = 60, 400  # the model runs freely through each window, so that noise does not bias it
LAGS = np.geomspace(0.2, 500, 40)  # time constants to try, in periods
DELAYS = range(8)
LEAST_EXPLAINED = 0.3  # of the error left by a model that is blind to the actions


class Response(NamedTuple):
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


def fit_response(episodes: Sequence[Episode], reading: int) -> Response | None:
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
    return Response(gains, float(lag), delay) if error < (1 - LEAST_EXPLAINED) * blind else None
