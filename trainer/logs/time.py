"""When each row of a log was written: its column of time, the unit, the zone and the change of the clocks."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from itertools import groupby

import numpy as np

from bumpless.arrays import Flags, Floats, Indices
from bumpless.errors import BumplessError
from bumpless.tables import Column, Table
from bumpless.tables.dates import EPOCH, utc_offsets
from bumpless.tables.table import COUNTER_NAMES, TIME_WORD
from bumpless.trainer.logs.section import Layout

HOUR_S, DAY_S = 3_600, 86_400
UNITS_S = {
    "ns|nanoseconds?": 1e-9,
    "[uµμ\ufffd]s(ec)?|microseconds?": 1e-6,
    "ms|msec|millis(econds?)?": 1e-3,
    "s|se[ck]s?|seconds?": 1.0,
    "mins?|minutes?": 60.0,
    "h|hrs?|hours?": HOUR_S,
    "d|days?": DAY_S,
    "weeks?": 7 * DAY_S,
}
SPREADSHEET_1970 = 25_569


@dataclass(frozen=True, eq=False)
class Clock:
    times: Floats  # NaN where a row has none
    columns: Sequence[Column] = ()
    in_seconds: bool = True  # else it counts periods
    is_local: Flags | None = None  # for dates: the rows whose zone is not known
    notes: Sequence[str] = ()
    breaks: Sequence[float] = ()  # times that no step may span
    set_aside: int = 0  # rows of a repeated hour, which now have no time

    def shown(self, seconds: float) -> str:
        if self.is_local is None or not abs(seconds) < 1e11:
            return f"time {seconds:.10g}"
        return f"{EPOCH + timedelta(seconds=seconds):%Y-%m-%d %H:%M:%S}" + " UTC" * (not self.is_local.all())


def split_by_clock(table: Table, clocks: Sequence[Column], signals: Sequence[Column]) -> list[Table]:
    """A table for each clock that has signals of its own, as in `time, temp, time, valve`, unless they all agree."""
    others = [each for each in table.columns if each not in clocks and (each in signals or not each.is_time)]
    parts = parts_by_name(clocks, others) or _parts_by_place(table, clocks, others)
    if len(parts) < 2 or not all(any(each.written.any() for each in part if each in others) for part in parts):
        return [table]
    first, *rest = [[each for each in part if each in clocks][-1].moments for part in parts]
    agree = all(np.array_equal(each, first, equal_nan=True) for each in rest)
    return [table] if agree else [replace(table, columns=part) for part in parts]


def parts_by_name(clocks: Sequence[Column], others: Sequence[Column]) -> list[tuple[Column, ...]]:
    """`valve` follows `valve time`, wherever it stands. Each goes to the longest name that fits, or to plain `time`."""
    stems = {TIME_WORD.sub("", each.label).casefold(): each for each in clocks}
    owners = {each: max(filter(each.label.casefold().startswith, stems), key=len, default=None) for each in others}
    if not len(clocks) == len(stems) == len(set(owners.values()) - {None}):
        return []
    if any(stem is None and not each.words for each, stem in owners.items()):
        return []
    return [(clock, *(each for each in others if owners[each] in (stem, None))) for stem, clock in stems.items()]


def _parts_by_place(table: Table, clocks: Sequence[Column], others: Sequence[Column]) -> list[tuple[Column, ...]]:
    """What stands before an even number of groups, such as a site's name, belongs to every part."""
    columns = [each for each in table.columns if each in clocks or each in others]
    are_numbered = len({each.stem for each in clocks}) == 1 and len(clocks) == len(others)
    if are_numbered and columns[: len(clocks)] == list(clocks):  # `t1, t2, temp, valve`
        return list(zip(clocks, others, strict=True))
    groups = [tuple(group) for _, group in groupby(columns, key=lambda each: each in clocks)]
    shared = groups.pop(0) if len(groups) % 2 and all(each.words for each in groups[0]) else ()
    return [] if len(groups) % 2 else [shared + a + b for a, b in zip(groups[::2], groups[1::2], strict=True)]


