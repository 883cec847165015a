"""Recomputes stored decisions and reports those that come out otherwise. Runs in a worker process."""

import heapq
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import msgspec
from sqlalchemy import Row

from bumpless.app.database.connection import transaction
from bumpless.app.decisions import queries
from bumpless.app.decisions.filters import Filter, ReplayWanted
from bumpless.app.decisions.record import CHECKPOINT_EVERY
from bumpless.app.decisions.rerun import Redone, Rerun, Stored
from bumpless.app.decisions.search import find_ids
from bumpless.app.store import Store
from bumpless.errors import BumplessError, NotFoundError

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
        unknown = [row for key, row in firsts.items() if not self._rerun.knows(*key) and row.checkpoint is None]
        lead_in = [] if self._version else [earlier for row in unknown for earlier in self._since_checkpoint(row)]
        asked = {queries.plain_id(row): row for row in rows}
        entries = [self._entry(row) for row in (*lead_in, *rows)]
        for entry, result in self._rerun.run(entries, self._store, self._bundle_hashes):
            if entry.id in asked:
                yield asked[entry.id], result

    def _since_checkpoint(self, row: Row[Any]) -> list[Row[Any]]:
        own, before = Filter(plant=row.plant, device=row.device), queries.plain_id(row)
        with transaction(self._url) as connection:
            ids = find_ids(connection, own, CHECKPOINT_EVERY, newest_first=True, before=before)
            return queries.rows_of(connection, ids[::-1])

    def _entry(self, row: Row[Any]) -> Stored:
        version = self._version or row.version
        return Stored(
            queries.plain_id(row),
            row.plant,
            row.plant_hash,
            row.device,
            version,
            row.request.encode(),
            row.mode,
            row.manual,
            row.clock,
            row.elapsed_s,
            row.memory,
            row.checkpoint if version == row.version else None,
        )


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
                largest.append((change, queries.plain_id(row), _difference(row, result)))
        largest = heapq.nlargest(wanted.examples, largest)
    return {
        "replayed": counts["replayed"],
        "different": counts["different"],
        "failed": errors.total(),
        "errors": dict(errors.most_common(10)),
        "differences": [difference for _, _, difference in largest],
    }


def explain(url: str, store: Store, bundle_hashes: Mapping[str, str], decision_id: str) -> bytes:
    """One decision, with the steps between its request and its action."""
    with transaction(url) as connection:
        rows = queries.rows_of(connection, [decision_id])
    if not rows:
        raise NotFoundError(f"there is no decision {decision_id}")
    ((row, result),) = Replayer(url, store, bundle_hashes).run(rows)
    steps = (
        {name: getattr(result, name) for name in ("state", "start", "wanted")} if isinstance(result, Redone) else None
    )
    definition = store.plant(row.plant_hash).model_dump(mode="json", by_alias=True) if steps else None
    return msgspec.json.encode({**queries.describe(row, store), "steps": steps, "definition": definition})


def _difference(row: Row[Any], result: Redone) -> dict[str, Any]:
    return {
        "id": queries.plain_id(row),
        "plant": row.plant,
        "device": row.device,
        "logged": {"action": row.action, "source": row.source, "reasons": row.reasons},
        "replayed": {"action": result.action, "source": result.source, "reasons": result.reasons},
    }
