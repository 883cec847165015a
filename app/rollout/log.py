"""The log as a rollout reads it: a slice at a time, by key. Runs in the database process."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import msgspec
from sqlalchemy import ColumnElement, Select, Text, cast, func, select

from bumpless.app.database.connection import transaction
from bumpless.app.database.schema import decisions, outcomes
from bumpless.app.decisions.ids import first_id_at
from bumpless.app.rollout.ledger import Decision, Outcome
from bumpless.app.rollout.rollout import Rollout

SLICE_ROWS = 10_000
OWN_FAULTS = frozenset({"anomaly", "policy_error"})
INTERVENTIONS = frozenset({"bound", "rate_limit", "interlock"})

Rows = Sequence[Any]  # each begins with `_COLUMNS`

# As text, since decoding is most of the cost of reading, and the same reasons come again and again.
_COLUMNS = (
    cast(decisions.c.id, Text).label("id"),
    *decisions.c["device", "device_group", "version", "source", "mode", "clock"],
    cast(decisions.c.reasons, Text).label("reasons"),
    *outcomes.c["reward", "not_applied"],
)


def raw_id(text: str) -> bytes:
    return bytes.fromhex(text.replace("-", ""))


def any_of(codes: frozenset[str], reasons: list[str]) -> bool:
    return any(reason.partition(":")[0] in codes for reason in reasons)


@lru_cache(maxsize=1024)
def read_reasons(stored: str) -> tuple[bool, bool]:
    """Whether the version was at fault, and whether the envelope intervened."""
    reasons = msgspec.json.decode(stored)
    return any_of(OWN_FAULTS, reasons), any_of(INTERVENTIONS, reasons)


def to_decisions(rows: Rows, rollout: Rollout) -> list[Decision]:
    found, live, candidate = [], rollout.live, rollout.candidate
    for key, device, group, version, source, _, clock, reasons, reward, not_applied, *_ in rows:
        acted, (at_fault, intervened) = source == "policy", read_reasons(reasons)
        # With no live version the control always falls back. Then only a policy's own faults count, against none.
        flags = acted, not acted if live else at_fault, intervened
        found.append(Decision(raw_id(key), reward, not_applied, group or device, version == candidate, clock, *flags))
    return found


def after(url: str, plant_hash: str, cursor: str, until: float | None, *, shadow: bool) -> tuple[Rows, str, bool]:
    """The rows of one plant file in the next slice of the log, the cursor after them, and whether more follows."""
    ids = select(decisions.c.id).where(decisions.c.id > cursor)
    if until is not None:
        ids = ids.where(decisions.c.id < first_id_at(until))
    with transaction(url) as connection:
        full = connection.scalar(ids.order_by(decisions.c.id).offset(SLICE_ROWS).limit(1))
        end = full or connection.scalar(ids.order_by(decisions.c.id.desc()).limit(1)) or cursor
        extra = decisions.c["action", "shadow", "request"] if shadow else ()
        query = _between(cursor, end, *extra).where(decisions.c.plant_hash == plant_hash)
        return connection.execute(query).all(), end, full is not None


def up_to(url: str, plant: str, cursor: str) -> tuple[Rows, str | None]:
    """A plant's rows in auto mode, going back in time. The cursor is None at the start of the log."""
    ids = select(decisions.c.id).where(decisions.c.id <= cursor).order_by(decisions.c.id.desc())
    with transaction(url) as connection:
        start = connection.scalar(ids.offset(SLICE_ROWS).limit(1))
        query = _between(start or "0" * 32, cursor).where(decisions.c.plant == plant, decisions.c.mode == "auto")
        return connection.execute(query).all(), start


def latest_arrival(url: str, until: float | None = None) -> int:
    with transaction(url) as connection:
        latest: int = connection.scalar(select(func.max(outcomes.c.arrival))) or 0
    return latest if until is None else min(latest, int(until * 1e9))


def revisions(url: str, arrival: int, cursor: str, until: float | None) -> tuple[list[Outcome], int, bool]:
    """What has become of the decisions up to a cursor since an arrival, where to go on from, and if more follows."""
    latest = latest_arrival(url, until)
    query = select(cast(outcomes.c.id, Text), *outcomes.c["reward", "not_applied", "arrival"])
    query = query.where(outcomes.c.arrival.between(arrival, latest), outcomes.c.id <= cursor)
    with transaction(url) as connection:
        rows = connection.execute(query.order_by(outcomes.c.arrival).limit(SLICE_ROWS)).all()
    found = [Outcome(raw_id(key), reward, not_applied) for key, reward, not_applied, _ in rows]
    more = len(rows) == SLICE_ROWS
    return found, rows[-1].arrival if more else latest, more


def _between(start: str, end: str, *extra: ColumnElement[Any]) -> Select[Any]:
    # The outcomes' own range keeps Postgres from reading that whole table for a hash join.
    joined = (outcomes.c.id == decisions.c.id) & (outcomes.c.id > start) & (outcomes.c.id <= end)
    query = select(*_COLUMNS, *extra).select_from(decisions.outerjoin(outcomes, joined))
    return query.where(decisions.c.id > start, decisions.c.id <= end).order_by(decisions.c.id)
