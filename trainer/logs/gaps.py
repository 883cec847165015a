"""Where a log's record breaks off."""

import numpy as np

from bumpless.arrays import Flags
from bumpless.trainer.logs.ordering import Order
from bumpless.trainer.logs.sheet import Sheet
from bumpless.trainer.logs.streams import Channel, Pace, leading, stream_of

GAP_INTERVALS, GAP_PERIODS = 2.5, 1.5  # silence is a gap when it is longer than both: one missing sample is none
# How long everything is believed to stand still, in usual intervals. A value with no least step seldom does.
STILL_WITH_STEPS, STILL_WITHOUT = 200, 20
JUMP = 5  # times a reading's usual move


def longest_silence(pace: Pace, period: float) -> float:
    return max(GAP_INTERVALS * pace.usual, GAP_PERIODS * period)


def find_gaps(sheet: Sheet, order: Order, paces: dict[Channel, Pace], period: float, max_gap: float | None) -> Flags:
    """The rows that follow a gap."""
    silence, pace = np.diff(order.times, prepend=order.times[0]), leading(paces)
    limit = max_gap or longest_silence(pace, period)
    if max_gap or not pace.on_change:
        return silence > limit

    # A value stored on change comes back one small move away. After an outage it may be anywhere.
    gaps = silence > (STILL_WITH_STEPS if pace.stepping else STILL_WITHOUT) * max(pace.usual, period)
    doubtful = np.flatnonzero(silence > limit)
    for channel in paces:
        at, values = stream_of(channel, sheet, order)
        if channel.kind != "reading" or channel.signal.values or np.count_nonzero(~np.isnan(values)) < 20:
            continue
        moves = np.nan_to_num(np.abs(np.diff(values, prepend=values[0])))
        first = np.minimum(np.searchsorted(at, doubtful), len(at) - 1)
        at_once = np.abs(order.times[at[first]] - order.times[doubtful]) <= limit
        if moves.any():
            gaps[doubtful] |= at_once & (moves[first] > JUMP * np.quantile(moves[moves > 0], 0.9, method="lower"))
    return gaps
