"""Removes old decisions, when asked to. Runs in the database process."""

import time

from sqlalchemy import ColumnElement, Connection, Select, Table, func, select

from bumpless.app.database import partitions, schema
from bumpless.app.database.connection import is_postgres, transaction
from bumpless.app.database.partitions import DAY_MS
from bumpless.app.database.schema import decisions, outcomes, spans, writers
from bumpless.app.decisions.ids import first_id

ROWS_AT_A_TIME = 20_000
LONGEST_WAIT = 1 / 8  # as a share of the retention, though a day is never too long


def expire(url: str, days: float) -> bool:
    """Removes some of the decisions older than `days`, and says whether more may be left."""
    cutoff_ms = max(int(time.time() * 1000 - days * DAY_MS), 0)
    with transaction(url) as connection:
        oldest = connection.execute(schema.partitions.select().order_by("first_day").limit(1)).first()
        if oldest and oldest.end_day * DAY_MS <= cutoff_ms:
            _drop(connection, oldest.first_day)
            return True
        if oldest and oldest.end_day - oldest.first_day <= max(days * LONGEST_WAIT, min(days, 1)):
            cutoff_ms = min(cutoff_ms, oldest.first_day * DAY_MS)  # it waits until it can go whole
        return _delete_decisions(connection, cutoff_ms) or _delete_outcomes(connection, cutoff_ms)


def _drop(connection: Connection, first_day: int) -> None:
    # In the order in which shipments take them. Those wait meanwhile, so a long reader makes this give up, for now.
    connection.exec_driver_sql("SET LOCAL lock_timeout = '1s'; LOCK writers IN EXCLUSIVE MODE; LOCK ONLY decisions")
    held = spans.c.first_day == first_day
    _note_expiry(connection, _last_of_each_writer(spans, spans.c.last_seq).where(held))
    connection.execute(spans.delete().where(held))
    partitions.drop(connection, first_day)


def _delete_decisions(connection: Connection, cutoff_ms: int) -> bool:
    old = _oldest_slice(connection, decisions, cutoff_ms)
    _note_expiry(connection, _last_of_each_writer(decisions, decisions.c.seq).where(old))
    if connection.execute(decisions.delete().where(old)).rowcount:
        return True
    if not is_postgres(connection):  # there, a span stays for as long as its partition
        connection.execute(spans.delete().where(spans.c.last_ms < cutoff_ms))
    return False


def _delete_outcomes(connection: Connection, cutoff_ms: int) -> bool:
    return connection.execute(outcomes.delete().where(_oldest_slice(connection, outcomes, cutoff_ms))).rowcount > 0


def _oldest_slice(connection: Connection, table: Table, cutoff_ms: int) -> ColumnElement[bool]:
    cutoff = first_id(cutoff_ms)
    oldest = select(table.c.id).where(table.c.id < cutoff).order_by(table.c.id)
    return table.c.id < (connection.scalar(oldest.offset(ROWS_AT_A_TIME).limit(1)) or cutoff)


def _last_of_each_writer(table: Table, seq: ColumnElement[int]) -> Select[str, int]:
    return select(table.c.writer, func.max(seq)).group_by(table.c.writer).order_by(table.c.writer)


def _note_expiry(connection: Connection, last: Select[str, int]) -> None:
    """So that verifying the log can tell expiry from loss."""
    for writer, seq in connection.execute(last).all():
        behind = (writers.c.writer == writer) & (writers.c.expired_seq < seq)
        connection.execute(writers.update().where(behind), {"expired_seq": seq})
