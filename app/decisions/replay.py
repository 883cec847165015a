"""Recomputes stored decisions and reports those that come out otherwise. Runs in a worker process."""

import heapq
from collections import Counter
from collections.abc import Iterator
from typing import Any

from bumpless.app.decisions import queries
from bumpless.app.decisions.filters import ReplayQuery
from bumpless.app.decisions.record import Record
from bumpless.app.decisions.rerun import Controllers, Recomputed, Rerun, as_if_by
from bumpless.app.decisions.table import to_record
from bumpless.errors import BumplessError

# Of an action's range. float32 sums come out a little differently in batches of another size.
TOLERANCE = 1e-4


def replay(url: str, controllers: Controllers, wanted: ReplayQuery) -> dict[str, Any]:
    replayed = different = 0
    errors: Counter[str] = Counter()
    largest: list[tuple[float, str, dict[str, Any]]] = []  # a heap
    for record, result in _recompute(url, controllers, wanted):
        if isinstance(result, BumplessError):
            errors[str(result)] += 1
            continue
        replayed += 1
        actions = controllers(record.plant_hash, None).plant.action
        change = max(abs(result.action[name] - record.action[name]) / (e.max - e.min) for name, e in actions.items())
        if change > TOLERANCE or result.source != record.source:
            different += 1
            push = heapq.heappush if len(largest) < wanted.examples else heapq.heappushpop
            push(largest, (change, record.id, _difference(record, result)))
    return {
        "replayed": replayed,
        "different": different,
        "failed": errors.total(),
        "errors": dict(errors.most_common(10)),
        "differences": [difference for _, _, difference in sorted(largest, reverse=True)],
    }


def _difference(record: Record, result: Recomputed) -> dict[str, Any]:
    return {
        "id": record.id,
        "plant": record.plant,
        "device": record.device,
        "logged": {"action": record.action, "source": record.source, "reasons": record.reasons},
        "replayed": {"action": result.action, "source": result.source, "reasons": result.reasons},
    }


def _recompute(
    url: str, controllers: Controllers, wanted: ReplayQuery
) -> Iterator[tuple[Record, Recomputed | BumplessError]]:
    """Memory runs through every decision of a device from its last checkpoint, those that were not asked for too."""
    rerun, version = Rerun(), wanted.with_version
    for rows in queries.scan(url, wanted.model_copy(update={"version": None, "source": None})):
        firsts = {(row.plant, row.device): row for row in reversed(rows)}
        unknown = [] if version else [row for key, row in firsts.items() if not rerun.knows(*key)]
        lead_in = [to_record(earlier) for row in unknown for earlier in queries.since_checkpoint(url, row)]
        logged = {record.id: record for record in map(to_record, rows)}
        records = [as_if_by(version, record) if version else record for record in logged.values()]
        for decided, result in rerun.run([*lead_in, *records], controllers):
            record = logged.get(decided.id)
            if record and wanted.version in (None, record.version) and wanted.source in (None, record.source):
                yield record, result
