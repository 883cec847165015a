"""From dates as people spell them to seconds. DuckDB parses; this chooses the spelling, and reads the zone."""

import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo, available_timezones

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
    *(", %H:%M:%S", ", %H:%M", ", %I:%M:%S %p", ", %I:%M %p", " %H.%M.%S", " %H.%M"),
    *("T%H%M%S", " %H%M%S", "_%H%M%S"),
]

OFFSET = r"(?:UTC|GMT)?([-+])(\d\d?):?(00|30|45)?"
ZONED = rf"(:\d\d(?:[.,]\d+)?(?: ?[AP]M)?) *[(\[]?([A-Z]{{3,5}}|Z|{OFFSET}|[A-Z]\w+/[\w/]+)[)\]]?$"
# Whose abbreviations are known. Where two places share one, such as CST, it is that of the first.
PLACES = [
    "UTC",
    *(f"America/{city}" for city in ("New_York", "Chicago", "Denver", "Los_Angeles", "Anchorage", "Halifax")),
    *(f"Europe/{city}" for city in ("London", "Berlin", "Athens", "Lisbon", "Moscow")),
    *(f"Asia/{city}" for city in ("Kolkata", "Tokyo", "Seoul", "Hong_Kong", "Jakarta", "Karachi")),
    *(f"Australia/{city}" for city in ("Sydney", "Adelaide", "Perth")),
    *("America/St_Johns", "Pacific/Honolulu", "Pacific/Auckland", "Africa/Johannesburg", "Africa/Nairobi"),
]
OTHER_SPELLINGS = {"Z": "UTC", "MEZ": "CET", "MESZ": "CEST"}


def read_dates(
    database: duckdb.DuckDBPyConnection, cell: str, sample: Sequence[str], day_first: bool | None, timezone: str | None
) -> tuple[Dates, str | None]:
    """`cell` is SQL for a column of `cells`, and `sample` some of its dates. Also gives what cannot be read."""
    if not any(re.search(ZONED, each) for each in sample):
        return _wall_clock(database, cell, sample, day_first), None
    sample = [re.sub(ZONED, r"\1", each) for each in sample]
    dates = _wall_clock(database, f"regexp_replace({cell}, '{ZONED}', '\\1')", sample, day_first)
    zone = f"regexp_extract({cell}, '{ZONED}', 2)"
    zones = sorted(name for (name,) in database.sql(f"select distinct {zone} from cells").fetchall() if name)
    query = f"select coalesce(list_position(?, {zone}), 0)::smallint as which from cells"
    which = np.asarray(database.execute(query, [zones]).fetchnumpy()["which"])

    seconds, place = dates.seconds.copy(), None
    for number, name in enumerate(zones, start=1):
        rows = which == number
        if (match := re.fullmatch(OFFSET, name)) and int(match[2]) <= 14:
            seconds[rows] -= int(f"{match[1]}1") * (3600 * int(match[2]) + 60 * int(match[3] or 0))
        elif "/" in name and name in available_timezones():
            seconds[rows] -= utc_offsets(seconds[rows], name)
        elif found := _abbreviated(OTHER_SPELLINGS.get(name, name), timezone):
            place = place if found[0] == "UTC" or name == "GMT" else found[0]
            seconds[rows] -= found[1]
        else:
            return dates, f"the zone {name!r} is not known. Name its place with `timezone`, such as Europe/Paris."
    return replace(dates, seconds=seconds, is_local=which == 0, zone=place), None


def _abbreviated(name: str, timezone: str | None) -> tuple[str, float] | None:
    """The place that has this abbreviation, and the seconds by which it is ahead of UTC."""
    for place in filter(None, [timezone, *PLACES]):
        for month in (1, 7):
            if (moment := datetime(2024, month, 15, tzinfo=ZoneInfo(place))).tzname() == name:
                return place, (moment.utcoffset() or timedelta()).total_seconds()
    return None


def utc_offsets(wall_s: Floats, timezone: str, fold: int = 0) -> Floats:
    """By how many seconds each time on the wall is ahead of UTC. `fold` 1 is the second pass of a repeated hour."""
    quarters, which = np.unique(np.nan_to_num(wall_s).clip(-2e9, 1e10) // 900, return_inverse=True)
    epoch = datetime(1970, 1, 1, tzinfo=ZoneInfo(timezone))
    offsets = [(epoch + timedelta(minutes=15 * each)).replace(fold=fold).utcoffset() for each in quarters.tolist()]
    return np.array([(each or timedelta()).total_seconds() for each in offsets])[which]


def _wall_clock(database: duckdb.DuckDBPyConnection, cell: str, sample: Sequence[str], day_first: bool | None) -> Dates:
    is_local = np.broadcast_to(True, len(database.table("cells")))

    def seconds(expression: str, *parameters: object) -> Floats:
        found = database.execute(f"select coalesce({expression}, 'nan'::double) as s from cells", parameters)
        return np.asarray(found.fetchnumpy()["s"])

    if all(re.fullmatch(TIME_OF_DAY, each) for each in sample):
        half_day = f"epoch(try_strptime({cell}, ['%I:%M:%S %p', '%I:%M %p', '%I:%M:%S.%f %p'])::time)"
        whole_day = f"epoch(try_cast(replace({cell}, ',', '.') as interval))"
        return Dates(seconds(f"coalesce({whole_day}, {half_day})"), "time of day", is_local)
    if all(re.fullmatch(ISO, each) for each in sample):
        return Dates(seconds(f"epoch_us(try_cast({cell} as timestamptz)) / 1e6"), "date", is_local)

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
    return Dates(readings[best], "date", is_local, day_first=None if best in PLAIN else best in DAY_FIRST, doubt=doubt)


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
