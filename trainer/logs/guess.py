"""Guesses what a config leaves unsaid of a file's layout: its clocks, tags, marks of quality and devices."""

import re
from collections.abc import Sequence
from itertools import chain, combinations
from pathlib import Path
from typing import Any

import numpy as np

from bumpless.arrays import Floats, Indices
from bumpless.errors import BumplessError
from bumpless.tables import Column, Table
from bumpless.tables.quality import find_quality, has_few_marks, is_named_like_marks, judged_by_name, may_be_marks
from bumpless.tables.table import GROUP_NAME, TIME_NAME, TIME_WORD, VALUE_NAME, ticks
from bumpless.trainer.logs.read import BESIDE_A_VALUE, LogFile, LogTable, is_nameless, log_table, with_marks_applied
from bumpless.trainer.logs.section import LogSource
from bumpless.trainer.logs.time import is_counter, one_clock, parts_by_name, read_clock, split_by_clock, stated_unit_s

NO_UNIT = re.compile(r"utc|gmt|unix|epoch|local|excel|-|", re.IGNORECASE)
SPREADSHEET_DAYS = 20_000, 70_000  # 1954 to 2091
TAG_NAME = re.compile(
    r"_?(tag|point|signal|var(iable)?|metric|sensor|item|channel|field|object|value)?.?(?(1)(name|id|path)?|name)", re.I
)
DEVICE_NAME = re.compile(
    r"(unit|machine|asset|batch|store|sku|product|site|line|serial).?(id|number|no)?|.*[_ ]id", re.I
)
# What tells one export of a point from the next: `temp_2024-01`, `2024-01-31 temp`, `temp-data-2024-01-31 17_45_00`.
EXPORT_NAME = re.compile(
    r"^20\d\d[-_]?[01]\d[-_\d]*[-_ ]+|(?<=\w)[-_ ]+((data-)?20\d\d[-_]?[01]\d[-_\dT ]*|part.?\d+)$"
)
SAMPLE_ROWS = 200_000
MOST_CANDIDATES = 8


def guessed_table(files: Sequence[LogFile], wanted: Sequence[str], good: Sequence[str] = ()) -> LogTable:
    """As `log_table`, with every guess written into the result's sources. `good` joins the marks that are guessed."""
    zone = next((c.dates.zone for file in files for c in file.table.columns if c.dates and c.dates.zone), None)
    own = [each if each.is_decision_log else _guessed(each, wanted, good, zone, len(files) > 1) for each in files]
    log = log_table(own, wanted)
    signals = log.signals.named([*wanted, *own[0].source.quality])
    marks = [each for each in log.rows_of if each not in signals and re.search("(?i)qual|valid", each.name)]
    if not (marks := [each for each in marks if judged_by_name(log.signals, each)]):
        return log
    quality = find_quality(log.signals, marks, has_one_value=False)  # of a tag or a file of its own
    return with_marks_applied(log, [each.saying(quality=each.source.quality | quality) for each in own])


def point_name(source: LogSource) -> str:
    """For the one signal of a file whose header says no more than `Value`."""
    return source.sheet or EXPORT_NAME.sub("", Path(source.path).stem)


