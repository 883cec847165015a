"""The normal data, checked, with no gaps left and in standard units."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bumpless.arrays import Flags, Floats
from bumpless.control.monitor.parts import LARGEST_NUMBER, SMALLEST_SCALE
from bumpless.errors import BumplessError, TooLargeError, listed

FEWEST_ROWS = 50
MOST_SIGNALS = 900  # the monitor's JSON then just fits in a bundle
FOLDS = 5
CONSTANT_SCALE = 0.01  # a constant signal gets this share of its value as its spread, or this much if it is 0


@dataclass(frozen=True, eq=False)
class Record:
    rows: Floats  # all episodes, end to end
    measured: Flags  # false where the last value was held over a gap
    starts: list[int]  # of the episodes
    mean: Floats
    scale: Floats
    constant: Flags

    def __len__(self) -> int:
        return len(self.rows)

    def split(self, rows: Floats) -> list[Floats]:
        return np.split(rows, self.starts[1:])

    def changes(self, lag: int) -> Floats:
        """Every change over `lag` rows that lies within one episode."""
        return np.concatenate([episode[lag:] - episode[:-lag] for episode in self.split(self.rows)])

    @cached_property
    def steps(self) -> Floats:
        """Each row minus the one before it; zero where an episode starts."""
        steps = np.diff(self.rows, axis=0, prepend=0)
        steps[self.starts] = 0
        return steps

    @cached_property
    def follows(self) -> Flags:
        """The rows that have one before them in their episode."""
        return ~np.isin(np.arange(len(self)), self.starts)

    def faded_sum(self, rows: Floats, kept: float) -> Floats:
        """The running sum within each episode, of which the share `kept` survives from row to row."""
        from scipy.signal import lfilter  # takes a second to import, which a training run would wait for at its start

        return np.concatenate([lfilter([1], [1, -kept], episode, axis=0) for episode in self.split(rows)])


def folds(count: int) -> Iterator[Flags]:
    """Rows to hold out in turn. Whole stretches of time, since a row's neighbours would give it away."""
    fold = np.arange(count) * FOLDS // count
    return (fold == index for index in range(FOLDS))


def prepare(episodes: Sequence[Floats], signals: Sequence[str]) -> Record:
    """`signals` names the signal of each column."""
    episodes = [episode for episode in episodes if len(episode)]
    rows = np.concatenate([np.empty((0, len(signals))), *episodes], dtype=np.float64)
    if len(rows) < FEWEST_ROWS:
        raise BumplessError(f"A monitor needs at least {FEWEST_ROWS} rows of normal operation, not {len(rows)}.")
    measured = np.abs(rows) < LARGEST_NUMBER
    if scarce := [name for name, count in zip(signals, measured.sum(axis=0), strict=True) if count < FEWEST_ROWS]:
        too_few = listed(dict.fromkeys(scarce))
        raise BumplessError(f"A monitor needs {FEWEST_ROWS} normal readings of each signal. Too few: {too_few}.")

    for column, known in zip(rows.T, measured.T, strict=True):
        known[known] = ~_glitches(column[known])
        column[:] = _nearest_before(column, known)
    episode_of_row = np.repeat(np.arange(len(episodes)), [len(episode) for episode in episodes])
    # A held value blurs the relations between signals, so it is used only when whole rows are scarce.
    complete = measured.all(axis=1)
    if complete.sum() >= max(FEWEST_ROWS, len(rows) / 3):
        rows, measured, episode_of_row = rows[complete], measured[complete], episode_of_row[complete]

    mean, spread = rows.mean(axis=0), rows.std(axis=0)
    constant = spread <= np.maximum(1e-9 * np.abs(mean), SMALLEST_SCALE)
    size = np.where(np.abs(mean) * CONSTANT_SCALE > SMALLEST_SCALE, np.abs(mean), 1)
    scale = np.where(constant, CONSTANT_SCALE * size, spread)
    starts = np.flatnonzero(np.diff(episode_of_row, prepend=-1)).tolist()
    return Record(np.where(constant, 0, (rows - mean) / scale), measured, starts, mean, scale, constant)


def check_shapes(episodes: Sequence[Floats], signals: Sequence[str], width: int) -> None:
    if not signals or len(set(signals)) < len(signals):
        raise BumplessError(f"A monitor needs at least one signal, each named once. Given: {listed(signals)}.")
    if width > MOST_SIGNALS:
        raise TooLargeError(f"A monitor takes at most {MOST_SIGNALS:,} signals, not {width:,}.")
    for episode in episodes:
        if len(episode) and np.shape(episode)[1:] != (len(signals),):
            raise BumplessError(f"An episode has shape {np.shape(episode)}; it should be (time, {len(signals)}).")


def _glitches(readings: Floats) -> Flags:
    """Lone wild readings, such as a logger's -9999. One would be enough to make everything look normal."""
    low, high = np.quantile(readings, [0.01, 0.99])
    wild = (high > low) & ((readings < low - 3 * (high - low)) | (readings > high + 3 * (high - low)))
    beside = np.pad(wild, 1)
    lone: Flags = wild & ~beside[:-2] & ~beside[2:]
    return lone


def _nearest_before(column: Floats, known: Flags) -> Floats:
    first = known.argmax()
    return column[np.maximum.accumulate(np.where(known, np.arange(len(column)), first))]
