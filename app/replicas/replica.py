"""This service as one of several: the parts that tie it to the others, and what it hands them besides its status."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec

from bumpless.app.act.batcher import Batcher
from bumpless.app.act.devices import Devices, Recovery
from bumpless.app.decisions.link import DatabaseLink
from bumpless.app.decisions.recorder import Recorder
from bumpless.app.decisions.rerun import SharedShadowMemory
from bumpless.app.journal.journal import Event, Journal
from bumpless.app.plants.catalog import Catalog
from bumpless.app.problems import Problems
from bumpless.app.replicas import shadows
from bumpless.app.replicas.connection import ValkeyConnection
from bumpless.app.replicas.memory import SharedBatcher, SharedMemory
from bumpless.app.replicas.peers import BEAT_S, DATABASE_BEAT_S, PeerProgress, Peers
from bumpless.app.rollout.evidence import Evidence
from bumpless.app.rollout.rollouts import Rollouts
from bumpless.app.rollout.stages import Stage
from bumpless.app.settings import Settings
from bumpless.app.store import Store
from bumpless.bundle.archive import sha256
from bumpless.errors import BumplessError, UnavailableError, listed

EVIDENCE_KEPT_S, BUNDLE_KEPT_S = 10, 600
PART_BYTES = 1 << 20  # of a bundle: Valkey serves nobody else while it copies one
LATEST_EVENTS = 16  # in a status

Every = Callable[[float, str, Callable[[], Awaitable[object]]], None]  # repeats work in the background


class Replica:
    def __init__(
        self,
        settings: Settings,
        journal: Journal,
        store: Store,
        recorder: Recorder,
        database: DatabaseLink,
        catalog: Catalog,
        rollouts: Rollouts,
        devices: Devices,
        recovery: Recovery,
    ) -> None:
        if not (settings.memory_url and settings.database.startswith("postgres")):
            raise BumplessError("BUMPLESS_MEMORY_URL needs BUMPLESS_DATABASE_URL: replicas share one Postgres database")
        self._url, self._journal, self._database = settings.memory_url, journal, database
        self._catalog, self._rollouts = catalog, rollouts
        self.connection = ValkeyConnection(settings.memory_url, settings.database, recorder.writer)
        self.peers = Peers(self.connection, database, journal, recorder, self._progress)
        self.memory = SharedMemory(self.connection, self.peers, devices, recovery)
        self._bundles = Bundles(self.connection, journal, store)
        self._events_in_force: list[int] = []
        self._own_events: set[int] = set()
        self._problems: Mapping[str, str] = {}
        self._has_addresses, self.told_until = bool(settings.notify_urls), 0.0
        devices.counted, database.replica = 0.0, self

    def batcher(self, *parts: Any) -> Batcher:
        """From a `Batcher`'s own parts."""
        return SharedBatcher(self.connection, self.peers, self.memory, *parts)

    async def join(self, problems: Problems, every: Every) -> None:
        """Before the service makes any event of its own. Valkey being down stops no start."""
        self._problems = problems.current
        await problems.attempt("shared memory", self.peers.beat)
        every(BEAT_S, "shared memory", self.peers.beat)
        every(BEAT_S, "restoring shared memory", self.memory.restore)
        every(BEAT_S, "shared bundles", self._bundles.fetch)
        every(DATABASE_BEAT_S, "shared database", self.peers.beat_in_database)
        every(BEAT_S, "shared events", self.peers.pull_events)
        every(BEAT_S, "requests of replicas", self.peers.grant_requests)

    def begin(self, every: Every) -> None:
        self._journal.spread = self._spread
        every(1.0, "fleet status", self.memory.take_census)
        every(1.0, "plant files of replicas", self._compare_plant_files)

    @property
    def shadow_memory(self) -> SharedShadowMemory | None:
        """For another process, while Valkey is worth trying."""
        return partial(shadows.shared, self._url, self.connection.prefix) if self.connection.up else None

    @property
    def judges(self) -> bool:
        return self.peers.judges

    def others_shipped_until(self) -> float:
        return min((other.shipped_until for other in self.peers.others), default=self._journal.clock.now())

    @property
    def notifies(self) -> bool:
        """Unlike the judge, the sender is chosen without Valkey, whose being down is news."""
        return self.peers.is_first_of(lambda other: other.told_until is not None)

    def others_told_until(self) -> float:
        return max((other.told_until or 0.0 for other in self.peers.others), default=0.0)

    def others_problems(self) -> dict[str, str]:
        return {topic: text for other in self.peers.others for topic, text in other.problems.items()}

    def was_changed_elsewhere(self, plant: str, since: float, until: float) -> bool:
        """Whether another replica changed its mode or its rollout between these times."""
        changes = (event for event in self._journal.history(plant) if event.kind in ("mode", "rollout"))
        return any(since <= event.time <= until and event.id not in self._own_events for event in changes)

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

    def _progress(self) -> PeerProgress:
        if not (self._bundles.lacking or self._rollouts.loading):
            self._events_in_force = [event.id for event in self._journal.events[-LATEST_EVENTS:]]
        told_until, problems = self.told_until if self._has_addresses else None, dict(self._problems)
        return PeerProgress(
            self._events_in_force, self._database.shipped_until, self._plant_hashes(), problems, told_until
        )

    def _plant_hashes(self) -> dict[str, str]:
        return {name: served.hash for name, served in self._catalog.served.items()}

    async def _spread(self, event: Event) -> bool:
        self._own_events.add(event.id)
        if event.kind == "version" and self.connection.up:
            with suppress(UnavailableError):
                await self._bundles.offer(event.state["hash"])
        return await self.peers.spread(event)

    async def _compare_plant_files(self) -> None:
        own = self._plant_hashes().items()
        others = [other.plant_hashes.items() for other in self.peers.others if other.plant_hashes]
        if differing := sorted({name for theirs in others for name, _ in own ^ theirs}):
            raise BumplessError(f"another replica has other limits for: {listed(differing)}")


