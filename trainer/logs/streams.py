"""One signal's values as they were logged, and how often that was."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from bumpless.arrays import Floats, Indices
from bumpless.plant import Signal
from bumpless.tables import Column
from bumpless.trainer.logs.ordering import Order
from bumpless.trainer.logs.sheet import Sheet

JUDGED_ROWS = 100_000  # a pace is judged from the first so many values

Kind = Literal["reading", "action", "reward"]


@dataclass(frozen=True, eq=False)
class Channel:
    """A column, as one of the plant's signals."""

    name: str
    column: Column
    signal: Signal
    kind: Kind = "reading"
    slack: float = 0.0  # how far past its range a value is still taken, as the end of the range


class Stream(NamedTuple):
    at: Indices  # places in the order
    values: Floats  # NaN for text, and for a number out of range


def stream_of(channel: Channel, sheet: Sheet, order: Order) -> Stream:
    """The cells that hold something."""
    column, (low, high) = channel.column, channel.signal.range
    values = sheet.signals.values(column, channel.signal)
    cell = order.rows
    if sheet.tagged:
        cell_of_row = np.full(sheet.rows, -1)
        cell_of_row[sheet.rows_of[column]] = np.arange(len(values))
        cell = cell_of_row[cell]
    at = np.flatnonzero((cell >= 0) & column.written[cell])
    values = values[cell[at]]
    values[(values < low - channel.slack) | (values > high + channel.slack)] = np.nan
    return Stream(at, values.clip(low, high, out=values))


@dataclass(frozen=True)
class Pace:
    count: int
    median: float  # of the intervals, in the clock's unit
    usual: float  # an interval that is seldom passed by much
    steady: bool  # the intervals have no long tail
    repeats: float  # the share of values that equal the one before
    stepping: bool  # it moves by the least step, and yet never stands still
    on_change: bool = False

    @classmethod
    def of(cls, stream: Stream, order: Order) -> "Pace":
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
        return cls(len(stream.at), median, median if is_regular else long, steady, float(np.mean(moves == 0)), stepping)


def judge_paces(channels: Sequence[Channel], sheet: Sheet, order: Order) -> dict[Channel, Pace]:
    """With each marked as sampled, where silence is a gap, or as stored on change, where it is a steady value."""
    paces, some_moved = {}, np.zeros(min(len(order.rows), JUDGED_ROWS), bool)
    for channel in channels:
        stream = stream_of(channel, sheet, order)
        paces[channel] = Pace.of(stream, order)
        head = stream.at < len(some_moved)
        some_moved[stream.at[head]] |= np.diff(stream.values[head], prepend=np.nan) != 0
    fastest = max(paces.values(), key=lambda pace: pace.count)
    whole_rows = all(pace.count > 0.98 * len(order.rows) for pace in paces.values())
    # Were whole rows sampled, about so many would happen to equal the row before.
    by_chance = len(some_moved) * np.prod([0.3 if pace.stepping else pace.repeats for pace in paces.values()])

    def is_on_change(pace: Pace) -> bool:
        if sheet.on_change is not None:
            return sheet.on_change
        if whole_rows:
            return bool(some_moved.all() and (by_chance > 20 or (by_chance and not fastest.steady)))
        if pace.repeats > 0.02:
            return False
        is_slow = pace.median > 3 * fastest.median or pace.count < 10
        return pace.stepping or not pace.steady or is_slow or (pace is not fastest and is_on_change(fastest))

    return {channel: replace(pace, on_change=is_on_change(pace)) for channel, pace in paces.items()}


def leading(paces: dict[Channel, Pace]) -> Pace:
    """That of the signal which is logged most often. It shows when the recorder was running."""
    return max(paces.values(), key=lambda pace: (pace.count, -pace.median))
