"""The table of decisions: a record as a row, the partition that it goes in, and the note of it in `spans`.

On Postgres, each stretch of whole UTC days has a partition. Stretches grow with the age of the log. So retention, which
bounds that age, has small pieces to drop, and a log that is kept for years has few for a query to plan.
"""

import hashlib
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, date, datetime, timedelta
from functools import lru_cache
from itertools import repeat
from operator import attrgetter
from typing import Any

import msgspec
from sqlalchemy import Connection, Row, select, text

from bumpless.app.database import bulk
from bumpless.app.database.connection import is_postgres
from bumpless.app.database.schema import decisions, partitions
from bumpless.app.decisions.ids import first_id, ms_of
from bumpless.app.decisions.record import ExcitationStep, Record

DAY_MS = 86_400_000  # days count from 1970
SHARE_OF_AGE, LONGEST_DAYS = 1 / 16, 32
SKIPPED = "skipped: the candidate was too slow to keep up, or this decision was stored a second time"

# A record's field has the column of its own name, but for these.
FIELD_OF = {"device_group": "group", "memory": "memory_before"}
_PLACES = {
    field: place
    for place, column in enumerate(decisions.columns)
    if (field := FIELD_OF.get(column.name, column.name)) in Record.__struct_fields__
}

WIDEN = text("""
    INSERT INTO spans
    VALUES (:first_day, :kind, :writer, :plant, :version, :source, :first_ms, :last_ms, :last_seq, :lead_ms)
    ON CONFLICT (first_day, kind, writer) DO UPDATE SET
        first_ms = CASE WHEN excluded.first_ms < spans.first_ms THEN excluded.first_ms ELSE spans.first_ms END,
        last_ms = CASE WHEN excluded.last_ms > spans.last_ms THEN excluded.last_ms ELSE spans.last_ms END,
        last_seq = CASE WHEN excluded.last_seq > spans.last_seq THEN excluded.last_seq ELSE spans.last_seq END,
        lead_ms = CASE WHEN excluded.lead_ms > spans.lead_ms THEN excluded.lead_ms ELSE spans.lead_ms END
""")

_encode = msgspec.json.Encoder().encode


def append_decisions(
    connection: Connection, writer: str, records: Sequence[Record], shadows: Mapping[str, Any], *, of_replica: bool
) -> None:
    """Rows are made as they are sent, so Postgres works meanwhile."""
    if not records:
        return
    moments: defaultdict[tuple[str, str, str | None, str], list[Record]] = defaultdict(list)
    for record in records:
        moments[record.id[:12], record.plant, record.version, record.source].append(record)
    spans = _spans(writer, moments)
    on_postgres = is_postgres(connection)
    first_days = {day: provide_partition(connection, day) if on_postgres else 0 for day in {day for day, _ in spans}}

    count = len(records)
    made: dict[str, Iterable[Any]] = {
        "writer": repeat(writer, count),
        "time": (_timestamp(r.time) for r in records),
        "reasons": _jsons(r.reasons for r in records),
        "anomaly": (None if math.isnan(r.anomaly) else r.anomaly for r in records),
        "proposed": (None if math.isnan(r.proposed[0]) else _json(dict(zip(r.action, r.proposed))) for r in records),  # noqa: B905
        "action": _jsons(r.action for r in records),
        "request": (r.request.decode() for r in records),
        "shadow": (
            r.shadow_version and _json(shadows.get(r.id) or {"version": r.shadow_version, "error": SKIPPED})
            for r in records
        ),
        "manual": (_json(r.manual) if r.manual else None for r in records),
        "memory_after": (r.memory_after for r in records) if of_replica else repeat(None, count),
        "excitation": (r.excitation and _json(r.excitation) for r in records),
        "kind": (kind_of(r.plant, r.version, r.source) for r in records),
    }
    names = decisions.columns.keys()
    columns = [made.get(name) or map(attrgetter(FIELD_OF.get(name, name)), records) for name in names]
    bulk.append(connection, decisions, columns)
    connection.execute(WIDEN, [span | {"first_day": first_days[day]} for (day, _), span in spans.items()])


