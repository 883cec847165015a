"""Puts a log's rows in order: device by device, and forward in time."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bumpless.arrays import Flags, Floats, Indices
from bumpless.trainer.logs.account import Account
from bumpless.trainer.logs.sheet import Sheet

SHUFFLED = 0.3  # the share of steps back in time past which the file has no order
LATE_ROWS = 3  # more rows than this behind the clock are a new start, and not stragglers


@dataclass(frozen=True, eq=False)
class Order:
    """A run is one device, for as long as its clock goes forward."""

    rows: Indices  # of the sheet
    times: Floats
    starts_run: Flags

    @cached_property
    def run(self) -> Indices:
        return np.cumsum(self.starts_run) - 1


def put_in_order(sheet: Sheet, account: Account) -> Order:
    times, device = sheet.clock.times, sheet.devices.of_row
    has_time = ~np.isnan(times)
    account.drop(np.count_nonzero(~has_time), "the time is empty or cannot be read")
    account.drop(np.count_nonzero(has_time & (device < 0)), "no device is named")
    rows = np.flatnonzero(has_time & (device >= 0))
    if sheet.devices.columns:
        rows = rows[np.argsort(device[rows], kind="stable")]

    def steps_within_devices() -> Floats:
        return np.where(np.diff(device[rows]) == 0, np.diff(times[rows]), 0)

    steps = steps_within_devices()
    if np.count_nonzero(steps < 0) > 2 * np.count_nonzero(steps > 0):  # newest first
        rows = rows[::-1]
        steps = steps_within_devices()
    starts_run = np.diff(device[rows], prepend=-1) != 0
    if not sheet.clock.columns:
        return _without_a_clock(rows, starts_run)

    back = np.flatnonzero(steps < 0) + 1
    if len(back):
        if len(back) < SHUFFLED * np.count_nonzero(steps) and not _tag_after_tag(sheet):
            later = np.minimum(back + LATE_ROWS * max(len(sheet.rows_of), 1), len(rows) - 1)
            stays_behind = times[rows[later]] < times[rows[back - 1]]
            starts_run[back] = stays_behind | (times[rows[back]] <= times[rows].min())
        rows = rows[np.lexsort((times[rows], np.cumsum(starts_run)))]
    return Order(rows, times[rows], starts_run)


def _without_a_clock(rows: Indices, starts_run: Flags) -> Order:
    """Devices may take turns row by row. Where they come in blocks, a device that returns has been away."""
    returns = np.diff(rows, prepend=-1) != 1
    if np.count_nonzero(returns) < len(rows) / 2:
        starts_run |= returns
    return Order(rows, np.arange(len(rows), dtype=np.float64), starts_run)


def _tag_after_tag(sheet: Sheet) -> bool:
    """Whether a long table gives the whole history of one tag before the next."""
    together = sum(np.count_nonzero(np.diff(rows) == 1) for rows in sheet.rows_of.values())
    return bool(sheet.rows_of and together > 0.95 * (sheet.rows - len(sheet.rows_of) * len(sheet.devices.names)))
