"""From dates as people spell them to seconds.

DuckDB takes the time of day out of each cell. What is left holds the day, AM or PM and the zone. It changes a few
times a day at most, so each different one is read here.
"""

import re
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo, available_timezones

import numpy as np
from numpy.typing import NDArray

from bumpless.arrays import Floats
from bumpless.tables.table import Dates

EPOCH = datetime(1970, 1, 1)
MONTHS = [  # how they start, in the languages of western Europe
    *("jan|ene|gen", "feb|f[eé]v", "m[aä\ufffd]?r", "a[pvb]r", "ma[iyg]|mei", "jui?n|giu"),
    *("jui?l|lug", "aug|ao.t|ago", "se[pt]", "o[ckut]t", "nov", "d[eéi][cz]"),
]
MONTH = rf"(?i:{'|'.join(MONTHS)})[^\W\d_]*\.?"
DATE_OR_TIME = (
    r"\d+:\d\d.*|(?:19|20)\d\d[01]\d[0-3]\d[T _]?[0-2]\d[0-5]\d[0-5]\d|(?:[^\W\d_]+\.?,? )?"
    rf"(?:\d+(?:[-/.]|[.年] ?)\d\d?(?:[-/.]|[.月] ?)\d+(?:\.?[ T_,日].*|-\d\d:.*|\.)?"
    rf"|(?:\d+\.?[- ]{MONTH}[- ]\d+|{MONTH} \d+,? \d+).*)"
)
CLOCK = r"\d+:\d\d(:\d\d)?(\.\d+)?"
OTHER_CLOCKS = {  # how each is brought to that form
    r"^(\d+[-/.]\d+[-/.]\d+[ T_]|\d{8}[ T_]?)(\d\d?)[.-]?(\d\d)[.-]?(\d\d)?$": r"\1 \2:\3:\4",
    r"(\d:\d\d:\d\d)[,:](\d)": r"\1.\2",
}
AM, PM = r"(?i)(?<![a-z])a\.? ?m\b\.?|上午|午前|오전", r"(?i)(?<![a-z])p\.? ?m\b\.?|下午|午後|오후"
OFFSET = r"(?:UTC|GMT)? ?([-+])(0?\d|1[0-4]):?(00|30|45)?(?::00)?(?![\d/])"
ZONE = re.compile(rf"@:? *(?:Uhr|[(\[]?(?:(?P<offset>{OFFSET}).*|(?P<name>[^\W\d](?:[^\W\d]|[/ ])*)))")
ZONE_IN_NAME = re.compile(rf"[ _(\[]((?i:utc|gmt)(?:{OFFSET})?|[A-Z]{{1,2}}[SD]T|[CEW]ET|\w+/\w+)[)\]]?$|^(?i:utc)")
# Whose abbreviations are known. Where two places share one, such as CST, it is that of the first.
PLACES = [
    "UTC",
    *(f"America/{city}" for city in ("New_York", "Chicago", "Denver", "Los_Angeles", "Anchorage", "Halifax")),
    *(f"Asia/{city}" for city in ("Kolkata", "Jerusalem", "Tokyo", "Seoul", "Hong_Kong", "Jakarta", "Karachi")),
    *(f"Europe/{city}" for city in ("London", "Dublin", "Berlin", "Athens", "Lisbon", "Moscow")),
    *(f"Australia/{city}" for city in ("Sydney", "Adelaide", "Perth")),
    *("America/St_Johns", "Pacific/Honolulu", "Pacific/Auckland", "Africa/Johannesburg", "Africa/Nairobi"),
]
OTHER_SPELLINGS = {"Z": "UTC", "MEZ": "CET", "MESZ": "CEST"}


class Rest(NamedTuple):
    """A cell without its time of day."""

    day: str
    half_day: float  # 0 for AM, 1 for PM, else NaN
    zone: str

    @classmethod
    def of(cls, text: str) -> "Rest":
        """`@` stands where the time of day stood."""
        text = " ".join(text.split())
        half_day = 1 if re.search(PM, text) else 0 if re.search(AM, text) else np.nan
        text = re.sub(PM, "", re.sub(AM, "", text))
        zone = (match := ZONE.search(text)) and (match["offset"] or match["name"])
        return cls(ZONE.sub(" ", text), half_day, (zone or "").strip())


