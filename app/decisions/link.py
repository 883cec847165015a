"""Keeps the database in step with the data folder. Control does not depend on this."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from bumpless.app.decisions import device_file
from bumpless.app.decisions.recorder import Recorder
from bumpless.app.journal.journal import Journal
from bumpless.app.rollout.versions import Versions
from bumpless.app.settings import Settings
from bumpless.app.store import Store
from bumpless.app.workers.worker import Arguments, Result, Worker, WorkerModule
from bumpless.errors import BumplessError

if TYPE_CHECKING:
    from bumpless.app.database import claim, migration
    from bumpless.app.decisions import retention, shadow, shipper
    from bumpless.app.journal import mirror
    from bumpless.app.replicas.replica import Replica
else:
    claim = WorkerModule("bumpless.app.database.claim")
    migration = WorkerModule("bumpless.app.database.migration")
    retention = WorkerModule("bumpless.app.decisions.retention")
    shadow = WorkerModule("bumpless.app.decisions.shadow")
    shipper = WorkerModule("bumpless.app.decisions.shipper")
    mirror = WorkerModule("bumpless.app.journal.mirror")

CALL_TIMEOUT_S = 20.0
MIGRATION_TIMEOUT_S = 3600.0
SHADOW_TIMEOUT_S = 10.0
GLANCE_S, PATIENCE_S = 1.0, 15.0  # how long a reader of the log waits for the latest decisions
DEVICE_FILE_TIMEOUT_S = 300.0  # each try that is cut short leaves the next one more to do
LONGEST_REST_S = 15.0
GATHERING_S, RETRY_S, WORTH_SHIPPING = 0.1, 0.4, 5_000
MOST_LEAD, LONGEST_PACING_S = 50_000, 0.5


class DatabaseLink:
    """One process writes and holds the lock. Queries and shadows each have another, so neither can dam the log."""

    def __init__(
        self, settings: Settings, recorder: Recorder, journal: Journal, versions: Versions, store: Store
    ) -> None:
        self._settings, self._recorder, self._journal = settings, recorder, journal
        self._versions, self._store = versions, store
        self._shipper, self._reader = Worker("shipping"), Worker("query")
        self._shadower = Worker("shadow")
        self._connecting, self._shipping = asyncio.Lock(), asyncio.Lock()
        self._mirrored: set[int] | None = None  # None until first contact
        self._shipped = self._remembered = 0  # spool positions
        self._shipped_seq = 0
        # Up to a position. They are kept until shipped, since working them out again would advance their memory.
        self._shadows: tuple[int, bytes] | None = None
        self._ceiling = MOST_LEAD
        self._failing = False
        self.shipped_until = 0.0  # all that was answered before this time is in the database
        self.replica: Replica | None = None

    @property
    def backlog(self) -> int:
        """Decisions of this run that are not in the database yet."""
        return self._recorder.seq - self._shipped_seq

    @property
    def is_connected(self) -> bool:
        """Whether there has been contact since the start."""
        return self._mirrored is not None

    async def read(self, query: Callable[[str, *Arguments], Result], *args: *Arguments) -> Result:
        """Runs `query(database URL, *args)` in the process that reads."""
        return await self._reader.within(CALL_TIMEOUT_S).run(query, self._settings.database, *args)

    async def write(self, change: Callable[[str, *Arguments], Result], *args: *Arguments) -> Result:
        """The same in the process that ships."""
        return await self._shipper.within(CALL_TIMEOUT_S).run(change, self._settings.database, *args)

    def close(self) -> None:
        for worker in (self._shipper, self._reader, self._shadower):
            worker.close()

    async def claim(self) -> None:
        await self.write(claim.claim, self._settings.is_replica)

    async def connect(self) -> None:
        """Claims and migrates the database and takes in its events, unless that has been done."""
        async with self._connecting:
            if self._mirrored is None:
                await self.claim()
                await self._shipper.within(MIGRATION_TIMEOUT_S).run(migration.migrate, self._settings.database)
                self._mirrored = await self.pull()

    async def rest_and_ship(self) -> None:
        """The rest lets decisions gather into one shipment. A shipper that is behind takes none."""
        if self._failing or self.backlog < WORTH_SHIPPING:
            await asyncio.sleep(RETRY_S if self._failing else GATHERING_S)
        await self.ship()

    async def ship(self) -> None:
        """Sends all that is on disk now."""
        upto, began = self._recorder.position, time.time()
        async with self._shipping:
            try:
                await self.mirror()
                while self._shipped < upto:
                    await self._ship_some(upto)
                self.shipped_until = began
            finally:
                self._failing = self.shipped_until != began

    async def mirror(self) -> None:
        """Sends the events that the database lacks."""
        await self.connect()
        assert self._mirrored is not None
        if len(self._mirrored) < len(self._journal.events):
            events = [event for event in self._journal.events if event.id not in self._mirrored]
            await self.write(mirror.push, self._store, events, dict(self._journal.unsaved_files))
            self._mirrored.update(event.id for event in events)

    async def pull(self) -> set[int]:
        """Takes in the database's events and files, and returns the events' ids."""
        events = await self.write(mirror.pull, self._store)
        self._journal.merge(events)
        return {event.id for event in events}

    async def freshen(self) -> None:
        """Waits for the latest decisions to arrive, so that a caller finds what it has just been answered.

        A shipper that is only slow is waited for. One that fails, or has an outage to make up for, is not.
        """
        upto, asked = self._recorder.position, time.time()
        others = self.replica.others_shipped_until if self.replica else time.time
        await _until(lambda: self._shipped >= upto and others() >= asked, GLANCE_S)
        await _until(lambda: self._shipped >= upto or self._failing or self.backlog > MOST_LEAD, PATIENCE_S)

    async def own_shipped(self, longest_s: float = GLANCE_S) -> bool:
        """Gives this process's decisions a moment to arrive, and says whether they have."""
        upto = self._recorder.position
        await _until(lambda: self._shipped >= upto, longest_s)
        return self._shipped >= upto

    async def keep_pace(self) -> None:
        """Batches can come faster than the database takes them, and would in the end fill the spool.

        So they wait a moment once the backlog has grown. If that does not help, it may grow as much again.
        """
        if self.backlog > self._ceiling:
            await _until(lambda: self.backlog <= self._ceiling, LONGEST_PACING_S)
        if not self._ceiling - MOST_LEAD <= self.backlog <= self._ceiling:
            self._ceiling = self.backlog + MOST_LEAD

    async def remember_devices(self) -> None:
        settings, upto, started = self._settings, self._recorder.position, time.monotonic()
        if self._remembered < upto:
            self._remembered = await self._shipper.within(DEVICE_FILE_TIMEOUT_S).run(
                device_file.catch_up, settings.devices, settings.spool, upto, settings.max_devices
            )
            # The longer the wait, the more of a device's records are superseded and need not be written.
            await asyncio.sleep(min(20 * (time.monotonic() - started), LONGEST_REST_S))

    async def trim_spool(self) -> None:
        await self._recorder.trim(min(self._shipped, self._remembered))

    async def expire(self) -> None:
        days = self._settings.retention_days
        while days and self._mirrored is not None and await self.write(retention.expire, days):
            pass

    async def _ship_some(self, upto: int) -> None:
        spool, after = self._settings.spool, self._shipped
        upto, shadows = self._shadows or (upto, None)
        reached, last_seqs = await self.write(shipper.ship, spool, after, upto, shadows)
        if last_seqs is None:
            self._shadows = reached, await self._run_shadows(after, reached)
        else:
            self._shipped, self._shadows = reached, None
            self._shipped_seq = last_seqs.get(self._recorder.writer, self._shipped_seq)

    async def _run_shadows(self, after: int, upto: int) -> bytes:
        valkey = self.replica.valkey if self.replica else None
        try:
            return await self._shadower.within(SHADOW_TIMEOUT_S).run(
                shadow.shadow_spool, self._settings.spool, after, upto, self._store, self._versions.hashes, valkey
            )
        except (BumplessError, RuntimeError):
            return b""  # a candidate that hangs or crashes on some state must not dam the log


async def _until(done: Callable[[], bool], longest_s: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(longest_s):
            while not done():
                await asyncio.sleep(0.01)
