"""From dates as people spell them to seconds. DuckDB parses; this chooses the spelling."""

import re
from collections.abc import Sequence

import duckdb
import numpy as np

from bumpless.arrays import Floats
from bumpless.tables.table import Dates

MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
TIME_OF_DAY = r"\d+:\d\d.*"
DATE_OR_TIME = (
    rf"\d+[-/.]\d+[-/.]\d+(?:[ T_,].*)?|{TIME_OF_DAY}|\d{{8}}[T _]\d{{6}}"
    rf"|(?:[A-Za-z]+, )?(?:\d+\.?[- ]{MONTH}[- ]\d+|{MONTH} \d+,? \d+).*"
)
ISO = r"\d{4}[-/]\d+[-/]\d+[^APap]*"

# `Y` stands for a year of two digits or four.
DAY_FIRST, MONTH_FIRST = ["%d.%m.Y", "%d/%m/Y", "%d-%m-Y"], ["%m/%d/Y", "%m-%d-Y"]
PLAIN = [
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y%m%d", "%d-%b-Y", "%d %b Y", "%d %B Y", "%d. %B Y"),
    *("%b %d, Y", "%B %d, Y", "%b %d Y", "%a, %d %b Y", "%A, %B %d, Y", "%A, %d %B Y"),
]
CLOCKS = [
    *(" %H:%M:%S", " %H:%M", "", " %H:%M:%S.%f", " %H:%M:%S,%f", " %I:%M:%S %p", " %I:%M %p", " %I:%M:%S.%f %p"),
    *(", %H:%M:%S", ", %H:%M", ", %I:%M:%S %p", ", %I:%M %p", " %H:%M:%S %z", " %H.%M.%S", " %H.%M"),
    *("T%H%M%S", " %H%M%S", "_%H%M%S"),
]


def read_dates(database: duckdb.DuckDBPyConnection, cell: str, sample: Sequence[str], day_first: bool | None) -> Dates:
    """`cell` is SQL for a column of `cells`, and `sample` some of its dates."""

    def seconds(expression: str, *parameters: object) -> Floats:
        found = database.execute(f"select coalesce({expression}, 'nan'::double) as s from cells", parameters)
        return np.asarray(found.fetchnumpy()["s"])

    if all(re.fullmatch(TIME_OF_DAY, each) for each in sample):
        half_day = f"epoch(try_strptime({cell}, ['%I:%M:%S %p', '%I:%M %p', '%I:%M:%S.%f %p'])::time)"
        return Dates(
            seconds(f"coalesce(epoch(try_cast(replace({cell}, ',', '.') as interval)), {half_day})"), "time of day"
        )
    if all(re.fullmatch(ISO, each) for each in sample):
        return Dates(seconds(f"epoch_us(try_cast({cell} as timestamptz)) / 1e6"), "date")

    orders = {True: DAY_FIRST, False: MONTH_FIRST, None: DAY_FIRST + MONTH_FIRST}[day_first]
    readings = {
        date: seconds(f"epoch_us(try_strptime({cell}, ?)) / 1e6", _formats(date))
        for date in _fitting(database, [*orders, *PLAIN], sample)
    }
    best, *others = sorted(readings, key=lambda date: _oddness(readings[date]))
    doubt = None
    for other in others:
        as_readable = np.isnan(readings[other]).sum() == np.isnan(readings[best]).sum()
        if as_readable and np.nanmax(np.abs(np.diff(readings[other] - readings[best])), initial=0) > 1:
            doubt = f"{sample[0]!r} is read with the {'day' if best in DAY_FIRST else 'month'} first"
    return Dates(readings[best], "date", doubt)


def _formats(date: str) -> list[str]:
    years = ["%y", "%Y"] if re.search("(?<!%)Y", date) else [""]
    return [re.sub("(?<!%)Y", year, date) + clock for clock in CLOCKS for year in years]


def _fitting(database: duckdb.DuckDBPyConnection, dates: Sequence[str], sample: Sequence[str]) -> list[str]:
    """The spellings that fit most of the sample. One, if none does."""
    counts = ", ".join(["count(try_strptime(cell, ?))"] * len(dates))
    query = f"select {counts} from (select unnest(?) as cell)"
    [fits] = database.execute(query, [*map(_formats, dates), list(sample)]).fetchall()
    return [date for date, count in zip(dates, fits, strict=True) if count == max(fits) > 0] or [dates[0]]


def _oddness(seconds: Floats) -> tuple[int, int, float]:
    """With day and month swapped, some dates do not exist, and a log leaps at each midnight."""
    steps = np.diff(np.unique(seconds[~np.isnan(seconds)]))
    leaps = int((steps > 10 * np.median(steps)).sum()) if len(steps) else 0
    return int(np.isnan(seconds).sum()), leaps, float(steps.sum())
