"""Each device's latest record, kept beside the spool, so that device memory outlives both a restart and the spool."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from bumpless.app.decisions.record import Record, decode_record, encode
from bumpless.app.decisions.spool import read_batches
from bumpless.app.disk import open_synced

SCHEMA = """
    CREATE TABLE IF NOT EXISTS devices (
        plant TEXT, device TEXT, position INTEGER, record BLOB, PRIMARY KEY (plant, device)
    );
    CREATE INDEX IF NOT EXISTS devices_by_position ON devices (position);
"""
READ_BYTES = 8 << 20


def catch_up(path: Path, spool: Path, upto: int, most_devices: int) -> int:
    """Takes in the spool as far as `upto`, and returns that position."""
    with closing(open_synced(path, SCHEMA)) as file, file:
        latest = {(record.plant, record.device): (at, record) for at, record in _spooled_since(file, spool, upto)}
        file.execute("BEGIN")
        file.executemany(
            "INSERT INTO devices VALUES (?, ?, ?, ?)"
            " ON CONFLICT DO UPDATE SET position = excluded.position, record = excluded.record",
            ((*key, position, encode(record)) for key, (position, record) in latest.items()),
        )
        file.execute(
            "DELETE FROM devices WHERE rowid IN (SELECT rowid FROM devices ORDER BY position DESC LIMIT -1 OFFSET ?)",
            (most_devices,),
        )
    return upto


def remembered(path: Path, spool: Path, upto: int) -> Iterator[Record]:
    """Oldest first; a device may come more than once."""
    with closing(open_synced(path, SCHEMA)) as file:
        # With its spool gone, the positions in this file would lie in the future.
        file.execute("UPDATE devices SET position = ? WHERE position > ?", (upto, upto))
        yield from (
            decode_record(content) for (content,) in file.execute("SELECT record FROM devices ORDER BY position")
        )
        yield from (record for _, record in _spooled_since(file, spool, upto))


def _spooled_since(file: sqlite3.Connection, spool: Path, upto: int) -> Iterator[tuple[int, Record]]:
    (reached,) = file.execute("SELECT coalesce(max(position), 0) FROM devices").fetchone()
    while reached < upto:
        position = upto
        for position, batch in read_batches(spool, reached, upto, READ_BYTES):
            for record in batch.records:
                record.request = b""
                yield position, record
        reached = position
