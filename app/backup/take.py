"""Copies a data folder and its log as they were at one moment, while the service goes on.

It only reads. Each file is given a snapshot, later ones for files that feed the others, so that whatever the copy of
the log or the device file lacks is still in the copy of the spool or the journal. A start then fills it in, as after
a power cut.
"""

import sqlite3
import tempfile
import time
from contextlib import ExitStack, closing
from importlib.metadata import version
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile, is_zipfile

import msgspec
from sqlalchemy import Connection, inspect, select

from bumpless.app import disk
from bumpless.app.access.keys import KEYS_FILE
from bumpless.app.backup.archive import (
    DATA,
    FORMAT,
    JOURNAL,
    MANIFEST,
    OF_DATA_FOLDER,
    SQLITE_LOG,
    BackupManifest,
    columns_in,
    dump_tables,
)
from bumpless.app.database import schema
from bumpless.app.database.connection import parse_url, transaction
from bumpless.app.decisions.room import space_at
from bumpless.app.settings import Settings
from bumpless.app.store import Store
from bumpless.errors import BumplessError, ConflictError
from bumpless.files import atomic_writer

WRONG_DATABASE = "set BUMPLESS_DATABASE_URL as the service has it"


def take_backup(settings: Settings, path: Path) -> BackupManifest:
    data, url = settings.data, parse_url(settings.database)
    if not (data / JOURNAL).is_file():
        raise BumplessError(f"{data} is not a service's data folder: name it with --data or BUMPLESS_DATA")
    if not path.parent.is_dir():
        raise BumplessError(f"there is no folder {path.parent}")
    if path.exists() and path.stat().st_size and not is_zipfile(path):
        raise ConflictError(f"{path} exists, and is not an earlier backup")
    files = {"devices.db": settings.devices, "spool.db": settings.spool, JOURNAL: data / JOURNAL}
    if on_sqlite := url.drivername == "sqlite":
        files = {"devices.db": settings.devices, SQLITE_LOG: Path(str(url.database))} | files
    if on_sqlite:
        _check_in_use(data, files[SQLITE_LOG])
    files = {name: file for name, file in files.items() if file.is_file()}
    _check_room(path, sum(file.stat().st_size for file in files.values()))

    manifest = BackupManifest(FORMAT, version("bumpless"), time.time(), "sqlite" if on_sqlite else "postgresql")
    manifest.has_saved_keys = (data / KEYS_FILE).exists()
    with ExitStack() as stack:
        output = stack.enter_context(atomic_writer(path, private=True))
        archive = stack.enter_context(ZipFile(output, "w", ZIP_DEFLATED, compresslevel=1, strict_timestamps=False))
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix=".backup-", dir=path.parent)))
        for shipped in data.glob("shipped-to-*.json"):  # first, so that it names nothing that the log's copy lacks
            archive.writestr(DATA + shipped.name, shipped.read_bytes())

        with ExitStack() as reading:
            log = None if on_sqlite else reading.enter_context(transaction(settings.database, 0, snapshot=True))
            if log:
                manifest.tables = columns_in(log)
            _copy_at_one_moment(files, scratch)
            if log:
                _check_same_service(log, scratch / JOURNAL)
                dump_tables(log, manifest.tables, archive)
        for name in files:
            archive.write(scratch / name, DATA + name)
        store = Store(data / "files")  # last, since a file is stored before the event that names it
        for file in sorted(store.folder.glob("*")):
            if OF_DATA_FOLDER.fullmatch(f"files/{file.name}") and store.has(file.name):
                archive.write(file, f"{DATA}files/{file.name}")
        archive.writestr(MANIFEST, msgspec.json.encode(manifest))
    return manifest


def _copy_at_one_moment(files: dict[str, Path], scratch: Path) -> None:
    """The log comes last, being the largest: a reader holds up the device file's writer, and makes the spool grow."""
    with ExitStack() as stack:
        sources, name = {}, ""
        try:
            for name, file in files.items():
                sources[name] = source = stack.enter_context(closing(disk.open_read_only(file)))
                source.execute("BEGIN")
                source.execute("SELECT count(*) FROM sqlite_master").fetchall()
            for name in sorted(sources, key=lambda name: name == SQLITE_LOG):
                with closing(sqlite3.connect(scratch / name)) as copy, closing(sources[name]) as source:
                    source.backup(copy)
            for name in sources:
                with closing(sqlite3.connect(scratch / name)) as copy:
                    disk.check_whole(copy)
        except sqlite3.Error as error:
            raise BumplessError(f"{files[name]} cannot be copied: {error}") from None


def _check_in_use(data: Path, sqlite_log: Path) -> None:
    """A folder that has moved from SQLite to Postgres still has its old log."""
    if not sqlite_log.is_file():
        raise BumplessError(f"there is no {sqlite_log}: if the log is in Postgres, {WRONG_DATABASE}")
    written = max(file.stat().st_mtime for file in (sqlite_log, Path(f"{sqlite_log}-wal")) if file.exists())
    if (marker := data / "shipped-to-postgresql.json").exists() and marker.stat().st_mtime > written:
        raise BumplessError(f"this service's log is in Postgres: {WRONG_DATABASE}")


def _check_same_service(log: Connection, journal: Path) -> None:
    with closing(sqlite3.connect(journal)) as file:
        (first,) = file.execute("SELECT min(id) FROM events").fetchone()
    if not (inspect(log).has_table("events") and log.scalar(select(schema.events.c.id).filter_by(id=first))):
        raise BumplessError(f"the database does not belong to this data folder: {WRONG_DATABASE}")


def _check_room(path: Path, copied_bytes: int) -> None:
    """The backup may share its disk with the service, whose spool must not run out."""
    needed, spare = copied_bytes * 3 // 2, space_at(path.parent).spare
    if needed > spare:
        raise BumplessError(
            f"a backup needs about {needed / 1e6:,.0f} MB while it is made, "
            f"and {path.parent} can spare {max(spare, 0) / 1e6:,.0f} MB"
        )
