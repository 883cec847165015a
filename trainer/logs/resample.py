"""Puts a log on the plant's period, and says what became of each of its rows."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bumpless.arrays import Flags, Floats, Indices
from bumpless.errors import TooLargeError
from bumpless.trainer.logs.episodes import LoadReport
from bumpless.trainer.logs.read import LogTable
from bumpless.trainer.logs.sampling import (
    RowOrder,
    SamplingStats,
    SignalColumn,
    Stream,
    find_gaps,
    leading,
    longest_silence,
    stream_of,
)

MOST_POINTS = 30_000_000
MOST_VALUES = 400_000_000  # periods times signals, in one file
COVERED = 0.75  # the least share of a step for which its action must be known
MOSTLY_STILL = 0.8  # a signal that repeats more often moves in steps, and is not interpolated


class Snap(NamedTuple):
    """For a log with a row for each decision, whose clock's jitter would otherwise blend one with the next."""

    beats: Flags | None  # the rows that come once a period, unless all do
    exact: Flags | None  # rows that keep their own time, so that no change is seen before it happened

    def periods(self, times: Floats, starts: Flags, period: float) -> Floats:
        """For each row, counted within its stretch from any origin."""
        if self.beats is None or self.exact is None:
            return np.cumsum(np.where(starts, 0, np.round(np.diff(times, prepend=0) / period)))
        beats = self.beats | starts
        last_beat = np.cumsum(beats) - 1
        since = (times - times[beats][last_beat]) / period
        since = np.where(self.exact & (np.abs(since - np.round(since)) > 0.02), since, np.round(since))
        apart = np.where(starts[beats], np.ceil(since.max()), np.round(np.diff(times[beats], prepend=0) / period))
        return np.minimum.accumulate((np.cumsum(apart)[last_beat] + since)[::-1])[::-1]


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
    def of(
        cls, order: RowOrder, gaps: Flags, ends: Flags, snap: Snap | None, period: float, rewarded: bool
    ) -> "Timeline":
        """`ends` marks the terminal rows. If `rewarded`, such a row's own action and reward make a last step."""
        starts = order.starts_run | gaps
        starts[1:] |= ends[:-1]
        stretch, first = np.cumsum(starts) - 1, np.flatnonzero(starts)
        last = np.append(first[1:], len(starts)) - 1

        if snap:
            elapsed = snap.periods(order.times, starts, period)
            place = np.round(elapsed - elapsed[first][stretch], 4)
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


class Samples:
    """A signal's good values, each with the span of the timeline that it speaks for."""

    def __init__(
        self,
        channel: SignalColumn,
        stream: Stream,
        stats: SamplingStats,
        order: RowOrder,
        timeline: Timeline,
        max_gap: float | None,
    ) -> None:
        self._timeline, period = timeline, timeline.period
        place, good = timeline.place[stream.at], ~np.isnan(stream.values)
        at, self._values, self._place = stream.at[good], stream.values[good], place[good]
        following = np.append(place[1:], np.inf)[good]  # the next cell, good or bad

        if stats.on_change:  # it stands until the next, through any gap, but not into another device
            run_ends = np.append(timeline.place[order.starts_run][1:], np.inf)
            self._until = np.minimum(following, run_ends[order.run[at]])
            self._blends = np.zeros(len(at), bool)
            return
        apart = np.diff(self._place, append=np.inf)
        longest = max(max_gap or 0, longest_silence(stats, period)) / period
        joined = (np.diff(timeline.stretch[at], append=-1) == 0) & (apart <= longest)
        if channel.kind == "action":  # a row was written without it, so it may have been anything
            in_every_row = len(at) > len(order.rows) / 2
            passed_over = np.diff(at if in_every_row else np.flatnonzero(good), append=0) > 1
            joined &= ~passed_over | (apart <= 1)
        self._until = np.where(joined, self._place + apart, np.minimum(following, self._place + stats.median / period))
        is_smooth = stats.repeats < MOSTLY_STILL and stats.median <= 1.5 * period and not channel.signal.values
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


