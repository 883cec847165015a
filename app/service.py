"""The running service: its parts, and the work that it does in the background."""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING

from filelock import FileLock, Timeout

from bumpless.app.access.keys import Keys
from bumpless.app.act.admission import Admission
from bumpless.app.act.batcher import Batcher
from bumpless.app.act.devices import Devices, Recovery
from bumpless.app.act.endpoint import ActEndpoint
from bumpless.app.act.tally import Tally
from bumpless.app.alarms.tracking import Acknowledgements
from bumpless.app.decisions.link import DatabaseLink
from bumpless.app.decisions.recorder import Recorder
from bumpless.app.disk import DISK_ERRORS
from bumpless.app.drift.watch import DriftWatch
from bumpless.app.excite.excitations import Excitations
from bumpless.app.excite.watch import ExcitationWatch
from bumpless.app.journal.journal import Journal, Restores
from bumpless.app.notify.notifier import Notifier
from bumpless.app.notify.watch import Troubles, Watch
from bumpless.app.plants.catalog import Catalog
from bumpless.app.plants.modes import Modes
from bumpless.app.problems import TICK_S, Problems, Stalls
from bumpless.app.rollout.autopilot import Autopilot
from bumpless.app.rollout.rollouts import Rollouts
from bumpless.app.rollout.versions import Versions
from bumpless.app.settings import Settings
from bumpless.app.store import Store
from bumpless.app.workers.worker import Worker
from bumpless.errors import BumplessError, ConflictError, UnavailableError
from bumpless.ownership import renew_secret

if TYPE_CHECKING:
    from bumpless.app.replicas.replica import Replica

FIRST_CONTACT_S = 10.0
LAST_SHIPMENT_S = 5.0
BALLAST_BYTES = 1 << 20


