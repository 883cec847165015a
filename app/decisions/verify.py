"""Checks on the log: that it has no gap, and that its decisions come out the same again. Runs in a worker process."""

import heapq
from collections import Counter
from collections.abc import Iterator
from typing import Any

from sqlalchemy import Connection, func, select

from bumpless.app.database.connection import transaction
from bumpless.app.database.schema import damaged_batches, decisions, gaps, writers
from bumpless.app.decisions import queries
from bumpless.app.decisions.filters import ReplayQuery
from bumpless.app.decisions.record import Record
from bumpless.app.decisions.rerun import Controllers, Recomputed, Rerun, as_if_by
from bumpless.app.decisions.table import to_record
from bumpless.errors import BumplessError

MAX_FAULTS = 100
TIMEOUT_S = 3600

# Of an action's range. float32 sums come out a little differently in batches of another size.
TOLERANCE = 1e-4


def verify(url: str) -> dict[str, Any]:
    """Each writer's numbers must run from 1 to its last, once each."""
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


def replay(url: str, controllers: Controllers, wanted: ReplayQuery) -> dict[str, Any]:
    """Recomputes stored decisions, and reports those that come out otherwise."""
    replayed = different = 0
    errors: Counter[str] = Counter()
    largest: list[tuple[float, str, dict[str, Any]]] = []  # a heap
    for record, result in _recompute(url, controllers, wanted):
        if isinstance(result, BumplessError):
            errors[str(result)] += 1
            continue
        replayed += 1
        actions = controllers(record.plant_hash, None).plant.action
        change = max(abs(result.action[name] - record.action[name]) / (e.max - e.min) for name, e in actions.items())
        if change > TOLERANCE or result.source != record.source:
            different += 1
            push = heapq.heappush if len(largest) < wanted.examples else heapq.heappushpop
            push(largest, (change, record.id, _difference(record, result)))
    return {
        "replayed": replayed,
        "different": different,
        "failed": errors.total(),
        "errors": dict(errors.most_common(10)),
        "differences": [difference for _, _, difference in sorted(largest, reverse=True)],
    }


def _difference(record: Record, result: Recomputed) -> dict[str, Any]:
    return {
        "id": record.id,
        "plant": record.plant,
        "device": record.device,
        "logged": {"action": record.action, "source": record.source, "reasons": record.reasons},
        "replayed": {"action": result.action, "source": result.source, "reasons": result.reasons},
    }


def _recompute(
    url: str, controllers: Controllers, wanted: ReplayQuery
) -> Iterator[tuple[Record, Recomputed | BumplessError]]:
    """Memory runs through every decision of a device from its last checkpoint, those that were not asked for too."""
    rerun, version = Rerun(), wanted.with_version
    for rows in queries.scan(url, wanted.model_copy(update={"version": None, "source": None})):
        firsts = {(row.plant, row.device): row for row in reversed(rows)}
        unknown = [] if version else [row for key, row in firsts.items() if not rerun.knows(*key)]
        lead_in = [to_record(earlier) for row in unknown for earlier in queries.since_checkpoint(url, row)]
        logged = {record.id: record for record in map(to_record, rows)}
        records = [as_if_by(version, record) if version else record for record in logged.values()]
        for decided, result in rerun.run([*lead_in, *records], controllers):
            record = logged.get(decided.id)
            if record and wanted.version in (None, record.version) and wanted.source in (None, record.source):
                yield record, result
