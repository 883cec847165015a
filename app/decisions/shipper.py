"""Moves the spool into the database, exactly once. Runs in the shipping process.

A writer's position in the spool moves in the same transaction as its rows, so that a repeat skips them.
"""

import time
from collections.abc import Mapping
from functools import lru_cache
from itertools import groupby
from pathlib import Path
from typing import Any

import msgspec
from sqlalchemy import Connection, func, select

from bumpless.app.database import bulk, schema
from bumpless.app.database.connection import (
    STATEMENT_TIMEOUT_S,
    driver_of,
    engine_for,
    is_postgres,
    transaction,
    writing,
)
from bumpless.app.database.schema import spans, writers
from bumpless.app.decisions import alarm_log
from bumpless.app.decisions.ids import MAX_LEAD_S, first_id, ms_of
from bumpless.app.decisions.record import Outcome, SpoolBatch
from bumpless.app.decisions.room import space_at
from bumpless.app.decisions.spool import read_batches
from bumpless.app.decisions.table import append_decisions
from bumpless.files import write_atomically

RECORD_BYTES, OUTCOME_BYTES = 400, 80  # roughly, besides a record's request and memory
OUTCOMES_LOCK = int.from_bytes(b"bumpoutc")

Batches = list[tuple[int, SpoolBatch | None]]  # by position; None where damaged
Progress = tuple[int, str | None, dict[str, int]]  # the position reached, its writer, and each writer's last number

_read = lru_cache(maxsize=1)(read_batches)


def has_reached(url: str, writer: str | None, position: int) -> bool:
    with transaction(url) as connection:
        return _has_reached(connection, writer, position)


def resume(url: str, spool: Path, upto: int) -> Progress:
    """How far the database has the spool. It is told what it has lost of all that was ever trimmed from there."""
    with writing(url) as connection:
        stored = {row.writer: row for row in connection.execute(writers.select())}
        for writer, seq in sorted(_shipped_before(url, spool).items()):
            if seq > (max(stored[writer].last_seq, stored[writer].known_seq) if writer in stored else 0):
                _add_writer(connection, writer)
                connection.execute(writers.update().where(writers.c.writer == writer), {"known_seq": seq})

    def writer_after(position: int) -> str | None:
        return next((batch.writer for _, batch in read_batches(spool, position, upto, 1) if batch), None)

    position, last, last_seqs = 0, None, {}
    while (row := stored.get(writer_after(position))) and position < row.position:
        if writer_after(row.position - 1) != row.writer:  # the spool is the one that went back, or is past that point
            break
        position, last, last_seqs[row.writer] = row.position, row.writer, row.last_seq
    return position, last, last_seqs


def newest_of_others(url: str, own: Mapping[str, int], before: str) -> str:
    """An id just past the decisions that go beyond these writers' last numbers, or "" if there are none."""
    with transaction(url) as connection:
        shipped = connection.execute(select(writers.c.writer, writers.c.last_seq))
        others = {writer for writer, last_seq in shipped if last_seq > own.get(writer, 0)}
        latest = select(spans.c.writer, func.max(spans.c.last_ms)).where(spans.c.first_ms < ms_of(before))
        ends = [ms for writer, ms in connection.execute(latest.group_by(spans.c.writer)) if writer in others]
    return first_id(max(ends) + 1) if ends else ""


def note_shipped(url: str, spool: Path, last_seqs: dict[str, int]) -> None:
    """Once a batch is trimmed, only this tells that a restored database should have it."""
    before = _shipped_before(url, spool)
    if later := {writer: seq for writer, seq in last_seqs.items() if seq > before.get(writer, 0)}:
        write_atomically(_shipped_file(url, spool), msgspec.json.encode(before | later), private=True)


def load(spool: Path, after: int, upto: int, most_bytes: int) -> tuple[int, int, bool]:
    """Reads the next shipment. Returns its last position, its rough size, and whether it needs shadows."""
    batches = _read(spool, after, upto, most_bytes)
    readable = [batch for _, batch in batches if batch]
    records = [record for batch in readable for record in batch.records]
    size = sum(RECORD_BYTES + len(r.request) + len(r.memory_before) + len(r.checkpoint or b"") for r in records)
    size += OUTCOME_BYTES * sum(len(batch.outcomes) for batch in readable)
    return batches[-1][0] if batches else upto, size, any(record.shadow_version for record in records)


def ship(
    url: str,
    loaded: tuple[Path, int, int, int],
    last_writer: str | None,
    own_writer: str,
    shadows: bytes,
    extra_s: float,
) -> Progress | None:
    """Stores what `load` read. Does nothing and returns None if the database no longer has the batch before."""
    (_, after, upto, _), batches = loaded, _read(*loaded)
    _read.cache_clear()
    shadow_of = msgspec.json.decode(shadows, type=dict[str, msgspec.Raw]) if shadows else {}
    last_seqs = {}
    with writing(url, STATEMENT_TIMEOUT_S + extra_s) as connection:
        if not _has_reached(connection, last_writer, after):
            return None
        if not is_postgres(connection):
            _leave_room(connection)
        # A damaged batch counts as the writer's before it, or failing that the one's after it.
        writer = last_writer or next((batch.writer for _, batch in batches if batch), own_writer)
        owners = {position: (writer := batch.writer if batch else writer) for position, batch in batches}
        outcomes: list[Outcome] = []
        for writer, run in groupby(batches, key=lambda entry: owners[entry[0]]):
            own = list(run)
            following = owners.get(own[-1][0] + 1)
            last_seqs[writer], fresh = _store(connection, writer, own, following, shadow_of)
            outcomes += (outcome for batch in fresh for outcome in batch.outcomes)
        if outcomes:
            store_outcomes(connection, outcomes, of_replica=any(batch.of_replica for _, batch in batches if batch))
    return (batches[-1][0], writer, last_seqs) if batches else (upto, None, {})


