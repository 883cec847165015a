"""From a file to a `Table`. DuckDB splits the cells into its table `cells`, and this finds the header among them."""

import csv
import glob
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import duckdb
from python_calamine import CalamineError, CalamineWorkbook

from bumpless.errors import BumplessError, TooLargeError, listed
from bumpless.tables.cells import Cells, Database, Heading, find_decimal_mark
from bumpless.tables.dates import DATE_OR_TIME
from bumpless.tables.table import TIME_NAME, Table

PARQUET_SUFFIXES = (".parquet", ".pq")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
MEMORY_LIMIT = "1.5GB"  # DuckDB moves what does not fit to the temporary folder
HEAD_LINES = 200  # the header, and the first row of data, lie within these
MOST_COLUMNS = 5_000

NUMBER = r"[-+]?[.,]?\d[\d.,]*(?:[eE][-+]?\d+)?"
SPACED_NUMBERS = re.compile(rf"\s*{NUMBER}(?:\s+{NUMBER})+\s*")
VALUE = re.compile(f"{NUMBER}|{DATE_OR_TIME}")
NOT_A_ROW = ("```", "sep=", "#group,", "#datatype,", "#default,")  # a code fence, and hints of Excel and InfluxDB
SUMMARY = "(?i)(grand )?(totals?|sum|average|mean):?"

Row = Sequence[str]


class Found(NamedTuple):
    header: list[Heading] | None
    skipped: dict[str, int]  # rows that are no data, by the reason


class NoRowsError(BumplessError):
    """The file holds a header at most."""


def read_table(
    path: Path | str,
    *,
    day_first: bool | None = None,
    timezone: str | None = None,
    sheet: str | None = None,
    times_as_written: bool = False,
) -> Table:
    """Reads Parquet, a workbook, or text with any usual separator. Rows keep the file's order.

    `timezone` says whose abbreviations the dates bear. A date with no zone is left as the clock on the wall had it.
    """
    path = Path(path)
    with workspace(path) as (database, scratch):
        decimal_mark: str | None = "."
        if path.suffix.lower() in PARQUET_SUFFIXES:
            found = _load_parquet(database, path)
        else:
            text = _as_text(path, sheet, scratch) if path.suffix.lower() in WORKBOOK_SUFFIXES else path
            found = _load_delimited(database, path, text, scratch)
            decimal_mark = find_decimal_mark(database)
        columns = tuple(Cells(database, decimal_mark, day_first, timezone, times_as_written).columns(found.header))
    if not columns or not len(columns[0].numbers):
        raise NoRowsError(f"{path} has no rows of data.")
    return Table(path, columns, found.header is not None, found.skipped)


@contextmanager
def workspace(path: Path | str) -> Iterator[tuple[Database, Path]]:
    """DuckDB and a temporary folder, for reading this file."""
    with TemporaryDirectory(prefix="bumpless-") as scratch:
        config = {"temp_directory": scratch, "memory_limit": MEMORY_LIMIT, "autoinstall_known_extensions": "false"}
        try:
            with duckdb.connect(config={**config}) as database:
                database.execute("set enable_progress_bar = false; set TimeZone = 'UTC'")
                yield database, Path(scratch)
        except duckdb.Error as error:
            cause = str(error).split("Possible ")[0].strip()  # the rest is advice on DuckDB's own options
            raise BumplessError(f"{path} cannot be read as a table. {cause}") from error


def literally(path: Path) -> str:
    """DuckDB takes every path for a pattern."""
    return glob.escape(str(path.absolute()))


def _load_parquet(database: Database, path: Path) -> Found:
    source = database.read_parquet(literally(path), hive_partitioning=False)
    cells = (f"nullif(trim(#{i + 1}), '')" if kind == "VARCHAR" else f"#{i + 1}" for i, kind in enumerate(source.types))
    source.select(", ".join(f"{cell} as c{i}" for i, cell in enumerate(cells))).create_view("cells")
    return Found([Heading(name.strip()) for name in source.columns], {})


