"""Decides logged requests again, with the code that first did: for replays, explanations and shadows.

What a candidate in shadow would have sent is worked out at shipping, where it cannot affect any answer.
"""

import math
import sys
import time
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from itertools import count, repeat
from pathlib import Path
from typing import Any

import msgspec

from bumpless.app.decisions import memory
from bumpless.app.decisions.inputs import to_excitation, to_inputs
from bumpless.app.decisions.record import Record
from bumpless.app.decisions.request import parse_request
from bumpless.app.decisions.spool import read_batches
from bumpless.app.store import Store
from bumpless.arrays import Floats
from bumpless.control.controller import Controller
from bumpless.control.types import SOURCES, Decisions
from bumpless.errors import BumplessError, NotFoundError

MAX_DEVICES = 500_000
BY_ANOTHER = "by_another"  # marks a record whose version is not the one that decided it; never stored

Controllers = Callable[[str, str | None], Controller]  # by plant file's hash and version


@dataclass(frozen=True)
class StoredControllers:
    """Loads them from the data folder, in any process."""

    store: Store
    bundle_hashes: Mapping[str, str]

    def __call__(self, plant_hash: str, version: str | None) -> Controller:
        if version is not None and version not in self.bundle_hashes:
            raise NotFoundError(f"there is no version `{version}`")
        return self.store.controller(plant_hash, self.bundle_hashes[version] if version else None)


def version_run(record: Record) -> str | None:
    """A version that did not load, or did not fit, has its name in a decision that was made without it."""
    return None if "no_policy" in record.reasons else record.version


def as_if_by(version: str | None, record: Record) -> Record:
    """For another version to decide, from its own memory."""
    if version == version_run(record):
        return msgspec.structs.replace(record, version=version, reasons=[])
    return msgspec.structs.replace(record, version=version, reasons=[BY_ANOTHER], checkpoint=None)


class Recomputed(msgspec.Struct, gc=False):
    action: dict[str, float]
    proposed: dict[str, float] | None
    source: str
    reasons: list[str]
    anomaly: float | None
    among: Decisions  # these have the steps on the way, which few readers want
    row: int


class Rerun:
    """Carries each device's learned memory from one call to the next."""

    def __init__(self, *, explained: bool = False) -> None:
        self._explained = explained
        self.learned: OrderedDict[tuple[str, str], tuple[str | None, bytes]] = OrderedDict()

    def knows(self, plant: str, device: str) -> bool:
        return (plant, device) in self.learned

    def run(
        self, records: Sequence[Record], controllers: Controllers
    ) -> Iterator[tuple[Record, Recomputed | BumplessError]]:
        for positions in memory.in_passes([(record.plant, record.device) for record in records]):
            groups: defaultdict[tuple[str, str | None, bool], list[Record]] = defaultdict(list)
            for record in map(records.__getitem__, positions):
                groups[record.plant_hash, version_run(record), BY_ANOTHER in record.reasons].append(record)
            for (plant_hash, version, _), group in groups.items():
                try:
                    yield from zip(group, self._decide(group, version, controllers(plant_hash, version)), strict=True)
                except (BumplessError, OSError) as error:
                    yield from ((record, BumplessError(str(error))) for record in group)

    def _decide(self, records: list[Record], version: str | None, controller: Controller) -> list[Recomputed]:
        inputs, _ = to_inputs(
            controller.plant,
            [parse_request(record.request) for record in records],
            [record.clock for record in records],
            [record.elapsed_s for record in records],
            [(record.mode, record.manual) for record in records],
        )
        inputs.excitation = to_excitation(controller.plant, [record.excitation for record in records])
        inputs.shadow, inputs.explained = BY_ANOTHER in records[0].reasons, self._explained
        before = memory.unpack(
            controller, [record.memory_before for record in records], list(map(self._recall, records))
        )
        decisions, after = controller.decide(inputs, before)
        for record, learned in zip(records, memory.pack(after)[1], strict=True):
            self.learned[record.plant, record.device] = version, learned
            self.learned.move_to_end((record.plant, record.device))
        while len(self.learned) > MAX_DEVICES:
            self.learned.popitem(last=False)
        return _by_row(decisions, controller.plant.actions)

    def _recall(self, record: Record) -> bytes:
        if record.checkpoint is not None:
            return record.checkpoint
        version, learned = self.learned.get((record.plant, record.device), (None, b""))
        return learned if version == version_run(record) else b""


def _by_row(decisions: Decisions, actions: Sequence[str]) -> list[Recomputed]:
    def named(table: Floats) -> list[dict[str, float]]:
        return list(map(dict, map(zip, repeat(actions), table.tolist())))

    columns = (
        named(decisions.action),
        [None if math.isnan(each[actions[0]]) else each for each in named(decisions.proposed)],
        [SOURCES[code] for code in decisions.source.tolist()],
        decisions.reasons.lists(),
        [None if math.isnan(score) else score for score in decisions.anomaly.tolist()],
    )
    return list(map(Recomputed, *columns, repeat(decisions), count()))


# For each shipment. Past it the rest is skipped, so that a slow candidate cannot hold up the log either.
SHADOW_BUDGET_S = 2.0
SHADOWS_AT_A_TIME = 256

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
    deadline = time.thread_time() + SHADOW_BUDGET_S
    for start in range(0, len(records), SHADOWS_AT_A_TIME):
        entries = [as_if_by(record.shadow_version, record) for record in records[start : start + SHADOWS_AT_A_TIME]]
        for entry, result in _rerun.run(entries, controllers):
            # The clock is a system call, so it is read once for each call of the controller.
            if isinstance(result, Recomputed) and not result.row and time.thread_time() > deadline:
                return
            yield entry.id, _shown(entry.version, result)


def _shown(version: str | None, result: Recomputed | Exception) -> dict[str, Any]:
    if isinstance(result, Exception):
        return {"version": version, "error": str(result)}
    return {
        "version": version,
        "action": result.action,
        "proposed": result.proposed,
        "source": result.source,
        "reasons": result.reasons,
        "anomaly": result.anomaly,
    }