def to_record(row: Row[Any]) -> Record:
    """The row begins with the table's columns. What the log does not keep is left empty."""
    fields = {field: row[place] for field, place in _PLACES.items()}
    fields |= {
        "id": plain_id(row),
        "time": row.time.replace(tzinfo=UTC).timestamp(),
        "anomaly": math.nan if row.anomaly is None else row.anomaly,
        "proposed": [],
        "request": row.request.encode(),
        "memory_after": row.memory_after or b"",
        "excitation": row.excitation and msgspec.convert(row.excitation, ExcitationStep),
    }
    return Record(**fields, retry_key=None, shadow_version=None, learned_after=b"", since_checkpoint=0)


def plain_id(row: Row[Any]) -> str:
    return str(row.id).replace("-", "")


@lru_cache(maxsize=1024)
def kind_of(plant: str, version: str | None, source: str) -> int:
    digest = hashlib.blake2b(f"{plant}\n{version or ''}\n{source}".encode(), digest_size=8).digest()
    return int.from_bytes(digest, signed=True)


def provide_partition(connection: Connection, day: int) -> int:
    """The first day of the partition that holds `day`. It is made if there is none."""
    holding = select(partitions.c.first_day).where(partitions.c.first_day <= day, partitions.c.end_day > day)
    first_day: int | None = connection.scalar(holding)
    if first_day is None:
        connection.exec_driver_sql("LOCK ONLY decisions IN SHARE UPDATE EXCLUSIVE MODE")  # replicas take turns
        first_day = connection.scalar(holding)
    return _begin_partition(connection, day) if first_day is None else first_day


def create_partition(connection: Connection, first_day: int, end_day: int) -> None:
    """The table alone; `partitions` lists it."""
    bounds = f"FROM ('{first_id(first_day * DAY_MS)}') TO ('{first_id(end_day * DAY_MS)}')"
    # `CREATE ... PARTITION OF` would wait for every reader, and hold up every writer meanwhile.
    connection.exec_driver_sql(f"CREATE TABLE {_partition(first_day)} (LIKE decisions)")
    connection.exec_driver_sql(f"ALTER TABLE decisions ATTACH PARTITION {_partition(first_day)} FOR VALUES {bounds}")


def drop_partition(connection: Connection, first_day: int) -> None:
    connection.exec_driver_sql(f"DROP TABLE IF EXISTS {_partition(first_day)}")
    connection.execute(partitions.delete().where(partitions.c.first_day == first_day))


def _begin_partition(connection: Connection, day: int) -> int:
    others = connection.scalars(select(partitions.c.first_day)).all()
    length = min(max(int((day - min(others, default=day)) * SHARE_OF_AGE), 1), LONGEST_DAYS)
    end = min([day + length, *(other for other in others if other > day)])
    create_partition(connection, day, end)
    connection.execute(partitions.insert(), {"first_day": day, "end_day": end})
    return day


def _partition(first_day: int) -> str:
    return f"decisions_{date(1970, 1, 1) + timedelta(first_day):%Y_%m_%d}"


def _spans(
    writer: str, moments: Mapping[tuple[str, str, str | None, str], list[Record]]
) -> dict[tuple[int, int], dict[str, Any]]:
    """By day and kind, from the records of each millisecond and kind."""
    spans: dict[tuple[int, int], dict[str, Any]] = {}
    for (prefix, plant, version, source), records in moments.items():
        ms, kind, last = ms_of(prefix), kind_of(plant, version, source), records[-1]
        labels = {"kind": kind, "writer": writer, "plant": plant, "version": version, "source": source}
        span = spans.setdefault((ms // DAY_MS, kind), labels | {"first_ms": ms})
        span["first_ms"] = min(span["first_ms"], ms)
        for name, value in (("last_ms", ms), ("last_seq", last.seq), ("lead_ms", ms - int(last.time * 1000))):
            span[name] = max(span.get(name, 0), value)
    return spans


def _json(value: object) -> str:
    return _encode(value).decode()


def _jsons(values: Iterable[object]) -> Iterator[str]:
    return map(bytes.decode, map(_encode, values))


@lru_cache(maxsize=1)
def _timestamp(seconds: float) -> str:
    """In UTC, as SQLAlchemy stores times in SQLite."""
    seconds = min(seconds, (int(seconds * 1000) + 0.999) / 1000)  # rounding must not leave the id's millisecond
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S.%f}"
