"""Writing many rows fast. Rows hold what the driver takes: ids as hex, JSON and UTC times as text."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from functools import lru_cache
from typing import Any

from psycopg.types.string import BytesBinaryDumper
from sqlalchemy import BigInteger, Boolean, Connection, DateTime, Double, LargeBinary, Table, Uuid
from sqlalchemy.dialects import postgresql, sqlite

from bumpless.app.database.connection import is_postgres

Rows = Iterable[Sequence[Any]]


@lru_cache(maxsize=1024)
def _microseconds_since_2000(text: str) -> int:
    return (datetime.fromisoformat(text) - datetime(2000, 1, 1)) // timedelta(microseconds=1)


# Postgres reads an id as its 16 bytes, and a time as a count.
CONVERTED_BY: dict[type, Callable[[str], Any]] = {Uuid: bytes.fromhex, DateTime: _microseconds_since_2000}
SENT_AS: dict[type, str] = {
    BigInteger: "int8",
    Boolean: "bool",
    DateTime: "int8",
    Double: "float8",
    LargeBinary: "bytea",
    Uuid: "bytea",
}


def append(connection: Connection, table: Table, rows: Rows) -> None:
    """There is a row at least. Each has every column, in the table's order."""
    if is_postgres(connection):
        _copy(connection, table.name, table, rows)
    else:
        _driver(connection).executemany(_insert(table), rows)


def update_or_append(connection: Connection, table: Table, rows: Rows) -> None:
    """As `append`, but where the key is present, each value comes from the newer row unless it is null there.

    The key is the first column, and the last one says which row is newer.
    """
    key, *others = table.columns.keys()
    is_newer = f"excluded.{others[-1]} >= stored.{others[-1]}"
    merge = f"ON CONFLICT ({key}) DO UPDATE SET " + ", ".join(
        f"{name} = coalesce(CASE WHEN {is_newer} THEN excluded.{name} END, stored.{name}, excluded.{name})"
        for name in others
    )
    if is_postgres(connection):
        staged = f"staged_{table.name}"  # COPY itself has no ON CONFLICT
        connection.exec_driver_sql(
            f"CREATE TEMP TABLE IF NOT EXISTS {staged} (LIKE {table.name}) ON COMMIT DELETE ROWS"
        )
        _copy(connection, staged, table, rows)
        # In order, so that two replicas cannot each wait for a row that the other holds.
        connection.exec_driver_sql(f"INSERT INTO {table.name} AS stored SELECT * FROM {staged} ORDER BY {key} {merge}")
    else:
        _driver(connection).executemany(f"{_insert(table)} {merge}", rows)


def insert_new(connection: Connection, table: Table, rows: Sequence[Mapping[str, Any]]) -> None:
    """For a few rows of ordinary Python values. Rows whose key is present are left out."""
    insert = postgresql.insert(table) if is_postgres(connection) else sqlite.insert(table)
    if rows:
        connection.execute(insert.on_conflict_do_nothing(), rows)


def _driver(connection: Connection) -> Any:
    return connection.connection.driver_connection


def _columns(table: Table) -> str:
    return ", ".join(table.columns.keys())


def _insert(table: Table) -> str:
    return f"INSERT INTO {table.name} AS stored ({_columns(table)}) VALUES ({', '.join('?' * len(table.columns))})"


def _copy(connection: Connection, name: str, table: Table, rows: Rows) -> None:
    """In binary, which spares both sides the spelling out of numbers and bytes."""
    types = [type(column.type) for column in table.columns]
    conversions = [(place, CONVERTED_BY[kind]) for place, kind in enumerate(types) if kind in CONVERTED_BY]
    statement = f"COPY {name} ({_columns(table)}) FROM STDIN (FORMAT binary)"
    with _driver(connection).cursor() as cursor:
        cursor.adapters.register_dumper(None, BytesBinaryDumper)  # the one that psycopg would pick is in Python
        with cursor.copy(statement) as copy:
            copy.set_types([SENT_AS.get(kind, "text") for kind in types])
            for row in map(list, rows):
                for place, convert in conversions:
                    row[place] = convert(row[place])
                copy.write_row(row)
