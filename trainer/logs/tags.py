"""A historian's long format: each row holds one value of one tag."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bumpless.arrays import Flags, Indices
from bumpless.errors import TooLargeError
from bumpless.tables import Column
from bumpless.tables.read import MOST_COLUMNS
from bumpless.tables.table import Words

TAG_NAME = re.compile(r"(tag|point|signal|variable|metric|sensor|item|channel|_field)(.?(name|id|path))?|name", re.I)
VALUE_NAME = re.compile(r"(tag.?|_)?val(ue)?|reading", re.IGNORECASE)
QUALITY_NAME = re.compile(r"(data.?|opc.?)?(quality|status)(.?code)?", re.IGNORECASE)
UNIT_NAME = re.compile(r"(eng.?)?units?|uom", re.IGNORECASE)
GOOD = re.compile(r"good.*|ok|true|192|216", re.IGNORECASE)  # the numbers are OPC's


class Tagged(NamedTuple):
    tag: Column
    value: Column
    quality: Column | None
    unit: Column | None

    def split(self) -> dict[Column, Indices]:
        """A column for each tag, with the rows that it came from."""
        names, index = self.tag.distinct()
        if len(names) > MOST_COLUMNS:
            raise TooLargeError(f"{self.tag.name!r} holds {len(names):,} tags; the most is {MOST_COLUMNS:,}.")
        order = np.argsort(index, kind="stable")
        _untagged, *groups = np.split(order, np.searchsorted(index[order], np.arange(len(names))))
        value = _marked_bad(self.value, _is_bad(self.quality)) if self.quality else self.value
        tags = sorted(zip(names, groups, strict=True), key=lambda tag: tag[1][0])
        return {replace(value.take(rows), name=name, stated_unit=self._unit(rows[0])): rows for name, rows in tags}

    def _unit(self, row: int) -> str:
        words = self.unit and self.unit.words
        return words.distinct[words.index[row]] if words and words.index[row] >= 0 else ""


def find_tags(columns: Sequence[Column]) -> Tagged | None:
    """By the columns' names, else where there is nothing but one column of text and one of numbers."""

    def named(pattern: re.Pattern[str]) -> Column | None:
        return next((column for column in columns if pattern.fullmatch(column.name)), None)

    value, quality, unit = named(VALUE_NAME), named(QUALITY_NAME), named(UNIT_NAME)
    rest = [column for column in columns if column not in (quality, unit)]
    numbers = [column for column in rest if 2 * np.isnan(column.numbers).sum() < len(column.numbers)]
    texts = [column for column in rest if column not in numbers and column.words and column is not value]
    if len(numbers) == 1 and texts:
        value = value or numbers[0]
    if any(column is not value and np.nanmax(column.numbers[:1000] % 1, initial=0) for column in numbers):
        return None  # another measurement stands beside it
    tag = named(TAG_NAME)
    if tag is None and numbers == [value]:
        tag = max(texts, key=lambda column: len(column.words.distinct) if column.words else 0, default=None)
    return Tagged(tag, value, quality, unit) if tag and value and tag is not value else None


def _is_bad(quality: Column) -> Flags:
    """Where no mark is known to mean good, the commonest does."""
    marks, index = quality.distinct()
    good = np.array([GOOD.fullmatch(mark) is not None for mark in marks], bool)
    if marks and not good.any():
        good[np.bincount(index[index >= 0]).argmax()] = True
    return ~np.append(good, True)[index]


def _marked_bad(value: Column, bad: Flags) -> Column:
    words = value.words or Words((), np.full(len(bad), -1, np.int32))
    marked = Words([*words.distinct, "Bad quality"], np.where(bad, len(words.distinct), words.index))
    return replace(value, numbers=np.where(bad, np.nan, value.numbers), words=marked)
