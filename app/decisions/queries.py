"""Reading the log. Runs in a worker process."""

import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import UTC
from itertools import chain, groupby
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np
from pydantic_core import from_json, to_json
from sqlalchemy import ARRAY, Connection, Row, func, literal, select, true

from bumpless.app.database.connection import is_postgres, transaction
from bumpless.app.database.schema import Id, decisions, outcomes
from bumpless.app.decisions.filters import Filter, PageQuery
from bumpless.app.decisions.inputs import to_inputs
from bumpless.app.decisions.memory import correction_in
from bumpless.app.decisions.record import CHECKPOINT_EVERY, Record
from bumpless.app.decisions.request import parse_request
from bumpless.app.decisions.search import Search, find_ids
from bumpless.app.decisions.table import plain_id, to_record
from bumpless.app.store import Store
from bumpless.arrays import Floats
from bumpless.control.reading import read, shown
from bumpless.control.types import Inputs
from bumpless.errors import NotFoundError
from bumpless.plant import Plant

SCAN_ROWS = 5000


def rows_of(connection: Connection, ids: Sequence[str]) -> list[Row[Any]]:
    """With their outcomes. `ids` rise or fall, and the rows do likewise."""
    if not ids:
        return []
    joined = decisions.outerjoin(outcomes, outcomes.c.id == decisions.c.id)
    query = select(decisions, outcomes.c.reward, outcomes.c.not_applied).select_from(joined)
    if is_postgres(connection):
        # One look for each id, in its own partition. Given the list, Postgres would look for all of them in each.
        wanted = func.unnest(literal(ids, ARRAY(Id))).table_valued("id").render_derived()
        each = query.where(decisions.c.id == wanted.c.id, decisions.c.id.between(min(ids), max(ids))).limit(1).lateral()
        query = select(each).select_from(wanted.join(each, true()))
    else:
        query = query.where(decisions.c.id.in_(ids))
    return sorted(connection.execute(query).all(), key=attrgetter("id"), reverse=ids[0] > ids[-1])


def page(url: str, store: Store, wanted: PageQuery) -> bytes:
    newest_first = wanted.order == "newest"
    after, before = (None, wanted.cursor) if newest_first else (wanted.cursor, None)
    with transaction(url) as connection:
        ids = find_ids(connection, wanted, wanted.limit + 1, newest_first=newest_first, after=after, before=before)
        rows = rows_of(connection, ids[: wanted.limit])
    cursor = ids[-2] if len(ids) > wanted.limit else None
    return msgspec.json.encode({"decisions": [describe(row, store) for row in rows], "next": cursor})


def scan(url: str, wanted: Filter, *, newest_first: bool = False, most: int = sys.maxsize) -> Iterator[list[Row[Any]]]:
    """The matches up to the latest that is stored when the scan begins, some at a time."""
    with transaction(url) as connection:
        latest = find_ids(connection, wanted, 1, newest_first=True)
    if not latest:
        return
    after, before = None, f"{int(latest[0], 16) + 1:032x}"
    while most:
        with transaction(url) as connection:
            count = min(most, SCAN_ROWS)
            ids = find_ids(connection, wanted, count, newest_first=newest_first, after=after, before=before)
            rows = rows_of(connection, ids)
        if not rows:
            return
        yield rows
        most -= len(ids)
        after, before = (after, ids[-1]) if newest_first else (ids[-1], before)


def not_of_plant(url: str, plant: str, ids: Collection[str]) -> list[str]:
    with transaction(url) as connection:
        own = {plain_id(row) for row in rows_of(connection, sorted(set(ids))) if row.plant == plant}
    return sorted(set(ids) - own)


def with_history(url: str, store: Store, decision_id: str) -> tuple[dict[str, Any], list[Record]]:
    """One decision described, and what it takes to decide it again."""
    with transaction(url) as connection:
        rows = rows_of(connection, [decision_id])
    if not rows:
        raise NotFoundError(f"there is no decision {decision_id}")
    return describe(rows[0], store), [*since_checkpoints(url, rows), to_record(rows[0])]


def since_checkpoints(url: str, rows: Iterable[Row[Any]]) -> Iterator[Record]:
    """For one decision of each of some devices, the earlier ones that made the policy's memory, oldest first."""
    lacking = [row for row in rows if row.checkpoint is None]
    for start in range(0, len(lacking), step := SCAN_ROWS // CHECKPOINT_EVERY):
        some = lacking[start : start + step]
        with transaction(url) as connection:
            searches = {plant: Search(connection, Filter(plant=plant)) for plant in {row.plant for row in some}}
            ids = [
                searches[row.plant].ids(CHECKPOINT_EVERY, newest_first=True, before=plain_id(row), device=row.device)
                for row in some
            ]
            earlier = rows_of(connection, sorted(chain.from_iterable(ids)))
        checkpoints = {(row.plant, row.device): row.id for row in earlier if row.checkpoint is not None}
        yield from (to_record(row) for row in earlier if row.id >= checkpoints.get((row.plant, row.device), ""))


def logged_inputs(plant: Plant, rows: Sequence[Row[Any]]) -> Inputs:
    """`plant` is the file that they were sent under. Modes and elapsed times are no part of a request."""
    requests, clocks = [parse_request(row.request) for row in rows], [row.clock for row in rows]
    inputs, _ = to_inputs(plant, requests, clocks, elapsed_s=[0.0] * len(rows), modes=[])
    return inputs


def describe(row: Row[Any], store: Store) -> dict[str, Any]:
    request, signals = from_json(row.request), store.plant(row.plant_hash).state
    sent = request["state"]
    readings = map(sent.get, signals) if isinstance(sent, dict) else sent
    state = {
        name: each if type(each) is float and not signal.values else shown(each, signal)
        for (name, signal), each in zip(signals.items(), readings, strict=True)
    }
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
        "state": state,
        "proposed": row.proposed,
        "action": row.action,
        "last_correction": correction_in(row.memory, store.plant(row.plant_hash), row.plant_hash),
        "excitation": row.excitation["signal"] if "excited" in row.reasons else None,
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


def visited_states(url: str, store: Store, plant: Plant, wanted: Filter, most: int) -> Floats:
    """What devices really sent: newest first, in the order of `plant`'s signals, with NaN for what was no number."""
    tables = [
        _states(list(rows), store.plant(plant_hash), plant)
        for some in scan(url, wanted, newest_first=True, most=most)
        for plant_hash, rows in groupby(some, key=lambda row: row.plant_hash)
    ]
    if not tables:
        raise NotFoundError(f"the log holds no such decision of `{plant.plant}`, so there are no visited states")
    return np.concatenate(tables)


def _states(rows: Sequence[Row[Any]], then: Plant, now: Plant) -> Floats:
    """A request is read by the plant file that it was sent under, whose signals may have changed since."""
    sent = dict(zip(then.signals, logged_inputs(then, rows).state.T, strict=True))
    for name in sent.keys() & now.state.keys():
        before, signal = then.state[name], now.state[name]
        if before.values != signal.values:
            sent[name] = np.array([read(before.shown(each), signal, 0).value for each in sent[name].tolist()])
    return np.column_stack([sent.get(name, np.full(len(rows), np.nan)) for name in now.signals])