def sheets_with_data(path: Path) -> list[str]:
    """None of them, unless it is a workbook. A cover or a summary is far shorter than the data."""
    if path.suffix.lower() not in WORKBOOK_SUFFIXES:
        return []
    with _workbook(path) as book:
        rows = {name: book.get_sheet_by_name(name, load_merged_cells=False).height for name in book.sheet_names}
    return [name for name, count in rows.items() if count >= min(max(rows.values()) / 2, HEAD_LINES)]


@contextmanager
def _workbook(path: Path) -> Iterator[CalamineWorkbook]:
    try:
        with CalamineWorkbook.from_path(path) as book:
            yield book
    except CalamineError as error:
        raise BumplessError(f"{path} cannot be read as a workbook: {error}") from None


def _as_text(path: Path, sheet: str | None, scratch: Path) -> Path:
    """A sheet has titles and totals as any export does, so it is read as one."""
    names = [sheet] if sheet else sheets_with_data(path)
    with _workbook(path) as book, (text := scratch / "sheet.csv").open("w", newline="", encoding="utf-8") as file:
        if len(names) != 1 or names[0] not in book.sheet_names:
            raise BumplessError(f"{path} has the sheets {listed(book.sheet_names)}. Name one, or save it alone.")
        rows = book.get_sheet_by_name(names[0], load_merged_cells=False).iter_rows()
        csv.writer(file).writerows(map(_spelt, row) for row in rows)
    return text


def _spelt(cell: object) -> object:
    """A workbook holds every number as a float. An exponent keeps 1.234 from being taken for thousands."""
    if not isinstance(cell, float):
        return cell
    return int(cell) if cell.is_integer() else f"{cell:.16e}"


