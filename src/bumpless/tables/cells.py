"""From DuckDB's table `cells` to columns of numbers, words and dates. A few columns at a time, to spare memory."""

import re
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, NamedTuple

import duckdb
import numpy as np
from numpy.typing import NDArray

from bumpless.plant.categories import SWITCHES
from bumpless.tables.dates import DATE_OR_TIME, read_dates
from bumpless.tables.roles import looks_like_time
from bumpless.tables.table import Column, Dates, Words, unnamed

COMMA_GROUPS = r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?"
POINT_GROUPS = r"[-+]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?"
COMMA_DECIMAL = r"[-+]?[\d.]*,\d+([eE][-+]?\d+)?"
POINT_DECIMAL = r"[-+]?[\d,]*\.\d+([eE][-+]?\d+)?"
DECORATED_NUMBER = r"[^\pL#]*\p{Nd}[^\pL]*"  # such as (1.5), 1.5- or 12 %: a value, which must not pass for a gap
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
    times_as_written: bool

    def columns(self, header: Sequence[Heading] | None) -> Iterator[Column]:
        for place, column in enumerate(self._unnamed_columns()):
            name, unit = header[place] if header and place < len(header) else Heading()
            if not name and column.text_example is None and not column.written.any():
                continue  # left by a separator at the end of each line
            is_time = looks_like_time(column, name, is_first=place == 0)
            written = self._fetch(f"coalesce(c{place}::varchar, '')") if is_time and self.times_as_written else ()
            yield replace(
                column, name=name or unnamed(place), unit_below=unit, is_time=is_time, as_written=list(written)
            )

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
            dates = Dates(self._fetch(f"coalesce(epoch_us({name}::timestamptz) / 1e6, 'nan')"), "date")
        else:
            dates = read_dates(self.database, f"{name}::varchar", sample, self.day_first)
        return Column("", np.broadcast_to(np.nan, dates.seconds.shape), dates=dates, text_example=sample[0])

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
        texts = f"(select cell::varchar as word from {source} where ({is_text}) or ({is_long}))"
        numbers[np.isinf(numbers)] = np.nan
        [(count, different, example)] = self.database.sql(
            f"select count(*), approx_count_distinct(word), min(word) from {texts}"
        ).fetchall()
        if count > CELLS_AT_ONCE and different > max(CELLS_AT_ONCE, count / 2):  # free text
            yield Column("", numbers, text_example=example, unreadable=_unreadable(self._decorated(texts, limit=1)))
            return

        self.database.execute(f"create or replace type words as enum (select distinct word from {texts} order by word)")
        listed = "(select unnest(enum_range(null::words)) as word)"
        index = self._fetch("coalesce(enum_code(try_cast(cell::varchar as words))::int, -1)", cells)
        together = Column("", numbers, words=Words(list(self._fetch("word", listed)), index))
        decorated = set(self._decorated(listed, limit=count))
        for place in range(len(names)):
            column = together.take(np.arange(place, len(index), len(names))) if len(names) > 1 else together
            yield _with_switches(column, decorated)

    def _decorated(self, words: str, limit: int) -> list[str]:
        is_decorated = f"regexp_full_match(word, '{DECORATED_NUMBER}') and try_cast(word as double) is null"
        return list(self._fetch("word", f"{words} where {is_decorated} limit {limit}"))


def _cell_by_cell(names: Sequence[str], rows: str) -> str:
    """SQL for these columns as one, row by row."""
    cell = f"unnest([{', '.join(names)}])" if len(names) > 1 else names[0]
    return f"(select {cell} as cell from {rows})"


def _dates_among(head: Sequence[str | None]) -> list[str]:
    """None of them, unless they are the most."""
    cells = list(filter(None, head))
    dates = [cell for cell in cells if DATE.fullmatch(cell) and not re.fullmatch(POINT_GROUPS, cell)]
    return dates if 2 * len(dates) > len(cells) else []


def _with_switches(column: Column, decorated: Set[str]) -> Column:
    """`on` and `true` become 1, and `off` and `false` 0."""
    if column.words is None:
        return column
    distinct, index = column.words.distinct, column.words.index
    numbers = np.fmax(
        column.numbers, np.array([*(SWITCHES.get(word.casefold(), np.nan) for word in distinct), np.nan])[index]
    )
    return replace(
        column,
        numbers=np.broadcast_to(np.nan, len(numbers)) if np.isnan(numbers).all() else numbers,
        text_example=next((word for word in distinct if word.casefold() not in SWITCHES), None),
        unreadable=_unreadable([word for word in distinct if word in decorated]),
    )


def _unreadable(decorated: Sequence[str]) -> str | None:
    return f"{decorated[0]!r} cannot be read as a number. Write numbers like -1234.5." if decorated else None


def find_decimal_mark(database: Database) -> str | None:
    """A file has one decimal mark. None when no cell settles it, as `1,234` does not."""
    names = database.table("cells").columns
    for rows in (f"(from cells limit {HEAD_ROWS})", "cells"):
        query = (
            f"select 1 from {_cell_by_cell(names, rows)} "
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
