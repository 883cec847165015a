"""Keeps the database in step with the data folder. Control does not depend on this."""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Protocol

from bumpless.app.decisions import device_file
from bumpless.app.decisions.recorder import Recorder
from bumpless.app.decisions.rerun import SharedShadowMemory, StoredControllers, shadow_spool
from bumpless.app.decisions.room import DiskForecast, ResendWindow
from bumpless.app.journal.journal import Journal
from bumpless.app.problems import Problems
from bumpless.app.settings import Settings
from bumpless.app.store import Store
from bumpless.app.workers.worker import Arguments, Result, Worker, WorkerModule
from bumpless.errors import BumplessError, UnavailableError

if TYPE_CHECKING:
    from bumpless.app.database import claim, connection, migration
    from bumpless.app.decisions import retention, shipper
    from bumpless.app.journal import mirror
else:
    claim = WorkerModule("bumpless.app.database.claim")
    connection = WorkerModule("bumpless.app.database.connection")
    migration = WorkerModule("bumpless.app.database.migration")
    retention = WorkerModule("bumpless.app.decisions.retention")
    shipper = WorkerModule("bumpless.app.decisions.shipper")
    mirror = WorkerModule("bumpless.app.journal.mirror")

CALL_TIMEOUT_S = 18.0  # and the time that connecting may take
SLOWEST_BYTES_PER_S = 25_000  # a call that sends or fetches much may take that much longer
MIGRATION_TIMEOUT_S = 3600.0
SHADOW_TIMEOUT_S = 10.0
DEVICE_FILE_TIMEOUT_S = 300.0  # each try that is cut short leaves the next one more to do
LONGEST_REST_S = 15.0
SHORT_WAIT_S, LONG_WAIT_S = 1.0, 15.0  # how long a reader of the log waits for the latest decisions
GATHERING_S, MOST_GATHERINGS, RETRY_S = 0.1, 3, 0.4
WORTH_SHIPPING, BEHIND = 1_000, 5_000  # decisions. A shipment costs as much as 400 of them do.
CHECK_EVERY_S = 1.0
SMALL_SHIPMENT_BYTES, LARGE_SHIPMENT_BYTES = 256 << 10, 2 << 20
MOST_LEAD, LONGEST_PACING_S = 50_000, 0.5

log = logging.getLogger("bumpless")


class OtherReplicas(Protocol):
    @property
    def shadow_memory(self) -> SharedShadowMemory | None: ...

    def others_shipped_until(self) -> float: ...


