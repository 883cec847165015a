"""When each row of a log was written: its column of time, the unit, the zone and the change of the clocks."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from itertools import groupby
from typing import Any

import numpy as np

from bumpless.arrays import Flags, Floats, Indices
from bumpless.errors import BumplessError
from bumpless.tables import Column, Table
from bumpless.tables.dates import utc_offsets
from bumpless.tables.table import COUNTER_NAMES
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
SPREADSHEET_DAYS = 20_000, 70_000  # 1954 to 2091
SPREADSHEET_1970 = 25_569
NO_UNIT = re.compile(r"utc|gmt|unix|epoch|local|excel|-|", re.IGNORECASE)
TIME_WORD = re.compile(r"(^|[ _.-])(date.?time|time.?stamp|time|ts)($|[ _.\d-]+)", re.IGNORECASE)  # `valve time`


@dataclass(frozen=True, eq=False)
class Clock:
    times: Floats  # NaN where a row has none
    columns: Sequence[Column] = ()
    in_seconds: bool = True  # else it counts periods
    is_local: Flags | None = None  # for dates: the rows that name no zone
    keys: dict[str, Any] = field(default_factory=dict)  # of a layout that reads it so
    notes: Sequence[str] = ()
    breaks: Sequence[float] = ()  # times that no step may span
    set_aside: int = 0  # rows of a repeated hour, which now have no time

    def shown(self, seconds: float) -> str:
        if self.is_local is None or not abs(seconds) < 1e11:
            return f"time {seconds:.10g}"
        is_utc = "timezone" in self.keys or not self.is_local.all()
        return f"{_date(seconds):%Y-%m-%d %H:%M:%S}" + " UTC" * is_utc


def _date(seconds: float) -> datetime:
    return datetime(1970, 1, 1) + timedelta(seconds=seconds)


def time_columns(table: Table, layout: Layout, signals: Sequence[Column], guess: bool) -> list[Column]:
    """Those of the named columns that the table has, else whatever looks like time and is not one of `signals`."""
    named = [column for name in layout.time for column in table.find_all(name)]
    if named or not guess:
        return list(dict.fromkeys(named))
    free = [each for each in table.columns if each not in signals]
    return [each for each in free if each.is_time or _counts_up(each) or _is_time_of_a_signal(each, table)]


def _is_time_of_a_signal(column: Column, table: Table) -> bool:
    """`valve time` or `Time.1`, which rises; not a `dead time`, nor a `run time`."""
    stem = TIME_WORD.sub("", column.label)
    if stem == column.label or (stem and not table.find_all(stem)):
        return False
    steps = np.diff(column.numbers[~np.isnan(column.numbers)])
    return len(steps) > 0 and bool((steps > 0).all())


def split_by_clock(table: Table, times: Sequence[Column], are_named: bool) -> list[Table]:
    """A table for each signal that has a column of time of its own, as in `time, temp, time, valve`."""
    dated = [each for each in times if each.dates]
    numeric = [each for each in times if are_named or TIME_WORD.search(each.label)]
    clocks = [each for each in dated or numeric if _keeps_moving(each, table)]
    others = [each for each in table.columns if each not in times]
    by_name = _parts_by_name(clocks, others)
    parts = by_name or _parts_by_place(table, clocks, others)
    if len(parts) < 2 or not all(any(each.written.any() for each in part if each in others) for part in parts):
        return [table]
    first, *rest = [[each for each in part if each in clocks][-1] for part in parts]
    if all(np.array_equal(_seconds(each), _seconds(first), equal_nan=True) for each in rest):
        return [table]
    if not (are_named or by_name or len({re.sub(r"[\W\d_]", "", each.label) for each in (first, *rest)}) == 1):
        # The other may be the time of arrival, a count of running hours, or the same time in another zone.
        apart = np.abs(_seconds(rest[0]) - _seconds(first))
        if dated and np.mean(apart > np.nanmedian(np.abs(np.diff(_seconds(first)))) / 2) > 0.5:
            raise BumplessError(
                f"{table.path}: {first.name!r} and {rest[0].name!r} hold different times. Name the one for every "
                "signal with --time (`logs.time`), or all of them if each signal follows its own."
            )
        return [table]
    return [replace(table, columns=part) for part in parts]


def _parts_by_name(clocks: Sequence[Column], others: Sequence[Column]) -> list[tuple[Column, ...]]:
    """`valve` follows `valve time`, wherever it stands. Each goes to the longest name that fits."""
    stems = {TIME_WORD.sub("", each.label).casefold(): each for each in clocks}
    if "" in stems or len(stems) < len(clocks):
        return []
    owners = {
        each: max((s for s in stems if each.label.casefold().startswith(s)), key=len, default="") for each in others
    }
    if any(not stem and not each.words for each, stem in owners.items()):
        return []
    return [(clock, *(each for each in others if owners[each] in (stem, ""))) for stem, clock in stems.items()]


def _parts_by_place(table: Table, clocks: Sequence[Column], others: Sequence[Column]) -> list[tuple[Column, ...]]:
    """What stands before an even number of groups, such as a site's name, belongs to every part."""
    columns = [each for each in table.columns if each in clocks or each in others]
    groups = [tuple(group) for _, group in groupby(columns, key=lambda each: each in clocks)]
    shared = groups.pop(0) if len(groups) % 2 and all(each.words for each in groups[0]) else ()
    return [] if len(groups) % 2 else [shared + a + b for a, b in zip(groups[::2], groups[1::2], strict=True)]