def _guessed(file: LogFile, wanted: Sequence[str], good: Sequence[str], zone: str | None, is_joined: bool) -> LogFile:
    table, source, signals = file.table, file.source, file.table.named(wanted)
    clocks = table.named(source.time) or _find_clocks(table, signals)
    keys, notes = _time_keys([each for each in clocks if not each.dates][:1] or one_clock(clocks), source)
    if not source.timezone and any(each.dates and each.dates.is_zone_shared for each in clocks):
        notes.append(f"Its zone is taken for that of {zone}; if that is wrong, set `timezone` (--timezone).")
    keys |= {"time": list(dict.fromkeys(each.name for each in clocks)), "timezone": source.timezone or zone}
    part, *others = parts = split_by_clock(table, clocks, signals)
    quality = {name: own for name, own in source.quality.items() if table.find_all(name) or is_joined or source.tag}
    devices = table.named(source.device)
    taken = [*clocks, *devices, *signals, *table.named(quality)]

    def free(part: Table) -> list[Column]:
        return [each for each in part.columns if not each.is_time and each not in taken]

    tags = None if signals or others else _find_tags(free(part))
    if source.tag and source.value and table.find(source.tag):
        tags = table.column(source.tag), table.column(source.value)
    taken += tags or ()
    values = [each for each in free(table) if VALUE_NAME.fullmatch(each.label)]
    taken += values
    for each in parts:
        columns = [column for column in each.columns if not column.is_time]
        is_point = is_joined and sum(not may_be_marks(column) for column in columns) == 1
        has_one_value = is_point or bool(tags) or any(value in columns for value in values)
        if has_one_value or len(columns) > 1:  # a lone column is the signal
            quality |= {name: [*own, *good] for name, own in find_quality(each, free(each), has_one_value).items()}
    taken += table.named(quality)
    taken += [each for each in table.columns if (tags or values) and BESIDE_A_VALUE.fullmatch(each.name)]
    if not devices and (signals or tags or len(free(part)) + len(values) > 1):
        shared = [each for each in free(part) if all(each in other.columns for other in others)]
        times = read_clock(part, source.model_copy(update=keys)).times
        devices = _find_devices(shared, signals, times, tags[0] if tags else None)

    spare = [each for each in free(table) if each not in devices]
    notes += _possible_marks(spare, tags[0] if tags else None, has_one_value=bool(tags or (values and is_joined)))
    keys |= {"tag": tags and tags[0].name, "value": tags and tags[1].name, "quality": quality}
    if is_joined and not (source.point or tags) and any(map(is_nameless, free(table) + values)):
        keys["point"] = point_name(source)
    return file.saying(device=[each.name for each in devices], **keys)._replace(notes=notes)


def _find_clocks(table: Table, signals: Sequence[Column]) -> list[Column]:
    """One clock, or one for each group of signals."""
    times = [each for each in table.columns if each not in signals and _may_be_time(each, table)]
    times = [each for each in times if not _numbers_the_rows(each)] or times
    dated_stems = {each.stem for each in times if each.dates}
    clocks = [each for each in times if (each.stem in dated_stems or not dated_stems) and _keeps_moving(each, table)]
    stems = {each.stem for each in clocks if not each.dates or each.dates.has_day}
    are_alike = len(stems) == 1 or parts_by_name(clocks, [each for each in table.columns if each not in times])
    if are_alike and (len(split_by_clock(table, clocks, signals)) > 1 or not all(each.is_time for each in clocks)):
        return clocks
    if clocks and not dated_stems:
        clocks = [each for each in table.columns if each not in signals and _keeps_pace(each, clocks[0])]
    if len(parts := split_by_clock(table, clocks, signals)) > 1:
        # The other may be the time of arrival, or the same time in another zone.
        first, other = ([each for each in part.columns if each in clocks][-1] for part in parts[:2])
        if np.mean(np.abs(other.moments - first.moments) > np.nanmedian(np.abs(np.diff(first.moments))) / 2) > 0.5:
            raise BumplessError(
                f"{table.path}: {first.name!r} and {other.name!r} hold different times. Name the one for every "
                "signal with --time (`logs.time`), or all of them if each signal follows its own."
            )
    return one_clock(times)


def _may_be_time(column: Column, table: Table) -> bool:
    if column.is_time:
        return True
    if column.label in ("t", "step"):  # which may start again with each episode, or repeat for each device
        return bool((np.diff(column.numbers) >= 0).sum() > 0.7 * len(column.numbers))
    stem, first = TIME_WORD.sub("", column.label), table.columns[0]
    if stem == column.label:  # `X2`, after `X1`
        return table.has_header and first.is_time and column.stem == first.stem and _runs_one_way(column)
    if not stem:  # beside a `time`, a `t1` may be a temperature that only rises
        is_plain = any(TIME_NAME.fullmatch(each.name) and each.stem != column.stem for each in table.columns)
        return ticks(column.numbers) if is_plain else _runs_one_way(column)
    has_signal = any(re.fullmatch(rf"(?i){re.escape(stem)}[\W_]?(value.?|y)?", each.label) for each in table.columns)
    return has_signal and _runs_one_way(column)  # `valve time`, but not a `run time`


def _runs_one_way(column: Column) -> bool:
    """But for a row that came twice, or a clock that was set."""
    signs = np.sign(np.diff(column.numbers[~np.isnan(column.numbers)]))
    return bool(abs(signs.sum()) > 0.9 * len(signs))


