"""A Postgres log in and out of a backup, by COPY. Unlike `pg_dump`, that needs no program of the server's version."""

from collections.abc import Mapping
from zipfile import ZipFile

from sqlalchemy import Connection, inspect, select

from bumpless.app.backup.archive import TABLES
from bumpless.app.database import schema
from bumpless.app.database.connection import driver_of, writing
from bumpless.app.decisions.table import create_partition
from bumpless.errors import BumplessError, ConflictError, listed

CHUNK_BYTES = 1 << 20
OF_THE_MOMENT = {schema.replicas.name}


def columns_in(connection: Connection) -> dict[str, list[str]]:
    """As the database has them, which may be as an earlier release made them."""
    inspector = inspect(connection)
    names = [name for name in schema.metadata.tables if name not in OF_THE_MOMENT and inspector.has_table(name)]
    return {name: [column["name"] for column in inspector.get_columns(name)] for name in names}


def dump(connection: Connection, tables: Mapping[str, list[str]], archive: ZipFile) -> None:
    for name, columns in tables.items():
        statement = f"COPY (SELECT {_quoted(connection, columns)} FROM {name}) TO STDOUT (FORMAT binary)"
        with archive.open(TABLES + name, "w", force_zip64=True) as entry, driver_of(connection).cursor() as cursor:
            chunk = bytearray()
            with cursor.copy(statement) as copy:
                for row in copy:
                    chunk += row
                    if len(chunk) >= CHUNK_BYTES:
                        entry.write(chunk)
                        chunk.clear()
            entry.write(chunk)


def check_known(tables: Mapping[str, list[str]]) -> None:
    known = {f"{table.name}.{column.name}" for table in schema.metadata.tables.values() for column in table.columns}
    unknown = {f"{name}.{column}" for name, columns in tables.items() for column in columns} - known
    if unknown := unknown | (tables.keys() - schema.metadata.tables.keys()):
        raise BumplessError(f"the backup is from a later release: this one has no {listed(sorted(unknown))}")


def load(url: str, tables: Mapping[str, list[str]], archive: ZipFile) -> None:
    """All or nothing, into the present schema. Its migrations have only added, so an older backup fits too."""
    with writing(url, timeout_s=0) as connection:
        if any(connection.execute(select(table).limit(1)).first() for table in (schema.events, schema.writers)):
            raise ConflictError("the database already holds a service's data: restore into an empty one")
        for name in sorted(tables, key=lambda name: name != schema.partitions.name):
            statement = f"COPY {name} ({_quoted(connection, tables[name])}) FROM STDIN (FORMAT binary)"
            with (
                archive.open(TABLES + name) as entry,
                driver_of(connection).cursor() as cursor,
                cursor.copy(statement) as copy,
            ):
                while chunk := entry.read(CHUNK_BYTES):
                    copy.write(chunk)
            if name == schema.partitions.name:
                for first_day, end_day in connection.execute(schema.partitions.select()).all():
                    create_partition(connection, first_day, end_day)
        connection.exec_driver_sql(f"ANALYZE {', '.join(tables)}")


def _quoted(connection: Connection, columns: list[str]) -> str:
    return ", ".join(map(connection.dialect.identifier_preparer.quote_identifier, columns))
