"""When each row of a log was written."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bumpless.arrays import Floats
from bumpless.errors import BumplessError
from bumpless.tables import Column, Table
from bumpless.tables.table import COUNTER_NAMES

DAY_S = 86_400
UNITS_S = {
    "ns": 1e-9,
    "[uµμ]s|microseconds?": 1e-6,
    "ms|msec|millis(econds?)?": 1e-3,
    "s|secs?|seconds?": 1.0,
    "mins?|minutes?": 60.0,
    "h|hrs?|hours?": 3_600.0,
    "d|days?": DAY_S,
}
SPREADSHEET_DAYS = 20_000, 70_000  # 1954 to 2091
SPREADSHEET_1970 = 25_569


class Clock(NamedTuple):
    columns: Sequence[Column]
    times: Floats  # NaN where a row has none
    in_seconds: bool  # else it counts periods
    notes: Sequence[str] = ()


def find_clock(table: Table, names: Sequence[str], unit_s: float | None) -> Clock:
    """From those of the named columns that the table has, else from whatever looks most like time."""
    named = [column for name in names if (column := table.find(name))]
    candidates = named or [each for each in table.columns if each.is_time or _counts_up(each)]
    if not candidates:
        note = "There is no time column, so rows are taken to be one period apart."
        return Clock([], np.arange(len(table), dtype=np.float64), False, [note])

    dated = {each.dates.kind: (each, each.dates) for each in reversed(candidates) if each.dates}
    if dated:
        date, time_of_day = dated.get("date"), dated.get("time of day")
        if date and time_of_day and not np.nanmax(date[1].seconds % DAY_S, initial=0):
            columns, times = [date[0], time_of_day[0]], date[1].seconds + time_of_day[1].seconds
        else:
            column, dates = date or dated["time of day"]
            columns, times = [column], dates.seconds if date else _past_midnight(dates.seconds)
        doubt = date and date[1].doubt
        clock = Clock(columns, times, True, [f"{doubt}; if that is wrong, set `day_first`."] if doubt else [])
    else:
        clock = _from_numbers(table, min(candidates, key=_is_counter), unit_s)
    if np.isnan(clock.times).all():
        column = clock.columns[0]
        raise BumplessError(
            f"{table.path}, column {column.name!r}: {column.text_example or ''!r} cannot be read as a time. "
            "Write times like 2024-01-31 17:45:00, or as seconds."
        )
    return clock


def _from_numbers(table: Table, column: Column, unit_s: float | None) -> Clock:
    numbers = table.values(column)
    if unit_s := unit_s or _stated_unit_s(column):
        return Clock([column], numbers * unit_s, True)
    if _is_counter(column) or np.isnan(numbers).all():
        return Clock([column], numbers, False, [f"{column.name!r} is taken to count periods."])
    low, high = np.nanmin(numbers), np.nanmax(numbers)
    if low > 1e11:  # since 1970: the unit that puts it in our own era
        return Clock([column], numbers / 1000 ** np.ceil(np.log10(low / 1e11) / 3), True)
    is_date = "date" in column.name.casefold()
    if is_date and 1900_01_01 <= low <= high <= 2100_12_31:
        return Clock([column], _from_digits(numbers), True)
    if SPREADSHEET_DAYS[0] < low <= high < SPREADSHEET_DAYS[1] and (is_date or high - low < 0.05 * len(numbers)):
        note = f"{column.name!r} is taken for a spreadsheet's count of days; if that is wrong, set `time_unit_s`."
        return Clock([column], np.round((numbers - SPREADSHEET_1970) * DAY_S, 2), True, [note])
    return Clock([column], numbers, True)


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
