"""Lays the unbroken stretches of a log end to end on one axis, on which a period is 1."""

from dataclasses import dataclass

import numpy as np

from bumpless.arrays import Flags, Floats, Indices
from bumpless.errors import TooLargeError
from bumpless.trainer.logs.ordering import Order
from bumpless.trainer.logs.streams import Pace

MOST_POINTS = 30_000_000


@dataclass(frozen=True, eq=False)
class Timeline:
    """Point `i` is a moment of decision, and step `i` the period after it. A spare point follows each stretch."""

    period: float  # in the clock's unit
    place: Floats  # of each row, in order
    stretch: Indices  # of each row
    points: Floats  # whole numbers, but for a terminal row, which is a point wherever it falls
    is_step: Flags  # for each point but the last: whether the next is of the same stretch
    is_terminal: Flags  # for each point

    @classmethod
    def of(cls, order: Order, gaps: Flags, ends: Flags, pace: Pace, period: float, rewarded: bool) -> "Timeline":
        """`ends` marks the terminal rows. If `rewarded`, such a row's own action and reward make a last step."""
        starts = order.starts_run | gaps
        starts[1:] |= ends[:-1]
        stretch, first = np.cumsum(starts) - 1, np.flatnonzero(starts)
        last = np.append(first[1:], len(starts)) - 1

        if not pace.on_change and pace.usual == pace.median and abs(pace.median / period - 1) < 0.1:
            # A row for each decision. Its clock's jitter would otherwise blend one decision with the next.
            elapsed = np.cumsum(np.where(starts, 0, np.round(np.diff(order.times, prepend=0) / period)))
            place = elapsed - elapsed[first][stretch]
        else:
            place = np.round((order.times - order.times[first][stretch]) / period, 4)
        span, terminal = place[last], ends[last]
        lengths = np.floor(span) + 2 + (terminal & (rewarded | (span % 1 > 0)))
        if lengths.sum() > MOST_POINTS:
            raise TooLargeError(f"it spans {lengths.sum():,.0f} periods, and the most is {MOST_POINTS:,}")
        bounds = np.append(0, np.cumsum(lengths)).astype(np.int64)
        place += bounds[:-1][stretch]

        points, final = np.arange(bounds[-1], dtype=np.float64), bounds[1:] - 2
        points[final[terminal]] = place[last[terminal]]
        is_step = np.ones(len(points), bool)
        is_step[final] = is_step[final + 1] = False
        is_terminal = np.zeros(len(points), bool)
        is_terminal[final[terminal]] = True
        is_terminal[np.ceil(place[last[terminal]]).astype(np.int64)] = True
        return cls(period, place, stretch, points, is_step[:-1], is_terminal)
