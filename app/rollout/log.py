"""The log as a rollout reads it: a slice at a time, by key. Runs in the database process."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import msgspec
from sqlalchemy import ColumnElement, Text, cast, func, select

from bumpless.app.database.connection import transaction
from bumpless.app.database.schema import decisions, outcomes
from bumpless.app.rollout.ledger import Outcome

SLICE_ROWS = 10_000
OWN_FAULTS = frozenset({"anomaly", "policy_error"})
INTERVENTIONS = frozenset({"bound", "rate_limit", "interlock"})

Rows = Sequence[Any]

# As text, since decoding is most of the cost of reading, and the same reasons come again and again.
_COLUMNS = (
    cast(decisions.c.id, Text).label("id"),
    *decisions.c["plant_hash", "device", "device_group", "version", "source", "mode", "clock"],
    cast(decisions.c.reasons, Text).label("reasons"),
    *outcomes.c["reward", "not_applied"],
)


def raw_id(text: str) -> bytes:
    return bytes.fromhex(text.replace("-", ""))


@lru_cache(maxsize=1024)
def codes(reasons: str) -> frozenset[str]:
    return frozenset(reason.partition(":")[0] for reason in msgspec.json.decode(reasons))


def after(url: str, plant: str, cursor: str, *, shadow: bool) -> tuple[Rows, str, bool]:
    """A plant's rows in the next slice of the log, the cursor after them, and whether more follows."""
    ids = select(decisions.c.id).where(decisions.c.id > cursor)
    with transaction(url) as connection:
        full = connection.scalar(ids.order_by(decisions.c.id).offset(SLICE_ROWS).limit(1))
        end = full or connection.scalar(ids.order_by(decisions.c.id.desc()).limit(1)) or cursor
        extra = decisions.c["action", "shadow", "request"] if shadow else ()
        return connection.execute(_between(plant, cursor, end, *extra)).all(), end, full is not None


def up_to(url: str, plant: str, cursor: str) -> tuple[Rows, str | None]:
    """The same going back in time. The cursor is None at the start of the log."""
    ids = select(decisions.c.id).where(decisions.c.id <= cursor).order_by(decisions.c.id.desc())
    with transaction(url) as connection:
        start = connection.scalar(ids.offset(SLICE_ROWS).limit(1))
        return connection.execute(_between(plant, start or "0" * 32, cursor)).all(), start


def latest_arrival(url: str) -> int:
    with transaction(url) as connection:
        return connection.scalar(select(func.max(outcomes.c.arrival))) or 0


def outcomes_from(url: str, arrival: int) -> tuple[list[Outcome], int, bool]:
    """The next outcomes to have arrived or changed, where to go on from, and whether more follows."""
    query = select(cast(outcomes.c.id, Text), *outcomes.c["reward", "not_applied", "arrival"])
    query = query.where(outcomes.c.arrival >= arrival).order_by(outcomes.c.arrival).limit(SLICE_ROWS)
    with transaction(url) as connection:
        rows = connection.execute(query).all()
    found = [Outcome(raw_id(key), reward, not_applied) for key, reward, not_applied, _ in rows]
    return found, rows[-1].arrival if rows else arrival, len(rows) == SLICE_ROWS


def _between(plant: str, start: str, end: str, *extra: ColumnElement[Any]) -> Any:
    # The outcomes' own range keeps Postgres from reading that whole table for a hash join.
    joined = (outcomes.c.id == decisions.c.id) & (outcomes.c.id > start) & (outcomes.c.id <= end)
    query = select(*_COLUMNS, *extra).select_from(decisions.outerjoin(outcomes, joined))
    inside = decisions.c.id > start, decisions.c.id <= end, decisions.c.plant == plant
    return query.where(*inside).order_by(decisions.c.id)