def _numbers_the_rows(column: Column) -> bool:
    is_named = TIME_WORD.search(column.label) or TIME_NAME.fullmatch(column.name)
    return is_counter(column) or (not is_named and bool((np.diff(column.numbers[:1000]) == 1).all()))


def _keeps_pace(column: Column, clock: Column) -> bool:
    """Whatever its name, it goes as far as the clock does, and over much of the same time."""
    own, times = (each.numbers[[0, -1]] for each in (column, clock))
    span = np.ptp(times)
    return bool(abs(np.ptp(own) - span) < span / 50 and abs(own[0] - times[0]) < span and _runs_one_way(column))


def _keeps_moving(column: Column, table: Table) -> bool:
    """Unlike the date of the last service. A day may stand still, beside the time of day."""
    steps = np.diff(column.moments[:1000])
    after = table.columns[table.columns.index(column) + 1 :][:1]
    is_day = any(each.dates and not each.dates.has_day for each in after)
    return is_day or bool(3 * np.count_nonzero(steps == 0) <= 2 * np.count_nonzero(~np.isnan(steps)))


def _time_keys(clock: Sequence[Column], source: LogSource) -> tuple[dict[str, Any], list[str]]:
    """How to read it, and what to tell the user of that."""
    if not clock or (dates := clock[0].dates):
        notes = [f"{dates.doubt}; if that is wrong, set `day_first`."] if clock and dates and dates.doubt else []
        return {"day_first": dates.day_first if clock and dates else None, "time_unit_s": None}, notes
    name, numbers = clock[0].name, clock[0].numbers[~np.isnan(clock[0].numbers)]
    if source.time_unit_s or source.time_format or stated_unit_s(clock[0]) or not NO_UNIT.fullmatch(clock[0].unit):
        return {}, []
    if is_counter(clock[0]) or not len(numbers):
        return {"time_format": "counter"}, [f"{name!r} is taken to count periods."]
    low, high = np.quantile(numbers, [0.01, 0.99], method="nearest")  # a logger that has just started writes 0
    if low > 1e11:  # since 1970: the unit that puts it in our own era
        return {"time_unit_s": float(f"1e-{3 * np.ceil(np.log10(low / 1e11) / 3):.0f}")}, []
    is_date = "date" in name.casefold()
    if is_date and 1900_01_01 <= low <= high <= 2100_12_31:
        return {"time_format": "yyyymmdd"}, []
    if SPREADSHEET_DAYS[0] < low <= high < SPREADSHEET_DAYS[1] and (is_date or high - low < 0.05 * len(numbers)):
        note = f"{name!r} is taken for a spreadsheet's days; if that is wrong, set `time_unit_s`."
        return {"time_format": "spreadsheet"}, [note]
    return {"time_unit_s": 1.0}, []


def _find_tags(columns: Sequence[Column]) -> tuple[Column, Column] | None:
    """The tag and the value of a long table: by name, or as its only column of numbers and its most varied text."""
    rest = [each for each in columns if VALUE_NAME.fullmatch(each.name) or not may_be_marks(each)]
    rest = [each for each in rest if not BESIDE_A_VALUE.fullmatch(each.name)]
    numbers = [column for column in rest if 2 * np.isnan(column.numbers).sum() < len(column.numbers)]
    texts = [column for column in rest if column not in numbers and column.words]
    value = next((each for each in rest if VALUE_NAME.fullmatch(each.name)), None)
    value = value or (numbers[0] if len(numbers) == 1 and texts else None)
    if not value or any(each is not value and each.has_fractions for each in numbers):
        return None  # another measurement stands beside it
    named = [each for each in rest if TAG_NAME.fullmatch(each.name) and each is not value]
    named = [each for each in named if not VALUE_NAME.fullmatch(each.text_example or "")]  # InfluxDB's one `_field`
    if named:
        return min(named, key=lambda each: not each.words), value
    if not VALUE_NAME.fullmatch(value.label):  # so there may be a site's name, beside a signal that has its own
        texts = [each for each in texts if len(each.texts.distinct) > 1]
    tag = max((each for each in texts if each is not value), key=lambda each: len(each.texts.distinct), default=None)
    return (tag, value) if tag and all(each is value or each.name == "table" for each in numbers) else None