@dataclass(eq=False)
class Recording:
    log: LogTable
    order: RowOrder
    sampling: dict[SignalColumn, SamplingStats]
    period: float  # in the clock's unit
    max_gap: float | None = None
    terminal: SignalColumn | None = None
    statuses: Collection[str] = ()  # signals that say when the unit runs

    def __post_init__(self) -> None:
        gaps = find_gaps(self.log, self.order, self.sampling, self.period, self.max_gap)
        for time in self.log.clock.breaks:
            gaps[1:] |= (self.order.times[:-1] < time) & (self.order.times[1:] >= time)
        after_gaps = np.flatnonzero(gaps & ~self.order.starts_run)
        if self.log.is_joined:  # a status may be on record for months before the readings
            beats = stream_of(max(self.sampling, key=lambda each: self.sampling[each].count), self.log, self.order).at
            after_gaps = after_gaps[(after_gaps > beats.min(initial=len(gaps))) & (after_gaps <= beats.max(initial=0))]
        self.gaps = len(after_gaps)
        rewarded = any(channel.kind == "reward" for channel in self.sampling)
        try:
            self.timeline = Timeline.of(self.order, gaps, self._ends(), self._snap(), self.period, rewarded)
            if len(self.timeline.points) * len(self.sampling) > MOST_VALUES:
                raise TooLargeError(f"at this period it holds more than {MOST_VALUES:,} values")
        except TooLargeError as error:
            raise TooLargeError(f"{self.log.name}: {error}. Use a longer period, or a shorter log.") from None
        self._written, self._latest, self._contradicted = np.zeros((3, len(self.order.rows)), bool)
        self.bad_cells: dict[SignalColumn, int] = {}

    def resample(self, channel: SignalColumn, stats: SamplingStats | None = None) -> Floats:
        """A reading for each point; an action or a reward for each step."""
        stats = stats or self.sampling[channel]
        stream = self._latest_of_each_moment(stream_of(channel, self.log, self.order), stats)
        self.bad_cells[channel] = int(np.count_nonzero(np.isnan(stream.values)))
        if channel.kind == "reward":
            return mean_of_rows(stream, self.timeline)
        samples = Samples(channel, stream, stats, self.order, self.timeline, self.max_gap)
        return samples.over_steps() if channel.kind == "action" else samples.at_points()

    def account_for(self, unwanted: Mapping[str, Flags], lacking: Mapping[str, Flags], report: LoadReport) -> Flags:
        """The steps that are usable. Both mappings hold reasons, each with the steps that it rules out."""
        timeline, ruled_out = self.timeline, {**unwanted, **lacking}
        usable: Flags = np.logical_and.reduce([timeline.is_step, *(~steps for steps in ruled_out.values())])
        step = np.minimum(timeline.place.astype(np.int64), len(usable) - 1)
        ends_a_step = (timeline.place == step) & usable[step - 1]
        unexplained = ~(self._latest & (usable[step] | ends_a_step))

        def drop(rows: Flags, reason: str, is_loss: bool = True) -> None:
            report.drop(np.count_nonzero(unexplained & rows), reason, is_loss)
            unexplained[rows] = False

        unused = "it is of a signal that is not used" if self.log.is_joined else "it is of a tag that is not used"
        drop(~self._written, unused if self.log.rows_of else "every cell that is used is empty", is_loss=False)
        drop(~self._latest & self._contradicted, "a later row has the same time")
        drop(~self._latest, "a later row repeats or replaces it", is_loss=False)
        if np.count_nonzero(self._written & ~self._latest) > len(step) / 5:
            report.note("Many rows share their time. If they are of several devices, name the column.", self.log.name)
        step -= ~timeline.is_step[step] & (timeline.place == step)  # a stretch's last point ends the step before
        for reason, steps in ruled_out.items():
            drop((steps & timeline.is_step)[step], reason, reason in lacking)
        drop(unexplained.copy(), "less than a period is left before a gap or the end")
        return usable

    def spans(self, usable: Flags) -> Iterator[tuple[int, int, bool, str, float]]:
        """For each run of usable steps: its first and last point, whether it is terminal, its device and its time."""
        timeline, devices = self.timeline, self.log.devices
        starts, ends = np.flatnonzero(np.diff(usable, prepend=False, append=False)).reshape(-1, 2).T
        rows, times = self.locate(starts)
        names = [devices.names[each] for each in devices.of_row[self.order.rows[rows]].tolist()]
        are_terminal = timeline.is_terminal[ends].tolist()
        return zip(starts.tolist(), ends.tolist(), are_terminal, names, times.tolist(), strict=True)

    def locate(self, points: Indices) -> tuple[Indices, Floats]:
        """For each point, the last row up to it, and its time."""
        rows = np.searchsorted(self.timeline.place, points, side="right") - 1
        return rows, self.order.times[rows] + (points - self.timeline.place[rows]) * self.period

    def _snap(self) -> Snap | None:
        stats = leading(self.sampling)
        if stats.on_change or stats.usual != stats.median or abs(stats.median / self.period - 1) >= 0.1:
            return None
        if not self.log.rows_of:
            return Snap(None, None)
        beats, exact = np.zeros((2, len(self.order.rows)), bool)
        for channel, each in self.sampling.items():
            if each is stats:
                beats[stream_of(channel, self.log, self.order).at] = True
            elif each.on_change and (self.log.is_joined or channel.name in self.statuses):
                exact[stream_of(channel, self.log, self.order).at] = True
        return Snap(beats, exact)

    def _latest_of_each_moment(self, stream: Stream, stats: SamplingStats) -> Stream:
        latest = np.diff(self.timeline.place[stream.at], append=np.inf) > 0
        self._written[stream.at] = True
        self._latest[stream.at[latest]] = True
        if not (stats.on_change or latest.all()):
            self._contradicted[stream.at[~latest & (np.diff(stream.values, append=0) != 0)]] = True
        return stream if latest.all() else Stream(stream.at[latest], stream.values[latest])

    def _ends(self) -> Flags:
        """The last row of each moment at which the terminal column is set."""
        order, ends = self.order, np.zeros(len(self.order.rows), bool)
        if self.terminal:
            at, values = stream_of(self.terminal, self.log, order)
            closes_moment = np.flatnonzero(np.append((np.diff(order.times) != 0) | order.starts_run[1:], True))
            ends[closes_moment[np.searchsorted(closes_moment, at[np.nan_to_num(values) != 0])]] = True
        return ends
