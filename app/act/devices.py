"""What the service remembers of each device, which is its latest record, and how it gets that back after a loss."""

import asyncio
import time
from collections import OrderedDict, defaultdict
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

from bumpless.app.decisions import device_file, ids
from bumpless.app.decisions.link import DatabaseLink
from bumpless.app.decisions.record import DeviceKey, Record
from bumpless.app.decisions.recorder import Recorder
from bumpless.app.disk import DISK_ERRORS, DiskThread
from bumpless.app.journal.journal import Restores
from bumpless.app.settings import Settings
from bumpless.app.workers.worker import WorkerModule
from bumpless.errors import BumplessError

if TYPE_CHECKING:
    from bumpless.app.decisions import recall, shipper
else:
    recall = WorkerModule("bumpless.app.decisions.recall")
    shipper = WorkerModule("bumpless.app.decisions.shipper")

REMEMBER_S = 7 * 86_400  # a device that only Valkey or the log knows of counts as new after so long
LOOK_UP_S, REST_AFTER_FAILURE_S = 2.0, 3.0
UNKNOWN = "f" * 32  # as `log_ahead`: the log may be ahead by any amount
COPIED = "this data folder has been copied, or given to another owner, and may be older than what was last answered"


class Devices:
    """Past the limit, the device longest unseen is forgotten. Its next answer then says `no_history`, unless the
    request's `applied` gives the rate limit something to count from."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self.latest: OrderedDict[DeviceKey, Record] = OrderedDict()
        self.outdated: set[DeviceKey] = set()  # these may have had a later answer, whose record is lost
        self.forgotten = 0
        self.counted: float | None = None  # in a replica, which hears late of most devices: when it last knew of all

    @property
    def as_of(self) -> float:
        """The time at which to judge whether a device is silent."""
        return time.time() if self.counted is None else self.counted

    def remember(self, records: Iterable[Record]) -> None:
        latest, outdated = self.latest, self.outdated
        for record in records:
            key = record.plant, record.device
            latest[key] = record
            latest.move_to_end(key)
            if outdated:
                outdated.discard(key)
            if len(latest) > self._limit:
                outdated.discard(latest.popitem(last=False)[0])
                self.forgotten += self.counted is None  # a replica loses only its copy

    def merge_remote(self, records: Iterable[Record]) -> None:
        """Takes in other replicas' records, where they are news and there is room."""
        horizon = ids.horizon()
        for record in records:
            known = self.latest.get(key := (record.plant, record.device))
            if ids.is_later(record.id, known.id, horizon) if known else len(self.latest) < self._limit:
                self.latest[key] = record.interned()
                self.outdated.discard(key)

    def by_plant(self) -> defaultdict[str, list[Record]]:
        """A large fleet takes a while to go through, so call this from another thread than the event loop's."""
        grouped = defaultdict(list)
        for record in list(dict.values(self.latest)):  # copied in one step, and quicker without the order
            grouped[record.plant].append(record)
        return grouped


