"""One log on the plant's period, and what became of each of its rows."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from bumpless.arrays import Flags, Floats
from bumpless.errors import TooLargeError
from bumpless.trainer.logs.account import Account
from bumpless.trainer.logs.gaps import find_gaps
from bumpless.trainer.logs.ordering import Order
from bumpless.trainer.logs.resampling import Samples, mean_of_rows
from bumpless.trainer.logs.sheet import Sheet
from bumpless.trainer.logs.streams import Channel, Pace, Stream, leading, stream_of
from bumpless.trainer.logs.timeline import Timeline

MOST_VALUES = 400_000_000  # periods times signals, in one file


@dataclass(eq=False)
class Recording:
    sheet: Sheet
    order: Order
    paces: dict[Channel, Pace]
    period: float  # in the clock's unit
    max_gap: float | None = None
    terminal: Channel | None = None

    def __post_init__(self) -> None:
        gaps = find_gaps(self.sheet, self.order, self.paces, self.period, self.max_gap)
        self.gaps = int(np.count_nonzero(gaps & ~self.order.starts_run))
        rewarded = any(channel.kind == "reward" for channel in self.paces)
        try:
            self.timeline = Timeline.of(self.order, gaps, self._ends(), leading(self.paces), self.period, rewarded)
            if len(self.timeline.points) * len(self.paces) > MOST_VALUES:
                raise TooLargeError(f"at this period it holds more than {MOST_VALUES:,} values")
        except TooLargeError as error:
            raise TooLargeError(f"{self.sheet.name}: {error}. Use a longer period, or a shorter log.") from None
        self._spoke, self._heard = np.zeros((2, len(self.order.rows)), bool)
        self.bad_cells: dict[Channel, int] = {}

    def resample(self, channel: Channel) -> Floats:
        """A reading for each point; an action or a reward for each step."""
        stream = self._latest_of_each_moment(stream_of(channel, self.sheet, self.order))
        self.bad_cells[channel] = int(np.count_nonzero(np.isnan(stream.values)))
        if channel.kind == "reward":
            return mean_of_rows(stream, self.timeline)
        samples = Samples(channel, stream, self.paces[channel], self.order, self.timeline, self.max_gap)
        return samples.over_steps() if channel.kind == "action" else samples.at_points()

    def account_for(self, lacking: Mapping[str, Flags], account: Account) -> Flags:
        """The steps that lack nothing. `lacking` holds reasons, each with the steps that it rules out."""
        timeline = self.timeline
        usable: Flags = np.logical_and.reduce([timeline.is_step, *(~steps for steps in lacking.values())])
        step = np.minimum(timeline.place.astype(np.int64), len(usable) - 1)
        ends_a_step = (timeline.place == step) & usable[step - 1]
        unexplained = ~(self._heard & (usable[step] | ends_a_step))

        def drop(rows: Flags, reason: str) -> None:
            account.drop(np.count_nonzero(unexplained & rows), reason)
            unexplained[rows] = False

        drop(
            ~self._spoke, "it is of a tag that is not used" if self.sheet.tagged else "every cell that is used is empty"
        )
        drop(~self._heard, "a later row has the same time")
        if np.count_nonzero(self._spoke & ~self._heard) > len(step) / 5:
            account.note(
                "Many rows share their time. If they are of several devices, name the column.", self.sheet.name
            )
        in_step = timeline.is_step[step]
        step -= ~in_step & (timeline.place == step)  # a stretch's last point belongs to the step before
        for reason, steps in lacking.items():
            drop((steps & timeline.is_step)[step], reason)
        drop(unexplained.copy(), "less than a period is left before a gap or the end")
        return usable

    def spans(self, usable: Flags) -> Iterator[tuple[int, int, bool, str, float]]:
        """For each run of usable steps: its first and last point, whether it is terminal, its device and its time."""
        timeline, devices = self.timeline, self.sheet.devices
        starts, ends = np.flatnonzero(np.diff(usable, prepend=False, append=False)).reshape(-1, 2).T
        rows = np.searchsorted(timeline.place, starts, side="right") - 1
        times = self.order.times[rows] + (starts - timeline.place[rows]) * self.period
        names = [devices.names[each] for each in devices.of_row[self.order.rows[rows]].tolist()]
        return zip(
            starts.tolist(), ends.tolist(), timeline.is_terminal[ends].tolist(), names, times.tolist(), strict=True
        )

    def _latest_of_each_moment(self, stream: Stream) -> Stream:
        latest = np.diff(self.timeline.place[stream.at], append=np.inf) > 0
        self._spoke[stream.at] = True
        self._heard[stream.at[latest]] = True
        return stream if latest.all() else Stream(stream.at[latest], stream.values[latest])

    def _ends(self) -> Flags:
        """The last row of each moment at which the terminal column is set."""
        order, ends = self.order, np.zeros(len(self.order.rows), bool)
        if self.terminal:
            at, values = stream_of(self.terminal, self.sheet, order)
            closes_moment = np.flatnonzero(np.append((np.diff(order.times) != 0) | order.starts_run[1:], True))
            ends[closes_moment[np.searchsorted(closes_moment, at[np.nan_to_num(values) != 0])]] = True
        return ends
