"""One signal's values at the plant's period. NaN wherever the log does not say."""

import numpy as np

from bumpless.arrays import Floats, Indices
from bumpless.trainer.logs.gaps import longest_silence
from bumpless.trainer.logs.ordering import Order
from bumpless.trainer.logs.streams import Channel, Pace, Stream
from bumpless.trainer.logs.timeline import Timeline

COVERED = 0.75  # the least share of a step for which its action must be known
MOSTLY_STILL = 0.8  # a signal that repeats more often moves in steps, and is not interpolated


class Samples:
    """A signal's good values, each with the span of the timeline that it speaks for."""

    def __init__(
        self, channel: Channel, stream: Stream, pace: Pace, order: Order, timeline: Timeline, max_gap: float | None
    ) -> None:
        self._timeline, period = timeline, timeline.period
        place, good = timeline.place[stream.at], ~np.isnan(stream.values)
        at, self._values, self._place = stream.at[good], stream.values[good], place[good]
        following = np.append(place[1:], np.inf)[good]  # the next cell, good or bad

        if pace.on_change:  # it stands until the next, through any gap, but not into another device
            run_ends = np.append(timeline.place[order.starts_run][1:], np.inf)
            self._until = np.minimum(following, run_ends[order.run[at]])
            self._blends = np.zeros(len(at), bool)
            return
        apart = np.diff(self._place, append=np.inf)
        longest = max(max_gap or 0, longest_silence(pace, period)) / period
        joined = (np.diff(timeline.stretch[at], append=-1) == 0) & (apart <= longest)
        if channel.kind == "action":  # a row was written without it, so it may have been anything
            in_every_row = len(at) > len(order.rows) / 2
            passed_over = np.diff(at if in_every_row else np.flatnonzero(good), append=0) > 1
            joined &= ~passed_over | (apart <= 1)
        self._until = np.where(joined, self._place + apart, np.minimum(following, self._place + pace.median / period))
        is_smooth = pace.repeats < MOSTLY_STILL and pace.median <= 1.5 * period and not channel.signal.values
        self._blends = joined & is_smooth

    def at_points(self) -> Floats:
        """The reading at each point."""
        points = self._timeline.points
        if not len(self._values):
            return np.full(len(points), np.nan)
        latest = self._latest(points)
        values = self._values[latest]
        between = np.flatnonzero(self._blends[latest] & (points > self._place[latest]))
        values[between] = np.interp(points[between], self._place, self._values)
        values[(points < self._place[0]) | (points >= self._until[latest])] = np.nan
        return values

    def over_steps(self) -> Floats:
        """The mean over the time of each step."""
        points = self._timeline.points
        if not len(self._values):
            return np.full(len(points) - 1, np.nan)
        latest = self._latest(points)
        lasting = np.minimum(self._until, points[-1]) - self._place
        since = (points - self._place[latest]).clip(0, lasting[latest])
        known = np.diff(np.append(0, np.cumsum(lasting))[latest] + since)
        total = np.diff(np.append(0, np.cumsum(lasting * self._values))[latest] + since * self._values[latest])
        means = (total / np.maximum(known, 1e-9)).clip(self._values.min(), self._values.max())

        # A value that held for the whole step comes back exactly, with no rounding from the sums.
        first, last = latest[:-1], np.maximum(self._latest(points[1:] - 1e-6), latest[:-1])
        changes = np.cumsum(np.diff(self._values, prepend=0) != 0, dtype=np.int32)
        means = np.where(changes[first] == changes[last], self._values[first], means)
        width = np.diff(points)
        is_known = np.where(width > 0, known >= COVERED * width, points[:-1] < self._until[first])
        return np.where(is_known, means, np.nan)

    def _latest(self, places: Floats) -> Indices:
        return np.maximum(np.searchsorted(self._place, places, side="right") - 1, 0)


def mean_of_rows(stream: Stream, timeline: Timeline) -> Floats:
    """For each step. A reward is never held or interpolated."""
    good, count = ~np.isnan(stream.values), len(timeline.points)
    step = timeline.place[stream.at[good]].astype(np.int64)
    rows = np.bincount(step, minlength=count)
    return np.where(rows > 0, np.bincount(step, stream.values[good], count) / np.maximum(rows, 1), np.nan)[:-1]
