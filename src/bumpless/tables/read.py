"""From a file to a `Table`. DuckDB splits the cells into its table `cells`, which is left with the data alone."""

import csv
import glob
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
from python_calamine import CalamineError, CalamineWorkbook

from bumpless.errors import BumplessError, TooLargeError, listed
from bumpless.tables.cells import Cells, Database, Heading, find_decimal_mark
from bumpless.tables.header import NUMBER, find_header
from bumpless.tables.table import Table

PARQUET_SUFFIXES = (".parquet", ".pq")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
MEMORY_LIMIT = "1.5GB"  # DuckDB moves what does not fit to the temporary folder
HEAD_LINES = 200  # the header, and the first row of data, lie within these
MOST_COLUMNS = 5_000

SPACED_NUMBERS = re.compile(rf"\s*{NUMBER}(?:\s+{NUMBER})+\s*")
NOT_A_ROW = ("```", "sep=", "#group,", "#datatype,", "#default,")  # a code fence, and hints of Excel and InfluxDB
NOT_UTF8 = "is not UTF-8 text. Save it as CSV UTF-8, *.xlsx or *.parquet."
SUMMARY = "(?i)(grand )?(totals?|sum|average|mean):?"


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
        if is_parquet := path.suffix.lower() in PARQUET_SUFFIXES:
            header, skipped = [Heading(name.strip()) for name in view_parquet(database, path)], dict[str, int]()
        else:
            text = _as_text(path, sheet, scratch) if _is_workbook(path) else path
            header, skipped = _load_delimited(database, path, text, scratch)
        mark = "." if is_parquet else find_decimal_mark(database)
        columns = tuple(Cells(database, header, mark, day_first, timezone, times_as_written).columns())
    if not columns or not len(columns[0].numbers):
        raise NoRowsError(f"{path} has no rows of data.")
    return Table(path, columns, bool(header), skipped)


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


def view_parquet(database: Database, path: Path) -> list[str]:
    """Makes the view `cells`, whose columns go by their place. Returns their names."""
    source = database.read_parquet(literally(path), hive_partitioning=False)
    cells = (f"nullif(trim(#{i + 1}), '')" if kind == "VARCHAR" else f"#{i + 1}" for i, kind in enumerate(source.types))
    source.select(", ".join(f"{cell} as c{i}" for i, cell in enumerate(cells))).create_view("cells")
    return list(source.columns)


def sheets_with_data(path: Path) -> list[str]:
    """None of them, unless it is a workbook. A cover is far shorter than the data, and starts otherwise."""
    if not _is_workbook(path):
        return []
    with _workbook(path) as book:
        sheets = (book.get_sheet_by_name(name, load_merged_cells=False) for name in book.sheet_names)
        tops = {s.name: (s.height, next(filter(any, s.iter_rows()), [""])[0]) for s in sheets if s.height > 1}
    longest, start = max(tops.values(), key=lambda each: each[0], default=(0, ""))
    return [name for name, top in tops.items() if top[0] >= min(longest / 2, HEAD_LINES) or top[1] == start != ""]


def _is_workbook(path: Path) -> bool:
    """Some historians call their text *.xls, so that Excel opens it."""
    if path.suffix.lower() not in WORKBOOK_SUFFIXES:
        return False
    with path.open("rb") as file:
        return path.suffix.lower() != ".xls" or b"\0" in file.read(512)


@contextmanager
def _workbook(path: Path) -> Iterator[CalamineWorkbook]:
    try:
        with CalamineWorkbook.from_path(path) as book:
            yield book
    except CalamineError as error:
        raise BumplessError(f"{path} cannot be read as a workbook: {error}") from None


def _as_text(path: Path, sheet: str | None, scratch: Path) -> Path:
    """A sheet has titles and totals as any export does, so it is read as one."""
    if not (names := [sheet] if sheet else sheets_with_data(path)):
        raise NoRowsError(f"{path} has no rows of data.")
    with _workbook(path) as book, (text := scratch / "sheet.csv").open("w", newline="", encoding="utf-8") as file:
        if len(names) != 1 or names[0] not in book.sheet_names:
            raise BumplessError(f"{path} has the sheets {listed(book.sheet_names)}. Name one, or save it alone.")
        cells = book.get_sheet_by_name(names[0], load_merged_cells=False)
        if cells.width == 1:  # a CSV that Excel opened with another country's separator
            file.writelines(f"{_spelt(row[-1])}\n" for row in cells.iter_rows())
        else:
            csv.writer(file).writerows(map(_spelt, row) for row in cells.iter_rows())
    return text


def _spelt(cell: object) -> object:
    """A workbook holds every number as a float. An exponent keeps 1.234 from being taken for thousands."""
    if isinstance(cell, timedelta):
        return f"{cell // timedelta(hours=1)}:{datetime.min + cell % timedelta(hours=1):%M:%S.%f}"
    if not isinstance(cell, float):
        return cell
    return int(cell) if cell.is_integer() else f"{cell:.16e}"


def _load_delimited(database: Database, path: Path, text: Path, scratch: Path) -> tuple[list[Heading], dict[str, int]]:
    """Fills `cells` with the data in `text`. Returns the header, and why rows were skipped. Messages name `path`."""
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
    header, start = find_header(rows)

    def skip(condition: str, *parameters: object) -> int:
        return int(database.execute(f"delete from cells where {condition}", parameters).fetchall()[0][0])

    skipped = {"a title or units, above the data": skip("rowid < ?", start) - bool(header)}
    skipped["a total or an average"] = skip("c0 >= 'A' and regexp_full_match(c0, ?)", SUMMARY)
    if named := {at: heading.name for at, heading in enumerate(header) if heading.name}:
        same = " and ".join(f"c{at} = ?" for at in list(named)[:8])
        skipped["the header again"] = skip(same, *list(named.values())[:8])
        if any("\ufffd" * 3 in name and count > 1 for name, count in Counter(named.values()).items()):
            raise BumplessError(f"{path} {NOT_UTF8}")
        headed = 1 + max(line.count(separator) for line in unquoted[:start])
        width = 1 + max([*named, *(at for at in range(headed) if _mostly(bool(row[at]) for row in rows[start:]))])
    if text != path:  # notes beside a workbook's data
        database.execute(f"update cells set {', '.join(f'{name} = null' for name in names[width:])}")
    if long := database.table("cells").filter(f"coalesce({', '.join(names[width:])}) is not null").limit(1).fetchall():
        cells = " | ".join(filter(None, long[0]))  # a stray separator shifts every value after it
        raise BumplessError(f"{path} has a row with more cells than there are columns: {cells[:200]}")
    return header, {reason: count for reason, count in skipped.items() if count}


def _tidy_lines(path: Path, source: Iterable[str]) -> tuple[list[str], Iterator[str]]:
    """The first lines, and all of them, without what misleads DuckDB: blank lines, and columns aligned by spaces."""
    lines: Iterator[str] = (line for line in source if not line.isspace() and not line.startswith(NOT_A_ROW))
    head = list(islice(lines, HEAD_LINES))
    if not head:
        raise NoRowsError(f"{path} is empty.")
    if any("\0" in line for line in head):
        raise BumplessError(f"{path} {NOT_UTF8}")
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