def one_clock(candidates: Sequence[Column]) -> list[Column]:
    """The best of them: one column, or a day and its time of day."""

    def rank(column: Column) -> tuple[bool, bool]:
        """A date that never changes is that of the export, or the start of a query."""
        is_fixed = column.name in ("_start", "_stop") or not np.diff(column.moments).any()
        return is_fixed, bool(column.dates and column.dates.is_local.all())

    if not (dated := [each for each in candidates if each.dates]):
        return sorted(candidates, key=is_counter)[:1]
    best = {each.dates.has_day: each for each in sorted(dated, key=rank)[::-1] if each.dates}
    if len(best) == 2 and not np.nanmax(best[True].moments % DAY_S, initial=0):
        return [best[True], best[False]]
    return [best[max(best)]]


def read_clock(table: Table, layout: Layout) -> Clock:
    if not (columns := one_clock(table.named(layout.time))):
        note = "There is no time column, so rows are taken to be one period apart."
        return Clock(np.arange(len(table), dtype=np.float64), in_seconds=False, notes=[note])
    first, last = columns[0], columns[-1]
    place = f"{table.path}, column {first.name!r}"
    if fault := first.unreadable or last.unreadable:
        raise BumplessError(f"{place}: {fault}")
    if unread := next((each for each in columns if np.isnan(each.moments).all()), None):
        raise BumplessError(
            f"{place}: {unread.text_example or ''!r} cannot be read as a time. "
            "Write times like 2024-01-31 17:45:00, or as seconds."
        )
    if first.dates and last.dates:
        if first.dates.doubt and layout.day_first is None:
            raise BumplessError(f"{table.path}: {first.dates.doubt}, but either order fits. Set `logs.day_first`.")
        if not first.dates.has_day:
            return Clock(_past_midnight(first.moments), columns)
        seconds = first.moments + last.moments if len(columns) > 1 else first.moments
        return Clock(seconds, columns, True, last.dates.is_local)

    numbers, kind = first.numbers, layout.time_format
    if unit_s := layout.time_unit_s or (not kind and stated_unit_s(first)):
        is_epoch = np.nanmedian(numbers) * unit_s > 1e9  # which is in UTC
        return Clock(numbers * unit_s, columns, True, np.broadcast_to(False, len(numbers)) if is_epoch else None)
    if not kind:
        what = f"the unit {first.unit!r} is not known" if first.unit else "no unit is given"
        raise BumplessError(f"{place}: {what}. Give the seconds in one with `time_unit_s` (--time-unit).")
    if kind == "counter":
        return Clock(numbers, columns, in_seconds=False)
    seconds = _from_digits(numbers) if kind == "yyyymmdd" else np.round((numbers - SPREADSHEET_1970) * DAY_S, 2)
    return Clock(seconds, columns, True, np.broadcast_to(True, len(numbers)))


def stated_unit_s(column: Column) -> float | None:
    unit = (column.unit or re.split("[ _]", column.name)[-1]).casefold()
    return next((seconds for spelling, seconds in UNITS_S.items() if re.fullmatch(spelling, unit)), None)


def is_counter(column: Column) -> bool:
    return column.name != "t" and column.name.casefold() in COUNTER_NAMES


def _past_midnight(seconds: Floats) -> Floats:
    days, known = np.zeros(len(seconds)), np.flatnonzero(~np.isnan(seconds))
    if len(known) and seconds[known].max() <= DAY_S:
        days[known[1:]] = -np.cumsum(np.round(np.diff(seconds[known]) / DAY_S))
    return seconds + DAY_S * days


