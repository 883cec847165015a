"""How a log was recorded: the order of its rows, each signal's values, how often they came, and the gaps."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from bumpless.arrays import Flags, Floats, Indices
from bumpless.plant import Signal
from bumpless.tables import Column
from bumpless.tables.wild import WILD_READING, WILD_REWARD, has_no_value_code, usable_range
from bumpless.trainer.logs.episodes import LoadReport
from bumpless.trainer.logs.read import LogTable
from bumpless.trainer.logs.time import is_newest_first

SHUFFLED = 0.3  # the share of steps back in time past which the file has no order
LATE_ROWS = 3  # more rows than this behind the clock are a new start, and not stragglers
JUDGED_ROWS = 100_000  # sampling is judged from the first so many values
GAP_INTERVALS, GAP_PERIODS = 2.5, 1.5  # silence is a gap when it is longer than both: one missing sample is none
# How long everything is believed to stand still, in usual intervals. A value with no least step seldom does.
STILL_WITH_STEPS, STILL_WITHOUT = 200, 20
JUMP = 5  # times a reading's usual move

Kind = Literal["reading", "action", "reward"]


@dataclass(frozen=True, eq=False)
class RowOrder:
    """A run is one device, for as long as its clock goes forward."""

    rows: Indices  # of the log
    times: Floats
    starts_run: Flags

    @cached_property
    def place_of_row(self) -> Indices:
        """-1 for a row that was dropped. The last stands for any such row."""
        places = np.full(self.rows.max(initial=0) + 2, -1)
        places[self.rows] = np.arange(len(self.rows))
        return places

    @cached_property
    def run(self) -> Indices:
        return np.cumsum(self.starts_run) - 1


def put_in_order(log: LogTable, report: LoadReport) -> RowOrder:
    times, device = log.clock.times, log.devices.of_row
    has_time = ~np.isnan(times)
    report.drop(log.clock.set_aside, "its hour came twice")
    report.drop(np.count_nonzero(~has_time) - log.clock.set_aside, "the time is empty or cannot be read")
    report.drop(np.count_nonzero(has_time & (device < 0)), "no device is named")
    rows = np.flatnonzero(has_time & (device >= 0))
    if len(log.devices.names) > 1:
        rows = rows[np.argsort(device[rows], kind="stable")]

    def steps_within_devices() -> Floats:
        return np.where(np.diff(device[rows]) == 0, np.diff(times[rows]), 0)

    steps = steps_within_devices()
    if is_newest_first(steps) and not log.is_joined:
        rows = rows[::-1]
        steps = steps_within_devices()
    starts_run = np.diff(device[rows], prepend=-1) != 0
    if not log.clock.columns:
        return _without_a_clock(rows, starts_run)

    back = np.flatnonzero(steps < 0) + 1
    if len(back):
        if len(back) < SHUFFLED * np.count_nonzero(steps) and not log.needs_sorting:
            later = np.minimum(back + LATE_ROWS * max(len(log.rows_of), 1), len(rows) - 1)
            stays_behind = times[rows[later]] < times[rows[back - 1]]
            starts_run[back] = stays_behind | (times[rows[back]] <= times[rows].min())
        rows = rows[np.lexsort((times[rows], np.cumsum(starts_run)))]
    return RowOrder(rows, times[rows], starts_run)


def _without_a_clock(rows: Indices, starts_run: Flags) -> RowOrder:
    """Devices may take turns row by row. Where they come in blocks, a device that returns has been away."""
    returns = np.diff(rows, prepend=-1) != 1
    if np.count_nonzero(returns) < len(rows) / 2:
        starts_run |= returns
    return RowOrder(rows, np.arange(len(rows), dtype=np.float64), starts_run)


@dataclass(frozen=True, eq=False)
class SignalColumn:
    """A column, as one of the plant's signals."""

    name: str
    column: Column
    signal: Signal
    kind: Kind = "reading"
    slack: float = 0.0  # how far past its range a value is still taken, as the end of the range

    @cached_property
    def range(self) -> tuple[float, float]:
        return usable_range(self.column, self.signal, WILD_REWARD if self.kind == "reward" else WILD_READING)

    @cached_property
    def accepted(self) -> tuple[float, float]:
        """With the slack, unless that would take a -1 that stands for no value as a valve that is shut."""
        below = self.slack and not has_no_value_code(self.column.numbers)
        return self.range[0] - self.slack * below, self.range[1] + self.slack


class Stream(NamedTuple):
    at: Indices  # places in the order
    values: Floats  # NaN for text, and for a number out of range


def stream_of(channel: SignalColumn, log: LogTable, order: RowOrder) -> Stream:
    """The cells that hold something."""
    column, (low, high) = channel.column, channel.accepted
    values = log.signals.values(column, channel.signal)
    if log.rows_of:
        places = order.place_of_row[np.minimum(log.rows_of[column], len(order.place_of_row) - 1)]
        cells = np.flatnonzero((places >= 0) & column.written)
        cells = cells[np.argsort(places[cells], kind="stable")]
        at = places[cells]
    else:
        at = np.flatnonzero(column.written[order.rows])
        cells = order.rows[at]
    values = values[cells]
    values[(values < low) | (values > high)] = np.nan
    return Stream(at, values.clip(*channel.range, out=values))


