"""What the log knows of devices that this data folder does not. Runs in a database process."""

from collections.abc import Iterable
from typing import Any

from sqlalchemy import Connection, Row, text

from bumpless.app.database.connection import is_postgres, transaction
from bumpless.app.decisions import alarm_log
from bumpless.app.decisions.filters import Filter
from bumpless.app.decisions.ids import ms_of
from bumpless.app.decisions.queries import rows_of
from bumpless.app.decisions.record import Record, retry_key_of
from bumpless.app.decisions.request import parse_request
from bumpless.app.decisions.search import find_ids
from bumpless.app.decisions.table import to_record

# The index is on (device, kind, id), so each kind of decision that the plant has had since is tried.
NEWER = text("""
    WITH kinds AS MATERIALIZED (
        SELECT plant, kind, max(last_ms) AS last_ms FROM spans WHERE last_ms >= :oldest_ms GROUP BY plant, kind
    )
    SELECT newest.* FROM unnest(
        CAST(:plants AS text[]), CAST(:devices AS text[]), CAST(:ids AS uuid[]), CAST(:times_ms AS bigint[])
    ) AS known (plant, device, id, ms), LATERAL (
        SELECT of_kind.* FROM kinds, LATERAL (
            SELECT * FROM decisions WHERE device = known.device AND kind = kinds.kind
                AND id > known.id AND id < CAST(:before AS uuid)
            ORDER BY id DESC LIMIT 1
        ) AS of_kind
        WHERE kinds.plant = known.plant AND kinds.last_ms >= known.ms
        ORDER BY id DESC LIMIT 1
    ) AS newest
""")


def latest_records(url: str, known: list[tuple[str, str, str]], before: str) -> list[Record]:
    """For each plant, device and id, the device's latest decision between that id and `before`, if it has one."""
    with transaction(url) as connection:
        records = {(row.plant, row.device): _record(row) for row in _latest_rows(connection, known, before)}
        for key, alarms in alarm_log.standing(connection, records).items():
            records[key].alarms = alarms
    return list(records.values())


def _latest_rows(connection: Connection, known: list[tuple[str, str, str]], before: str) -> Iterable[Row[Any]]:
    if is_postgres(connection):
        plants, devices, ids = map(list, zip(*known, strict=True))
        times_ms = [ms_of(each) for each in ids]
        values = {"plants": plants, "devices": devices, "ids": ids, "times_ms": times_ms, "before": before}
        return connection.execute(NEWER, values | {"oldest_ms": min(times_ms)})
    ids = []
    for plant, device, after in known:
        wanted = Filter(plant=plant, device=device)
        ids += find_ids(connection, wanted, 1, newest_first=True, after=after, before=before)
    return rows_of(connection, ids)


def _record(row: Row[Any]) -> Record:
    """All of the device's memory but the version's own, which starts afresh."""
    record = to_record(row)
    if parse_request(record.request).get("request_id"):
        record.retry_key = retry_key_of(record.request)
    if not record.memory_after:  # only replicas log it; then the action alone carries over, as to another plant file
        record.plant_hash, record.memory_after = "", record.memory_before
    record.trim()
    return record
