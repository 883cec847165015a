"""Decides stored requests again, with the code that decided them first. Replay and shadow mode both rest on this."""

import math
from collections import OrderedDict, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from bumpless.app.decisions import memory
from bumpless.app.decisions.inputs import to_inputs
from bumpless.app.decisions.request import parse_request
from bumpless.app.decisions.stored import Stored
from bumpless.app.store import Store
from bumpless.arrays import Floats
from bumpless.control.types import SOURCES, Decisions
from bumpless.errors import BumplessError, NotFoundError

MAX_DEVICES = 500_000


class Redone(NamedTuple):
    action: dict[str, float]
    proposed: dict[str, float] | None
    source: str
    reasons: list[str]
    anomaly: float | None
    among: Decisions  # these have the steps on the way, which few readers want
    row: int


class Rerun:
    """Carries each device's learned memory from one call to the next."""

    def __init__(self) -> None:
        self.learned: OrderedDict[tuple[str, str], tuple[str | None, bytes]] = OrderedDict()

    def knows(self, plant: str, device: str) -> bool:
        return (plant, device) in self.learned

    def run(
        self, entries: Sequence[Stored], store: Store, bundle_hashes: Mapping[str, str]
    ) -> Iterator[tuple[Stored, Redone | BumplessError]]:
        for positions in memory.in_passes([(entry.plant, entry.device) for entry in entries]):
            groups: defaultdict[tuple[str, str | None], list[Stored]] = defaultdict(list)
            for entry in map(entries.__getitem__, positions):
                groups[entry.plant_hash, entry.version].append(entry)
            for group in groups.values():
                try:
                    yield from zip(group, self._decide(group, store, bundle_hashes), strict=True)
                except (BumplessError, OSError) as error:
                    yield from ((entry, BumplessError(str(error))) for entry in group)

    def _decide(self, entries: list[Stored], store: Store, bundle_hashes: Mapping[str, str]) -> list[Redone]:
        version = entries[0].version
        if version is not None and version not in bundle_hashes:
            raise NotFoundError(f"there is no version `{version}`")
        controller = store.controller(entries[0].plant_hash, bundle_hashes[version] if version else None)
        inputs, _ = to_inputs(
            controller.plant,
            [parse_request(entry.request) for entry in entries],
            [entry.clock for entry in entries],
            [entry.elapsed_s for entry in entries],
            [(entry.mode, entry.manual) for entry in entries],
        )
        before = memory.unpack(controller, [entry.memory for entry in entries], list(map(self._recall, entries)))
        decisions, after = controller.decide(inputs, before)
        for entry, learned in zip(entries, memory.pack(after)[1], strict=True):
            self.learned[entry.plant, entry.device] = version, learned
            self.learned.move_to_end((entry.plant, entry.device))
        while len(self.learned) > MAX_DEVICES:
            self.learned.popitem(last=False)
        return _by_row(decisions, controller.plant.actions)

    def _recall(self, entry: Stored) -> bytes:
        if entry.checkpoint is not None:
            return entry.checkpoint
        version, learned = self.learned.get((entry.plant, entry.device), (None, b""))
        return learned if version == entry.version else b""


def _by_row(decisions: Decisions, actions: Sequence[str]) -> list[Redone]:
    def named(table: Floats) -> list[dict[str, float]]:
        return [dict(zip(actions, row, strict=True)) for row in table.tolist()]

    columns = (
        named(decisions.action),
        [None if math.isnan(each[actions[0]]) else each for each in named(decisions.proposed)],
        [SOURCES[code] for code in decisions.source.tolist()],
        decisions.reasons.lists(),
        [None if math.isnan(score) else score for score in decisions.anomaly.tolist()],
    )
    return [Redone(*cells, decisions, row) for row, cells in enumerate(zip(*columns, strict=True))]