def _possible_marks(columns: Sequence[Column], tag: Column | None, has_one_value: bool) -> list[str]:
    """Notes on those that could be marks of quality, in words that are not known."""
    return [
        f"{each.name!r} is not taken to mark bad values; if it does, give --good COLUMN=MARK (`logs.quality`)."
        for each in columns
        if (has_one_value or is_named_like_marks(each)) and has_few_marks(each) and not (tag and _goes_with(each, tag))
    ]


def _goes_with(column: Column, tag: Column) -> bool:
    """As a description does: each tag has only one."""
    rows = np.arange(0, len(tag.numbers), len(tag.numbers) // SAMPLE_ROWS + 1)
    tags, cells = (each.take(rows).distinct()[1] for each in (tag, column))
    return len(_sizes([tags, cells])) == len(_sizes([tags]))


def _find_devices(
    columns: Sequence[Column], signals: Sequence[Column], times: Floats, tag: Column | None
) -> list[Column]:
    """Those named like a device or an episode, and the fewest more that tell rows of the same time apart."""
    found = [column for column in columns if _is_group(column)]
    if not len(rows := _earliest(times)):
        return found
    cells = {each: each.take(rows).distinct()[1] for each in columns if each in found or _may_name_devices(each)}
    known: list[Floats | Indices] = [times[rows], *(cells[column] for column in found)]
    known += [tag.take(rows).distinct()[1]] if tag else []
    together = _sizes(known)
    # Names come before numbers, and few different values before many.
    others = sorted(
        (column for column in cells if column not in found and cells[column].max() > 0),
        key=lambda each: (not DEVICE_NAME.fullmatch(each.name), each.words is None, cells[each].max()),
    )[:MOST_CANDIDATES]

    if len(together) > 0.8 * len(rows):
        measured = [each.numbers[rows] for each in (*signals, *columns) if not _may_name_devices(each)]
        named = [each for each in others if DEVICE_NAME.fullmatch(each.name) and _comes_in_blocks(each)]
        in_turns = [each for each in others if not found and _takes_turns(each, cells[each], measured)]
        return found + (named or in_turns[:1])
    for choice in chain.from_iterable(combinations(others, count) for count in (1, 2)):
        keys = [cells[column] for column in choice]
        # A reading in whole numbers may tell the rows apart too, but it has far more values than they are.
        if len(_sizes(keys)) <= 3 * together.max() and len(_sizes([*known, *keys])) > 0.99 * len(rows):
            return [*found, *choice]
    return found


def _is_group(column: Column) -> bool:
    """A `run` that goes on and off, each for a long while, is a status."""
    if not GROUP_NAME.fullmatch(column.name) or not len(cells := column.numbers[column.written]):
        return False
    is_flag = column.name.casefold() == "run" and np.isin(cells, (0, 1)).all()
    return not (is_flag and 2 < np.count_nonzero(np.diff(cells)) < len(cells) / 10)


def _sizes(keys: Sequence[Floats | Indices]) -> Indices:
    """How many rows have each different combination."""
    return np.unique(np.column_stack(keys), axis=0, return_counts=True)[1]


def _earliest(times: Floats) -> Indices:
    """All the rows of the earliest times, however the file is ordered."""
    known = np.flatnonzero(~np.isnan(times))
    if len(known) <= SAMPLE_ROWS:
        return known
    return np.flatnonzero(times <= np.partition(times[known], SAMPLE_ROWS)[SAMPLE_ROWS])


def _may_name_devices(column: Column) -> bool:
    return not column.has_fractions and (column.words is not None or not np.isnan(column.numbers[:SAMPLE_ROWS]).all())


def _comes_in_blocks(column: Column) -> bool:
    """One device after another, each once."""
    names, index = column.distinct()
    return bool(len(names) == np.count_nonzero(np.diff(index)) + 1 < len(index) / 3)


def _takes_turns(column: Column, index: Indices, measured: Sequence[Floats]) -> bool:
    """Devices with clocks of their own: it changes from row to row, and the readings are smoother within each."""
    is_named = bool(DEVICE_NAME.fullmatch(column.name))
    if not (is_named or column.words) or np.mean(np.diff(index) != 0) < 0.3 or index.max() > len(index) / 5:
        return False
    order = np.argsort(index, kind="stable")
    smoother = [np.nansum(np.abs(np.diff(each[order]))) < np.nansum(np.abs(np.diff(each))) / 2 for each in measured]
    return is_named or 2 * sum(smoother) >= len(smoother) > 0
