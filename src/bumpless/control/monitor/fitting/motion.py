"""How each signal moves in normal operation: how far it may wander, stand still or jump."""

import numpy as np
from scipy.ndimage import uniform_filter1d

from bumpless.arrays import Floats
from bumpless.control.monitor.fitting.record import Record

SLOW_WAVES = 4  # half-waves over the whole record
SETTLED, ADRIFT = 0.25, 0.5  # shares of a signal's variance in those waves
MOST_WANDER = 10.0  # standard deviations
MOST_WANDER_STEPS = 60.0  # typical steps
STRIDE = 10  # rows over which a real movement stands out from noise
JUMP_MARGIN = 2.0

FEWEST_REPEATS = 30
REPEAT_MARGIN = 4
AT_REST = 0.01  # of a signal's usual jitter


def wander(record: Record) -> Floats:
    """The covariance to add for levels that the record was too short to show.

    A signal that came back to its mean many times has shown its range. One that made a few slow swings, as a
    warming machine does, will go further. Signals that moved together are expected to keep doing so.
    """
    phases = np.outer(np.arange(1, SLOW_WAVES + 1), np.arange(len(record)) + 0.5) * np.pi / len(record)
    slow_share = 2 * np.square(np.cos(phases) @ record.rows / len(record)).sum(axis=0)
    step = np.sqrt(np.square(record.steps).mean(axis=0))
    smoothness = np.maximum(1 - step**2 / 2, 0)
    adrift = np.clip((slow_share * smoothness - SETTLED) / (ADRIFT - SETTLED), 0, 1)
    reach = np.minimum(MOST_WANDER * adrift, MOST_WANDER_STEPS * step) / len(record.starts)

    strides = uniform_filter1d(record.changes(STRIDE), STRIDE, axis=0)
    strides = strides * reach / np.maximum(np.linalg.norm(strides, axis=0), 1e-12)
    covariance: Floats = strides.T @ strides + np.diag(record.constant)
    return covariance


def per_step(record: Record, leeway: Floats) -> Floats:
    """A wandering signal may go far, but not all at once."""
    farthest = np.abs(np.vstack([record.steps, record.changes(STRIDE)])).max(axis=0)
    wanders = (leeway.diagonal() > 1) & ~record.constant
    return np.where(wanders, 1 / (JUMP_MARGIN * np.maximum(farthest, 1e-12)), 0)


def per_repeat(record: Record) -> Floats:
    longest_episode = max(map(len, record.split(record.rows)))
    weights = np.zeros(len(record.mean))
    for signal, (column, measured) in enumerate(zip(record.rows.T, record.measured.T, strict=True)):
        readings = column[measured].astype(np.float32)  # as the device's memory holds them
        moves = np.flatnonzero(np.diff(readings, prepend=np.inf, append=np.inf))
        limit = max(FEWEST_REPEATS, REPEAT_MARGIN * int(np.diff(moves).max()))
        if limit < min(longest_episode, len(readings) - 2) and not _comes_to_rest(column[measured], limit):
            weights[signal] = 1 / limit
    return weights


def _comes_to_rest(readings: Floats, window: int) -> bool:
    """Whether the jitter ever dies away. A signal free of noise may settle on one exact value, given longer."""
    jitter = np.abs(np.diff(readings, 2))
    total = np.cumsum(np.append(0, jitter))
    return bool((total[window:] - total[:-window]).min() <= AT_REST * window * jitter.mean())
