"""Shows that the log has no gap: each writer's numbers run from 1 to its last, once each. Runs in a worker process."""

from collections.abc import Iterator
from typing import Any

from sqlalchemy import Connection, func, select

from bumpless.app.database.connection import transaction
from bumpless.app.database.schema import decisions, gaps, writers

MAX_FAULTS = 100


def verify(url: str) -> dict[str, Any]:
    with transaction(url, timeout_s=3600, snapshot=True) as connection:
        known = {row.writer: row for row in connection.execute(writers.select())}
        held = select(decisions.c.writer, func.count(), func.max(decisions.c.seq)).group_by(decisions.c.writer)
        stored = {writer: (count, last) for writer, count, last in connection.execute(held)}
        breaks = list(_breaks(connection))
        recorded = [(row.writer, row.first_seq, row.last_seq) for row in connection.execute(gaps.select())]

    breaks += [(writer, stored.get(writer, (0, 0))[1], row.last_seq + 1) for writer, row in known.items()]
    faults = [_fault("unknown_writer", writer, 1, last) for writer, (_, last) in stored.items() if writer not in known]
    for writer, before, after in breaks:
        first = max(before, known[writer].expired_seq if writer in known else 0) + 1
        if before == after:
            faults.append(_fault("doubled", writer, before, before))
        elif first < after:
            kind = "lost_unlogged" if _is_recorded(recorded, writer, first, after - 1) else "missing"
            faults.append(_fault(kind, writer, first, after - 1))
    return {
        "ok": not faults,
        "decisions": sum(count for count, _ in stored.values()),
        "writers": len(known),
        "expired": sum(row.expired_seq for row in known.values()),
        "gaps": faults[:MAX_FAULTS],
    }


def _breaks(connection: Connection) -> Iterator[tuple[str, int, int]]:
    """Each writer's neighbouring numbers that are not one apart."""
    before = func.lag(decisions.c.seq, 1, 0).over(partition_by=decisions.c.writer, order_by=decisions.c.seq)
    pairs = select(decisions.c.writer, before.label("before"), decisions.c.seq).subquery()
    for row in connection.execute(pairs.select().where(pairs.c.seq != pairs.c.before + 1).limit(10_000)):
        yield row.writer, row.before, row.seq


def _is_recorded(recorded: list[tuple[str, int, int]], writer: str, first: int, last: int) -> bool:
    """Whether the gaps that a writer recorded cover all of these numbers."""
    overlaps = (min(end, last) - max(start, first) + 1 for owner, start, end in recorded if owner == writer)
    return sum(max(overlap, 0) for overlap in overlaps) == last - first + 1


def _fault(kind: str, writer: str, first: int, last: int) -> dict[str, Any]:
    return {"kind": kind, "writer": writer, "first_seq": first, "last_seq": last}
