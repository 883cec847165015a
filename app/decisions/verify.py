"""Shows that the log has no gap: each writer's numbers run from 1 to its last, once each. Runs in a worker process."""

from collections.abc import Iterator
from typing import Any

from sqlalchemy import Connection, func, select

from bumpless.app.database.connection import transaction
from bumpless.app.database.schema import damaged_batches, decisions, gaps, writers

MAX_FAULTS = 100
TIMEOUT_S = 3600


def verify(url: str) -> dict[str, Any]:
    seq = decisions.c.seq
    totals = func.count().label("rows"), func.count(seq.distinct()).label("numbers")
    ends = func.min(seq).label("first"), func.max(seq).label("last")
    with transaction(url, TIMEOUT_S, snapshot=True) as connection:
        known = {row.writer: row for row in connection.execute(writers.select())}
        stored = connection.execute(select(decisions.c.writer, *totals, *ends).group_by(decisions.c.writer)).all()
        uneven = [each.writer for each in stored if not each.rows == each.numbers == each.last - each.first + 1]
        breaks = list(_breaks(connection, uneven)) if uneven else []
        recorded = [(row.writer, row.first_seq, row.last_seq) for row in connection.execute(gaps.select())]
        damaged = {(row.writer, row.after_seq) for row in connection.execute(damaged_batches.select())}

    lasts = {each.writer: each.last for each in stored}
    breaks += [(each.writer, 0, each.first) for each in stored]
    breaks += [(name, lasts.get(name, 0), max(row.last_seq, row.known_seq) + 1) for name, row in known.items()]
    faults = [_fault("unknown_writer", writer, 1, last) for writer, last in lasts.items() if writer not in known]
    for writer, before, after in sorted(breaks):
        first, last = max(before, known[writer].expired_seq if writer in known else 0) + 1, after - 1
        if before == after:
            faults.append(_fault("doubled", writer, before, before))
        elif first <= last:
            causes = {each for each in damaged if each[0] == writer and before <= each[1] < last}
            damaged -= causes
            unlogged = _is_recorded(recorded, writer, first, last)
            faults.append(
                _fault("damaged" if causes else "lost_unlogged" if unlogged else "missing", writer, first, last)
            )
    # These held outcomes alone, or a writer's last decisions: there is no telling how many.
    faults += [
        _fault("damaged", name, seq + 1, None)
        for name, seq in sorted(damaged)
        if not 0 < known[name].expired_seq >= seq
    ]
    return {
        "ok": not faults,
        "decisions": sum(each.rows for each in stored),
        "writers": len(known),
        "expired": sum(row.expired_seq for row in known.values()),
        "gaps": faults[:MAX_FAULTS],
    }


def _breaks(connection: Connection, among: list[str]) -> Iterator[tuple[str, int, int]]:
    """These writers' neighbouring numbers that are not one apart."""
    before = func.lag(decisions.c.seq).over(partition_by=decisions.c.writer, order_by=decisions.c.seq)
    pairs = (
        select(decisions.c.writer, before.label("before"), decisions.c.seq)
        .where(decisions.c.writer.in_(among))
        .subquery()
    )
    for row in connection.execute(pairs.select().where(pairs.c.seq != pairs.c.before + 1).limit(10_000)):
        yield row.writer, row.before, row.seq


def _is_recorded(recorded: list[tuple[str, int, int]], writer: str, first: int, last: int) -> bool:
    """Whether the gaps that a writer recorded cover all of these numbers."""
    overlaps = (min(end, last) - max(start, first) + 1 for owner, start, end in recorded if owner == writer)
    return sum(max(overlap, 0) for overlap in overlaps) == last - first + 1


def _fault(kind: str, writer: str, first: int, last: int | None) -> dict[str, Any]:
    return {"kind": kind, "writer": writer, "first_seq": first, "last_seq": last}
