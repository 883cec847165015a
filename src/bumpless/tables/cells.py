"""From DuckDB's table `cells` to columns of numbers, words and dates. A few columns at a time, to spare memory."""

import re
import unicodedata
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, NamedTuple

import duckdb
import numpy as np
from numpy.typing import NDArray

from bumpless.errors import listed
from bumpless.plant.limits import SWITCHES
from bumpless.tables.dates import DATE_OR_TIME, read_dates
from bumpless.tables.table import Column, Dates, Words, looks_like_time, unnamed

COMMA_GROUPS = r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?"
POINT_GROUPS = r"[-+]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?"
COMMA_DECIMAL = r"[-+]?[\d.]*,\d+([eE][-+]?\d+)?"
POINT_DECIMAL = r"[-+]?[\d,]*\.\d+([eE][-+]?\d+)?"
SPACE_GROUPS = r"\d{1,3}(?:[ '\u00a0\u202f\u2009\u2019]\d{3})+"
# A number with a unit, a currency or spaces between its thousands.
QUANTITY = re.compile(
    rf"(?P<currency>[$€£¥])?\s?(?P<number>[-+\u2212]?(?:{SPACE_GROUPS}|\d+)(?:[.,]\d+)*(?:[eE][-+]?\d+)?)"
    r"(?P<space>\s?)(?P<unit>(?:[^\W\d_]|[%°‰$€£¥\ufffd])[\w%°/^·.\ufffd ]{0,15})?"
)
FEW_LABELS = 20  # so many different cells such as `1A` or `2 High` may be names
NUMBER_TYPES = re.compile(r"U?(TINY|SMALL|BIG|HUGE)?INT(EGER)?|DOUBLE|DECIMAL.*")
HEAD_ROWS = 200
CELLS_AT_ONCE = 100_000
DATE = re.compile(DATE_OR_TIME)

Database = duckdb.DuckDBPyConnection


class Heading(NamedTuple):
    name: str = ""
    unit: str = ""