class Service:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.problems, self.tally, self.store = Problems(), Tally(), Store(settings.data / "files")
        self.analyst = Worker("analysis", idle_s=30, memory_limit=4 << 30)
        self.journal = Journal(settings.data / "journal.db", self.store, self.problems)
        self.keys, self.modes = Keys(self.journal), Modes(self.journal)
        self.acknowledgements, self.restores = Acknowledgements(self.journal), Restores(self.journal, self.problems)
        self.catalog = Catalog(settings.policies, self.journal, self.modes, self.store, self.problems)
        self.versions = Versions(self.journal, self.store, self.catalog, self.analyst, self.problems)
        self.rollouts = Rollouts(self.journal, self.catalog, self.modes, self.versions, self.problems)
        self.recorder = Recorder(settings.spool, self.journal.clock, self.problems, of_replica=settings.is_replica)
        self.database = DatabaseLink(
            settings, self.recorder, self.journal, self.store, self.problems, lambda: self.versions.hashes
        )
        self.devices = Devices(settings.max_devices)
        self.recovery = Recovery(self.devices, settings, self.recorder, self.database, self.restores)
        self.excitations = Excitations(self.journal, self.catalog, self.devices.latest)
        self.excitation_watch = ExcitationWatch(self.excitations, self.devices.latest, self.database, self.store)
        self.replica = self._replica() if settings.is_replica else None
        parts = (
            self.devices,
            self.recovery,
            self.modes,
            self.acknowledgements,
            self.rollouts,
            self.excitations,
            self.recorder,
            self.tally,
        )
        self.batcher = self.replica.batcher(*parts) if self.replica else Batcher(*parts)
        self.endpoint = ActEndpoint(self.keys, self.catalog, settings.caller_clock)
        self.admission = Admission(self.tally, self.database)
        self.autopilot = Autopilot(
            self.catalog,
            self.modes,
            self.versions,
            self.rollouts,
            self.recorder,
            self.database,
            self.replica,
            settings.data,
        )
        self.drift = DriftWatch(self.catalog, self.versions, self.rollouts, self.database, self.store, self.problems)
        self.notifier = self._notifier() if settings.notify_urls else None
        self.stalls, self.secret = Stalls(), renew_secret(settings.data)
        self._chores: list[asyncio.Task[None]] = []
        self._started = False

    def every(self, seconds: float, topic: str, work: Callable[[], Awaitable[object]]) -> None:
        """Repeats work in the background for as long as the service runs."""
        self._chores.append(asyncio.create_task(self.problems.repeat(topic, work, seconds)))

    async def start(self) -> None:
        settings = self.settings
        self.every(TICK_S, "stalls", self.stalls.tick)
        await asyncio.gather(self._connect(), self.versions.warm_up(), self.recovery.load())
        await self.journal.check_complete()
        await self.problems.attempt("device recovery", self.recovery.check_log)
        if self.replica:
            await self.replica.join(self.problems, self.every)
            if not (settings.admin_key or self.keys.by_name):
                raise BumplessError("replicas need BUMPLESS_ADMIN_KEY at their first start, or their keys would differ")
        await self.catalog.load(self.rollouts.prepare)
        await self.keys.provide_first(settings.admin_key, settings.data)
        for served in self.catalog.served.values():
            await self.versions.register_found(served)
            await self.rollouts.prepare(served)
        self.analyst.close()  # its memory is not needed until the next audit or upload

        if self.replica:
            self.replica.begin(self.every)
        self._started = True
        self._chores.append(asyncio.create_task(self.database.keep_shipping()))
        self.every(5.0, "database lock", self.database.claim)
        self.every(0.1, "spool", self.recorder.recover)
        self.every(1.0, "device memory", self.database.remember_devices)
        self.every(0.2, "device recovery", self.recovery.check_log)
        self.every(0.5, "spool space", self.database.trim_spool)
        self.every(0.5, "disk", self.database.watch_disk)
        self.every(0.5, "journal", self.journal.save)
        self.every(1.0, "restores", self.restores.show)
        self.every(0.2, "plant files", self._follow_plant_files)
        self.every(0.5, "expectations", self._review_versions)
        self.every(0.5, "rollout evidence", self.autopilot.look)
        self.every(0.5, "excitation", self.excitations.record_ends)
        self.every(1.0, "excitation's progress", self.excitation_watch.look)
        self.every(1.0, "drift", self.drift.look)
        if self.notifier:
            self.every(min(1.0, settings.notify_every_s), "watching for news", self.notifier.look)
        if settings.retention_days:
            self.every(min(600.0, settings.retention_days * 86_400), "retention", self.database.expire)

    async def stop(self) -> None:
        """What cannot be shipped in time stays in the spool for the next start."""
        for chore in self._chores:
            chore.cancel()
        with suppress(TimeoutError):
            async with asyncio.timeout(LAST_SHIPMENT_S):
                await asyncio.gather(*self._chores, return_exceptions=True)
                if self._started:
                    await self.problems.attempt("spool", self.recorder.recover)
                    await self.problems.attempt("journal", self.journal.save)
                    await asyncio.gather(
                        self.problems.attempt("database", self.database.ship),
                        self.problems.attempt("device memory", self.recovery.close),
                    )
        if self.notifier:
            self.notifier.close()
        self.database.close()
        self.analyst.close()

    async def _connect(self) -> None:
        """A database that is down, hung or slow to migrate does not hold up control. One that is in use does."""
        connecting = asyncio.create_task(self.database.connect())
        self._chores.append(connecting)
        connecting.add_done_callback(lambda task: task.cancelled() or task.exception())  # shipping reports it
        with suppress(UnavailableError, TimeoutError):
            async with asyncio.timeout(FIRST_CONTACT_S):
                await asyncio.shield(connecting)

    async def _follow_plant_files(self) -> None:
        for served in await self.catalog.refresh(self.rollouts.prepare):
            await self.versions.register_found(served)

    async def _review_versions(self) -> None:
        for served in list(self.catalog.served.values()):
            await self.rollouts.review(served)

    def _notifier(self) -> Notifier:
        def plant_problems() -> Troubles:
            found = {name: self.rollouts.problems(served) for name, served in self.catalog.served.items()}
            return {(name, "a version in use"): text for name, own in found.items() if (text := "; ".join(own))}

        watch = Watch(self.catalog, self.devices, self.acknowledgements, self.journal, self.settings.notify_every_s)
        return Notifier(self.settings, watch, self.problems, plant_problems, self.replica)

    def _replica(self) -> "Replica":
        from bumpless.app.replicas.replica import Replica  # a service by itself has no use for Valkey's client

        storage = self.journal, self.store, self.recorder, self.database
        return Replica(self.settings, *storage, self.catalog, self.rollouts, self.devices, self.recovery)


@asynccontextmanager
async def running(settings: Settings) -> AsyncIterator[Service]:
    if settings.restoring.exists():
        raise ConflictError(
            f"a restore into {settings.data} is under way; if it broke off, empty that and restore again"
        )
    settings.data.mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        lock = FileLock(settings.data / "service.lock").acquire(timeout=1)
    except Timeout:
        raise ConflictError(f"another Bumpless service is using the data folder {settings.data}") from None
    with lock:
        # Room set aside, since SQLite needs some even to open a file, and the disk may be full at the next start.
        ballast = settings.data / "ballast"
        ballast.unlink(missing_ok=True)
        try:
            service = Service(settings)
        except DISK_ERRORS as error:
            remedy = "See that its disk has room, and that this user may write to it"
            raise BumplessError(f"the data folder {settings.data} cannot be opened: {error}. {remedy}") from None
        try:
            await service.start()
            with suppress(OSError):
                ballast.write_bytes(os.urandom(BALLAST_BYTES))
            yield service
        finally:
            await service.stop()