def _from_digits(numbers: Floats) -> Floats:
    """Dates written like 20240131."""
    digits = np.nan_to_num(numbers).astype(np.int64)
    months = ((digits // 10_000 - 1970) * 12 + digits // 100 % 100 - 1).astype("datetime64[M]")
    days = months.astype("datetime64[D]").astype(np.int64) + digits % 100 - 1
    return np.where(np.isnan(numbers), np.nan, days * float(DAY_S))


def through_clock_changes(clock: Clock, series: Indices, timezone: str | None, will_be_sorted: bool) -> Clock:
    """In UTC, given the zone. An hour that came twice, and whose two passes cannot be told apart, is set aside.

    `series` numbers each row's device and tag. Rows that are not to be sorted keep the passes apart by their order.
    """
    if clock.is_local is None or not (is_local := clock.is_local & ~np.isnan(clock.times)).any():
        return clock
    rows = np.flatnonzero(is_local)[np.argsort(series[is_local], kind="stable")]
    if is_newest_first(np.diff(clock.times[rows])[np.diff(series[rows]) == 0]):
        rows = rows[::-1]
    wall = clock.times[rows]
    starts = (np.diff(series[rows], prepend=-1) != 0) | (np.diff(wall // HOUR_S, prepend=np.nan) != 0)
    hour, steps = np.cumsum(starts) - 1, np.where(starts, np.nan, np.diff(wall, prepend=0))  # in one series
    size = np.bincount(hour)

    offsets: Floats | float = 0.0
    if timezone:
        offsets, later = utc_offsets(wall, timezone), utc_offsets(wall, timezone, fold=1)
        turns = (offsets > later) & ((steps < 0) | (steps == 0) & (size[hour] == 2))
        offsets = np.where(np.maximum.accumulate(np.where(turns, hour, -1)) == hour, later, offsets)
        steps[turns] = np.nan
    went_back, doubled = _repeated_hours(wall, steps, hour, size)

    breaks, notes, set_aside = [], [], 0
    for start in sorted(went_back | doubled):
        advice = "" if timezone else " If the clocks went back, `timezone` (--timezone) joins the two."
        notes.append(f"The hour from {clock.shown(start)[:16]} comes twice, and no step spans it.{advice}")
        if will_be_sorted or start in doubled:
            inside = np.flatnonzero((wall >= start) & (wall < start + HOUR_S))
            # A value stored on change must outlast the hour, so each series keeps its last.
            last = inside[np.diff(series[rows[inside]], append=-1) != 0]
            end = start + HOUR_S - (utc_offsets(np.array([start + HOUR_S]), timezone)[0] if timezone else 0)
            wall[inside] = np.nan
            wall[last] = end + np.broadcast_to(offsets, len(wall))[last]
            breaks.append(end)
            set_aside += len(inside) - len(last)
    if not (timezone or notes):
        return clock
    times = clock.times.copy()
    times[rows] = wall - offsets
    is_local = np.broadcast_to(False, len(times)) if timezone else clock.is_local
    return replace(clock, times=times, is_local=is_local, notes=notes, breaks=breaks, set_aside=set_aside)


def _repeated_hours(wall: Floats, steps: Floats, hour: Indices, size: Indices) -> tuple[set[float], set[float]]:
    """Where the clock goes back within an hour and stays behind; and where a sorted export has each time twice."""
    stays_behind = np.append(wall[1:], np.inf) <= wall - steps
    went_back = (steps <= -HOUR_S / 2) & stays_behind & (np.count_nonzero(steps < 0) < len(steps) / 20)
    is_double = (steps == 0) & (np.bincount(hour, steps == 0) >= 0.4 * size)[hour]
    doubled = set((wall[is_double] // HOUR_S * HOUR_S).tolist())
    on_a_sunday_night = {each for each in doubled if 0 <= each % (7 * DAY_S) - 3 * DAY_S < 4 * HOUR_S}
    return set((wall[went_back] // HOUR_S * HOUR_S).tolist()), doubled if doubled == on_a_sunday_night else set()


def is_newest_first(steps: Floats) -> bool:
    return bool(np.count_nonzero(steps < 0) > 2 * np.count_nonzero(steps > 0))