def _load_delimited(database: Database, path: Path, text: Path, scratch: Path) -> Found:
    """Fills `cells` with the rows of data in `text`. Messages name `path`."""
    tidy = scratch / "table.csv"
    with text.open(encoding="utf-8-sig", errors="replace") as source, tidy.open("w", encoding="utf-8") as target:
        head, lines = _tidy_lines(path, source)
        target.writelines(lines)

    unquoted = [re.sub(r'"[^"]*"', "", line) for line in head]
    separator = _separator(database, unquoted[len(head) // 2 :], scratch)
    width = 1 + max(line.count(separator) for line in unquoted)
    if width > MOST_COLUMNS:
        raise TooLargeError(f"{path} has {width:,} columns; the most is {MOST_COLUMNS:,}.")
    names = [f"c{i}" for i in range(width + 1)]  # one to spare, where a row that is too long shows
    sheet = database.read_csv(
        str(tidy), auto_detect=False, sep=separator, quotechar='"', escapechar='"', header=False,
        columns=dict.fromkeys(names, "varchar"), null_padding=True, parallel=False,
    )  # fmt: skip
    trimmed = sheet.select(", ".join(f"nullif(trim({name}), '') as {name}" for name in names))
    trimmed.filter(f"coalesce({', '.join(names)}) is not null").create("cells")

    rows = [[cell or "" for cell in row] for row in database.table("cells").limit(HEAD_LINES).fetchall()]
    header, start = _find_header(rows)

    def skip(condition: str, *parameters: object) -> int:
        return int(database.execute(f"delete from cells where {condition}", parameters).fetchall()[0][0])

    skipped = {"a title or units, above the data": skip("rowid < ?", start) - (header is not None)}
    skipped["a total or an average"] = skip("c0 >= 'A' and regexp_full_match(c0, ?)", SUMMARY)
    if header is not None:
        named = {names[i]: heading.name for i, heading in enumerate(header) if heading.name}
        skipped["the header again"] = skip(
            " and ".join(f"{name} = ?" for name in list(named)[:8]), *list(named.values())[:8]
        )
        width = names.index(list(named)[-1]) + 1
    _refuse_long_rows(database, path, names[width:])
    return Found(header, {reason: count for reason, count in skipped.items() if count})


def _tidy_lines(path: Path, source: Iterable[str]) -> tuple[list[str], Iterator[str]]:
    """The first lines, and all of them, without what misleads DuckDB: blank lines, and columns aligned by spaces."""
    lines: Iterator[str] = (line for line in source if not line.isspace() and not line.startswith(NOT_A_ROW))
    head = list(islice(lines, HEAD_LINES))
    if not head:
        raise NoRowsError(f"{path} is empty.")
    if any("\0" in line for line in head):
        raise BumplessError(f"{path} is not UTF-8 text. Save it as CSV UTF-8, *.xlsx or *.parquet.")
    if _mostly(_is_spaced(line) for line in head[len(head) // 2 :]):
        return [_with_tabs(line) for line in head], map(_with_tabs, chain(head, lines))
    return head, chain(head, lines)


def _is_spaced(line: str) -> bool:
    return "\t" not in line and ", " not in line and SPACED_NUMBERS.fullmatch(line) is not None


def _with_tabs(line: str) -> str:
    return "\t".join(line.removeprefix("#").split()) + "\n"


def _separator(database: Database, lines: Sequence[str], scratch: Path) -> str:
    """DuckDB's choice for these lines of data, except that it would split `1,5;2,5` at the decimal commas."""
    for mark in "\t;":
        if _mostly(re.search(rf"\d,\d+ *{mark}|{mark} *-?\d+,\d", line) is not None for line in lines):
            return mark
    sample = scratch / "sample.csv"
    sample.write_text("".join(lines), encoding="utf-8")
    query = "select Delimiter from sniff_csv(?, ignore_errors = true, all_varchar = true)"
    return str(database.execute(query, [str(sample)]).fetchall()[0][0])


def _mostly(findings: Iterable[bool]) -> bool:
    found = list(findings)
    return 2 * sum(found) > len(found)


def _find_header(rows: Sequence[Row]) -> tuple[list[Heading] | None, int]:
    """The column names and the place of the first row of data.

    DuckDB takes a padded title, or a row of group names, for the header, and a row of units for data.
    Here the header is the row with the most different names that stands above the values.
    """
    if not rows:
        return None, 0
    top = [cell for cell in rows[0] if cell]
    numbered_by_pandas = len(top) > 2 and top == [str(i) for i in range(len(top))]
    numbered_tags = len(top) > 2 and TIME_NAME.fullmatch(top[0]) and _count_values(top) == len(top) - 1
    if numbered_by_pandas or numbered_tags:
        return list(map(Heading, rows[0])), 1
    width = max(sum(map(bool, row)) for row in rows)
    first_full = next((i for i, row in enumerate(rows) if 2 * _count_values(row) > width), len(rows))
    names = [len({cell for cell in row if cell and not VALUE.fullmatch(cell)}) for row in rows[:first_full]]
    if not names:
        return None, 0
    place = names.index(max(names))
    if _count_values(rows[place]) >= names[place]:
        return None, 0
    for lower in range(max(place, 1), min(place + 2, first_full)):
        if sum(bool(TIME_NAME.fullmatch(cell)) for cell in rows[lower]) > 1 and len(set(rows[lower - 1])) > 2:
            return _under_groups(rows[lower - 1], rows[lower]), lower + 1
    below = place + 1
    is_units = below + 1 < len(rows) and not _count_values(rows[below]) and _count_values(rows[below + 1])
    units = [cell.strip("[]()") if is_units else "" for cell in rows[place + bool(is_units)]]
    header = [Heading(name.removeprefix("# "), unit) for name, unit in zip(rows[place], units, strict=True)]
    return header, below + bool(is_units)


def _under_groups(groups: Row, names: Row) -> list[Heading]:
    """Where `Time, Value` stands under each signal's name."""
    header, group = [], ""
    for above, name in zip(groups, names, strict=True):
        group = above or group
        header.append(Heading(name and re.sub(r"(?i) value\b", "", f"{group} {name}").strip()))
    return header


def _count_values(row: Row) -> int:
    return sum(VALUE.fullmatch(cell) is not None for cell in row)


def _refuse_long_rows(database: Database, path: Path, spare: Sequence[str]) -> None:
    """A stray separator shifts every value after it into the wrong column."""
    if rows := database.table("cells").filter(f"coalesce({', '.join(spare)}) is not null").limit(1).fetchall():
        cells = " | ".join(cell for cell in rows[0] if cell)
        raise BumplessError(f"{path} has a row with more cells than there are columns: {cells[:200]}")