@dataclass(frozen=True)
class SamplingStats:
    count: int
    median: float  # of the intervals, in the clock's unit
    usual: float  # an interval that is seldom passed by much
    steady: bool  # the intervals have no long tail
    repeats: float  # the share of values that equal the one before
    stepping: bool  # it moves by the least step, and yet never stands still
    punctual: bool = False  # nearly all intervals are the same
    on_change: bool = False

    @classmethod
    def of(cls, stream: Stream, order: RowOrder) -> "SamplingStats":
        at, values = stream.at[:JUDGED_ROWS], stream.values[:JUDGED_ROWS]
        intervals, moves = np.diff(order.times[at]), np.diff(values)
        follows = (np.diff(order.run[at]) == 0) & (intervals > 0)
        intervals, moves = intervals[follows], moves[follows & ~np.isnan(moves)]
        if not len(moves):
            return cls(len(stream.at), np.inf, np.inf, False, 0.0, False)
        median, long, longer = np.quantile(intervals, [0.5, 0.9, 0.95], method="lower").tolist()
        is_regular = np.mean(np.abs(intervals / median - 1) < 0.25) > 0.7
        sizes, rising = np.abs(moves), np.mean(moves > 0)
        stepping = len(moves) >= 50 and 0 < np.median(sizes) <= 2.5 * sizes.min() and 0.02 < rising < 0.98
        steady = bool(is_regular) or longer <= 3 * median
        punctual = len(intervals) >= 10 and bool(np.mean(np.abs(intervals / median - 1) < 0.02) > 0.8)
        usual, repeats = median if is_regular else long, float(np.mean(moves == 0))
        return cls(len(stream.at), median, usual, steady, repeats, stepping, punctual)


def judge_sampling(
    channels: Sequence[SignalColumn], log: LogTable, order: RowOrder, guess: bool
) -> dict[SignalColumn, SamplingStats]:
    """With each marked as sampled, where silence is a gap, or as stored on change, where it is a steady value."""
    sampling, some_moved = {}, np.zeros(min(len(order.rows), JUDGED_ROWS), bool)
    for channel in channels:
        stream = stream_of(channel, log, order)
        sampling[channel] = SamplingStats.of(stream, order)
        head = stream.at < len(some_moved)
        some_moved[stream.at[head]] |= np.diff(stream.values[head], prepend=np.nan) != 0
    fastest = max(sampling.values(), key=lambda stats: stats.count)
    whole_rows = all(stats.count > 0.98 * len(order.rows) for stats in sampling.values())
    # Were whole rows sampled, about so many would happen to equal the row before.
    by_chance = len(some_moved) * np.prod([0.3 if stats.stepping else stats.repeats for stats in sampling.values()])

    def is_on_change(stats: SamplingStats) -> bool:
        if whole_rows:
            return bool(some_moved.all() and (by_chance > 20 or (by_chance and not fastest.steady)))
        is_slow = stats.median > 3 * fastest.median or stats.count < 10
        if stats.repeats > 0.02:  # a recorder that starts again writes each value again, but not by the clock
            return (is_slow or stats.count < 30) and 10 * stats.count < fastest.count and not stats.punctual
        return stats.stepping or not stats.steady or is_slow or (stats is not fastest and is_on_change(fastest))

    def settled(channel: SignalColumn, stats: SamplingStats) -> bool:
        if isinstance(stated := log.source.on_change, list):
            return channel.name in stated
        return guess and is_on_change(stats) if stated is None else stated

    return {channel: replace(stats, on_change=settled(channel, stats)) for channel, stats in sampling.items()}


def leading(sampling: dict[SignalColumn, SamplingStats]) -> SamplingStats:
    """That of the signal which is logged most often. It shows when the recorder was running."""
    return max(sampling.values(), key=lambda stats: (stats.count, -stats.median))


def longest_silence(stats: SamplingStats, period: float) -> float:
    return max(GAP_INTERVALS * stats.usual, GAP_PERIODS * period)


def find_gaps(
    log: LogTable, order: RowOrder, sampling: dict[SignalColumn, SamplingStats], period: float, max_gap: float | None
) -> Flags:
    """The rows that follow a gap."""
    silence, stats = np.diff(order.times, prepend=order.times[0]), leading(sampling)
    limit = max_gap or longest_silence(stats, period)
    if max_gap or not stats.on_change:
        return silence > limit

    # A value stored on change comes back one small move away. After an outage it may be anywhere.
    gaps = silence > (STILL_WITH_STEPS if stats.stepping else STILL_WITHOUT) * max(stats.usual, period)
    doubtful = np.flatnonzero(silence > limit)
    for channel in sampling:
        at, values = stream_of(channel, log, order)
        if channel.kind != "reading" or channel.signal.values or np.count_nonzero(~np.isnan(values)) < 20:
            continue
        moves = np.nan_to_num(np.abs(np.diff(values, prepend=values[0])))
        first = np.minimum(np.searchsorted(at, doubtful), len(at) - 1)
        at_once = np.abs(order.times[at[first]] - order.times[doubtful]) <= limit
        if moves.any():
            gaps[doubtful] |= at_once & (moves[first] > JUMP * np.quantile(moves[moves > 0], 0.9, method="lower"))
    return gaps
