"""Each device's latest record, kept beside the spool, so that device memory outlives both a restart and the spool."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import msgspec

from bumpless.app.decisions.record import Record, decode_record, encode
from bumpless.app.decisions.spool import read_batches
from bumpless.app.disk import open_synced

SCHEMA = """
    CREATE TABLE IF NOT EXISTS devices (
        plant TEXT, device TEXT, position INTEGER, record BLOB, PRIMARY KEY (plant, device)
    );
    CREATE INDEX IF NOT EXISTS devices_by_position ON devices (position);
    PRAGMA secure_delete = OFF;
"""
JOURNAL_MODE = "DELETE"  # with a write-ahead log, even reading it would fail on a full disk
READ_BYTES = 4 << 20


class _Undecoded(msgspec.Struct, array_like=True):
    """The start of a `Batch`."""

    writer: str
    records: list[msgspec.Raw] = []


class _Whose(msgspec.Struct, array_like=True, gc=False):
    """The start of a `Record`."""

    id: msgspec.Raw
    seq: int
    time: float
    plant: str
    plant_hash: msgspec.Raw
    device: str


_split, _whose = msgspec.msgpack.Decoder(_Undecoded).decode, msgspec.msgpack.Decoder(_Whose).decode


def catch_up(path: Path, spool: Path, upto: int, most_devices: int) -> int:
    """Takes in the spool as far as `upto`, and returns that position."""
    with closing(open_synced(path, SCHEMA, JOURNAL_MODE)) as file, file:
        latest = _latest_in_spool(spool, _reached(file), upto)
        file.execute("BEGIN")
        file.executemany(
            "INSERT INTO devices VALUES (?, ?, ?, ?)"
            " ON CONFLICT DO UPDATE SET position = excluded.position, record = excluded.record",
            ((record.plant, record.device, position, encode(record)) for position, record in latest),
        )
        file.execute(
            "DELETE FROM devices WHERE rowid IN (SELECT rowid FROM devices ORDER BY position DESC LIMIT -1 OFFSET ?)",
            (most_devices,),
        )
    return upto


def remembered(path: Path, spool: Path, upto: int) -> Iterator[Record]:
    """Oldest first; a device may come twice."""
    with closing(open_synced(path, SCHEMA, JOURNAL_MODE)) as file:
        # With its spool gone, the positions in this file would lie in the future.
        file.execute("UPDATE devices SET position = ? WHERE position > ?", (upto, upto))
        for (content,) in file.execute("SELECT record FROM devices ORDER BY position"):
            yield decode_record(content).interned()
        yield from reversed([record.interned() for _, record in _latest_in_spool(spool, _reached(file), upto)])


def _reached(file: sqlite3.Connection) -> int:
    return int(file.execute("SELECT coalesce(max(position), 0) FROM devices").fetchone()[0])


def _latest_in_spool(spool: Path, after: int, upto: int) -> Iterator[tuple[int, Record]]:
    """Newest first, so that the many records which are superseded need not be decoded."""
    seen: defaultdict[str, set[str]] = defaultdict(set)
    while batches := read_batches(spool, after, upto, READ_BYTES, backwards=True):
        for position, content in batches:
            for encoded in reversed(_split(content).records):
                whose = _whose(encoded)
                if whose.device not in seen[whose.plant]:
                    seen[whose.plant].add(whose.device)
                    record = decode_record(encoded)
                    record.trim()
                    yield position, record
        upto = batches[-1][0] - 1
