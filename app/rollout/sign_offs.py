"""Reviewers' approvals. Each is for one bundle under one content of its plant's file."""

from collections import defaultdict
from typing import NamedTuple

from bumpless.app.journal.event import Event
from bumpless.app.journal.journal import Journal
from bumpless.app.plants.catalog import ServedPlant
from bumpless.app.rollout.versions import Version


class SignOff(NamedTuple):
    time: float
    who: str
    note: str
    bundle_hash: str
    plant_hash: str

    def covers(self, served: ServedPlant, version: Version) -> bool:
        return (self.bundle_hash, self.plant_hash) == (version.hash, served.hash)


class SignOffs:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._by_version: defaultdict[str, dict[int, SignOff]] = defaultdict(dict)
        journal.follow("sign_off", self._apply)

    def of(self, version: Version) -> list[SignOff]:
        """Newest first."""
        return sorted(self._by_version[version.name].values(), reverse=True)

    def cover(self, served: ServedPlant, version: Version) -> bool:
        return any(each.covers(served, version) for each in self.of(version))

    async def add(self, served: ServedPlant, version: Version, who: str, note: str) -> bool:
        hashes = {"bundle_hash": version.hash, "plant_hash": served.hash}
        return await self._journal.record("sign_off", served.name, version.name, "sign_off", who, note, hashes)

    def _apply(self, event: Event) -> None:
        self._by_version[event.subject][event.id] = SignOff(event.time, event.who, event.why or "", **event.state)
