"""Writing to the data folder durably, without making the event loop wait, and noticing when a file is damaged."""

import asyncio
import logging
import secrets
import sqlite3
import threading
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import msgspec

DISK_ERRORS = (OSError, sqlite3.Error)  # a time-out is an OSError too
SEAL = b"\xc1"  # begins neither MessagePack nor JSON, which version 1 of each file stored with no checksum

log = logging.getLogger("bumpless")


class DamagedError(sqlite3.DatabaseError):
    """SQLite keeps no checksums, so it may read a file that is not as it was written."""


DECODING_ERRORS = (DamagedError, msgspec.DecodeError, UnicodeDecodeError, RecursionError)


def seal(content: bytes) -> bytes:
    return SEAL + zlib.crc32(content).to_bytes(4) + content


def unseal(stored: bytes) -> memoryview:
    if stored[:1] != SEAL:
        return memoryview(stored)
    if zlib.crc32(content := memoryview(stored)[5:]).to_bytes(4) != stored[1:5]:
        raise DamagedError("a checksum does not match")
    return content


def is_damage(error: Exception) -> bool:
    """Whether the fault lies in what the file holds. A disk that is full, busy or failing is another matter."""
    if isinstance(error, sqlite3.OperationalError):  # our statements are right, so its tables must be wrong
        return getattr(error, "sqlite_errorname", "SQLITE_ERROR") == "SQLITE_ERROR"
    return isinstance(error, (sqlite3.DatabaseError, *DECODING_ERRORS))


def open_synced(path: Path, schema: str, journal_mode: str = "WAL", page_bytes: int = 4096) -> sqlite3.Connection:
    """A SQLite file where each commit is on disk when it returns. On macOS only `fullfsync` empties the drive's cache.

    Keep to one such connection for each file. Before SQLite 3.51.3, a checkpoint by another can corrupt it.
    """
    connection = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
    try:
        connection.executescript(
            f"PRAGMA page_size = {page_bytes}; PRAGMA fullfsync = ON; PRAGMA journal_mode = {journal_mode};"
            f"PRAGMA synchronous = FULL; PRAGMA cell_size_check = ON; {schema}"
        )
    except Exception:
        connection.close()
        raise
    return connection


def open_read_only(path: Path) -> sqlite3.Connection:
    """It never checkpoints, even on closing."""
    return sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True, isolation_level=None)


def open_for_salvage(path: Path) -> sqlite3.Connection:
    connection = open_read_only(path)
    connection.execute("PRAGMA writable_schema = ON")  # or SQLite would read nothing of a file that was cut short
    return connection


def open_with_wal_checked(path: Path, schema: str, page_bytes: int = 4096) -> sqlite3.Connection:
    """As `open_synced`. SQLite takes a damaged frame for the end of its write-ahead log, and drops the rest in silence.

    A crash tears one commit at most, so two beyond that end show damage.
    """
    wal, log_content = path.with_name(f"{path.name}-wal"), b""
    with suppress(FileNotFoundError):
        log_content = wal.read_bytes()
    file = open_synced(path, schema, "WAL", page_bytes)
    with suppress(sqlite3.OperationalError):  # on a full disk
        _, frames, _ = file.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchone()
        size, salts = 24 + page_bytes, (log_content[16:20], log_content[20:24])
        heads = [log_content[start : start + 16] for start in range(32 + frames * size, len(log_content), size)]
        if sum(any(head[4:8]) and (head[8:12] == salts[0] or head[12:] == salts[1]) for head in heads) > 1:
            file.close()
            with suppress(OSError):  # closing has removed it
                wal.write_bytes(log_content)
            raise DamagedError("its write-ahead log breaks off")
    return file


def check_whole(file: sqlite3.Connection) -> None:
    if (verdict := file.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
        raise DamagedError(verdict.splitlines()[-1])


def set_aside(path: Path, cause: object) -> Path:
    """Moves a damaged file out of the way, with SQLite's side files. Nothing is deleted."""
    aside = path.with_name(f"{path.name}.damaged-{secrets.token_hex(4)}")
    for suffix in ("-wal", "-shm", "-journal", ""):
        with suppress(FileNotFoundError):
            path.with_name(path.name + suffix).rename(aside.with_name(aside.name + suffix))
    log.warning("%s is damaged (%s), and was set aside as %s", path, cause, aside.name)
    return aside


class DiskThread:
    """Runs calls in order on one thread. Unlike an executor's, a hung thread does not keep the process from exiting."""

    def __init__(self, name: str) -> None:
        self._calls: SimpleQueue[tuple[asyncio.Future[Any], Callable[..., Any], tuple[Any, ...]]] = SimpleQueue()
        threading.Thread(target=self._serve, name=name, daemon=True).start()

    async def run(self, call: Callable[..., Any], *args: Any, timeout_s: float | None = None) -> Any:
        """After a time-out the call may still run to its end."""
        loop = asyncio.get_running_loop()
        future = loop.create_future()
        self._calls.put((future, call, args))
        if timeout_s is None:
            return await future
        timer = loop.call_later(timeout_s, _settle, future, None, TimeoutError("the disk does not answer"))
        try:
            return await future
        finally:
            timer.cancel()

    def _serve(self) -> None:
        while True:
            future, call, args = self._calls.get()
            result = failure = None
            try:
                result = call(*args)
            except Exception as error:
                failure = error
            with suppress(RuntimeError):  # the loop has closed
                future.get_loop().call_soon_threadsafe(_settle, future, result, failure)


def _settle(future: asyncio.Future[Any], result: Any, failure: Exception | None) -> None:
    if future.done():
        return
    if failure is None:
        future.set_result(result)
    else:
        future.set_exception(failure)
