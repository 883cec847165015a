"""Finding the decisions that match a filter without reading any that do not, however rare they are.

A decision's kind is its plant, version and source. `spans` tells which kinds match, and when they occur. One span's
matches lie together in an index, in order. Spans are read from the wanted end, until none can hold a nearer match.
"""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from functools import cache
from operator import attrgetter
from typing import Any, NamedTuple

from sqlalchemy import (
    ARRAY,
    BigInteger,
    ColumnElement,
    Connection,
    Select,
    bindparam,
    column,
    func,
    literal,
    or_,
    select,
    true,
)

from bumpless.app.database.connection import is_postgres
from bumpless.app.database.schema import Id, decisions, spans
from bumpless.app.decisions.filters import Filter
from bumpless.app.decisions.ids import first_id, first_id_at, ms_of
from bumpless.app.times import moment

FIRST_SPANS, MOST_SPANS = 8, 256  # read with one query
LAST_ID, LAST_TIME = "f" * 32, datetime.max.replace(tzinfo=UTC)


class Span(NamedTuple):
    """One kind of decision, between two ids."""

    kind: int
    low: str
    high: str


class Shape(NamedTuple):
    """Of a query, which is built once for each."""

    by_device: bool
    by_time: bool
    newest_first: bool


class Search:
    """The matches between two ids. Making it takes a query or two, so keep it for many looks in one transaction."""

    def __init__(
        self, connection: Connection, wanted: Filter, after: str | None = None, before: str | None = None
    ) -> None:
        # Both ends are left out. No id is the first of its millisecond, since sequence numbers start at 1.
        lead_ms = _lead_ms(connection, wanted)
        end = LAST_ID if wanted.until is None else first_id_at(wanted.until + lead_ms / 1000)
        self._connection, self._device = connection, wanted.device
        self._after, self._before = max(after or "", first_id_at(wanted.since or 0)), min(before or LAST_ID, end)
        self._spans = _spans(connection, wanted, self._after, self._before)
        self._times = {}
        if lead_ms:
            until = LAST_TIME if wanted.until is None else moment(wanted.until)
            self._times = {"since": moment(wanted.since or 0), "until": until}
        if is_postgres(connection):
            connection.exec_driver_sql("SET LOCAL enable_sort = off")  # or, misjudging a span, it would read all of it

    def ids(
        self,
        limit: int,
        *,
        newest_first: bool,
        after: str | None = None,
        before: str | None = None,
        device: str | None = None,
    ) -> list[str]:
        """Of the first matches. The last three arguments narrow the search."""
        after, before = max(after or "", self._after), min(before or LAST_ID, self._before)
        shared = {"device": self._device if device is None else device, "limit": limit, **self._times}
        spans = [span for span in self._spans if span.high >= after and span.low <= before]
        spans.sort(key=attrgetter("high" if newest_first else "low"), reverse=newest_first)
        found: list[str] = []
        for some in _more_at_each_time(spans):
            clipped = (Span(kind, max(after, low), min(before, high)) for kind, low, high in some)
            if not (ranges := [span for span in clipped if span.low <= span.high]):
                break
            found += (key.replace("-", "") for key in _read(self._connection, ranges, shared, newest_first))
            found = sorted(found, reverse=newest_first)[:limit]
            if len(found) == limit:
                after, before = (found[-1], before) if newest_first else (after, found[-1])
        return found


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
    return Search(connection, wanted, after, before).ids(limit, newest_first=newest_first)


def _lead_ms(connection: Connection, wanted: Filter) -> int:
    """After the clock has stepped back, ids run ahead of it for a while. Then they do not tell a decision's time."""
    ends = [int(each * 1000) for each in (wanted.since, wanted.until) if each is not None]
    near = (literal(ms, BigInteger).between(spans.c.first_ms - spans.c.lead_ms, spans.c.last_ms) for ms in ends)
    return (connection.scalar(select(func.max(spans.c.lead_ms)).where(or_(*near))) or 0) if ends else 0


def _spans(connection: Connection, wanted: Filter, after: str, before: str) -> list[Span]:
    """Those that may hold a match."""
    named = {name: getattr(wanted, name) for name in ("plant", "version", "source")}
    query = (
        select(spans.c.kind, func.min(spans.c.first_ms), func.max(spans.c.last_ms))
        .where(*(spans.c[name] == value for name, value in named.items() if value is not None))
        .where(spans.c.last_ms >= ms_of(after), spans.c.first_ms <= ms_of(before))
        .group_by(spans.c.first_day, spans.c.kind)
    )
    return [Span(kind, first_id(first), first_id(last + 1)) for kind, first, last in connection.execute(query)]


def _more_at_each_time(spans: list[Span]) -> Iterator[list[Span]]:
    start, count = 0, FIRST_SPANS
    while start < len(spans):
        yield spans[start : start + count]
        start, count = start + count, min(4 * count, MOST_SPANS)


def _read(connection: Connection, ranges: list[Span], shared: dict[str, Any], newest_first: bool) -> Sequence[str]:
    """The first matches in each range."""
    shape = Shape(shared["device"] is not None, "since" in shared, newest_first)
    if not is_postgres(connection):
        query = _one_range(shape)
        each = ({"kind": kind, "after": after, "before": before, **shared} for kind, after, before in ranges)
        return [key for values in each for key in connection.scalars(query, values)]
    kinds, afters, befores = map(list, zip(*ranges, strict=True))
    values = {"kinds": kinds, "afters": afters, "befores": befores, "after": min(afters), "before": max(befores)}
    return connection.scalars(_many_ranges(shape), values | shared).all()


@cache
def _one_range(shape: Shape) -> Select[Any]:
    return _matches(bindparam("kind"), bindparam("after"), bindparam("before"), shape)


@cache
def _many_ranges(shape: Shape) -> Select[Any]:
    arrays = [bindparam(name, type_=ARRAY(of)) for name, of in (("kinds", BigInteger), ("afters", Id), ("befores", Id))]
    columns = column("kind", BigInteger), column("low", Id), column("high", Id)
    ranges = func.unnest(*arrays).table_valued(*columns).render_derived()
    matches = _matches(ranges.c.kind, ranges.c.low, ranges.c.high, shape)
    # The ends of all the ranges together spare the planner the other partitions.
    each = matches.where(decisions.c.id > bindparam("after"), decisions.c.id < bindparam("before")).lateral()
    query = select(each.c.id).select_from(ranges.join(each, true()))
    return query.order_by(each.c.id.desc() if shape.newest_first else each.c.id).limit(bindparam("limit"))


def _matches(
    kind: ColumnElement[int], after: ColumnElement[str], before: ColumnElement[str], shape: Shape
) -> Select[Any]:
    by_device, by_time, newest_first = shape
    query = select(decisions.c.id).where(decisions.c.id > after, decisions.c.id < before)
    if by_time:
        query = query.where(decisions.c.time >= bindparam("since"), decisions.c.time < bindparam("until"))
    if by_device:
        query = query.where(decisions.c.kind == kind)
    lead, value = (decisions.c.device, bindparam("device")) if by_device else (decisions.c.kind, kind)
    # With a plain `=`, Postgres may walk the primary key and hope for matches. This order only one index can give.
    order = (lead.desc(), decisions.c.id.desc()) if newest_first else (lead, decisions.c.id)
    return query.where(lead.in_([value, value])).order_by(*order).limit(bindparam("limit"))
