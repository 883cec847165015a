"""From a file to a `Table`. DuckDB parses; the cells pass through its table `cells`, as text."""

import glob
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb

from bumpless.errors import BumplessError
from bumpless.tables.cells import find_decimal_mark, to_columns
from bumpless.tables.delimited import load_delimited
from bumpless.tables.table import Table

PARQUET_SUFFIXES = (".parquet", ".pq")


def read_table(path: Path | str) -> Table:
    """Reads Parquet, or text with any usual separator. Rows keep the file's order."""
    path = Path(path)
    with TemporaryDirectory(prefix="bumpless-") as scratch:
        try:
            with duckdb.connect(config={"temp_directory": scratch, "autoinstall_known_extensions": False}) as database:
                database.execute("set enable_progress_bar = false")
                return _read(database, path, Path(scratch))
        except duckdb.Error as error:
            cause = str(error).split("Possible ")[0].strip()  # the rest is advice on DuckDB's own options
            raise BumplessError(f"{path} cannot be read as a table. {cause}") from error


def _read(database: duckdb.DuckDBPyConnection, path: Path, scratch: Path) -> Table:
    is_parquet = path.suffix.lower() in PARQUET_SUFFIXES
    header = _load_parquet(database, path) if is_parquet else load_delimited(database, path, scratch)
    columns = to_columns(database, header, decimal_mark="." if is_parquet else find_decimal_mark(database))
    if not columns or not len(columns[0].numbers):
        raise BumplessError(f"{path} has no rows of data.")
    return Table(path, columns, has_header=header is not None)


def _load_parquet(database: duckdb.DuckDBPyConnection, path: Path) -> list[str]:
    source = database.read_parquet(glob.escape(str(path.absolute())), hive_partitioning=False)
    source.select(", ".join(f"#{i + 1}::varchar as c{i}" for i in range(len(source.columns)))).create("cells")
    return [name.strip() for name in source.columns]
