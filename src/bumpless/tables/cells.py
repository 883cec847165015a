"""From DuckDB's table `cells` to columns of numbers, words and dates. One column at a time, to spare memory."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import duckdb
import numpy as np

from bumpless.arrays import Floats
from bumpless.plant.categories import SWITCHES
from bumpless.tables.dates import DATE_OR_TIME, read_dates
from bumpless.tables.table import Column, Dates, Words, unnamed

TIME_NAME = re.compile(
    r"(date|time|date.?time|time.?stamp|ts|elapsed|seconds|unix.?time)([ _](s|sec|ms|min|h|utc|local))? ?([(\[].*)?",
    re.IGNORECASE,
)
COUNTER_NAMES = ("", "t", "step", "sample", "index", "row", "id")
COMMA_GROUPS = r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?"
POINT_GROUPS = r"[-+]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?"
COMMA_DECIMAL = r"[-+]?[\d.]*,\d+([eE][-+]?\d+)?"
POINT_DECIMAL = r"[-+]?[\d,]*\.\d+([eE][-+]?\d+)?"
DECORATED_NUMBER = r"[^\pL#]*\p{Nd}[^\pL]*"  # such as (1.5), 1.5- or 12 %: a value, which must not pass for a gap
NUMBER_TYPES = re.compile(r"U?(TINY|SMALL|BIG|HUGE)?INT(EGER)?|DOUBLE|DECIMAL.*")
HEAD_ROWS = 200
MOST_UNIQUE_WORDS = 100_000  # past this, a column in which most cells differ is free text

Database = duckdb.DuckDBPyConnection


class Heading(NamedTuple):
    name: str = ""
    unit: str = ""


@dataclass
class Cells:
    database: Database
    decimal_mark: str | None
    day_first: bool | None
    times_as_written: bool

    def columns(self, header: Sequence[Heading] | None) -> Iterator[Column]:
        cells = self.database.sql("from cells")
        head = cells.select("columns(*)::varchar").limit(HEAD_ROWS).fetchall()
        for place, (name, kind) in enumerate(zip(cells.columns, map(str, cells.types), strict=True)):
            heading = header[place] if header and place < len(header) else Heading()
            column = self._column(name, kind, heading, [row[place] for row in head if row[place]])
            if not heading.name and column.text_example is None and not column.written.any():
                continue  # left by a separator at the end of each line
            counts = place == 0 or heading.name.casefold() in COUNTER_NAMES
            is_time = bool(column.dates or TIME_NAME.fullmatch(heading.name)) or (counts and _ticks(column.numbers))
            as_written = self._as_written(name) if is_time and self.times_as_written else ()
            yield replace(column, name=heading.name or unnamed(place), is_time=is_time, as_written=as_written)

    def _column(self, name: str, kind: str, heading: Heading, head: Sequence[str]) -> Column:
        cell = f"{name}::varchar"
        dates = [each for each in head if re.fullmatch(DATE_OR_TIME, each) and not re.fullmatch(POINT_GROUPS, each)]
        if 2 * len(dates) > len(head):
            if kind.startswith(("TIMESTAMP", "DATE")):
                read = Dates(self._floats(f"epoch_us({name}) / 1e6"), "date")
            else:
                read = read_dates(self.database, cell, dates, self.day_first)
            return Column("", np.broadcast_to(np.nan, read.seconds.shape), dates=read, text_example=dates[0])

        number = f"{name}::double" if NUMBER_TYPES.fullmatch(kind) else _as_number(cell, self.decimal_mark)
        column = Column("", self._floats(number), unit_below=heading.unit)
        is_text = f"not coalesce(isfinite({number}), false)"
        if (np.abs(column.numbers) >= 2**53).any():  # identifiers that a float would run together
            return self._with_words(column, cell, rf"({is_text} or regexp_full_match({cell}, '\d{{16,}}'))")
        return self._with_words(column, cell, is_text) if np.isnan(column.numbers).any() else column

    def _floats(self, number: str) -> Floats:
        query = f"select if(isfinite(n), n, 'nan') as n from (select {number} as n from cells)"
        return np.asarray(self.database.sql(query).fetchnumpy()["n"])

    def _with_words(self, column: Column, cell: str, is_text: str) -> Column:
        sql, texts = self.database.sql, f"(select {cell} as word from cells where {cell} is not null and {is_text})"
        [(count, different, example)] = sql(
            f"select count(*), approx_count_distinct(word), min(word) from {texts}"
        ).fetchall()
        if not count:
            return column
        if different > max(MOST_UNIQUE_WORDS, count / 2):
            words, numbers = None, column.numbers
        else:
            sql(f"create or replace type words as enum (select distinct word from {texts} order by word)")
            texts = "(select unnest(enum_range(null::words)) as word)"
            distinct = [word for (word,) in sql(f"from {texts}").fetchall()]
            index = sql(f"select coalesce(enum_code(try_cast({cell} as words))::int, -1) as i from cells").fetchnumpy()
            words = Words(distinct, np.asarray(index["i"]))
            switches = np.array([*(SWITCHES.get(word.casefold(), np.nan) for word in distinct), np.nan])
            numbers = np.fmax(column.numbers, switches[words.index])
            example = next((word for word in distinct if word.casefold() not in SWITCHES), None)
        is_decorated = f"regexp_full_match(word, '{DECORATED_NUMBER}') and try_cast(word as double) is null"
        decorated = sql(f"from {texts} where {is_decorated} limit 1").fetchall()
        unreadable = decorated and f"{decorated[0][0]!r} cannot be read as a number. Write numbers like -1234.5."
        if np.isnan(numbers).all():
            numbers = np.broadcast_to(np.nan, numbers.shape)
        return replace(column, numbers=numbers, words=words, text_example=example, unreadable=unreadable or None)

    def _as_written(self, name: str) -> list[str]:
        return list(self.database.sql(f"select coalesce({name}::varchar, '') as t from cells").fetchnumpy()["t"])


def find_decimal_mark(database: Database) -> str | None:
    """A file has one decimal mark. None when no cell settles it, as `1,234` does not."""
    names = ", ".join(database.table("cells").columns)
    for rows in (f"(from cells limit {HEAD_ROWS})", "cells"):
        query = (
            f"select 1 from (select unnest([{names}]) as cell from {rows}) "
            "where contains(cell, ?) and regexp_full_match(cell, ?) and not regexp_full_match(cell, ?) limit 1"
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


def _ticks(numbers: Floats) -> bool:
    """Whether the column rises in even steps, as a clock or a row number does."""
    steps = np.diff(numbers)
    if len(steps) < 10 or not (steps > 0).all():
        return False
    return bool(np.mean(np.abs(steps / np.median(steps) - 1) < 0.25) > 0.9)