def _name(stage: Stage) -> str:
    return f"{stage.plant_hash} {stage.rollout.candidate} {stage.rollout.since}"


class Bundles:
    """Carries an uploaded bundle to the other replicas at once, and whether or not the database is up."""

    def __init__(self, connection: ValkeyConnection, journal: Journal, store: Store) -> None:
        self._connection, self._store = connection, store
        self.lacking: set[str] = set()
        journal.follow("version", self._notice)

    async def offer(self, digest: str) -> None:
        content, connection = await asyncio.to_thread(self._store.read, digest), self._connection
        starts = range(0, len(content), PART_BYTES)
        for number, start in enumerate(starts):
            part = content[start : start + PART_BYTES]
            await connection.ask(connection.client.set(f"{self._key(digest)}:{number}", part, ex=BUNDLE_KEPT_S))
        await connection.ask(connection.client.set(self._key(digest), len(starts), ex=BUNDLE_KEPT_S))

    async def fetch(self) -> None:
        """One that is no longer on offer comes through the database."""
        connection = self._connection
        for digest in list(self.lacking):
            if connection.up and not self._store.has(digest):
                count = int(await connection.ask(connection.client.get(self._key(digest))) or 0)
                keys = (f"{self._key(digest)}:{number}" for number in range(count))
                if parts := [await connection.ask(connection.client.get(key)) or b"" for key in keys]:
                    await asyncio.to_thread(self._keep, digest, parts)
            if self._store.has(digest):
                self.lacking.discard(digest)

    def _keep(self, digest: str, parts: list[bytes]) -> None:
        if sha256(content := b"".join(parts)) == digest:
            self._store.write(digest, content)

    def _key(self, digest: str) -> str:
        return f"{self._connection.prefix}bundle:{digest}"

    def _notice(self, event: Event) -> None:
        if not self._store.has(event.state["hash"]):
            self.lacking.add(event.state["hash"])
