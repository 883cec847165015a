"""Removes old decisions, when asked to. Runs in the shipping process."""

import math
import time
from dataclasses import asdict, dataclass
from pathlib import Path

from sqlalchemy import ColumnElement, Connection, Select, Table, func, select

from bumpless.app.database.connection import driver_of, is_postgres, writing
from bumpless.app.database.schema import decisions, outcomes, partitions, retention_clock, spans, writers
from bumpless.app.decisions import alarm_log
from bumpless.app.decisions.ids import MAX_LEAD_S, first_id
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
    """The wall clock, but a leap is not believed: a wrong year would else wipe the log.

    A leap ahead looks the same as a long time switched off. Either way, only the time for which the service runs
    counts, until that is a whole retention. By then all from before the leap is due anyway.
    After a leap back, new decisions look old. They are spared for a retention.
    """

    trusted_ms: int
    doubted_ms: int = 0  # how long the wall clock has disagreed
    spared_before_ms: int = 0
    spared_until_ms: int = 0

    def due(self, elapsed_ms: int, retention_ms: int) -> range:
        """The times, as in ids, whose decisions may go."""
        wall_ms = int(time.time() * 1000)
        self.trusted_ms += elapsed_ms
        self.doubted_ms += elapsed_ms if self.doubted_ms else 1  # it counts from when the leap was seen
        believed_ms = min(max(int(retention_ms * BELIEVED_SHARE), LEAST_BELIEVED_MS), DAY_MS)
        if abs(wall_ms - self.trusted_ms) <= believed_ms:
            self.trusted_ms, self.doubted_ms = wall_ms, 0
        elif self.doubted_ms > retention_ms:
            self.trusted_ms, self.doubted_ms, self.spared_until_ms = wall_ms, 0, 0
        elif wall_ms < self.trusted_ms - MAX_LEAD_S * 1000:  # ids do not follow a smaller step back
            self.spared_before_ms, self.spared_until_ms = wall_ms + believed_ms, self.trusted_ms + retention_ms
        first_ms = self.spared_before_ms if self.trusted_ms < self.spared_until_ms else 0
        return range(first_ms, max(min(wall_ms, self.trusted_ms) - retention_ms, 0))


_clocks: dict[str, tuple[RetentionClock, float]] = {}  # each with when it was last read


def expire(url: str, days: float, own_writer: str) -> bool:
    """Removes some of the decisions older than `days`, and says whether more may be left."""
    with writing(url) as connection:
        clock, read_at = _clocks.get(url) or (_stored_clock(connection, own_writer), time.monotonic())
        elapsed_ms = int((time.monotonic() - read_at) * 1000)
        due = clock.due(elapsed_ms, int(days * DAY_MS))
        _clocks[url] = clock, read_at + elapsed_ms / 1000
        more = _expire_postgres(connection, days, due) if is_postgres(connection) else _expire_sqlite(connection, due)
        if not more:
            alarm_log.remove_ended(connection, first_id(due.start), first_id(due.stop))
        if not connection.execute(retention_clock.update(), asdict(clock)).rowcount:
            connection.execute(retention_clock.insert(), asdict(clock))
    return more


def _stored_clock(connection: Connection, own_writer: str) -> RetentionClock:
    """The first time, it goes by the last decision of an earlier run."""
    if stored := connection.execute(retention_clock.select()).first():
        return RetentionClock(**stored._asdict())
    wall_ms = int(time.time() * 1000)
    last_ms = connection.scalar(select(func.max(spans.c.last_ms)).where(spans.c.writer != own_writer))
    return RetentionClock(min(last_ms or wall_ms, wall_ms))


def _expire_postgres(connection: Connection, days: float, due: range) -> bool:
    not_spared = partitions.select().where(partitions.c.first_day >= math.ceil(due.start / DAY_MS))
    oldest = connection.execute(not_spared.order_by("first_day").limit(1)).first()
    if oldest and oldest.end_day * DAY_MS <= due.stop:
        _drop(connection, oldest.first_day)
        return True
    if oldest and oldest.end_day - oldest.first_day <= max(days * LONGEST_WAIT, min(days, 1)):
        due = range(due.start, min(due.stop, oldest.first_day * DAY_MS))  # it waits until it can go whole
    return _delete(connection, due, ROWS_AT_A_TIME)


def _expire_sqlite(connection: Connection, due: range) -> bool:
    """Deleting takes room in the write-ahead log, so a full disk gets small steps, and the room that they free."""
    file, path = driver_of(connection), Path(str(connection.engine.url.database))
    file.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()  # the log is then written again from its start
    space, log_bytes = space_at(path), Path(f"{path}-wal").stat().st_size
    rows = min(max((log_bytes + space.free // 2) // LOG_BYTES_PER_ROW, 1), ROWS_AT_A_TIME)
    if space.spare < space.reserve and file.execute(CAN_SHRINK).fetchone()[0]:
        file.executescript(f"PRAGMA incremental_vacuum({min(rows, PAGES_AT_A_TIME)})")
        return True
    if _delete(connection, due, rows):
        return True
    connection.execute(spans.delete().where(spans.c.first_ms >= due.start, spans.c.last_ms < due.stop))
    return False


def _drop(connection: Connection, first_day: int) -> None:
    # In the order in which shipments take them. Those wait meanwhile, so a long reader makes this give up, for now.
    connection.exec_driver_sql("SET LOCAL lock_timeout = '1s'; LOCK writers IN EXCLUSIVE MODE; LOCK ONLY decisions")
    held = spans.c.first_day == first_day
    _note_expiry(connection, _last_of_each_writer(spans, spans.c.last_seq).where(held))
    connection.execute(spans.delete().where(held))
    drop_partition(connection, first_day)


def _delete(connection: Connection, due: range, most: int) -> bool:
    """Some decisions, or else some outcomes. Says whether there were any."""
    old = _oldest_slice(connection, decisions, due, most)
    _note_expiry(connection, _last_of_each_writer(decisions, decisions.c.seq).where(old))
    if connection.execute(decisions.delete().where(old)).rowcount:
        return True
    return connection.execute(outcomes.delete().where(_oldest_slice(connection, outcomes, due, most))).rowcount > 0


def _oldest_slice(connection: Connection, table: Table, due: range, most: int) -> ColumnElement[bool]:
    from_start, cutoff = table.c.id >= first_id(due.start), first_id(due.stop)
    oldest = select(table.c.id).where(from_start, table.c.id < cutoff).order_by(table.c.id)
    return from_start & (table.c.id < (connection.scalar(oldest.offset(most).limit(1)) or cutoff))


def _last_of_each_writer(table: Table, seq: ColumnElement[int]) -> Select[str, int]:
    return select(table.c.writer, func.max(seq)).group_by(table.c.writer).order_by(table.c.writer)


def _note_expiry(connection: Connection, last: Select[str, int]) -> None:
    """So that verifying the log can tell expiry from loss."""
    for writer, seq in connection.execute(last).all():
        behind = (writers.c.writer == writer) & (writers.c.expired_seq < seq)
        connection.execute(writers.update().where(behind), {"expired_seq": seq})
