"""A sample of the logs at their own interval, to make guesses from."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bumpless.arrays import Floats, Indices
from bumpless.errors import BumplessError
from bumpless.trainer.logs.account import Account
from bumpless.trainer.logs.drafting.fields import Field
from bumpless.trainer.logs.drafting.rounding import rounded
from bumpless.trainer.logs.ordering import put_in_order
from bumpless.trainer.logs.recording import Recording
from bumpless.trainer.logs.sheet import Sheet
from bumpless.trainer.logs.streams import Channel, judge_paces, leading

MOST_VALUES, MOST_ROWS = 2_000_000, 100_000
NO_STEPS = "No two rows follow one another in time. Are --time and --device right?"
BLOCKS = 20  # of a long file, spread over it


@dataclass(frozen=True, eq=False)
class Glance:
    fields: Sequence[Field]
    table: Floats  # (points, fields); NaN where unknown
    stretch: Indices  # for each point: points of one stretch follow one another
    interval_s: float | None  # None where no file has a clock

    def __getitem__(self, field: Field) -> Floats:
        return self.table[:, self.fields.index(field)]

    def changes(self, field: Field, lag: int = 1) -> Floats:
        values = self[field]
        changes: Floats = (values[lag:] - values[:-lag])[self.stretch[lag:] == self.stretch[:-lag]]
        return changes[~np.isnan(changes)]

    def known(self, field: Field) -> Floats:
        return self[field][~np.isnan(self[field])]


def glance_at(sheets: Sequence[Sheet], fields: Sequence[Field]) -> Glance:
    """At the interval of the coarsest file."""
    opened, account = [], Account()
    for sheet in sheets:
        if len((order := put_in_order(sheet, account)).rows) > 1:
            channels = [Channel(each.name, each.columns[sheet], each.as_logged) for each in fields]
            paces = judge_paces(channels, sheet, order)
            if leading(paces).median < np.inf:
                opened.append((sheet, order, paces))
    if not opened:
        raise BumplessError(NO_STEPS)
    intervals = [leading(paces).median for sheet, _, paces in opened if sheet.clock.in_seconds]
    interval_s = _tidied(max(intervals)) if intervals else None

    most = min(MOST_ROWS, MOST_VALUES // len(fields)) // len(opened) + BLOCKS
    tables, starts = [], []
    for sheet, order, paces in opened:
        recording = Recording(sheet, order, paces, interval_s if interval_s and sheet.clock.in_seconds else 1.0)
        is_step = recording.timeline.is_step
        points = _some_of(np.flatnonzero(np.append(is_step, False) | np.append(False, is_step)), most)
        tables.append(np.column_stack([recording.resample(channel)[points] for channel in paces]))
        starts.append(np.diff(points, prepend=-2) > 1)
    if not any(map(len, tables)):
        raise BumplessError(NO_STEPS)
    return Glance(fields, np.concatenate(tables), np.cumsum(np.concatenate(starts)), interval_s)


def _tidied(interval_s: float) -> float:
    """Without the clock's jitter: 1.003 s is 1 s, and 3598 s is an hour."""
    unit = next((unit for unit in (86_400, 3_600, 60) if interval_s > 0.97 * unit), 1)
    tidy = (rounded(interval_s / unit, digits) * unit for digits in (1, 2))
    return next((each for each in tidy if abs(each / interval_s - 1) < 0.02), rounded(interval_s, 3))


def _some_of(points: Indices, most: int) -> Indices:
    if len(points) <= most:
        return points
    return np.concatenate([part[: most // BLOCKS] for part in np.array_split(points, BLOCKS)])
