"""Writing many rows fast. Rows hold what the driver takes: ids as hex, JSON and UTC times as text."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from functools import lru_cache
from typing import Any

import msgspec
from sqlalchemy import BigInteger, Boolean, Connection, DateTime, Double, LargeBinary, Table, Uuid
from sqlalchemy.dialects import postgresql, sqlite

from bumpless.app.database.connection import driver_of, is_postgres

Columns = Sequence[Iterable[Any]]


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


def append(connection: Connection, table: Table, columns: Columns) -> None:
    """All the table's columns, in its order. There is a row at least."""
    if is_postgres(connection):
        _copy(connection, table, columns)
    else:
        driver_of(connection).executemany(_insert(table), zip(*columns, strict=True))


def upsert(connection: Connection, table: Table, rows: Sequence[Sequence[Any]], assignments: str) -> None:
    """For rows of ids, numbers and booleans. Where the key is present, `stored` is SET from `excluded`."""
    merge = f"ON CONFLICT ({', '.join(table.primary_key.columns.keys())}) DO UPDATE SET {assignments}"
    if is_postgres(connection):
        # COPY has no ON CONFLICT, and a role may have no right to a temporary table. So each column goes as an array.
        arrays = ", ".join(f"CAST(%s AS {column.type.compile(connection.dialect)}[])" for column in table.columns)
        literals = [f"{{{msgspec.json.encode(column)[1:-1].decode()}}}" for column in zip(*rows, strict=True)]
        insert = f"INSERT INTO {table.name} AS stored ({_columns(table)}) SELECT * FROM unnest({arrays})"
        driver_of(connection).execute(f"{insert} {merge}", literals)
    else:
        driver_of(connection).executemany(f"{_insert(table)} {merge}", rows)


def insert_new(connection: Connection, table: Table, rows: Sequence[Mapping[str, Any]]) -> None:
    """For a few rows of ordinary Python values. Rows whose key is present are left out."""
    insert = postgresql.insert(table) if is_postgres(connection) else sqlite.insert(table)
    if rows:
        connection.execute(insert.on_conflict_do_nothing(), rows)


def _columns(table: Table) -> str:
    return ", ".join(table.columns.keys())


def _insert(table: Table) -> str:
    return f"INSERT INTO {table.name} AS stored ({_columns(table)}) VALUES ({', '.join('?' * len(table.columns))})"


def _copy(connection: Connection, table: Table, columns: Columns) -> None:
    """In binary, which spares both sides the spelling out of numbers and bytes."""
    types = [type(column.type) for column in table.columns]
    columns = [
        map(CONVERTED_BY[kind], cells) if kind in CONVERTED_BY else cells
        for kind, cells in zip(types, columns, strict=True)
    ]
    statement = f"COPY {table.name} ({_columns(table)}) FROM STDIN (FORMAT binary)"
    with driver_of(connection).cursor() as cursor, cursor.copy(statement) as copy:
        copy.set_types([SENT_AS.get(kind, "text") for kind in types])
        for row in zip(*columns, strict=True):
            copy.write_row(row)