def _seconds(column: Column) -> Floats:
    return column.dates.seconds if column.dates else column.numbers


def _keeps_moving(column: Column, table: Table) -> bool:
    """Unlike the date of the last service. A day may stand still, beside the time of day."""
    steps = np.diff(_seconds(column)[:1000])
    after = table.columns[table.columns.index(column) + 1 :][:1]
    is_day = any(each.dates and each.dates.kind == "time of day" for each in after)
    return is_day or bool(3 * np.count_nonzero(steps == 0) <= 2 * np.count_nonzero(~np.isnan(steps)))


def read_clock(table: Table, candidates: Sequence[Column], layout: Layout, guess: bool) -> Clock:
    if not candidates:
        note = "There is no time column, so rows are taken to be one period apart."
        return Clock(np.arange(len(table), dtype=np.float64), in_seconds=False, notes=[note])
    if any(each.dates for each in candidates):
        clock = _from_dates(table, candidates, guess)
    else:
        clock = _from_numbers(table, min(candidates, key=_is_counter), layout, guess)
    for column in clock.columns:
        if column.unreadable:
            raise BumplessError(f"{table.path}, column {column.name!r}: {column.unreadable}")
    if np.isnan(clock.times).all():
        column = clock.columns[0]
        raise BumplessError(
            f"{table.path}, column {column.name!r}: {column.text_example or ''!r} cannot be read as a time. "
            "Write times like 2024-01-31 17:45:00, or as seconds."
        )
    return clock


def _from_dates(table: Table, candidates: Sequence[Column], guess: bool) -> Clock:
    # The first of each kind. A date that never changes is that of the export, or the start of a query.
    ranked = sorted(candidates, key=lambda each: each.name in ("_start", "_stop") or not np.diff(_seconds(each)).any())
    dated = {each.dates.kind: (each, each.dates) for each in reversed(ranked) if each.dates}
    if "date" not in dated:
        column, dates = dated["time of day"]
        return Clock(_past_midnight(dates.seconds), [column])
    column, dates = dated["date"]
    if dates.doubt and not guess:
        raise BumplessError(f"{table.path}: {dates.doubt}, but the other order fits too. Set `logs.day_first`.")
    notes = [f"{dates.doubt}; if that is wrong, set `day_first`."] if dates.doubt else []
    clock = Clock(dates.seconds, [column], True, dates.is_local, {"day_first": dates.day_first}, notes)
    if "time of day" not in dated or np.nanmax(dates.seconds % DAY_S, initial=0):
        return clock
    beside, hours = dated["time of day"]
    return replace(clock, times=dates.seconds + hours.seconds, columns=[column, beside], is_local=hours.is_local)