class DatabaseLink:
    """One process writes and holds the lock. Queries and shadows each have another, so neither can block the log."""

    def __init__(
        self,
        settings: Settings,
        recorder: Recorder,
        journal: Journal,
        store: Store,
        problems: Problems,
        bundle_hashes: Callable[[], Mapping[str, str]],
    ) -> None:
        self._settings, self._recorder, self._journal = settings, recorder, journal
        self._store, self._problems, self._bundle_hashes = store, problems, bundle_hashes
        self._writer, self._reader, self._shadower = Worker("shipping"), Worker("query"), Worker("shadow")
        self._connecting, self._shipping = asyncio.Lock(), asyncio.Lock()
        self._timeout_s = CALL_TIMEOUT_S
        self._in_step, self._checked_at = False, -math.inf

        self._mirrored: set[int] = set()  # events that the database has
        self._shipped = self._remembered = self._awaited = 0  # spool positions
        self._last_writer: str | None = None  # of the batch shipped last
        self._last_seqs: dict[str, int] = {}  # shipped, by writer
        self._shipment_bytes = SMALL_SHIPMENT_BYTES
        # Shadows are worked out once and kept until shipped: a second time would advance their memory.
        self._shadowed, self._shadows, self._shadowed_at = 0, b"", -math.inf
        self._ceiling = MOST_LEAD
        self._resend_window = ResendWindow(settings)

        self.is_connected = False  # whether there has been contact since the start
        self.disk = DiskForecast(settings)
        self.shipped_until = 0.0  # all that was answered before this time is in the database
        self.replica: OtherReplicas | None = None

    @property
    def backlog(self) -> int:
        """Decisions of this run that are not in the database yet."""
        return self._recorder.seq - self._last_seqs.get(self._recorder.writer, 0)

    @property
    def failure(self) -> str | None:
        """Why shipping fails, if it does."""
        return self._problems.current.get("database")

    def close(self) -> None:
        for worker in (self._writer, self._reader, self._shadower):
            worker.close()

    # Reading

    async def read(self, query: Callable[[str, *Arguments], Result], *args: *Arguments) -> Result:
        """Runs `query(database URL, *args)` in the process that reads."""
        return await self._reader.within(self._timeout_s).run(query, self._settings.database, *args)

    async def wait_for_shipping(self) -> None:
        """Waits for the latest decisions to arrive, so that a caller finds what it has just been answered.

        A shipper that is only slow is waited for. One that fails, or has an outage to make up for, is not.
        """
        upto = self._awaited = self._recorder.position
        asked = self._journal.clock.now()
        others = self.replica.others_shipped_until if self.replica else lambda: asked
        await _until(lambda: self._shipped >= upto and others() >= asked, SHORT_WAIT_S)
        await _until(lambda: self._shipped >= upto or bool(self.failure) or self.backlog > MOST_LEAD, LONG_WAIT_S)

    async def own_shipped(self, longest_s: float = SHORT_WAIT_S) -> bool:
        """Gives this process's decisions a moment to arrive, and says whether they have."""
        upto = self._awaited = self._recorder.position
        return await _until(lambda: self._shipped >= upto, longest_s)

    async def blocked_by(self) -> str | None:
        """Makes sure that the database still has what it was sent. Says what holds up the rest, if anything does."""
        self._checked_at, before = -math.inf, (self._shipped, self.shipped_until)
        asked = self._journal.clock.now()
        await _until(lambda: self.shipped_until >= asked or bool(self.failure), LONG_WAIT_S)
        await self.wait_for_shipping()
        stuck = (self._shipped, self.shipped_until) == before
        return self.failure or (f"nothing has reached the database for {LONG_WAIT_S:g} s" if stuck else None)

    # Connecting

    async def claim(self) -> None:
        """Checks that the lock is still held. While the database fails, connecting sees to that."""
        if self._in_step:
            await self.write(claim.claim, self._settings.is_replica)

    async def connect(self) -> None:
        """Claims and migrates the database, and finds out what it has.

        This is done again after any failure, since what comes back may be a backup, or a standby that was behind.
        """
        async with self._connecting:
            if self._in_step:
                return
            self._timeout_s = CALL_TIMEOUT_S + await self.write(connection.longest_connect_s)
            await self.write(claim.claim, self._settings.is_replica)
            if not await self.write(migration.is_current):
                await self.write(migration.migrate, extra_s=MIGRATION_TIMEOUT_S)
                self._writer.renew()  # or Alembic would stay in memory
                await self.write(claim.claim, self._settings.is_replica)
            events = await self.pull()
            has_decisions = await self.write(shipper.has_reached, self._last_writer, self._shipped)
            if not (has_decisions and events >= self._mirrored):
                log.warning("the database has lost what it had confirmed; all that the data folder holds is sent again")
            if not (has_decisions and self._last_writer):
                self._shipped, self._last_writer, self._last_seqs = await self.write(
                    shipper.resume, self._settings.spool, self._recorder.position
                )
                self._resend_window.begin(self._shipped)
            self._mirrored, self._in_step, self.is_connected = events, True, True

    async def _check(self) -> None:
        """A database can also go back with no error to show it, while nothing is sent."""
        if time.monotonic() - self._checked_at >= CHECK_EVERY_S:
            self._checked_at = time.monotonic()
            has_events = await self.write(mirror.has_as_many, len(self._mirrored), max(self._mirrored, default=0))
            if not (has_events and await self.write(shipper.has_reached, self._last_writer, self._shipped)):
                self._in_step = False

    async def write(self, change: Callable[[str, *Arguments], Result], *args: *Arguments, extra_s: float = 0) -> Result:
        """Runs `change(database URL, *args)` in the process that ships."""
        try:
            return await self._writer.within(self._timeout_s + extra_s).run(change, self._settings.database, *args)
        except BumplessError:
            self._in_step, self._shipment_bytes = False, SMALL_SHIPMENT_BYTES
            raise

    # Events

    async def mirror(self) -> None:
        """Sends the events that the database lacks, and the files that they name."""
        await self.connect()
        if len(self._mirrored) < len(self._journal.events):
            events = [event for event in self._journal.events if event.id not in self._mirrored]
            unsaved = dict(self._journal.unsaved_files)
            for digest, size in await self.write(mirror.files_to_push, self._store, events, unsaved):
                sending_s = size / SLOWEST_BYTES_PER_S
                await self.write(mirror.push_file, self._store, digest, unsaved, sending_s, extra_s=sending_s)
            await self.write(mirror.push_events, events)
            self._mirrored.update(event.id for event in events)

    async def pull(self) -> set[int]:
        """Takes in the database's events and files, and returns the events' ids."""
        events, missing_files = await self.write(mirror.pull, self._store)
        for digest, size in missing_files:
            fetching_s = size / SLOWEST_BYTES_PER_S
            await self.write(mirror.pull_file, self._store, digest, fetching_s, extra_s=fetching_s)
        self._journal.merge(events)
        return {event.id for event in events}

    # Decisions

    async def keep_shipping(self) -> None:
        while True:
            if await self._problems.attempt("database", self.ship):
                await self._gather()
            else:
                await asyncio.sleep(RETRY_S)

    async def _gather(self) -> None:
        """Lets decisions gather into one shipment: longer while they are few, and no reader or replica may wait."""
        for _ in range(MOST_GATHERINGS):
            await asyncio.sleep(GATHERING_S if self.backlog < BEHIND else 0)
            if self.backlog >= WORTH_SHIPPING or self._awaited > self._shipped or self.replica:
                return

    async def ship(self) -> None:
        """Sends all that is on disk now."""
        upto, began = self._recorder.position, self._journal.clock.now()
        async with self._shipping:
            await self.connect()
            await self._check()
            await self.mirror()
            while self._shipped < upto:
                await self._ship_some(upto)
                await self.mirror()  # a stop does not wait behind a backlog
            self.shipped_until = began

    async def _ship_some(self, upto: int) -> None:
        after, writer = self._shipped, self._last_writer
        if after < self._shadowed:
            upto = min(upto, self._shadowed)
        wanted = self._settings.spool, after, upto, self._shipment_bytes
        reached, size, has_shadows = await self._writer.within(self._timeout_s).run(shipper.load, *wanted)
        if has_shadows and reached > self._shadowed:
            self._shadowed, self._shadows = reached, await self._run_shadows(after, reached)

        sending_s = size / SLOWEST_BYTES_PER_S
        shipped = await self.write(
            shipper.ship, wanted, writer, self._recorder.writer, self._shadows, sending_s, extra_s=sending_s
        )
        if shipped is None or self._shipped != after:  # the database has gone back
            self._in_step = False
            return
        self._shipped, self._last_writer, last_seqs = shipped
        self._last_seqs |= last_seqs
        if self._shipped >= self._shadowed:
            self._shadows = b""
        self._resend_window.add(self._shipped, size)
        self._shipment_bytes = min(2 * self._shipment_bytes, LARGE_SHIPMENT_BYTES)

    async def _run_shadows(self, after: int, upto: int) -> bytes:
        self._shadowed_at = time.monotonic()
        shared = self.replica.shadow_memory if self.replica else None
        controllers = StoredControllers(self._store, self._bundle_hashes())
        try:
            return await self._shadower.within(SHADOW_TIMEOUT_S).run(
                shadow_spool, self._settings.spool, after, upto, controllers, shared
            )
        except (BumplessError, RuntimeError) as error:
            log.warning("a shadow was skipped: %s", error)
            return b""  # a candidate that hangs or crashes on some state must not block the log

    def end_shadows(self) -> None:
        """With no version in shadow, their process goes as soon as the last decisions that need it are shipped."""
        if time.monotonic() - self._shadowed_at > SHADOW_TIMEOUT_S:
            self._shadower.renew()

    async def keep_pace(self) -> None:
        """Batches can come faster than the database takes them, and would in the end fill the spool.

        So they wait a moment once the backlog has grown. If that does not help, it may grow as much again.
        """
        if self.backlog > self._ceiling:
            await _until(lambda: self.backlog <= self._ceiling, LONGEST_PACING_S)
        if not self._ceiling - MOST_LEAD <= self.backlog <= self._ceiling:
            self._ceiling = self.backlog + MOST_LEAD

    # Housekeeping

    async def remember_devices(self) -> None:
        settings, upto, started = self._settings, self._recorder.position, time.monotonic()
        if self._remembered < upto:
            self._remembered = await self._writer.within(DEVICE_FILE_TIMEOUT_S).run(
                device_file.catch_up, settings.devices, settings.spool, upto, settings.max_devices
            )
            # The longer the wait, the more of a device's records are superseded and need not be written.
            await asyncio.sleep(min(20 * (time.monotonic() - started), LONGEST_REST_S))

    async def trim_spool(self) -> None:
        released = self._resend_window.release(self.disk.free_bytes if self._recorder.healthy else 0)
        if (done := min(released, self._shipped, self._remembered)) > self._recorder.first:
            with suppress(UnavailableError):  # a full disk needs the trimming most
                await self._writer.within(self._timeout_s).run(
                    shipper.note_shipped, self._settings.database, self._settings.spool, dict(self._last_seqs)
                )
            await self._recorder.trim(done)

    async def watch_disk(self) -> None:
        await self.disk.look(self._writer, blocked=bool(self.failure))

    async def expire(self) -> None:
        """It needs a connection, but not shipping that works: on a full disk it is the way out."""
        if days := self._settings.retention_days:
            await self.connect()
            while await self.write(retention.expire, days, self._recorder.writer):
                pass


async def _until(done: Callable[[], bool], longest_s: float) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(longest_s):
            while not done():
                await asyncio.sleep(0.01)
    return done()
