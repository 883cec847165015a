"""What a candidate in shadow would have sent. It is worked out at shipping, where it cannot affect any answer."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import msgspec

from bumpless.app.decisions.record import Record
from bumpless.app.decisions.rerun import Controllers, Recomputed, Rerun, as_if_by
from bumpless.app.decisions.spool import read_batches

# For each shipment. Past it the rest is skipped, so that a slow candidate cannot hold up the log either.
BUDGET_S = 2.0
AT_A_TIME = 256

# Among replicas: fetches the memory for these records before the block, and hands it on after.
SharedShadowMemory = Callable[[Rerun, list[Record]], AbstractContextManager[None]]

_rerun, _encode = Rerun(), msgspec.json.Encoder().encode


def shadow_spool(
    spool: Path, after: int, upto: int, controllers: Controllers, shared: SharedShadowMemory | None
) -> bytes:
    """By decision id, in JSON. The candidate starts from the action really sent, and keeps its own memory."""
    batches = (batch for _, batch in read_batches(spool, after, upto, sys.maxsize) if batch)
    records = [record for batch in batches for record in batch.records if record.shadow_version]
    with shared(_rerun, records) if shared else nullcontext():
        return _encode({key: msgspec.Raw(_encode(shown)) for key, shown in run_shadows(records, controllers)})


def run_shadows(records: list[Record], controllers: Controllers) -> Iterator[tuple[str, dict[str, Any]]]:
    deadline = time.thread_time() + BUDGET_S
    for start in range(0, len(records), AT_A_TIME):
        entries = [as_if_by(record.shadow_version, record) for record in records[start : start + AT_A_TIME]]
        for entry, result in _rerun.run(entries, controllers):
            yield entry.id, {"version": entry.version, **_shown(result)}
            if time.thread_time() > deadline:
                return


def _shown(result: Recomputed | Exception) -> dict[str, Any]:
    if isinstance(result, Exception):
        return {"error": str(result)}
    return {name: getattr(result, name) for name in ("action", "proposed", "source", "reasons", "anomaly")}