def store_outcomes(connection: Connection, outcomes: list[Outcome], *, of_replica: bool) -> None:
    """A later report replaces an earlier one. Only between replicas does it take a clock to say which is later."""
    merged: dict[str, tuple[float | None, bool | None, int | None]] = {}
    for outcome in outcomes:
        reward, not_applied, reported = merged.get(outcome.id, (None, None, None))
        if outcome.is_default:
            reward = outcome.reward if reward is None else reward
        elif outcome.reward is not None:
            reward, reported = outcome.reward, outcome.arrival
        merged[outcome.id] = reward, not_applied or outcome.not_applied, reported

    stands = "excluded.reported IS NULL"  # whether the stored reward does, if there is one
    if of_replica:
        wrong_date = time.time_ns() + MAX_LEAD_S * 10**9
        stands += f" OR stored.reported BETWEEN excluded.reported + 1 AND {wrong_date}"
    changes = f"""
        reward = coalesce(CASE WHEN {stands} THEN stored.reward END, excluded.reward),
        reported = CASE WHEN {stands} THEN stored.reported ELSE excluded.reported END,
        not_applied = coalesce(excluded.not_applied, stored.not_applied), arrival = excluded.arrival
    """
    if is_postgres(connection):
        connection.execute(select(func.pg_advisory_xact_lock(OUTCOMES_LOCK)))  # so arrivals rise in commit order
    # By the clock if that is ahead, so that they go on rising after a restore, or when retention has removed them all.
    first = max((connection.scalar(select(func.max(schema.outcomes.c.arrival))) or 0) + 1, time.time_ns())
    rows = [
        (key, reward, not_applied, arrival, reported)
        for arrival, (key, (reward, not_applied, reported)) in enumerate(merged.items(), first)
    ]
    bulk.upsert(connection, schema.outcomes, rows, changes)


def _store(
    connection: Connection, writer: str, batches: Batches, next_writer: str | None, shadows: Mapping[str, Any]
) -> tuple[int, list[SpoolBatch]]:
    """One writer's decisions and gaps. Returns its last number, and the batches that the database did not have."""
    _add_writer(connection, writer)
    progress = connection.execute(writers.select().where(writers.c.writer == writer).with_for_update()).one()
    last_seq, fresh, damaged = progress.last_seq, [], []
    for position, batch in batches:
        if position <= progress.position:
            continue
        if batch:
            fresh.append(batch)
            last_seq = max(last_seq, batch.records[-1].seq if batch.records else 0, *batch.lost or ())
        elif not (next_writer and _has_reached(connection, next_writer, position)):
            damaged.append({"writer": writer, "after_seq": last_seq})

    records, of_replica = [record for batch in fresh for record in batch.records], any(b.of_replica for b in fresh)
    append_decisions(connection, writer, records, shadows, of_replica=of_replica)
    alarm_log.store_changes(connection, records)
    lost = [{"writer": writer, "first_seq": batch.lost[0], "last_seq": batch.lost[1]} for batch in fresh if batch.lost]
    bulk.insert_new(connection, schema.gaps, lost)
    bulk.insert_new(connection, schema.damaged_batches, damaged)
    reached = {"position": max(batches[-1][0], progress.position), "last_seq": last_seq}
    connection.execute(writers.update().where(writers.c.writer == writer), reached)
    return last_seq, fresh


def _add_writer(connection: Connection, writer: str) -> None:
    bulk.insert_new(connection, writers, [{"writer": writer, "position": 0, "last_seq": 0, "expired_seq": 0}])


def _has_reached(connection: Connection, writer: str | None, position: int) -> bool:
    stored = select(writers.c.position).where(writers.c.writer == writer)
    return writer is None or (connection.scalar(stored) or 0) >= position


def _leave_room(connection: Connection) -> None:
    """A SQLite file may grow by half of what can be spared, since each page goes to its write-ahead log first."""
    spare, file = space_at(Path(str(connection.engine.url.database))).spare, driver_of(connection)
    ((pages, page_bytes),) = file.execute("SELECT * FROM pragma_page_count, pragma_page_size")
    file.execute(f"PRAGMA max_page_count = {pages + max(spare, 0) // 2 // page_bytes}")


def _shipped_file(url: str, spool: Path) -> Path:
    """One for each kind of database: a move from SQLite to Postgres begins a new log, and loses nothing."""
    return spool.with_name(f"shipped-to-{engine_for(url).dialect.name}.json")


def _shipped_before(url: str, spool: Path) -> dict[str, int]:
    try:
        return msgspec.json.decode(_shipped_file(url, spool).read_bytes(), type=dict[str, int])
    except (FileNotFoundError, ValueError):  # damage to it must not block the log
        return {}
