"""Adding decisions to their table, and noting in `spans` where they are."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from operator import itemgetter
from typing import Any

from sqlalchemy import Connection, text

from bumpless.app.database import bulk, partitions
from bumpless.app.database.connection import is_postgres
from bumpless.app.database.partitions import DAY_MS
from bumpless.app.database.schema import decisions
from bumpless.app.decisions.ids import ms_of

# Each end is compared with what is stored, since a clock may step back.
WIDEN = text("""
    INSERT INTO spans VALUES (:first_day, :kind, :writer, :plant, :version, :source, :first_ms, :last_ms, :last_seq)
    ON CONFLICT (first_day, kind, writer) DO UPDATE SET
        first_ms = CASE WHEN excluded.first_ms < spans.first_ms THEN excluded.first_ms ELSE spans.first_ms END,
        last_ms = CASE WHEN excluded.last_ms > spans.last_ms THEN excluded.last_ms ELSE spans.last_ms END,
        last_seq = CASE WHEN excluded.last_seq > spans.last_seq THEN excluded.last_seq ELSE spans.last_seq END
""")

Labels = tuple[str, str, str | None, str]


def _picking(*names: str) -> "itemgetter[Any]":
    return itemgetter(*map(decisions.columns.keys().index, names))


id_of, seq_of, labels_of = _picking("id"), _picking("seq"), _picking("writer", "plant", "version", "source")


def append_decisions(connection: Connection, ids: Iterable[str], rows: bulk.Rows) -> None:
    """Each row has every column but the last, `kind`. They are made as they go, so Postgres works meanwhile."""
    days = {ms_of(prefix) // DAY_MS for prefix in {each[:12] for each in ids}}
    if not days:
        return
    first_days = {day: partitions.provide(connection, day) if is_postgres(connection) else 0 for day in days}
    groups: defaultdict[tuple[int, Labels], list[Sequence[Any]]] = defaultdict(list)

    def completed(row: Sequence[Any]) -> Sequence[Any]:
        _, plant, version, source = labels = labels_of(row)
        groups[ms_of(id_of(row)) // DAY_MS, labels].append(row)
        return *row, kind_of(plant, version, source)

    bulk.append(connection, decisions, map(completed, rows))
    connection.execute(WIDEN, [_span(first_days[day], *labels, own) for (day, labels), own in groups.items()])


@lru_cache(maxsize=1024)
def kind_of(plant: str, version: str | None, source: str) -> int:
    digest = hashlib.blake2b(f"{plant}\n{version or ''}\n{source}".encode(), digest_size=8).digest()
    return int.from_bytes(digest, signed=True)


def _span(
    first_day: int, writer: str, plant: str, version: str | None, source: str, rows: list[Sequence[Any]]
) -> dict[str, Any]:
    return {
        "first_day": first_day,
        "kind": kind_of(plant, version, source),
        "writer": writer,
        "plant": plant,
        "version": version,
        "source": source,
        "first_ms": ms_of(min(map(id_of, rows))),
        "last_ms": ms_of(max(map(id_of, rows))),
        "last_seq": max(map(seq_of, rows)),
    }
