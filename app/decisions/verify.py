"""Checks on the log: that it has no gap, and that its decisions come out the same again. Runs in a worker process."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from bumpless.app.database.connection import driver_of, is_postgres, transaction
from bumpless.app.database.schema import damaged_batches, gaps, writers
from bumpless.app.decisions import queries
from bumpless.app.decisions.filters import ReplayQuery
from bumpless.app.decisions.record import Record
from bumpless.app.decisions.rerun import Controllers, Recomputed, Rerun, as_if_by
from bumpless.app.decisions.table import to_record
from bumpless.errors import BumplessError

MAX_FAULTS = 100
TIMEOUT_S = 3600
STRETCH_ROWS = 500

# Of an action's range. float32 sums come out a little differently in batches of another size.
TOLERANCE = 1e-4

Run = tuple[str, int, int]  # a writer has a row for each number from the first to the last


def verify(url: str) -> dict[str, Any]:
    """Each writer's numbers must run from 1 to its last, once each."""
    with transaction(url, TIMEOUT_S, snapshot=True) as connection:
        known = {row.writer: row for row in connection.execute(writers.select())}
        runs = _joined((_runs_in_postgres if is_postgres(connection) else _runs_in_sqlite)(driver_of(connection)))
        recorded = [(row.writer, row.first_seq, row.last_seq) for row in connection.execute(gaps.select())]
        damaged = {(row.writer, row.after_seq) for row in connection.execute(damaged_batches.select())}

    breaks, lasts = _breaks(runs)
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
        "decisions": sum(last - first + 1 for _, first, last in runs),
        "writers": len(known),
        "expired": sum(row.expired_seq for row in known.values()),
        "gaps": faults[:MAX_FAULTS],
    }


def _runs_in_sqlite(file: Any) -> Iterator[Run]:
    """Rows are appended in order. So nearly any stretch of the table is one run, which a count shows with no sort."""
    head = "SELECT rowid, writer, seq FROM decisions WHERE rowid > ? ORDER BY rowid LIMIT 1"
    stretch, end = "FROM decisions WHERE rowid BETWEEN ? AND ?", 0
    while found := file.execute(head, [end]).fetchone():
        start, writer, seq = found
        end = start + STRETCH_ROWS - 1
        in_step = f"SELECT count(*) {stretch} AND writer = ? AND seq - rowid = ?"
        if file.execute(in_step, [start, end, writer, seq - start]).fetchone() == (STRETCH_ROWS,):
            yield writer, seq, seq + STRETCH_ROWS - 1
        else:
            yield from file.execute(f"SELECT writer, seq, seq {stretch}", [start, end])


def _runs_in_postgres(session: Any) -> Iterator[Run]:
    """Replicas' rows are mixed. Each 64 numbers become a word with a bit for each, so that only those are sorted."""
    words = """
        WITH words AS MATERIALIZED (
            SELECT writer, seq & -64 AS first, count(*), bit_or(1::int8 << (seq & 63)::int) FROM decisions GROUP BY 1, 2
        ) SELECT * FROM words ORDER BY first
    """
    session.execute("SET LOCAL enable_sort = off")  # the planner cannot tell how few the words are
    with_doubles = []
    for writer, first, rows, bits in session.cursor().stream(words):
        if rows > (bits % 2**64).bit_count():
            with_doubles.append((writer, first))
        elif rows == 64:
            yield writer, first, first + 63
        else:
            yield from ((writer, first + bit, first + bit) for bit in range(64) if bits >> bit & 1)
    if with_doubles:
        among = "(writer, seq & -64) IN (SELECT * FROM unnest(%s::text[], %s::int8[]))"
        columns = list(map(list, zip(*with_doubles, strict=True)))
        yield from session.cursor().stream(f"SELECT writer, seq, seq FROM decisions WHERE {among}", columns)


def _joined(runs: Iterable[Run]) -> list[Run]:
    """In order. Each run that goes on from its writer's one before is made part of that, which keeps them few."""
    spans: defaultdict[str, list[list[int]]] = defaultdict(list)
    for writer, first, last in runs:
        if (own := spans[writer]) and own[-1][1] == first - 1:
            own[-1][1] = last
        else:
            own.append([first, last])
    return sorted((writer, first, last) for writer, own in spans.items() for first, last in own)


def _breaks(runs: list[Run]) -> tuple[list[tuple[str, int, int]], dict[str, int]]:
    """Each writer's neighbouring numbers that are not one apart, and its last number."""
    breaks, lasts = [], dict[str, int]()
    for writer, first, last in runs:
        reached = lasts.get(writer, 0)
        if first > reached + 1:
            breaks.append((writer, reached, first))
        breaks += [(writer, seq, seq) for seq in range(first, min(last, reached) + 1)[:MAX_FAULTS]]
        lasts[writer] = max(last, reached)
    return breaks, lasts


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
        logged = {record.id: record for record in map(to_record, rows)}
        records = [as_if_by(version, record) if version else record for record in logged.values()]
        for decided, result in rerun.run([*queries.since_checkpoints(url, unknown), *records], controllers):
            record = logged.get(decided.id)
            if record and wanted.version in (None, record.version) and wanted.source in (None, record.source):
                yield record, result
