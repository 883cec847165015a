"""Reading the log. Runs in a worker process."""

from collections.abc import Iterator
from datetime import UTC
from typing import Any

import msgspec
from pydantic_core import from_json, to_json
from sqlalchemy import ColumnElement, Row, Select

from bumpless.app.database.connection import transaction
from bumpless.app.database.schema import decisions, outcomes
from bumpless.app.decisions.filters import Filter, Page
from bumpless.app.decisions.record import first_id_at
from bumpless.app.store import Store
from bumpless.control.reading import to_number, value_of

SCAN_ROWS = 5000


def plain_id(row: Row[Any]) -> str:
    return str(row.id).replace("-", "")


def conditions(wanted: Filter) -> list[ColumnElement[bool]]:
    named = {name: getattr(wanted, name) for name in ("plant", "device", "version", "source")}
    found = [decisions.c[name] == value for name, value in named.items() if value is not None]
    # Ids begin with the time, so the primary key serves for both.
    if wanted.since is not None:
        found.append(decisions.c.id >= first_id_at(wanted.since))
    if wanted.until is not None:
        found.append(decisions.c.id < first_id_at(wanted.until))
    return found


def with_outcomes() -> Select[Any]:
    joined = decisions.outerjoin(outcomes, outcomes.c.id == decisions.c.id)
    return joined.select().with_only_columns(decisions, outcomes.c.reward, outcomes.c.not_applied)


def page(url: str, store: Store, wanted: Page) -> bytes:
    query = with_outcomes().where(*conditions(wanted))
    newest_first = wanted.order == "newest"
    if wanted.cursor:
        query = query.where(decisions.c.id < wanted.cursor if newest_first else decisions.c.id > wanted.cursor)
    query = query.order_by(decisions.c.id.desc() if newest_first else decisions.c.id).limit(wanted.limit + 1)
    with transaction(url) as connection:
        rows = connection.execute(query).all()
    shown = rows[: wanted.limit]
    cursor = plain_id(shown[-1]) if len(rows) > len(shown) else None
    return msgspec.json.encode({"decisions": [describe(row, store) for row in shown], "next": cursor})


def scan(url: str, wanted: Filter) -> Iterator[list[Row[Any]]]:
    """Every match that is stored when the scan begins, oldest first, some at a time."""
    query = decisions.select().where(*conditions(wanted))
    with transaction(url, timeout_s=600) as connection:
        last = connection.scalar(query.with_only_columns(decisions.c.id).order_by(decisions.c.id.desc()).limit(1))
    cursor = first_id_at(0)
    while last is not None:
        chunk = query.where(decisions.c.id > cursor, decisions.c.id <= last).order_by(decisions.c.id).limit(SCAN_ROWS)
        with transaction(url, timeout_s=600) as connection:
            rows = list(connection.execute(chunk))
        if not rows:
            return
        yield rows
        cursor = rows[-1].id


def describe(row: Row[Any], store: Store) -> dict[str, Any]:
    request, signals = from_json(row.request), store.plant(row.plant_hash).signals
    sent = request["state"]
    readings = map(sent.get, signals) if isinstance(sent, dict) else sent
    values = [each if type(each) is float else to_number(value_of(each)) for each in readings]
    return {
        "id": plain_id(row),
        "time": row.time.replace(tzinfo=UTC),
        "plant": row.plant,
        "device": row.device,
        "group": row.device_group,
        "version": row.version,
        "source": row.source,
        "mode": row.mode,
        "reasons": row.reasons,
        "anomaly": row.anomaly,
        "state": dict(zip(signals, values, strict=True)),
        "proposed": row.proposed,
        "action": row.action,
        "shadow": row.shadow,
        "reward": row.reward,
        "not_applied": bool(row.not_applied),
        # Callers send NaN, which is not JSON: it is shown as text.
        "request": msgspec.Raw(to_json(request, inf_nan_mode="strings")),
        "clock": row.clock,
        "elapsed_s": row.elapsed_s,
        "plant_hash": row.plant_hash,
        "writer": row.writer,
        "seq": row.seq,
    }