def read_dates(
    name: str, clock: Floats, cells: Sequence[str], index: NDArray[np.int32], day_first: bool | None, zone: str | None
) -> tuple[Dates, str | None]:
    """Each row has its `clock` in seconds, and its `index` into what is left of the `cells`. Also gives any fault."""
    rests = [*map(Rest.of, cells), Rest("", np.nan, "")]
    half_day = np.array([each.half_day for each in rests])[index]
    clock = np.where(np.isnan(half_day), clock, clock % 43_200 + 43_200 * half_day)
    if is_dated := 2 * sum(bool(re.search(r"\d", each.day)) for each in rests) >= len(cells):
        days, day_first, is_open = _days([each.day for each in rests], day_first)
        clock = np.where(np.array(["@" in each for each in [*cells, ""]])[index], clock, 0)
        clock = np.round(days[index] * 1e6 + clock * 1e6) / 1e6
    doubt = f"{name!r} is read with the {'day' if day_first else 'month'} first" if is_dated and is_open else None

    header = (match[1] or "UTC") if (match := ZONE_IN_NAME.search(name)) else ""
    zones = [each.zone or header for each in rests]
    is_local, fault = np.ones(len(index), bool), None
    place, offsets = _abbreviated({each.upper() for each in zones if each.isalpha()}, zone)
    for each in sorted(set(zones) - {""}):
        rows = (np.array(zones) == each)[index]
        if match := re.fullmatch(OFFSET, each.upper()):
            clock[rows] -= int(f"{match[1]}1") * (3600 * int(match[2]) + 60 * int(match[3] or 0))
        elif each.upper() in offsets:
            clock[rows] -= offsets[each.upper()]
        elif "/" in each and each in available_timezones():
            clock[rows] -= utc_offsets(clock[rows], each)
        else:  # which, given `zone`, is taken for its local time
            if each != header and not zone:
                fault = f"the zone {each!r} is not known. Name its place with `timezone`, such as Europe/Paris."
            continue
        is_local[rows] = False
    is_shared = len(offsets) == 1 and set(offsets) <= {"AST", "CST", "IST", "PST"}
    return Dates(clock, is_dated, is_local, place, day_first if is_dated else None, doubt, is_shared), fault


def _days(texts: Sequence[str], day_first: bool | None) -> tuple[Floats, bool | None, bool]:
    """In seconds, in the order that fits best. Also whether the day came first, and whether the other fits too."""
    readings = {order: np.array([_day(text, order) for text in texts]) for order in ("dmy", "mdy", "ymd")}
    oddness = {order: _oddness(days) for order, days in readings.items()}
    is_dotted = bool(re.search(r"\d\. ?\d+\. ?\d", texts[0]))
    orders = ["dmy"] if day_first or is_dotted else ["dmy", "mdy"] if day_first is None else ["mdy"]
    best, *others = sorted(orders, key=oddness.__getitem__)
    is_year_first = oddness["ymd"][0] <= oddness[best][0] and 10 * oddness["ymd"][2] < oddness[best][2]
    if is_year_first or np.array_equal(readings["dmy"], readings["mdy"], equal_nan=True):
        return readings["ymd" if is_year_first else best], None, False
    return readings[best], best == "dmy", any(oddness[each][0] == oddness[best][0] for each in others)


def _day(text: str, order: str) -> float:
    """The order counts only where neither a month's name nor a long year settles it."""
    parts = re.findall(r"\d+", re.sub(r"^(\d{4})(\d\d)(?=\d\d(?!\d))", r"\1 \2 ", text))
    named = [number for number, month in enumerate(MONTHS, 1) if re.search(rf"(?i)(?<![a-z])({month})", text)]
    if len(parts) == 2 and named:
        parts, order = [*parts, str(named[-1])], "ydm" if len(parts[0]) == 4 else "dym"
    try:
        day = dict(zip("ymd" if len(parts[0]) == 4 and order != "ydm" else order, map(int, parts), strict=True))
        year = day["y"] + (0 if day["y"] > 99 else 2000 if day["y"] < 69 else 1900)
        return (datetime(year, day["m"], day["d"]) - EPOCH).total_seconds()
    except (ValueError, IndexError, OverflowError):
        return np.nan


def _oddness(days: Floats) -> tuple[int, int, float]:
    """With day and month swapped, some dates do not exist, and a log leaps at each midnight."""
    steps = np.diff(np.unique(days[~np.isnan(days)]))
    leaps = int((steps > 10 * np.median(steps)).sum()) if len(steps) else 0
    return int(np.isnan(days).sum()), leaps, float(steps.sum())


def _abbreviated(names: set[str], zone: str | None) -> tuple[str | None, dict[str, float]]:
    """The place that has the most of these abbreviations, and the seconds by which each is ahead of UTC."""
    known: dict[str, dict[str, float]] = {}
    for place in filter(None, [zone, *PLACES] if names else []):
        moments = [datetime(2024, month, 15, tzinfo=ZoneInfo(place)) for month in (1, 7)]
        own = {each.tzname(): (each.utcoffset() or timedelta()).total_seconds() for each in moments}
        known[place] = {name: own[usual] for name in names if (usual := OTHER_SPELLINGS.get(name, name)) in own}
    ranked = sorted(known, key=lambda place: (place != zone, -len(known[place])))
    found = next((place for place in ranked if set(known[place]) - {"UTC", "Z", "GMT"}), None)
    return found, {name: offset for place in reversed(ranked) for name, offset in known[place].items()}


def utc_offsets(wall_s: Floats, timezone: str, fold: int = 0) -> Floats:
    """By how many seconds each time on the wall is ahead of UTC. `fold` 1 is the second pass of a repeated hour."""
    quarters, which = np.unique(np.nan_to_num(wall_s).clip(-2e9, 1e10) // 900, return_inverse=True)
    epoch = EPOCH.replace(tzinfo=ZoneInfo(timezone))
    offsets = [(epoch + timedelta(minutes=15 * each)).replace(fold=fold).utcoffset() for each in quarters.tolist()]
    return np.array([(each or timedelta()).total_seconds() for each in offsets])[which]
