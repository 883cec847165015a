"""The columns that say whose a value is and whether it is good: tags, marks of quality, and devices."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain, combinations
from typing import NamedTuple

import numpy as np

from bumpless.arrays import Flags, Floats, Indices
from bumpless.errors import BumplessError, TooLargeError, listed
from bumpless.plant.limits import meaning
from bumpless.tables import Column, Table
from bumpless.tables.cells import read_words
from bumpless.tables.read import MOST_COLUMNS
from bumpless.tables.table import GROUP_NAME, Words

TAG_NAME = re.compile(r"(tag|point|signal|var(iable)?|metric|sensor|item|channel|_field)(.?(name|id|path))?|name", re.I)
VALUE_NAME = re.compile(r"(tag.?|var|present.?|_)?val(ue)?|reading", re.IGNORECASE)
UNIT_NAME = re.compile(r"(eng.?)?units?(.?abbreviation)?|uom", re.IGNORECASE)
QUALITY_NAME = re.compile(
    r"(?P<of>.*?)[\W_]*(data.?|opc.?|is.?|trend.?)?"
    r"((?P<denies>invalid|questionable|bad)|(?P<affirms>quality|qual|validity|valid|good|ok)|status|flags?|(?<=[\W_])qc?)"
    r"(.?(code|flag))?([ _.:(]+(?P<of_after>.+?))?[)\]]?",
    re.IGNORECASE,
)
GOOD = re.compile(r"good.*|\{?ok\}?|valid|g|19[2-9]|2[01]\d", re.IGNORECASE)  # the numbers are OPC's
BAD = re.compile(r"(bad|uncertain|questionable|invalid|suspect|comm).*|\{.*\}|[bu]|\d+", re.IGNORECASE)
MOST_MARKS = 16
DEVICE_NAME = re.compile(
    r"(unit|machine|asset|batch|store|sku|product|site|line|serial).?(id|number|no)?|.*[_ ]id", re.I
)
SAMPLE_ROWS = 200_000
MOST_CANDIDATES = 8


def find_tags(columns: Sequence[Column]) -> tuple[Column, Column] | None:
    """The tag and the value of a long table: by name, or as its only column of text and its only one of numbers."""
    rest = [each for each in columns if not UNIT_NAME.fullmatch(each.name) and _quality_of(each) != ""]
    value, tag = named_like(VALUE_NAME, rest), named_like(TAG_NAME, rest)
    numbers = [column for column in rest if 2 * np.isnan(column.numbers).sum() < len(column.numbers)]
    texts = [column for column in rest if column not in numbers and column.words and column is not value]
    if len(numbers) == 1 and texts:
        value = value or numbers[0]
    if any(column is not value and np.nanmax(column.numbers[:1000] % 1, initial=0) for column in numbers):
        return None  # another measurement stands beside it
    if tag is None and numbers == [value]:
        tag = max(texts, key=lambda column: len(column.words.distinct) if column.words else 0, default=None)
        if tag and len(tag.distinct()[0]) == 1 and not VALUE_NAME.fullmatch(numbers[0].label):
            return None  # a site's name, beside a signal that has its own
    return (tag, value) if tag and value and tag is not value else None


def named_like(pattern: re.Pattern[str], columns: Sequence[Column]) -> Column | None:
    return next((column for column in columns if pattern.fullmatch(column.name)), None)


def split_by_tag(tag: Column, value: Column, unit: Column | None) -> dict[Column, Indices]:
    """A column for each tag, with the rows that it came from."""
    names, index = tag.distinct()
    if len(names) > MOST_COLUMNS:
        raise TooLargeError(f"{tag.name!r} holds {len(names):,} tags; the most is {MOST_COLUMNS:,}.")
    order, columns = np.argsort(index, kind="stable"), {}
    _untagged, *groups = np.split(order, np.searchsorted(index[order], np.arange(len(names))))
    for name, rows in sorted(zip(names, groups, strict=True), key=lambda each: each[1][0]):
        stated = (unit and unit.take(rows[:1]).text_example) or ""
        columns[read_words(replace(value.take(rows), name=name, stated_unit=stated))] = rows
    return columns


def find_quality(
    table: Table, columns: Sequence[Column], stated: Mapping[str, list[str]], is_long: bool
) -> dict[str, list[str]]:
    """Those of the columns that mark values good or bad, each with its marks for good.

    A `fan_status` or an `air_quality` is a signal, so the marks must be known, or the name must leave no doubt.
    """
    found: dict[str, list[str]] = {}
    has_one_value = is_long or any(VALUE_NAME.fullmatch(each.label) for each in columns)
    for column in columns:
        match, of = QUALITY_NAME.fullmatch(column.name), _quality_of(column)
        if not match or (of and not _judged(table, of)) or any(column in table.find_all(name) for name in stated):
            continue
        marks = column.distinct()[0]
        good, means = [mark for mark in marks if GOOD.fullmatch(mark)], {meaning(mark): mark for mark in marks}
        is_sure = (has_one_value and not of) or bool(of and match["affirms"])
        if len(marks) > MOST_MARKS and not (good and is_sure):
            continue
        if match["denies"] and set(means) <= {0, 1}:
            good = [means.get(0, "0")]
        elif 0 in means and len(marks) > 1 and all(isinstance(each, float) and each % 2**16 == 0 for each in means):
            good = [means[0]]  # OPC UA's codes
        elif not good and 1 in means and (match["affirms"] or (is_sure and means[1].isalpha())):
            good = [means[1]] if is_sure or set(means) <= {0, 1} else []
        elif len(marks) == 1 and is_sure:
            good = good or [mark for mark in marks if mark.isdigit() or mark == "{ }" or not BAD.fullmatch(mark)]
        elif match["affirms"] and set(map(str.casefold, marks)) == {"yes", "no"}:
            good = [means["yes"]]
        elif not (is_sure or of or match["affirms"]) and not all(
            GOOD.fullmatch(mark) or BAD.fullmatch(mark) for mark in marks
        ):
            continue
        only_the_bad = is_sure and not column.written.all() and all(re.match("(?i)bad|unc", mark) for mark in marks)
        if good or (marks and only_the_bad):
            found[column.name] = sorted({*good, *found.get(column.name, ())})
        elif is_sure and marks:
            raise BumplessError(
                f"{table.path}: which of the marks in {column.name!r} mean good? They are: {listed(marks)}. "
                f"Say so with --good {column.name}=MARK, or under `logs.quality`."
            )
    return found


def _quality_of(column: Column) -> str | None:
    """For `temp_quality` it is `temp`, and for `Quality` empty."""
    return match["of"] or match["of_after"] or "" if (match := QUALITY_NAME.fullmatch(column.name)) else None


def _judged(table: Table, name: str) -> list[Column]:
    """`temp`, or else `temp.value`."""
    is_its_value = re.compile(rf"{re.escape(name)}\W?_?(val(ue)?|pv)", re.IGNORECASE).fullmatch
    return (table.find_all(name) or [each for each in table.columns if is_its_value(each.label)]) if name else []


def with_bad_marked(table: Table, signals: Sequence[Column], quality: Mapping[str, list[str]]) -> list[Column]:
    """Marks judge the signal that they are named after. Else, where each signal has its own, that on their left."""
    judges = {column: good for name, good in quality.items() for column in table.find_all(name)}
    marked = {each: each for each in signals if each not in judges}
    for judge, good in judges.items():
        marks, index = judge.distinct()
        is_bad = np.array([*(meaning(mark) not in map(meaning, good) for mark in marks), False])[index]
        on_the_left = [each for each in table.columns[: table.columns.index(judge)] if each in marked][-1:]
        is_one_of_many = sum(each.name == judge.name for each in judges) > 1
        for column in _judged(table, _quality_of(judge) or "") or (on_the_left if is_one_of_many else list(marked)):
            if column in marked and is_bad.any():
                marked[column] = _marked_bad(marked[column], is_bad)
    return list(marked.values())


def _marked_bad(value: Column, bad: Flags) -> Column:
    words = value.words or Words((), np.full(len(bad), -1, np.int32))
    index = np.where(bad, len(words.distinct), words.index)
    marked = replace(words, distinct=[*words.distinct, "Bad quality"], index=index)
    return replace(value, numbers=np.where(bad, np.nan, value.numbers), words=marked)


class DeviceLabels(NamedTuple):
    names: Sequence[str]
    of_row: Indices  # -1 where it names none

    @classmethod
    def of(cls, columns: Sequence[Column], rows: int) -> "DeviceLabels":
        """Several columns, such as a store and a product, name a device together."""
        if not columns:
            return cls([""], np.broadcast_to(np.int64(0), rows))
        names, index = columns[0].distinct()
        for column in columns[1:]:
            cells, which = column.distinct()
            known, count = (index >= 0) & (which >= 0), len(cells)
            pairs, index[known] = np.unique((index * count + which)[known], return_inverse=True)
            index[~known] = -1
            names = [f"{names[pair // count]}/{cells[pair % count]}" for pair in pairs.tolist()]
        return cls(names, index)


def find_devices(
    columns: Sequence[Column], signals: Sequence[Column], times: Floats, tag: Column | None
) -> list[Column]:
    """Those named like a device or an episode, and the fewest more that tell rows of the same time apart."""
    found = [column for column in columns if _is_group(column)]
    if not len(rows := _earliest(times)):
        return found
    cells = {each: each.take(rows).distinct()[1] for each in columns if each in found or _may_name_devices(each)}
    known: list[Floats | Indices] = [
        times[rows],
        *(cells[column] for column in found),
        *([tag.take(rows).distinct()[1]] if tag else []),
    ]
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
    head = column.numbers[:SAMPLE_ROWS]
    return not np.nanmax(head % 1, initial=0) and (column.words is not None or not np.isnan(head).all())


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
