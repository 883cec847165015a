"""From cells of text to columns of numbers and times."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import duckdb
import numpy as np

from bumpless.arrays import Floats
from bumpless.tables.table import Column, unnamed

TIME_NAME = re.compile(
    r"(date|time|date.?time|time.?stamp|ts|elapsed|seconds|unix.?time)([ _](s|sec|ms|min|h|utc|local))? ?([(\[].*)?",
    re.IGNORECASE,
)
COUNTER_NAMES = ("", "t", "step", "sample", "index", "row", "id")
MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
DATE_OR_TIME = rf"\d+[-/.]\d+[-/.]\d+.*|\d+:\d\d.*|\d+[- ]{MONTH}[- ]\d+.*|{MONTH} \d+, \d+.*"
COMMA_GROUPS = r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?"
POINT_GROUPS = r"[-+]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?"
COMMA_DECIMAL = r"[-+]?[\d.]*,\d+([eE][-+]?\d+)?"
POINT_DECIMAL = r"[-+]?[\d,]*\.\d+([eE][-+]?\d+)?"
DECORATED_NUMBER = r"[^\pL#]*\p{Nd}[^\pL]*"  # such as (1.5), 1.5- or 12 %: a value, which must not pass for a gap

Database = duckdb.DuckDBPyConnection


class _Text(NamedTuple):
    """What a column holds besides numbers."""

    example: str | None = None
    decorated: str | None = None
    dates: int = 0


def to_columns(database: Database, header: Sequence[str] | None, decimal_mark: str | None) -> tuple[Column, ...]:
    cells = database.table("cells").columns
    query = f"select if(isfinite(n), n, 'nan') as n from (select {_as_number(decimal_mark)} as n from {_all(cells)})"
    numbers = np.asarray(database.sql(query).fetchnumpy()["n"]).reshape(-1, len(cells))
    columns = []
    for i, (cell, name) in enumerate(zip(cells, header or [""] * len(cells), strict=True)):
        text = _describe_text(database, cell, decimal_mark) if np.isnan(numbers[:, i]).any() else _Text()
        if not name and text.example is None and np.isnan(numbers[:, i]).all():
            continue  # left by a separator at the end of each line
        is_time = bool(TIME_NAME.fullmatch(name)) or 2 * text.dates > len(numbers)
        is_time = is_time or ((i == 0 or name.casefold() in COUNTER_NAMES) and _ticks(numbers[:, i]))
        written = database.sql(f"select coalesce({cell}, '') as t from cells").fetchnumpy()["t"] if is_time else []
        unreadable = text.decorated and f"{text.decorated!r} cannot be read as a number. Write numbers like -1234.5."
        columns.append(Column(name or unnamed(i), numbers[:, i], is_time, list(written), text.example, unreadable))
    return tuple(columns)


def find_decimal_mark(database: Database) -> str | None:
    """A file has one decimal mark. None when no cell settles it, as `1,234` does not."""
    query = (
        f"select 1 from {_all(database.table('cells').columns)} "
        "where regexp_full_match(cell, ?) and not regexp_full_match(cell, ?) limit 1"
    )
    for mark, decimal, groups in ((".", POINT_DECIMAL, POINT_GROUPS), (",", COMMA_DECIMAL, COMMA_GROUPS)):
        if database.execute(query, [decimal, groups]).fetchall():
            return mark
    return None


def _all(cells: Sequence[str]) -> str:
    """SQL for every cell, row by row. One expression over these costs the same for 5 columns as for 500."""
    return f"(select unnest([{', '.join(cells)}]) as cell from cells)"


def _as_number(decimal_mark: str | None) -> str:
    """SQL for the number in `cell`, or null."""
    text = "replace(cell, '\N{MINUS SIGN}', '-')"
    switch = "case when lower(cell) in ('true', 'on') then 1 when lower(cell) in ('false', 'off') then 0 end"
    if decimal_mark == ",":
        ungrouped = f"if(regexp_full_match({text}, '{POINT_GROUPS}'), replace({text}, '.', ''), {text})"
        return f"coalesce(try_cast(replace({ungrouped}, ',', '.') as double), {switch})"
    if decimal_mark == ".":
        text = f"if(regexp_full_match({text}, '{COMMA_GROUPS}'), replace({text}, ',', ''), {text})"
    return f"coalesce(try_cast(cell as double), try_cast({text} as double), {switch})"


def _describe_text(database: Database, cell: str, decimal_mark: str | None) -> _Text:
    [found] = database.sql(
        f"select first(cell), first(cell) filter (regexp_full_match(cell, '{DECORATED_NUMBER}')), "
        f"count(*) filter (regexp_full_match(cell, '{DATE_OR_TIME}')) "
        f"from (select {cell} as cell from cells) where cell is not null and {_as_number(decimal_mark)} is null"
    ).fetchall()
    return _Text(*found)


def _ticks(numbers: Floats) -> bool:
    """Whether the column rises in even steps, as a clock or a row number does."""
    steps = np.diff(numbers)
    if len(steps) < 10 or not (steps > 0).all():
        return False
    return bool(np.mean(np.abs(steps / np.median(steps) - 1) < 0.25) > 0.9)
