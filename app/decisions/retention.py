"""Removes old decisions, when asked to. Runs in the shipping process."""

import time
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import ColumnElement, Connection, Select, Table, func, select

from bumpless.app.database.connection import driver_of, is_postgres, writing
from bumpless.app.database.schema import decisions, outcomes, partitions, retention_clock, spans, writers
from bumpless.app.decisions.ids import first_id
from bumpless.app.decisions.room import space_at
from bumpless.app.decisions.table import DAY_MS, drop_partition

ROWS_AT_A_TIME = 20_000
LONGEST_WAIT = 1 / 8  # as a share of the retention, though a day is never too long
BELIEVED_SHARE, LEAST_BELIEVED_MS = 1 / 8, 15 * 60_000  # of a step of the clock; never more than a day
LOG_BYTES_PER_ROW = 32 << 10  # at worst, deleting it changes a page of each table and index
PAGES_AT_A_TIME = 2000
CAN_SHRINK = "SELECT freelist_count AND auto_vacuum FROM pragma_freelist_count, pragma_auto_vacuum"


@dataclass
class RetentionClock:
    """The wall clock, but a leap ahead is not believed: a wrong year would else wipe the log.

    A leap looks the same as a long time switched off. Either way, only the time for which the service runs counts,
    until that is a whole retention. By then all from before the leap is due anyway.
    """

    trusted_ms: int
    doubted_ms: int
    read_at: float

    def now_ms(self, retention_ms: int) -> int:
        wall_ms, elapsed_ms = int(time.time() * 1000), int((time.monotonic() - self.read_at) * 1000)
        self.read_at += elapsed_ms / 1000
        self.trusted_ms += elapsed_ms
        self.doubted_ms += elapsed_ms if self.doubted_ms else 1  # it counts from when the leap was seen
        believed_ms = min(max(retention_ms * BELIEVED_SHARE, LEAST_BELIEVED_MS), DAY_MS)
        if abs(wall_ms - self.trusted_ms) <= believed_ms or self.doubted_ms > retention_ms:
            self.trusted_ms, self.doubted_ms = wall_ms, 0
        return min(wall_ms, self.trusted_ms)


_clocks: dict[str, RetentionClock] = {}


def expire(url: str, days: float, own_writer: str) -> bool:
    """Removes some of the decisions older than `days`, and says whether more may be left."""
    with writing(url) as connection:
        if url not in _clocks:
            _clocks[url] = _stored_clock(connection, own_writer)
        clock, retention_ms = _clocks[url], int(days * DAY_MS)
        cutoff_ms = max(clock.now_ms(retention_ms) - retention_ms, 0)
        more = (
            _expire_postgres(connection, days, cutoff_ms)
            if is_postgres(connection)
            else _expire_sqlite(connection, cutoff_ms)
        )
        state = {"trusted_ms": clock.trusted_ms, "doubted_ms": clock.doubted_ms}
        if not connection.execute(retention_clock.update(), state).rowcount:
            connection.execute(retention_clock.insert(), state)
    return more


def _stored_clock(connection: Connection, own_writer: str) -> RetentionClock:
    """The first time, it goes by the last decision of an earlier run."""
    if stored := connection.execute(retention_clock.select()).first():
        return RetentionClock(stored.trusted_ms, stored.doubted_ms, time.monotonic())
    wall_ms = int(time.time() * 1000)
    last_ms = connection.scalar(select(func.max(spans.c.last_ms)).where(spans.c.writer != own_writer))
    return RetentionClock(min(last_ms or wall_ms, wall_ms), 0, time.monotonic())


def _expire_postgres(connection: Connection, days: float, cutoff_ms: int) -> bool:
    oldest = connection.execute(partitions.select().order_by("first_day").limit(1)).first()
    if oldest and oldest.end_day * DAY_MS <= cutoff_ms:
        _drop(connection, oldest.first_day)
        return True
    if oldest and oldest.end_day - oldest.first_day <= max(days * LONGEST_WAIT, min(days, 1)):
        cutoff_ms = min(cutoff_ms, oldest.first_day * DAY_MS)  # it waits until it can go whole
    return _delete(connection, cutoff_ms, ROWS_AT_A_TIME)


def _expire_sqlite(connection: Connection, cutoff_ms: int) -> bool:
    """Deleting takes room in the write-ahead log, so a full disk gets small steps, and the room that they free."""
    file, path = driver_of(connection), Path(str(connection.engine.url.database))
    file.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()  # the log is then written again from its start
    space, log_bytes = space_at(path), Path(f"{path}-wal").stat().st_size
    rows = min(max((log_bytes + space.free // 2) // LOG_BYTES_PER_ROW, 1), ROWS_AT_A_TIME)
    if space.spare < space.reserve and file.execute(CAN_SHRINK).fetchone()[0]:
        file.executescript(f"PRAGMA incremental_vacuum({min(rows, PAGES_AT_A_TIME)})")
        return True
    if _delete(connection, cutoff_ms, rows):
        return True
    connection.execute(spans.delete().where(spans.c.last_ms < cutoff_ms))  # on Postgres they go with their partition
    return False


def _drop(connection: Connection, first_day: int) -> None:
    # In the order in which shipments take them. Those wait meanwhile, so a long reader makes this give up, for now.
    connection.exec_driver_sql("SET LOCAL lock_timeout = '1s'; LOCK writers IN EXCLUSIVE MODE; LOCK ONLY decisions")
    held = spans.c.first_day == first_day
    _note_expiry(connection, _last_of_each_writer(spans, spans.c.last_seq).where(held))
    connection.execute(spans.delete().where(held))
    drop_partition(connection, first_day)


def _delete(connection: Connection, cutoff_ms: int, most: int) -> bool:
    """Some decisions, or else some outcomes. Says whether there were any."""
    old = _oldest_slice(connection, decisions, cutoff_ms, most)
    _note_expiry(connection, _last_of_each_writer(decisions, decisions.c.seq).where(old))
    if connection.execute(decisions.delete().where(old)).rowcount:
        return True
    return (
        connection.execute(outcomes.delete().where(_oldest_slice(connection, outcomes, cutoff_ms, most))).rowcount > 0
    )


def _oldest_slice(connection: Connection, table: Table, cutoff_ms: int, most: int) -> ColumnElement[bool]:
    cutoff = first_id(cutoff_ms)
    oldest = select(table.c.id).where(table.c.id < cutoff).order_by(table.c.id)
    return table.c.id < (connection.scalar(oldest.offset(most).limit(1)) or cutoff)


def _last_of_each_writer(table: Table, seq: ColumnElement[int]) -> Select[str, int]:
    return select(table.c.writer, func.max(seq)).group_by(table.c.writer).order_by(table.c.writer)


def _note_expiry(connection: Connection, last: Select[str, int]) -> None:
    """So that verifying the log can tell expiry from loss."""
    for writer, seq in connection.execute(last).all():
        behind = (writers.c.writer == writer) & (writers.c.expired_seq < seq)
        connection.execute(writers.update().where(behind), {"expired_seq": seq})
