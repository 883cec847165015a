"""This service as one of several: the parts that tie it to the others."""

import asyncio
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

import msgspec

from bumpless.app.journal.event import Event
from bumpless.app.replicas.bundles import Bundles
from bumpless.app.replicas.census import take_census
from bumpless.app.replicas.connection import Connection
from bumpless.app.replicas.desk import SharedDesk
from bumpless.app.replicas.heartbeat import BEAT_S, Heartbeat, Status
from bumpless.app.replicas.patience import patiently
from bumpless.app.replicas.standby import WATCH_S, Standby
from bumpless.app.rollout.evidence import Evidence
from bumpless.app.rollout.stages import Stage
from bumpless.errors import BumplessError, UnavailableError, listed

if TYPE_CHECKING:
    from bumpless.app.service import Service

EVIDENCE_KEPT_S = 10


class Replica:
    def __init__(self, service: "Service", url: str) -> None:
        if not service.settings.database.startswith("postgres"):
            raise BumplessError("BUMPLESS_MEMORY_URL needs BUMPLESS_DATABASE_URL: replicas share one Postgres database")
        self._service, self._url = service, url
        self.connection = Connection(url, service.settings.database)
        self._standby = Standby(service.database, self.connection)
        self._bundles = Bundles(self.connection, service.journal, service.store)
        self.heartbeat = Heartbeat(self.connection, service.journal, service.recorder.writer, self._status)
        parts = service.devices, service.modes, service.rollouts, service.recorder, service.tally
        self.desk = SharedDesk(self.connection, self._standby, *parts)
        self._events_in_force = 0
        service.devices.counted = 0.0
        service.database.replica = self

    async def join(self) -> None:
        """Before the service makes any event of its own. Valkey being down stops no start."""
        service = self._service
        await service.problems.attempt("shared memory", self.heartbeat.beat)
        if not (service.settings.admin_key or service.keys.by_name):
            raise BumplessError("replicas need BUMPLESS_ADMIN_KEY at their first start, or each would make other keys")
        service.every(BEAT_S, "shared memory", self.heartbeat.beat)
        service.every(BEAT_S, "shared bundles", self._bundles.fetch)

    async def begin(self) -> None:
        service = self._service
        with suppress(BumplessError, TimeoutError):
            await patiently(self._standby.watch())
        service.journal.spread = self._spread
        service.every(WATCH_S, "shared database", self._standby.watch)
        service.every(1.0, "fleet status", partial(take_census, self.connection, service.devices))
        service.every(1.0, "plant files of replicas", self._compare_plant_files)

    @property
    def valkey(self) -> tuple[str, str] | None:
        """The URL and the prefix, for another process, while it is worth trying."""
        return (self._url, self.connection.prefix) if self.connection.up else None

    @property
    def judges(self) -> bool:
        return self.heartbeat.judges

    def others_shipped_until(self) -> float:
        return min((other.shipped_until for other in self.heartbeat.others), default=time.time())

    async def show_evidence(self, shown: Mapping[Stage, Evidence]) -> None:
        content = msgspec.json.encode({_name(stage): each.model_dump_json() for stage, each in shown.items()})
        await self.connection.ask(self.connection.client.set(self._evidence_key, content, ex=EVIDENCE_KEPT_S))

    async def shown_evidence(self, stages: Collection[Stage]) -> dict[Stage, Evidence]:
        """What the replica that judges has shown."""
        if not (stages and self.connection.up):
            return {}
        shown = msgspec.json.decode(await self.connection.ask(self.connection.client.get(self._evidence_key)) or b"{}")
        return {stage: Evidence.model_validate_json(shown[_name(stage)]) for stage in stages if _name(stage) in shown}

    @property
    def _evidence_key(self) -> str:
        return f"{self.connection.prefix}evidence"

    def _status(self) -> Status:
        service = self._service
        if not self._bundles.lacking:
            self._events_in_force = self.heartbeat.taken
        hashes = {name: served.hash for name, served in service.catalog.served.items()}
        return Status(self._events_in_force, service.database.shipped_until, hashes)

    async def _spread(self, event: Event) -> bool:
        """Returns when the others have the event in force, or have had their time. False if it could not be sent."""
        if self.connection.up:
            with suppress(UnavailableError):
                if event.kind == "version":
                    await self._bundles.offer(event.state["hash"])
                await self.heartbeat.beat()
                with suppress(TimeoutError):
                    await patiently(self._until_taken(self.heartbeat.taken))
                return True
        return await self._standby.spread_events()

    async def _until_taken(self, count: int) -> None:
        while any(other.events_taken < count for other in self.heartbeat.others):
            await asyncio.sleep(BEAT_S / 5)

    async def _compare_plant_files(self) -> None:
        own = self._status().plant_hashes.items()
        others = [other.plant_hashes.items() for other in self.heartbeat.others if other.plant_hashes]
        if differing := sorted({name for theirs in others for name, _ in own ^ theirs}):
            raise BumplessError(f"another replica has other limits for: {listed(differing)}")


def _name(stage: Stage) -> str:
    return f"{stage.plant_hash} {stage.rollout.candidate} {stage.rollout.since}"