class Recovery:
    """Fills device memory from the data folder, and from the log where that has decisions which the folder lacks."""

    def __init__(
        self, devices: Devices, settings: Settings, recorder: Recorder, database: DatabaseLink, restores: Restores
    ) -> None:
        self.restores = restores
        self._devices, self._settings, self._recorder, self._database = devices, settings, recorder, database
        self._disk = DiskThread("device file")
        self._notes = device_file.Notes()
        self._origin: int | None = None
        self._log_ahead, self._rest_until = "", 0.0
        self._is_checked = settings.is_replica  # replicas expect the log to be ahead

    async def load(self) -> None:
        settings, devices = self._settings, self._devices
        try:
            found = await self._disk.run(device_file.load, settings.devices, settings.spool, self._recorder.position)
        except DISK_ERRORS as error:
            raise BumplessError(
                f"{settings.devices} cannot be read: {error}. Make room on its disk, or repair that, and start again"
            ) from None
        devices.remember(found.records)
        devices.outdated = set(devices.latest if self._recorder.follows_loss else found.outdated)
        self._notes = notes = found.notes
        self._origin = self._read_origin()
        self._log_ahead = notes.log_ahead
        if notes.origin not in (None, self._origin):
            if settings.database.startswith("postgres"):
                self._log_ahead = UNKNOWN
            else:
                await self.restores.note(COPIED, "start", is_copy=True)

    async def check_log(self) -> None:
        """Once: whether anyone has gone on from where this data folder ends, as after a restore from a backup."""
        if self._is_checked or not self._database.is_connected:
            return
        own = self._notes.writers | {self._recorder.writer: ids.LAST_SEQ}
        newest = await self._database.write(shipper.newest_of_others, own, ids.horizon())
        if newest > self._notes.upgraded_at:  # starts the process that reads, so that no decision waits for that
            await self._database.read(recall.latest_records, [("any", "any", newest)], newest)
        elif self._log_ahead == UNKNOWN:  # the database may have gone back with it
            await self.restores.note(COPIED, "start", is_copy=True)
        self._log_ahead, self._is_checked = newest if newest > self._notes.upgraded_at else "", True
        with suppress(*DISK_ERRORS):
            await self._disk.run(
                device_file.note_log_checked, self._settings.devices, self._origin, self._log_ahead, timeout_s=1
            )

    async def close(self) -> None:
        """With all in the device file, damage to the spool costs no device its memory."""
        settings, recorder = self._settings, self._recorder
        if recorder.healthy:
            arguments = settings.devices, settings.spool, recorder.position, settings.max_devices, True
            await self._disk.run(device_file.catch_up, *arguments)

    @property
    def is_needed(self) -> bool:
        return bool(self._log_ahead or self._devices.outdated)

    async def recover(self, keys: Collection[DeviceKey]) -> set[DeviceKey]:
        """Brings these devices' memory up to date, and returns those whose memory is lost."""
        latest, lost = self._devices.latest, self._devices.outdated.intersection(keys)
        if behind := {key: latest.get(key) for key in keys if key not in lost and self._is_behind(latest.get(key))}:
            found = await self.newer_in_log(behind)
            if found is None:
                return lost | behind.keys()
            self._devices.remember(found)
            self._recorder.clock.move_past_all(record.id for record in found)
        return lost

    def from_before_the_restore(self, latest: Mapping[DeviceKey, Record], keys: Iterable[DeviceKey]) -> set[DeviceKey]:
        """Those of the devices whose record may not be their last."""
        restored = ids.first_id_at(self.restores.latest_s)
        if restored > ids.horizon():  # under a wrong date
            return set()
        return {key for key in keys if (last := latest.get(key)) and last.id < restored}

    async def newer_in_log(self, known: dict[DeviceKey, Record | None]) -> list[Record] | None:
        """The devices' latest records, where they are later than those known. None if the log cannot be read now."""
        if not self._database.is_connected or time.monotonic() < self._rest_until:
            return None
        oldest = ids.first_id_at(max(time.time() - REMEMBER_S, 0))
        wanted = [(*key, record.id if record else oldest) for key, record in known.items()]
        try:
            async with asyncio.timeout(LOOK_UP_S):
                return await self._database.read(recall.latest_records, wanted, ids.horizon())
        except (BumplessError, TimeoutError):
            self._rest_until = time.monotonic() + REST_AFTER_FAILURE_S  # a hung database costs one wait, not one each
            return None

    def _is_behind(self, last: Record | None) -> bool:
        if last is None:
            return self._log_ahead > ids.first_id_at(max(time.time() - REMEMBER_S, 0))
        return last.id < self._log_ahead and ids.writer_of(last.id) != self._recorder.writer

    def _read_origin(self) -> int | None:
        """No way of copying a file keeps the time of its inode's last change, and nothing else changes this one."""
        path = self._settings.data / "origin"
        with suppress(OSError):
            if not path.exists():
                path.touch()
            return path.stat().st_ctime_ns
        return None
