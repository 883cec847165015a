"""Recomputes stored decisions and reports those that come out otherwise. Runs in a worker process."""

import heapq
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from sqlalchemy import Row

from bumpless.app.decisions import queries
from bumpless.app.decisions.filters import ReplayWanted
from bumpless.app.decisions.rerun import Redone, Rerun
from bumpless.app.decisions.table import plain_id
from bumpless.app.store import Store
from bumpless.errors import BumplessError

# Of an action's range. float32 sums come out a little differently in batches of another size.
TOLERANCE = 1e-4


class Replayer:
    """Rolls each device's learned memory forward from its last checkpoint, through rows that were not asked for."""

    def __init__(self, url: str, store: Store, bundle_hashes: Mapping[str, str], version: str | None = None) -> None:
        self._url, self._store, self._bundle_hashes, self._version = url, store, bundle_hashes, version
        self._rerun = Rerun()

    def run(self, rows: Sequence[Row[Any]]) -> Iterator[tuple[Row[Any], Redone | BumplessError]]:
        """`rows` are in order, and leave out none of a device's decisions between its first and its last."""
        firsts = {(row.plant, row.device): row for row in reversed(rows)}
        unknown = [] if self._version else [row for key, row in firsts.items() if not self._rerun.knows(*key)]
        lead_in = [earlier for row in unknown for earlier in queries.since_checkpoint(self._url, row)]
        asked = {plain_id(row): row for row in rows}
        entries = [queries.stored(row, self._version) for row in (*lead_in, *rows)]
        for entry, result in self._rerun.run(entries, self._store, self._bundle_hashes):
            if entry.id in asked:
                yield asked[entry.id], result


def replay(url: str, store: Store, bundle_hashes: Mapping[str, str], wanted: ReplayWanted) -> dict[str, Any]:
    replayer = Replayer(url, store, bundle_hashes, wanted.with_version)
    counts: Counter[str] = Counter()
    errors: Counter[str] = Counter()
    largest: list[tuple[float, str, dict[str, Any]]] = []
    # Memory runs through every decision of a device, so version and source filter the report and not the scan.
    for rows in queries.scan(url, wanted.model_copy(update={"version": None, "source": None})):
        for row, result in replayer.run(rows):
            if wanted.version not in (None, row.version) or wanted.source not in (None, row.source):
                continue
            if isinstance(result, BumplessError):
                errors[str(result)] += 1
                continue
            counts["replayed"] += 1
            actions = store.plant(row.plant_hash).action
            change = max(abs(result.action[name] - row.action[name]) / (e.max - e.min) for name, e in actions.items())
            if change > TOLERANCE or result.source != row.source:
                counts["different"] += 1
                largest.append((change, plain_id(row), _difference(row, result)))
        largest = heapq.nlargest(wanted.examples, largest)
    return {
        "replayed": counts["replayed"],
        "different": counts["different"],
        "failed": errors.total(),
        "errors": dict(errors.most_common(10)),
        "differences": [difference for _, _, difference in largest],
    }


def _difference(row: Row[Any], result: Redone) -> dict[str, Any]:
    return {
        "id": plain_id(row),
        "plant": row.plant,
        "device": row.device,
        "logged": {"action": row.action, "source": row.source, "reasons": row.reasons},
        "replayed": {"action": result.action, "source": result.source, "reasons": result.reasons},
    }
