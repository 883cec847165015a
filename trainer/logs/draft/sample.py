"""A sample of the logs at their own interval, and what it shows of each field."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from bumpless.arrays import Flags, Floats, Indices
from bumpless.errors import BumplessError
from bumpless.trainer.logs.draft.matching import Field
from bumpless.trainer.logs.episodes import LoadReport
from bumpless.trainer.logs.read import LogTable
from bumpless.trainer.logs.resample import Recording
from bumpless.trainer.logs.sampling import SamplingStats, SignalColumn, judge_sampling, leading, put_in_order

MOST_VALUES, MOST_ROWS = 2_000_000, 100_000
NO_STEPS = "No two rows follow one another in time. Are --time and --device right?"
BLOCKS = 20  # of a long file, spread over it
STRIDES = (1, 4)  # rows over which an effect is looked for; that of a slow process shows only over several


@dataclass(frozen=True, eq=False)
class LogSample:
    fields: Sequence[Field]
    table: Floats  # (points, fields); NaN where unknown
    times: Floats
    stretch: Indices  # for each point: points of one stretch follow one another
    interval_s: float | None  # None where no file has a clock
    sampling: dict[LogTable, dict[Field, SamplingStats]]

    @classmethod
    def of(cls, logs: Sequence[LogTable], fields: Sequence[Field]) -> "LogSample":
        """At the interval of the coarsest file."""
        opened = []
        for log in logs:
            if len((order := put_in_order(log, LoadReport())).rows) > 1:
                channels = [SignalColumn(each.name, each.columns[log], each.as_logged) for each in fields]
                opened.append((log, order, judge_sampling(channels, log, order, guess=True)))
        timed = [(log, order, sampling) for log, order, sampling in opened if leading(sampling).median < np.inf]
        intervals = [leading(sampling).median for log, _, sampling in timed if log.clock.in_seconds]
        interval_s = _tidied(max(intervals)) if intervals else None

        tables, times, starts = [], [], []
        for log, order, sampling in timed:
            recording = Recording(log, order, sampling, interval_s if interval_s and log.clock.in_seconds else 1.0)
            is_step, most = recording.timeline.is_step, min(MOST_ROWS, MOST_VALUES // len(fields)) // len(timed)
            points = _some_of(np.flatnonzero(np.append(is_step, False) | np.append(False, is_step)), most + BLOCKS)
            tables.append(np.column_stack([recording.resample(channel)[points] for channel in sampling]))
            times.append(recording.locate(points)[1])
            starts.append(np.diff(points, prepend=-2) > 1)
        if not any(map(len, tables)):
            raise BumplessError(NO_STEPS)
        by_field = {log: dict(zip(fields, sampling.values(), strict=True)) for log, _, sampling in opened}
        stretch = np.cumsum(np.concatenate(starts).astype(np.int64))
        return cls(fields, np.concatenate(tables), np.concatenate(times), stretch, interval_s, by_field)

    def __getitem__(self, field: Field) -> Floats:
        return self.table[:, self.fields.index(field)]

    def where(self, kept: Flags) -> "LogSample":
        points = np.flatnonzero(kept)
        stretch = np.cumsum((np.diff(points, prepend=-2) > 1) | (np.diff(self.stretch[points], prepend=-1) != 0))
        return replace(self, table=self.table[points], times=self.times[points], stretch=stretch)

    def known(self, field: Field) -> Floats:
        return self[field][~np.isnan(self[field])]

    def moves(self, values: Floats, lag: int = 1) -> Floats:
        """For each point, the change since `lag` points before. NaN where that is not known."""
        moves = np.full(len(values), np.nan)
        moves[lag:] = np.where(self.stretch[lag:] == self.stretch[:-lag], values[lag:] - values[:-lag], np.nan)
        return moves

    def changes(self, field: Field, lag: int = 1) -> Floats:
        moves = self.moves(self[field], lag)
        return moves[~np.isnan(moves)]

    def holds_and_jumps(self, field: Field) -> bool:
        """Unlike a coarse sensor, whose steps are small, or a slow analyser, which holds for a few rows."""
        moves, (low, high) = np.abs(self.changes(field)), field.range
        in_jumps = moves[moves > (high - low) / 10].sum()
        return bool(moves.any() and np.mean(moves == 0) > 0.85 and in_jumps > moves.sum() / 2)

    def move_together(self, action: Field, reading: Field) -> float:
        """From 0 to 1, at once or a little later."""
        moves = self.moves(self[action], 2), self.moves(self[reading], 2)
        return max(abs(correlation(moves[0], np.roll(moves[1], -later))) for later in (0, 1, 2))

    def influence(self, fields: Sequence[Field]) -> Floats:
        """(stride, cause, effect): the share of the effect's next value that only the cause's last two explain."""
        table = np.column_stack([self[each] for each in fields])
        return np.array([_influence(table, self.stretch, stride) for stride in STRIDES])


def _influence(table: Floats, stretch: Indices, stride: int) -> Floats:
    """An action answers the readings of its own row, so the others' next values are taken as known."""
    count = table.shape[1]
    now = stride + np.flatnonzero(stretch[2 * stride :] == stretch[: -2 * stride])
    joint = np.hstack([table[now], table[now - stride], table[now + stride]])
    joint = joint[~np.isnan(joint).any(axis=1)]
    if len(joint) < stride * (6 * count + 10):
        return np.zeros((count, count))
    joint = (joint - joint.mean(axis=0)) / np.maximum(joint.std(axis=0), 1e-300)
    precision = np.linalg.inv(joint.T @ joint / len(joint) + 1e-7 * np.eye(3 * count))
    scale = np.sqrt(precision.diagonal())
    partial = np.square(precision / np.outer(scale, scale))[: 2 * count, 2 * count :]
    return np.asarray(np.maximum(partial[:count], partial[count:]) * (1 - np.eye(count)))


def correlation(one: Floats, other: Floats) -> float:
    both = ~np.isnan(one + other)
    if both.sum() < 3 or not (np.ptp(one[both]) and np.ptp(other[both])):
        return 0.0
    return float(np.corrcoef(one[both], other[both])[0, 1])


def _tidied(interval_s: float) -> float:
    """Without the clock's jitter: 1.003 s is 1 s, and 3598 s is an hour."""
    unit = next((unit for unit in (86_400, 3_600, 60) if interval_s > 0.97 * unit), 1)
    tidy = (rounded(interval_s / unit, digits) * unit for digits in (1, 2))
    return next((each for each in tidy if abs(each / interval_s - 1) < 0.02), rounded(interval_s, 3))


def _some_of(points: Indices, most: int) -> Indices:
    if len(points) <= most:
        return points
    return np.concatenate([part[: most // BLOCKS] for part in np.array_split(points, BLOCKS)])


def rounded(value: float, digits: int) -> float:
    return float(f"{value:.{digits}g}")


def outward(low: float, high: float, digits: int = 2) -> tuple[float, float]:
    """A range that holds this one, to so many digits of its width."""
    width = high - low or abs(high) or 1
    step = 10.0 ** (math.floor(math.log10(width) - 1e-9) + 1 - digits)
    first, last = math.floor(low / step + 1e-6), math.ceil(high / step - 1e-6)
    return rounded(first * step, 14), rounded(last * step, 14)
