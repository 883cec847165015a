"""Finding the decisions that match a filter without reading any that do not, however rare they are.

A decision's kind is its plant, version and source. `spans` tells which kinds match, and when they occur. One span's
matches lie together in an index, in order. Spans are read from the wanted end, until none can hold a nearer match.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

from sqlalchemy import ARRAY, BigInteger, ColumnElement, Connection, Row, Select, bindparam, column, func, select, true

from bumpless.app.database.connection import is_postgres
from bumpless.app.database.schema import Id, decisions, spans
from bumpless.app.decisions.filters import Filter
from bumpless.app.decisions.ids import first_id, first_id_at, ms_of

FIRST_SPANS, MOST_SPANS = 8, 256  # read with one query
LAST_ID = "f" * 32

Spans = Sequence[Row[int, int, int]]  # kind, first_ms, last_ms


def find_ids(
    connection: Connection,
    wanted: Filter,
    limit: int,
    *,
    newest_first: bool,
    after: str | None = None,
    before: str | None = None,
) -> list[str]:
    """The ids of the first matches that lie between two others."""
    # Both ends are left out. No id is the first of its millisecond, since sequence numbers start at 1.
    after = max(after or "", first_id_at(wanted.since or 0))
    before = min(before or LAST_ID, LAST_ID if wanted.until is None else first_id_at(wanted.until))
    found: list[str] = []
    for some in _spans(connection, wanted, after, before, newest_first):
        clipped = ((s.kind, max(after, first_id(s.first_ms)), min(before, first_id(s.last_ms + 1))) for s in some)
        if not (ranges := [(kind, low, high) for kind, low, high in clipped if low <= high]):
            break
        found += (key.replace("-", "") for key in _read(connection, ranges, wanted.device, limit, newest_first))
        found = sorted(found, reverse=newest_first)[:limit]
        if len(found) == limit:
            after, before = (found[-1], before) if newest_first else (after, found[-1])
    return found


def _spans(connection: Connection, wanted: Filter, after: str, before: str, newest_first: bool) -> Iterator[Spans]:
    """Those that may hold a match, nearest first, more at each time."""
    named = {name: getattr(wanted, name) for name in ("plant", "version", "source")}
    first_ms, last_ms = func.min(spans.c.first_ms).label("first_ms"), func.max(spans.c.last_ms).label("last_ms")
    query = (
        select(spans.c.kind, first_ms, last_ms)
        .where(*(spans.c[name] == value for name, value in named.items() if value is not None))
        .where(spans.c.last_ms >= ms_of(after), spans.c.first_ms <= ms_of(before))
        .group_by(spans.c.first_day, spans.c.kind)
        .order_by(last_ms.desc() if newest_first else first_ms)
    )
    found, start, count = connection.execute(query).all(), 0, FIRST_SPANS
    while start < len(found):
        yield found[start : start + count]
        start, count = start + count, min(4 * count, MOST_SPANS)


def _read(
    connection: Connection, ranges: list[tuple[int, str, str]], device: str | None, limit: int, newest_first: bool
) -> Sequence[str]:
    """The first matches in each range, which is a kind between two ids."""
    shared = {"device": device, "limit": limit}
    if not is_postgres(connection):
        query = _one_range(device is not None, newest_first)
        each = ({"kind": kind, "after": after, "before": before, **shared} for kind, after, before in ranges)
        return [key for values in each for key in connection.scalars(query, values)]
    connection.exec_driver_sql("SET LOCAL enable_sort = off")  # or, misjudging a span, it would read all of it
    kinds, afters, befores = map(list, zip(*ranges, strict=True))
    values = {"kinds": kinds, "afters": afters, "befores": befores, "after": min(afters), "before": max(befores)}
    return connection.scalars(_many_ranges(device is not None, newest_first), values | shared).all()


@cache
def _one_range(by_device: bool, newest_first: bool) -> Select[Any]:
    return _matches(bindparam("kind"), bindparam("after"), bindparam("before"), by_device, newest_first)


@cache
def _many_ranges(by_device: bool, newest_first: bool) -> Select[Any]:
    arrays = [bindparam(name, type_=ARRAY(of)) for name, of in (("kinds", BigInteger), ("afters", Id), ("befores", Id))]
    columns = column("kind", BigInteger), column("low", Id), column("high", Id)
    ranges = func.unnest(*arrays).table_valued(*columns).render_derived()
    matches = _matches(ranges.c.kind, ranges.c.low, ranges.c.high, by_device, newest_first)
    # The ends of all the ranges together spare the planner the other partitions.
    each = matches.where(decisions.c.id > bindparam("after"), decisions.c.id < bindparam("before")).lateral()
    query = select(each.c.id).select_from(ranges.join(each, true()))
    return query.order_by(each.c.id.desc() if newest_first else each.c.id).limit(bindparam("limit"))


def _matches(
    kind: ColumnElement[int], after: ColumnElement[str], before: ColumnElement[str], by_device: bool, newest_first: bool
) -> Select[Any]:
    query = select(decisions.c.id).where(decisions.c.id > after, decisions.c.id < before)
    if by_device:
        query = query.where(decisions.c.kind == kind)
    lead, value = (decisions.c.device, bindparam("device")) if by_device else (decisions.c.kind, kind)
    # With a plain `=`, Postgres may walk the primary key and hope for matches. This order only one index can give.
    order = (lead.desc(), decisions.c.id.desc()) if newest_first else (lead, decisions.c.id)
    return query.where(lead.in_([value, value])).order_by(*order).limit(bindparam("limit"))
