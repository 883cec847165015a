"""From a file to a `Table`. DuckDB parses; the cells pass through its table `cells`."""

import glob
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb

from bumpless.errors import BumplessError
from bumpless.tables.cells import Cells, Database, Heading, find_decimal_mark
from bumpless.tables.delimited import Found, load_delimited
from bumpless.tables.table import Table

PARQUET_SUFFIXES = (".parquet", ".pq")
MEMORY_LIMIT = "1.5GB"  # DuckDB moves what does not fit to the temporary folder


def read_table(path: Path | str, *, day_first: bool | None = None, times_as_written: bool = False) -> Table:
    """Reads Parquet, or text with any usual separator. Rows keep the file's order."""
    path = Path(path)
    with workspace(path) as (database, scratch):
        is_parquet = path.suffix.lower() in PARQUET_SUFFIXES
        found = _load_parquet(database, path) if is_parquet else load_delimited(database, path, scratch)
        decimal_mark = "." if is_parquet else find_decimal_mark(database)
        columns = tuple(Cells(database, decimal_mark, day_first, times_as_written).columns(found.header))
    if not columns or not len(columns[0].numbers):
        raise BumplessError(f"{path} has no rows of data.")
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