def _from_numbers(table: Table, column: Column, layout: Layout, guess: bool) -> Clock:
    numbers, unit_s, kind = table.values(column), layout.time_unit_s, layout.time_format
    notes, place = [], f"{table.path}, column {column.name!r}"
    if not (unit_s or kind or (unit_s := _stated_unit_s(column))):
        if not guess or not NO_UNIT.fullmatch(column.unit):
            what = f"the unit {column.unit!r} is not known" if column.unit else "no unit is given"
            raise BumplessError(f"{place}: {what}. Give the seconds in one with `time_unit_s` (--time-unit).")
        unit_s, kind = _guess_unit(column)
        notes = {
            "counter": [f"{column.name!r} is taken to count periods."],
            "spreadsheet": [f"{column.name!r} is taken for a spreadsheet's days; if that is wrong, set `time_unit_s`."],
        }.get(kind or "", [])
    clock = Clock(numbers, [column], keys={"time_unit_s": unit_s, "time_format": kind}, notes=notes)
    if unit_s:
        seconds = numbers * unit_s
        is_epoch = np.nanmin(seconds, initial=np.inf) > 1e9  # which is in UTC
        return replace(clock, times=seconds, is_local=np.broadcast_to(False, len(numbers)) if is_epoch else None)
    if kind == "counter":
        return replace(clock, in_seconds=False)
    seconds = _from_digits(numbers) if kind == "yyyymmdd" else np.round((numbers - SPREADSHEET_1970) * DAY_S, 2)
    return replace(clock, times=seconds, is_local=np.broadcast_to(True, len(numbers)))


def _guess_unit(column: Column) -> tuple[float | None, Any]:
    """`time_unit_s`, or else `time_format`."""
    if _is_counter(column) or np.isnan(column.numbers).all():
        return None, "counter"
    low, high = np.nanmin(column.numbers), np.nanmax(column.numbers)
    if low > 1e11:  # since 1970: the unit that puts it in our own era
        return float(f"1e-{3 * np.ceil(np.log10(low / 1e11) / 3):.0f}"), None
    is_date = "date" in column.name.casefold()
    if is_date and 1900_01_01 <= low <= high <= 2100_12_31:
        return None, "yyyymmdd"
    if SPREADSHEET_DAYS[0] < low <= high < SPREADSHEET_DAYS[1] and (is_date or high - low < 0.05 * len(column.numbers)):
        return None, "spreadsheet"
    return 1.0, None


def _stated_unit_s(column: Column) -> float | None:
    unit = (column.unit or re.split("[ _]", column.name)[-1]).casefold()
    return next((seconds for spelling, seconds in UNITS_S.items() if re.fullmatch(spelling, unit)), None)


def _is_counter(column: Column) -> bool:
    return column.name != "t" and column.name.casefold() in COUNTER_NAMES


def _counts_up(column: Column) -> bool:
    """A `step` or `t` that starts again with each episode, or repeats for each device."""
    return column.label in ("t", "step") and bool((np.diff(column.numbers) >= 0).sum() > 0.7 * len(column.numbers))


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
        notes.append(f"The hour from {_date(start):%Y-%m-%d %H:%M} comes twice, and no step spans it.{advice}")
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
    keys = clock.keys | ({"timezone": timezone} if timezone else {})
    return replace(clock, times=times, keys=keys, notes=[*clock.notes, *notes], breaks=breaks, set_aside=set_aside)


def _repeated_hours(wall: Floats, steps: Floats, hour: Indices, size: Indices) -> tuple[set[float], set[float]]:
    """Where the clock goes back within an hour and stays behind; and where a sorted export has each time twice."""
    stays_behind = np.append(wall[1:], np.inf) <= wall - steps
    went_back = (steps <= -HOUR_S / 2) & stays_behind & (np.count_nonzero(steps < 0) < len(steps) / 20)
    is_double = (steps == 0) & (np.bincount(hour, steps == 0) >= 0.4 * size)[hour]
    doubled = set((wall[is_double] // HOUR_S * HOUR_S).tolist())
    on_a_sunday_night = {each for each in doubled if _date(each).weekday() == 6 and _date(each).hour < 4}
    return set((wall[went_back] // HOUR_S * HOUR_S).tolist()), doubled if doubled == on_a_sunday_night else set()


def is_newest_first(steps: Floats) -> bool:
    return bool(np.count_nonzero(steps < 0) > 2 * np.count_nonzero(steps > 0))
