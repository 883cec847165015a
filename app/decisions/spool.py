"""The spool: a SQLite file with one row for each batch. The deciding process writes it and the shipper reads it."""

import shutil
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from bumpless.app.disk import open_synced

SCHEMA = """
    CREATE TABLE IF NOT EXISTS batches (position INTEGER PRIMARY KEY, content BLOB NOT NULL);
    PRAGMA secure_delete = OFF;
    PRAGMA journal_size_limit = 67108864;
"""
PAGE_BYTES = 16 << 10  # each page is a system call or two; a larger one would slow a lone decision
# Left free on the disk: shipping and trimming need room to work in, and a stop needs room to be saved.
RESERVE_BYTES = 512 << 20
LOOK_EVERY_BYTES = 1 << 20


class Spool:
    def __init__(self, path: Path) -> None:
        self._file = open_synced(path, SCHEMA, page_bytes=PAGE_BYTES)
        self._path, self._since_look = path, LOOK_EVERY_BYTES

    def span(self) -> tuple[int, int]:
        """The first and last position. The last batch is never trimmed, so positions go on rising."""
        (first,) = self._file.execute("SELECT min(position) FROM batches").fetchone()
        (last,) = self._file.execute("SELECT max(position) FROM batches").fetchone()
        return first or 1, last or 0

    def append(self, position: int, content: bytes) -> None:
        self._since_look += len(content)
        if self._since_look >= LOOK_EVERY_BYTES:
            self._limit_growth()
        self._file.execute("INSERT INTO batches VALUES (?, ?)", (position, content))

    def rewrite_from(self, position: int, contents: list[bytes]) -> None:
        """Also removes what a write that was given up on left behind: answers that were never sent."""
        self._limit_growth()
        with self._file:
            self._file.execute("BEGIN")
            self._file.execute("DELETE FROM batches WHERE position >= ?", (position,))
            self._file.executemany("INSERT INTO batches VALUES (?, ?)", enumerate(contents, position))

    def trim(self, before: int) -> None:
        self._file.execute("DELETE FROM batches WHERE position < ?", (before,))

    def _limit_growth(self) -> None:
        room, self._since_look = self._path.stat().st_size + shutil.disk_usage(self._path).free, 0
        (page,) = self._file.execute("PRAGMA page_size").fetchone()
        self._file.execute(f"PRAGMA max_page_count = {max(room - RESERVE_BYTES, room // 2, page) // page}")


def read_batches(
    path: Path, after: int, upto: int, most_bytes: int, *, backwards: bool = False
) -> list[tuple[int, bytes]]:
    """Some of the batches between two positions. All at once, since an open reader makes the writer's log grow."""
    with closing(sqlite3.connect(path)) as file:
        query = "SELECT position, content FROM batches WHERE position > ? AND position <= ? ORDER BY position"
        rows, contents = file.execute(f"{query} DESC" if backwards else query, (after, upto)), []
        for position, content in rows:
            contents.append((position, content))
            if (most_bytes := most_bytes - len(content)) <= 0:
                break
        rows.close()
        # Done here, it leaves little for the writer's own checkpoints, which decisions have to wait for.
        with suppress(sqlite3.OperationalError):  # a full disk must not stop the shipping
            file.execute("PRAGMA wal_checkpoint(PASSIVE)")
    return contents
