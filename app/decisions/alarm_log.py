"""The table of alarms, which has each as it last stood. Runs in a database process."""

from collections.abc import Collection, Iterable
from typing import Any

from msgspec.structs import asdict
from sqlalchemy import Connection, Row
from sqlalchemy.dialects import postgresql, sqlite

from bumpless.app.database.connection import is_postgres, transaction
from bumpless.app.database.schema import alarms
from bumpless.app.decisions.record import DeviceKey, RaisedAlarm, Record

DEVICES_AT_A_TIME = 1000
_STANDING = alarms.c.cleared.is_(None) | alarms.c.acknowledged.is_(None)


def store_changes(connection: Connection, records: Iterable[Record]) -> None:
    rows = {
        alarm.id: {"plant": record.plant, "device": record.device, **asdict(alarm)}
        for record in records
        if record.alarms
        for alarm in record.alarms
        if alarm.changed == record.time
    }
    if rows:
        insert = postgresql.insert(alarms) if is_postgres(connection) else sqlite.insert(alarms)
        changes = {name: insert.excluded[name] for name in ("changed", "revision", "cleared", "acknowledged")}
        is_later = alarms.c.revision < insert.excluded.revision  # replicas ship in any order
        upsert = insert.on_conflict_do_update(index_elements=["id"], set_=changes, where=is_later)
        connection.execute(upsert, [rows[key] for key in sorted(rows)])  # in one order, so that none deadlock


def remove_ended(connection: Connection, first_id: str, end_id: str) -> None:
    """Those that the decisions between these ids raised."""
    connection.execute(alarms.delete().where(alarms.c.id >= first_id, alarms.c.id < end_id, ~_STANDING))


def standing(connection: Connection, devices: Collection[DeviceKey]) -> dict[DeviceKey, list[RaisedAlarm]]:
    """The latest of each name, where it has not ended."""
    found: dict[DeviceKey, dict[str, RaisedAlarm]] = {key: {} for key in devices}
    names = sorted({device for _, device in devices})
    for start in range(0, len(names), DEVICES_AT_A_TIME):
        query = alarms.select().where(alarms.c.device.in_(names[start : start + DEVICES_AT_A_TIME]), _STANDING)
        for row in connection.execute(query.order_by(alarms.c.id)):
            found.get((row.plant, row.device), {})[row.name] = _alarm(row)
    return {key: list(own.values()) for key, own in found.items() if own}


def newest(url: str, equal: dict[str, str], before: str | None, limit: int) -> list[tuple[str, RaisedAlarm]]:
    """Those with these values in their columns, each with its device."""
    query = alarms.select().filter_by(**equal).order_by(alarms.c.id.desc()).limit(limit)
    with transaction(url) as connection:
        rows = connection.execute(query.where(alarms.c.id < before) if before else query)
        return [(row.device, _alarm(row)) for row in rows]


def _alarm(row: Row[Any]) -> RaisedAlarm:
    return RaisedAlarm(*(getattr(row, name) for name in RaisedAlarm.__struct_fields__))
