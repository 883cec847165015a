"""What the database knows of the other replicas' work. Runs in the database process."""

import math
from typing import Any

from sqlalchemy import Row, func, select, text

from bumpless.app.database import schema
from bumpless.app.database.connection import transaction
from bumpless.app.decisions.ids import first_id_at, ms_of
from bumpless.app.decisions.record import Record, retry_key_of
from bumpless.app.decisions.request import parse_request

# The index is on (device, kind, id), so each kind of decision that the plant has had since is tried.
NEWER = text("""
    WITH kinds AS MATERIALIZED (
        SELECT plant, kind, max(last_ms) AS last_ms FROM spans WHERE last_ms >= :oldest_ms GROUP BY plant, kind
    )
    SELECT newest.* FROM unnest(
        CAST(:plants AS text[]), CAST(:devices AS text[]), CAST(:ids AS uuid[]), CAST(:times_ms AS bigint[])
    ) AS known (plant, device, id, ms), LATERAL (
        SELECT of_kind.* FROM kinds, LATERAL (
            SELECT * FROM decisions WHERE device = known.device AND kind = kinds.kind AND id > known.id
            ORDER BY id DESC LIMIT 1
        ) AS of_kind
        WHERE kinds.plant = known.plant AND kinds.last_ms >= known.ms
        ORDER BY id DESC LIMIT 1
    ) AS newest
""")


def newer_records(url: str, known: list[tuple[str, str, str | None]], since: float) -> list[Record]:
    """For each plant and device, its latest decision after the one with this id, or else after `since`."""
    plants, devices, known_ids = map(list, zip(*known, strict=True))
    ids = [each or first_id_at(since) for each in known_ids]
    times_ms = [ms_of(each) for each in ids]
    wanted = {"plants": plants, "devices": devices, "ids": ids, "times_ms": times_ms, "oldest_ms": min(times_ms)}
    with transaction(url) as connection:
        return [_record(row) for row in connection.execute(NEWER, wanted)]


def changes(url: str) -> tuple[int, int]:
    """How many events and files there are, and how many decisions were ever made without Valkey."""
    events, files = (select(func.count()).select_from(each).scalar_subquery() for each in (schema.events, schema.files))
    unshared = select(func.coalesce(func.sum(schema.writers.c.unshared), 0)).scalar_subquery()
    with transaction(url) as connection:
        row = connection.execute(select(events + files, unshared)).one()
    return row[0], int(row[1])


def _record(row: Row[Any]) -> Record:
    """All of the device's memory but the version's own, which starts afresh."""
    request = row.request.encode()
    has_id = parse_request(request).get("request_id")
    return Record(
        id=row.id.hex,
        seq=row.seq,
        time=row.time.timestamp(),
        plant=row.plant,
        # A service without replicas logs no `memory_after`. Then only the action carries over, as to another file.
        plant_hash=row.plant_hash if row.memory_after else "",
        device=row.device,
        group=row.device_group,
        version=row.version,
        source=row.source,
        reasons=row.reasons,
        anomaly=math.nan if row.anomaly is None else row.anomaly,
        proposed=[],
        action=row.action,
        request=b"",
        retry_key=retry_key_of(request) if has_id else None,
        shadow_version=None,
        mode=row.mode,
        manual=row.manual,
        clock=row.clock,
        elapsed_s=row.elapsed_s,
        memory_before=b"",
        memory_after=row.memory_after or row.memory,
        checkpoint=None,
        learned_after=b"",
        since_checkpoint=0,
    )
