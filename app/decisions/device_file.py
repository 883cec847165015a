"""Each device's latest record, kept beside the spool, so that device memory outlives both a restart and the spool."""

import sqlite3
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import msgspec

from bumpless.app import disk
from bumpless.app.decisions.record import DeviceKey, Record, decode_record, encode
from bumpless.app.decisions.spool import read_as

SCHEMA = """
    CREATE TABLE IF NOT EXISTS devices (
        plant TEXT, device TEXT, position INTEGER, record BLOB, PRIMARY KEY (plant, device)
    );
    CREATE INDEX IF NOT EXISTS devices_by_position ON devices (position);
    PRAGMA secure_delete = OFF;
"""
NOTES_SCHEMA = "CREATE TABLE IF NOT EXISTS notes (notes BLOB)"  # version 1 lacks it, and a full disk may not take it
JOURNAL_MODE = "DELETE"  # with a write-ahead log, even reading it would fail on a full disk
READ_BYTES = 1 << 20

Result = TypeVar("Result")


class Notes(msgspec.Struct):
    """How far the file can be trusted."""

    reached: int = 0  # the spool position up to which it has taken in
    loss_at: int = -1  # the position of the latest loss: a record from there or before may not be its device's last
    closed: bool = False  # the service has stopped, and the file holds all that it answered
    writers: dict[str, int] = {}  # the last sequence number of each writer that this folder has had
    upgraded_at: str = ""  # its latest id when it had no such list
    origin: int | None = None  # tells this folder from a copy of it
    log_ahead: str = ""  # up to this id, the log has decisions that this folder lacks


@dataclass
class Remembered:
    notes: Notes
    records: list[Record] = field(default_factory=list)  # oldest first; a device may come twice
    outdated: set[DeviceKey] = field(default_factory=set)  # devices that may have had a later answer


class _Undecoded(msgspec.Struct, array_like=True):
    """A `SpoolBatch`."""

    writer: str
    records: list[msgspec.Raw] = []
    outcomes: msgspec.Raw = msgspec.Raw()
    lost: tuple[int, int] | None = None
    of_replica: bool = False
    log_time: float = 0.0
    after_loss: bool = False


class _Whose(msgspec.Struct, array_like=True, gc=False):
    """The start of a `Record`."""

    id: msgspec.Raw
    seq: int
    time: float
    plant: str
    plant_hash: msgspec.Raw
    device: str


_split, _whose = msgspec.msgpack.Decoder(_Undecoded).decode, msgspec.msgpack.Decoder(_Whose).decode


def load(path: Path, spool: Path, upto: int) -> Remembered:
    """At start: what the file holds, and what the spool adds to it as far as `upto`."""

    def read(file: sqlite3.Connection) -> Remembered:
        disk.check_whole(file)
        notes = _notes(file)
        ends_in_loss = read_as(_split, spool, upto - 1, upto, READ_BYTES) == [(upto, None)]
        if notes.reached > upto or (ends_in_loss and notes.reached >= upto - 1):  # the spool has lost its end
            notes.loss_at, notes.reached = min(notes.loss_at, upto) if notes.closed else upto, upto
            file.execute("UPDATE devices SET position = ? WHERE position > ?", (upto, upto))
        notes.closed = False
        stored = file.execute("SELECT position, CAST(record AS BLOB) FROM devices ORDER BY position")
        rows = [(position, decode_record(disk.unseal(content or b"")).interned()) for position, content in stored]
        if not (notes.writers or notes.upgraded_at):
            notes.upgraded_at = max((record.id for _, record in rows), default="")
        with suppress(sqlite3.OperationalError):  # a full disk stops no start
            _save(file, notes)

        rows += reversed([(at, record.interned()) for at, record in _latest_in_spool(spool, notes, upto)])
        positions = {(record.plant, record.device): position for position, record in rows if notes.loss_at >= 0}
        outdated = {device for device, position in positions.items() if position <= notes.loss_at}
        return Remembered(notes, [record for _, record in rows], outdated)

    return _with_file(path, read)


def catch_up(path: Path, spool: Path, upto: int, most_devices: int, closed: bool = False) -> int:
    """Takes in the spool as far as `upto`, and returns that position."""

    def write(file: sqlite3.Connection) -> None:
        file.execute("BEGIN IMMEDIATE")
        notes = _notes(file)
        latest = _latest_in_spool(spool, notes, upto)
        file.executemany(
            "INSERT INTO devices VALUES (?, ?, ?, ?)"
            " ON CONFLICT DO UPDATE SET position = excluded.position, record = excluded.record",
            ((record.plant, record.device, position, disk.seal(encode(record))) for position, record in latest),
        )
        file.execute(
            "DELETE FROM devices WHERE rowid IN (SELECT rowid FROM devices ORDER BY position DESC LIMIT -1 OFFSET ?)",
            (most_devices,),
        )
        _save(file, msgspec.structs.replace(notes, reached=max(notes.reached, upto), closed=closed))

    _with_file(path, write)
    return upto


def note_log_checked(path: Path, origin: int | None, log_ahead: str) -> None:
    def write(file: sqlite3.Connection) -> None:
        file.execute("BEGIN IMMEDIATE")
        _save(file, msgspec.structs.replace(_notes(file), origin=origin, log_ahead=log_ahead))

    _with_file(path, write)


def _with_file(path: Path, work: Callable[[sqlite3.Connection], Result]) -> Result:
    """A damaged file is set aside. The spool and the log hold what it held."""

    def attempt() -> Result:
        with closing(disk.open_synced(path, SCHEMA, JOURNAL_MODE)) as file, file:
            return work(file)

    try:
        return attempt()
    except Exception as error:
        if not disk.is_damage(error):
            raise
        disk.set_aside(path, error)
    return attempt()


def _notes(file: sqlite3.Connection) -> Notes:
    if file.execute("SELECT 1 FROM sqlite_master WHERE name = 'notes'").fetchone():
        for (content,) in file.execute("SELECT CAST(notes AS BLOB) FROM notes").fetchall():
            return msgspec.json.decode(disk.unseal(content or b""), type=Notes)
    return Notes(reached=file.execute("SELECT coalesce(max(position), 0) FROM devices").fetchone()[0])


def _save(file: sqlite3.Connection, notes: Notes) -> None:
    file.execute(NOTES_SCHEMA)
    file.execute("REPLACE INTO notes (rowid, notes) VALUES (1, ?)", (disk.seal(msgspec.json.encode(notes)),))


def _latest_in_spool(spool: Path, notes: Notes, upto: int) -> Iterator[tuple[int, Record]]:
    """Newest first, so that the many records which are superseded need not be decoded. It adds to the notes."""
    seen: defaultdict[str, set[str]] = defaultdict(set)
    while batches := read_as(_split, spool, notes.reached, upto, READ_BYTES, backwards=True):
        for position, batch in batches:
            if batch is None or batch.after_loss:
                notes.loss_at = max(notes.loss_at, position)
                continue
            try:
                seqs = [_whose(each).seq for each in batch.records[-1:]] + list(batch.lost or ())
                notes.writers[batch.writer] = max([notes.writers.get(batch.writer, 0), *seqs])
                for encoded in reversed(batch.records):
                    whose = _whose(encoded)
                    if whose.device not in seen[whose.plant]:
                        record = decode_record(encoded)
                        seen[whose.plant].add(whose.device)
                        record.trim()
                        yield position, record
            except disk.DECODING_ERRORS:  # version 1 has no checksum to show it sooner
                notes.loss_at = max(notes.loss_at, position - 1)
        upto = batches[-1][0] - 1
