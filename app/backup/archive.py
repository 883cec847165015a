"""A backup is a zip: a manifest, the data folder's files under `data/`, and a Postgres log's tables under `tables/`.

It holds no secret: of the keys it has only the hashes, as the journal does. Tables go in and out by COPY, which unlike
`pg_dump` needs no program of the server's version.
"""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Literal
from zipfile import ZipFile

import msgspec
from sqlalchemy import Connection, inspect, select

from bumpless.app.database import schema
from bumpless.app.database.connection import driver_of, writing
from bumpless.app.decisions.table import create_partition
from bumpless.errors import BumplessError, ConflictError, listed

FORMAT = 1
MANIFEST, DATA, TABLES = "manifest.json", "data/", "tables/"
JOURNAL, SQLITE_LOG = "journal.db", "bumpless.db"
OF_DATA_FOLDER = re.compile(r"(journal|spool|devices|bumpless)\.db|shipped-to-[a-z]+\.json|files/[0-9a-f]{64}")

CHUNK_BYTES = 1 << 20
OF_THE_MOMENT = {schema.replicas.name}


class BackupManifest(msgspec.Struct):
    format: int
    release: str
    taken: float
    database: Literal["sqlite", "postgresql"]
    tables: dict[str, list[str]] = {}  # the columns of each, on Postgres
    has_saved_keys: bool = False  # the folder had a keys.json, so its owner may know no admin key


def read_manifest(archive: ZipFile, path: Path) -> BackupManifest:
    try:
        content = archive.read(MANIFEST)
        if (found := msgspec.json.decode(content)["format"]) > FORMAT:
            raise BumplessError(f"{path} is from a later release (format {found}; this release reads {FORMAT})")
        archive.getinfo(DATA + JOURNAL)
        return msgspec.json.decode(content, type=BackupManifest)
    except (KeyError, TypeError, msgspec.DecodeError):
        raise BumplessError(f"{path} was not made by `bumpless backup`") from None


def columns_in(connection: Connection) -> dict[str, list[str]]:
    """As the database has them, which may be as an earlier release made them."""
    inspector = inspect(connection)
    names = [name for name in schema.metadata.tables if name not in OF_THE_MOMENT and inspector.has_table(name)]
    return {name: [column["name"] for column in inspector.get_columns(name)] for name in names}


def dump_tables(connection: Connection, tables: Mapping[str, list[str]], archive: ZipFile) -> None:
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


def check_tables(tables: Mapping[str, list[str]]) -> None:
    known = {f"{table.name}.{column.name}" for table in schema.metadata.tables.values() for column in table.columns}
    unknown = {f"{name}.{column}" for name, columns in tables.items() for column in columns} - known
    if unknown := unknown | (tables.keys() - schema.metadata.tables.keys()):
        raise BumplessError(f"the backup is from a later release: this one has no {listed(sorted(unknown))}")


def load_tables(url: str, tables: Mapping[str, list[str]], archive: ZipFile) -> None:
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
