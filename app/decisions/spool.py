"""The spool: a SQLite file with one row for each batch. The deciding process writes it and the shipper reads it."""

import logging
import shutil
import sqlite3
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from bumpless.app import disk
from bumpless.app.decisions.record import SpoolBatch, decode_batch
from bumpless.files import write_atomically

SCHEMA = """
    CREATE TABLE IF NOT EXISTS batches (position INTEGER PRIMARY KEY, content BLOB NOT NULL);
    PRAGMA secure_delete = OFF;
    PRAGMA journal_size_limit = 67108864;
"""
PAGE_BYTES = 16 << 10  # each page is a system call or two; a larger one would slow a lone decision
WAL_PAGES = 256  # between checkpoints, which a decision has to wait for
RESERVE_BYTES = 64 << 20  # left free, or a sixteenth of a small disk: a stop needs room to be saved
LOOK_EVERY_BYTES = 1 << 20
LOST = b""  # stands in the place of a batch that a repair could not read
MOST_LOST_IN_A_ROW = 10_000  # then a repair gives up on the rest of the file

Decoded = TypeVar("Decoded")

log = logging.getLogger("bumpless")


class Spool:
    """The writer's side. A damaged file is set aside, and what can be read of it is copied to a new one."""

    def __init__(self, path: Path) -> None:
        self._path, self._since_look = path, LOOK_EVERY_BYTES
        self._file: sqlite3.Connection
        self._span: tuple[int, int] | None = None
        with self._repairing():
            self._open()
            self._span = _span(self._file)

    @property
    def span(self) -> tuple[int, int]:
        """The first and last position. The last batch is never trimmed, so positions go on rising."""
        assert self._span is not None
        return self._span

    def append(self, position: int, content: bytes) -> None:
        self._since_look += len(content)
        if self._since_look >= LOOK_EVERY_BYTES:
            self._limit_growth()
        self._file.execute("INSERT INTO batches VALUES (?, ?)", (position, content))
        self._span = self.span[0], position

    def rewrite_from(self, position: int, contents: list[bytes]) -> None:
        """Also removes what a write that was given up on left behind: answers that were never sent."""
        self._span = self.span[0], position - 1
        with self._repairing():
            return self._rewrite_from(position, contents)
        return self._rewrite_from(position, contents)

    def trim(self, before: int) -> None:
        self._span = before, self.span[1]
        with self._repairing():
            self._file.execute("DELETE FROM batches WHERE position < ?", (before,))

    def _open(self) -> None:
        schema = f"{SCHEMA} PRAGMA wal_autocheckpoint = {WAL_PAGES}"
        self._file = disk.open_with_wal_checked(self._path, schema, PAGE_BYTES)

    def _rewrite_from(self, position: int, contents: list[bytes]) -> None:
        self._limit_growth()
        with self._file:
            self._file.execute("BEGIN")
            self._file.execute("DELETE FROM batches WHERE position >= ?", (position,))
            self._file.executemany("INSERT INTO batches VALUES (?, ?)", enumerate(contents, position))
        self._span = self.span[0], position + len(contents) - 1

    def _limit_growth(self) -> None:
        usage, self._since_look = shutil.disk_usage(self._path), 0
        room = self._path.stat().st_size + usage.free - min(RESERVE_BYTES, usage.total // 16)
        (page,) = self._file.execute("PRAGMA page_size").fetchone()
        self._file.execute(f"PRAGMA max_page_count = {max(room // page, 1)}")

    @contextmanager
    def _repairing(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not disk.is_damage(error):
                raise
            self._repair(error)

    def _repair(self, cause: Exception) -> None:
        """The copy is whole before it takes the file's place, so a kill or a full disk meanwhile loses nothing."""
        draft = self._path.with_suffix(".draft")
        draft.unlink(missing_ok=True)
        with closing(disk.open_synced(draft, SCHEMA, "MEMORY", PAGE_BYTES)) as copy, copy:
            copy.execute("BEGIN")
            copy.executemany("INSERT INTO batches VALUES (?, ?)", _salvage(self._path, self._span))
        if hasattr(self, "_file"):
            self._file.close()
        disk.set_aside(self._path, cause)
        draft.rename(self._path)
        self._open()
        self._span = _span(self._file)


def read_batches(path: Path, after: int, upto: int, most_bytes: int) -> list[tuple[int, SpoolBatch | None]]:
    """The first batches between two positions, with None for each that is damaged."""
    return read_as(decode_batch, path, after, upto, most_bytes)


def read_as(
    decode: Callable[[memoryview], Decoded],
    path: Path,
    after: int,
    upto: int,
    most_bytes: int,
    *,
    backwards: bool = False,
) -> list[tuple[int, Decoded | None]]:
    """All at once, since an open reader makes the writer's log grow."""
    contents = []
    with closing(disk.open_read_only(path)) as file:
        file.execute("BEGIN")
        first = _value(file, "SELECT min(position) FROM batches") or 0
        positions = range(max(after + 1, first), upto + 1)
        for position in reversed(positions) if backwards else positions:
            contents.append((position, content := _content(file, position)))
            if (most_bytes := most_bytes - (len(content) or PAGE_BYTES)) <= 0:
                break
    return [(position, _decoded(decode, path, position, content)) for position, content in contents]


def _decoded(decode: Callable[[memoryview], Decoded], path: Path, position: int, content: bytes) -> Decoded | None:
    try:
        return decode(disk.unseal(content))
    except disk.DECODING_ERRORS as error:
        aside = path.with_name(f"{path.name}.damaged-batch-{position}-{zlib.crc32(content):08x}")
        if content and not aside.exists():
            log.warning("batch %d of %s is damaged (%s), and was set aside as %s", position, path, error, aside.name)
            with suppress(OSError):
                write_atomically(aside, content, private=True)
        return None


def _span(file: sqlite3.Connection) -> tuple[int, int]:
    (first,) = file.execute("SELECT min(position) FROM batches").fetchone()
    (last,) = file.execute("SELECT max(position) FROM batches").fetchone()
    file.execute("SELECT content FROM batches WHERE position = ?", (last,)).fetchone()
    if last is not None and not 0 <= last - first < file.execute("PRAGMA page_count").fetchone()[0] * PAGE_BYTES:
        raise disk.DamagedError("its positions are out of order")
    return first or 1, last or 0


def _value(file: sqlite3.Connection, query: str, *values: int) -> Any:
    """None where damage hides it."""
    try:
        return (file.execute(query, values).fetchone() or [None])[0]
    except Exception as error:
        if not disk.is_damage(error):
            raise
        return None


def _content(file: sqlite3.Connection, position: int) -> bytes:
    return _value(file, "SELECT CAST(content AS BLOB) FROM batches WHERE position = ?", position) or LOST


def _salvage(path: Path, span: tuple[int, int] | None) -> Iterator[tuple[int, bytes]]:
    with closing(disk.open_for_salvage(path)) as file:
        if span is not None:
            yield from ((position, _content(file, position)) for position in range(span[0], span[1] + 1))
            return
        position = next_due = _value(file, "SELECT min(position) FROM batches") or 1
        while position - next_due < MOST_LOST_IN_A_ROW:
            if content := _content(file, position):
                yield from ((each, LOST) for each in range(next_due, position))
                yield position, content
                next_due = position + 1
            position += 1
        yield next_due, LOST  # there is no telling how the file ended