@dataclass
class Cells:
    database: Database
    decimal_mark: str | None
    day_first: bool | None
    timezone: str | None
    times_as_written: bool

    def columns(self, header: Sequence[Heading] | None) -> Iterator[Column]:
        for place, column in enumerate(self._unnamed_columns()):
            name, unit = header[place] if header and place < len(header) else Heading()
            if not name and column.text_example is None and not column.written.any():
                continue  # left by a separator at the end of each line
            is_time = looks_like_time(column, name, is_first=place == 0)
            written = self._fetch(f"coalesce(c{place}::varchar, '')") if is_time and self.times_as_written else ()
            name, unit = unicodedata.normalize("NFC", name) or unnamed(place), column.stated_unit or unit
            yield replace(column, name=name, stated_unit=unit, is_time=is_time, as_written=list(written))

    def _unnamed_columns(self) -> Iterator[Column]:
        cells = self.database.sql("from cells")
        head = zip(*cells.select("columns(*)::varchar").limit(HEAD_ROWS).fetchall(), strict=True)
        dates = {name: _dates_among(top) for name, top in zip(cells.columns, head, strict=False)}
        kinds = dict(zip(cells.columns, map(str, cells.types), strict=True))
        at_once = max(CELLS_AT_ONCE // max(len(cells), 1), 1)
        for (kind, is_dates), alike in groupby(dates, key=lambda name: (kinds[name], bool(dates[name]))):
            names = list(alike)
            if is_dates:
                yield from (self._dates(name, kind, dates[name]) for name in names)
            else:
                for start in range(0, len(names), at_once):
                    yield from self._values(names[start : start + at_once], kind)

    def _fetch(self, expression: str, source: str = "cells") -> NDArray[Any]:
        return np.asarray(self.database.sql(f"select {expression} as found from {source}").fetchnumpy()["found"])

    def _dates(self, name: str, kind: str, sample: Sequence[str]) -> Column:
        if kind.startswith(("TIMESTAMP", "DATE")):
            seconds = self._fetch(f"coalesce(epoch_us({name}::timestamptz) / 1e6, 'nan')")
            dates, fault = Dates(seconds, "date", np.broadcast_to("ZONE" not in kind, len(seconds))), None
        else:
            dates, fault = read_dates(self.database, f"{name}::varchar", sample, self.day_first, self.timezone)
        no_numbers = np.broadcast_to(np.nan, len(dates.seconds))
        return Column("", no_numbers, dates=dates, text_example=sample[0], unreadable=fault)

    def _values(self, names: Sequence[str], kind: str) -> Iterator[Column]:
        """Small columns share their queries, which cost as much to plan as to run."""
        cells = _cell_by_cell(names, "cells")
        number = "cell::double" if NUMBER_TYPES.fullmatch(kind) else _as_number("cell::varchar", self.decimal_mark)
        source = f"(select cell, {number} as n from {cells})"
        is_text = "cell is not null and not coalesce(isfinite(n), false)"
        numbers = self._fetch(f"if({is_text}, 'inf', coalesce(n, 'nan'))", source)
        if not (np.abs(numbers) >= 2**53).any():  # no text, which is marked infinite
            yield from (
                Column("", each.copy() if len(names) > 1 else each) for each in numbers.reshape(-1, len(names)).T
            )
            return
        is_long = r"abs(n) >= 2**53 and regexp_full_match(cell::varchar, '\d+')"  # floats would run such ids together
        texts = f"(select nfc_normalize(cell::varchar) as word from {source} where ({is_text}) or ({is_long}))"
        numbers[np.isinf(numbers)] = np.nan
        [(count, different, example)] = self.database.sql(
            f"select count(*), approx_count_distinct(word), min(word) from {texts}"
        ).fetchall()
        if count > CELLS_AT_ONCE and different > max(CELLS_AT_ONCE, count / 2) and not _quantity(example):
            yield Column("", numbers, text_example=example, unreadable=_unreadable([example]))  # free text
            return

        self.database.execute(f"create or replace type words as enum (select distinct word from {texts} order by word)")
        distinct = list(self._fetch("unnest(enum_range(null::words))", "(select 1)"))
        index = self._fetch("coalesce(enum_code(try_cast(nfc_normalize(cell::varchar) as words))::int, -1)", cells)
        together = Column("", numbers, words=Words(distinct, index, self.decimal_mark))
        for place in range(len(names)):
            yield read_words(together.take(np.arange(place, len(index), len(names))) if len(names) > 1 else together)


def _cell_by_cell(names: Sequence[str], rows: str) -> str:
    """SQL for these columns as one, row by row."""
    cell = f"unnest([{', '.join(names)}])" if len(names) > 1 else names[0]
    return f"(select {cell} as cell from {rows})"


def _dates_among(head: Sequence[str | None]) -> list[str]:
    """None of them, unless they are the most."""
    cells = list(filter(None, head))
    dates = [cell for cell in cells if DATE.fullmatch(cell) and not re.fullmatch(POINT_GROUPS, cell)]
    return dates if 2 * len(dates) > len(cells) else []


def read_words(column: Column) -> Column:
    """Gives numbers to the words that stand for one: `on` and `false`, `20.5 °C`, `1 540,5`."""
    if (words := column.words) is None:
        return replace(column, unreadable=None)
    quantities, units = _quantities(column, words)
    known = {} if len(units) > 1 else {word: _number(text, words.decimal_mark) for word, text in quantities.items()}
    values = [known.get(word, SWITCHES.get(word.casefold(), np.nan)) for word in words.distinct]
    left = [word for word, value in zip(words.distinct, values, strict=True) if np.isnan(value)]
    numbers = np.fmax(column.numbers, np.array([*values, np.nan])[words.index])
    mixed = f"its cells are in several units: {listed(units)}. Convert them to one." if len(units) > 1 else None
    return replace(
        column,
        numbers=np.broadcast_to(np.nan, len(numbers)) if np.isnan(numbers).all() else numbers,
        stated_unit=units[0] if len(units) == 1 else column.stated_unit,
        text_example=next(iter(left), None),
        unreadable=mixed or _unreadable(left, quantities),
    )


def _quantity(word: str) -> re.Match[str] | None:
    return None if word.isdigit() else QUANTITY.fullmatch(word)


def _quantities(column: Column, words: Words) -> tuple[dict[str, str], list[str]]:
    """The number in each word that is a quantity, and their units. A unit counts only where most cells have one."""
    found = {word: match for word in words.distinct if (match := _quantity(word))}
    units = {word: unit for word, match in found.items() if (unit := match["unit"] or match["currency"])}
    cells = np.count_nonzero(np.array([*(word in units for word in words.distinct), False])[words.index])
    is_one_unit = len(set(units.values())) == 1 and all(found[w]["space"] or not u.isalpha() for w, u in units.items())
    are_measured = len(units) > FEW_LABELS or any(re.search("[.,]", found[word]["number"]) for word in units)
    if 2 * cells > column.written.sum() and (is_one_unit or are_measured):
        return {word: match["number"] for word, match in found.items()}, sorted(set(units.values()))
    return {word: match["number"] for word, match in found.items() if word not in units}, []


def _number(text: str, decimal_mark: str | None) -> float:
    text = re.sub(r"[\s'\u2019]", "", text).replace("\N{MINUS SIGN}", "-")
    if decimal_mark and re.fullmatch(POINT_GROUPS if decimal_mark == "," else COMMA_GROUPS, text):
        text = text.replace("." if decimal_mark == "," else ",", "")
    try:
        number = float(text.translate(str.maketrans(",.", ".,")) if decimal_mark == "," else text)
    except ValueError:
        return np.nan
    return number if np.isfinite(number) else np.nan


def _unreadable(words: Sequence[str], quantities: Container[str] = ()) -> str | None:
    """A cell such as `(1.5)` or `1.5-` is a value, and must not pass for a gap."""
    for word in words:
        is_decorated = re.fullmatch(r"[^#]*\d.*", word) and not word.isdigit() and not any(map(str.isalpha, word))
        if is_decorated or word in quantities:
            return f"{word!r} cannot be read as a number. Write numbers like -1234.5."
    return None


def find_decimal_mark(database: Database) -> str | None:
    """A file has one decimal mark. None when no cell settles it, as `1,234` does not."""
    names, head = database.table("cells").columns, f"(from cells limit {HEAD_ROWS})"
    bare = r"regexp_replace(cell, '^[$€£¥]|[\s\pZ''’]|[\pL%°$€£¥\x{fffd}][^,.]*$', '', 'g')"  # noqa: RUF001
    for rows, cell in ((head, "cell"), ("cells", "cell"), ("cells", bare)):
        query = (
            f"select 1 from {_cell_by_cell(names, rows)} "
            f"where contains(cell, ?) and regexp_full_match({cell}, ?) and not regexp_full_match({cell}, ?) limit 1"
        )
        for mark, decimal, groups in ((".", POINT_DECIMAL, POINT_GROUPS), (",", COMMA_DECIMAL, COMMA_GROUPS)):
            if database.execute(query, [mark, decimal, groups]).fetchall():
                return mark
    return None


def _as_number(cell: str, decimal_mark: str | None) -> str:
    """SQL for the number in `cell`, or null. The usual spelling is tried first, since it needs no pattern."""
    text = f"replace({cell}, '\N{MINUS SIGN}', '-')"
    usual = cell
    if decimal_mark == ",":
        usual = f"if(contains({cell}, '.'), null, replace({cell}, ',', '.'))"
        text = f"replace(if(regexp_full_match({text}, '{POINT_GROUPS}'), replace({text}, '.', ''), {text}), ',', '.')"
    elif decimal_mark == ".":
        text = f"if(regexp_full_match({text}, '{COMMA_GROUPS}'), replace({text}, ',', ''), {text})"
    return f"coalesce(try_cast({usual} as double), if({cell} between 'A' and '{{', null, try_cast({text} as double)))"
