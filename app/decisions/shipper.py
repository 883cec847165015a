"""Moves the spool into the database, exactly once. Runs in the database process."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import groupby
from pathlib import Path
from typing import Any

import msgspec
from sqlalchemy import Connection

from bumpless.app.database import bulk, schema
from bumpless.app.database.connection import transaction
from bumpless.app.decisions.record import UNSHARED, Outcome, Record, SpoolBatch
from bumpless.app.decisions.spool import read_batches
from bumpless.app.decisions.table import append_decisions
from bumpless.app.times import moment

SHIPMENT_BYTES = 8 << 20

to_json = msgspec.json.Encoder().encode


def ship(
    url: str, spool: Path, after: int, upto: int, packed_shadows: bytes | None
) -> tuple[int, dict[str, int] | None]:
    """Ships some of the batches between two positions. Returns the position reached, and each writer's last number.

    Or None, having shipped nothing, if the shadows up to that position must be worked out first.
    """
    read = read_batches(spool, after, upto, SHIPMENT_BYTES)
    batches = [(position, batch) for position, batch in read if batch]
    if packed_shadows is None and any(record.shadow_version for _, batch in batches for record in batch.records):
        return read[-1][0], None
    shadows = msgspec.msgpack.decode(packed_shadows) if packed_shadows else {}
    last_seqs = {}
    for writer, own in groupby(batches, key=lambda entry: entry[1].writer):
        with transaction(url) as connection:
            last_seqs[writer] = _ship_writer(connection, writer, list(own), shadows)
    return read[-1][0] if read else upto, last_seqs


def _ship_writer(
    connection: Connection, writer: str, batches: list[tuple[int, SpoolBatch]], shadows: Mapping[str, Any]
) -> int:
    """The writer's position moves in the same transaction as its rows, so that a repeat skips them."""
    writers = schema.writers
    bulk.insert_new(connection, writers, [{"writer": writer, "position": 0, "last_seq": 0, "expired_seq": 0}])
    progress = connection.execute(writers.select().where(writers.c.writer == writer).with_for_update()).one()
    fresh = [batch for position, batch in batches if position > progress.position]
    if not fresh:
        return int(progress.last_seq)

    records = [record for batch in fresh for record in batch.records]
    rows = _rows(writer, records, shadows, of_replica=fresh[0].of_replica)
    append_decisions(connection, (record.id for record in records), rows)
    unshared = progress.unshared + sum(UNSHARED in record.reasons for record in records if fresh[0].of_replica)
    if outcomes := _latest([outcome for batch in fresh for outcome in batch.outcomes]):
        bulk.update_or_append(connection, schema.outcomes, map(msgspec.structs.astuple, outcomes))
    lost = [batch.lost for batch in fresh if batch.lost]
    bulk.insert_new(connection, schema.gaps, [{"writer": writer, "first_seq": a, "last_seq": b} for a, b in lost])

    last_seq: int = max([progress.last_seq, *(record.seq for record in records), *(last for _, last in lost)])
    connection.execute(
        writers.update().where(writers.c.writer == writer),
        {"position": batches[-1][0], "last_seq": last_seq, "unshared": unshared},
    )
    return last_seq


def _rows(
    writer: str, records: list[Record], shadows: Mapping[str, Any], *, of_replica: bool
) -> Iterator[tuple[Any, ...]]:
    for record in records:
        consulted = record.proposed[0] == record.proposed[0]  # not NaN
        yield (
            record.id,
            writer,
            record.seq,
            _timestamp(record.time),
            record.plant,
            record.plant_hash,
            record.device,
            record.group,
            record.version,
            record.source,
            to_json(record.reasons).decode(),
            record.anomaly if record.anomaly == record.anomaly else None,
            to_json(dict(zip(record.action, record.proposed, strict=True))).decode() if consulted else None,
            to_json(record.action).decode(),
            record.request.decode(),
            _shadow(record, shadows) if record.shadow_version else None,
            record.mode,
            to_json(record.manual).decode() if record.manual else None,
            record.clock,
            record.elapsed_s,
            record.memory_before,
            record.checkpoint,
            record.memory_after if of_replica else None,
        )


def _shadow(record: Record, shadows: Mapping[str, Any]) -> str:
    skipped = {"version": record.shadow_version, "error": "skipped: the candidate was too slow to keep up"}
    return to_json(shadows.get(record.id, skipped)).decode()


@lru_cache(maxsize=1)
def _timestamp(seconds: float) -> str:
    """As SQLAlchemy stores times in SQLite. Postgres reads it in the session's zone, which is UTC."""
    return f"{moment(seconds):%Y-%m-%d %H:%M:%S.%f}"


def _latest(outcomes: list[Outcome]) -> list[Outcome]:
    merged: dict[str, Outcome] = {}
    for outcome in outcomes:
        known = merged.setdefault(outcome.id, outcome)
        known.reward = known.reward if outcome.reward is None else outcome.reward
        known.not_applied = known.not_applied or outcome.not_applied
    return list(merged.values())
