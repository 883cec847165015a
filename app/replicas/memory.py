"""Device memory in Valkey: one round trip holds a batch's devices and reads them, and one writes and frees them."""

import asyncio
import itertools
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from msgspec.structs import replace

from bumpless.app.act.batch import Doubt, KnownDevices
from bumpless.app.act.batcher import Batcher, Caller, settle
from bumpless.app.act.devices import REMEMBER_S, Devices, Recovery
from bumpless.app.act.parsing import ParsedRequest
from bumpless.app.decisions import ids
from bumpless.app.decisions.record import DeviceKey, Record, decode_record, encode
from bumpless.app.replicas.connection import LEASE_MS, ValkeyConnection
from bumpless.app.replicas.peers import Peers
from bumpless.errors import UnavailableError

MOST_SKEW_S = 1.0
LONGEST_PAUSE_S = 0.05  # before a device that another replica holds is tried again
AT_A_TIME = 500  # devices, in the background
REST_PER_DEVICE_S = 300e-6  # in a census: about thirty times what one costs


@dataclass
class Claim:
    batch: str | None  # None while Valkey is down: then nothing is held
    epoch: str
    now: float  # by Valkey's clock, which all replicas share
    devices: list[DeviceKey]  # those that may be decided
    stored: dict[DeviceKey, Record]
    is_settled: bool  # Valkey had every replica's decisions when it was read


class SharedMemory:
    def __init__(self, connection: ValkeyConnection, peers: Peers, devices: Devices, recovery: Recovery) -> None:
        self._connection, self._peers, self._devices, self._recovery = connection, peers, devices, recovery
        self._batches = (f"{connection.name}{number:x}" for number in itertools.count())

    async def claim(self, devices: list[DeviceKey]) -> Claim:
        """Leaves out the devices that another replica is deciding."""
        connection = self._connection
        if connection.up:
            with suppress(UnavailableError):
                batch, was_settled = next(self._batches), self._peers.is_settled
                connection.batch = batch
                now, busy, contents = await connection.run("claim", batch, LEASE_MS, _names(devices))
                if busy := set(busy):
                    devices = [device for place, device in enumerate(devices) if place not in busy]
                stored, is_settled = self._decoded(devices, contents), was_settled and self._peers.is_settled
                return Claim(batch, connection.epoch, float(now), devices, stored, is_settled)
        return Claim(None, "", time.time(), devices, {}, is_settled=False)

    async def history(self, claim: Claim) -> KnownDevices:
        peers, latest = self._peers, claim.stored
        history = KnownDevices(latest, claim.now, shared=claim.batch is not None)
        if claim.is_settled:
            trusted_after = peers.trusted_after
            if doubted := [key for key in claim.devices if key not in latest or latest[key].id < trusted_after]:
                await self._complete(history, latest, doubted)
        elif claim.devices:
            await peers.wait_for_others()
            # Asked before looking: what a replica promises meanwhile may be too late for this batch.
            with_log, without_log = peers.can_find_all(in_log=True), peers.can_find_all(in_log=False)
            latest.update(await self._read(claim.devices))
            has_read_log = await self._complete(history, latest, claim.devices)
            if not (with_log if has_read_log else without_log):
                history.doubts = dict.fromkeys(claim.devices, Doubt.UNSURE) | history.doubts
        # One replica's clock may be a little behind another's.
        times = (last.time for last in latest.values() if last.time < history.now + MOST_SKEW_S)
        history.now = max(history.now, max(times, default=0))
        return history

    async def commit(self, claim: Claim, records: list[Record]) -> set[DeviceKey]:
        """Returns the devices that another replica took over meanwhile, whose answers must not leave."""
        if claim.batch is None:
            self._connection.breaks += bool(records)
        elif claim.devices:
            decided = {(each.plant, each.device): encode(each) for each in records}
            with suppress(UnavailableError):
                contents = [decided.get(device, b"") for device in claim.devices]
                lost = await self._write(claim.batch, claim.epoch, claim.devices, contents)
                return {claim.devices[place] for place in lost}
        return set()

    async def restore(self) -> None:
        """After any break, gives Valkey all that this replica remembers. It keeps the later record of each device."""
        connection, devices = self._connection, self._devices
        if not connection.up or self._peers.is_restored:
            return
        breaks, oldest = connection.breaks, time.time() - REMEMBER_S
        remembered = list(dict.items(devices.latest))
        for start in range(0, len(remembered), AT_A_TIME):
            some = remembered[start : start + AT_A_TIME]
            kept = {key: encode(last) for key, last in some if last.time > oldest and key not in devices.outdated}
            await self._write("", "", kept.keys(), kept.values())
        self._peers.restored_after = breaks

    async def take_census(self) -> None:
        """Copies the whole fleet's memory, most of which other replicas decide. It is for status, and a last resort."""
        connection = self._connection
        if not connection.up:
            return
        began, cursor, client = time.time(), None, connection.client
        while cursor != 0:
            cursor, keys = await connection.ask(client.scan(cursor or 0, f"{connection.prefix}memory:*", AT_A_TIME))
            if keys:
                self._devices.merge_remote(map(decode_record, filter(None, await connection.ask(client.mget(keys)))))
                await asyncio.sleep(len(keys) * REST_PER_DEVICE_S)
        self._devices.counted = began

    async def _complete(self, history: KnownDevices, latest: dict[DeviceKey, Record], doubted: list[DeviceKey]) -> bool:
        """Takes the latest of what Valkey, this replica and the log have. Says whether the log could be read."""
        peers, horizon, only_own = self._peers, ids.horizon(), set()
        for key in doubted:
            own = self._devices.latest.get(key)
            if own and (key not in latest or ids.is_later(own.id, latest[key].id, horizon)):
                latest[key] = replace(own, since_checkpoint=0)
                only_own.add(key)
        known = {key: latest.get(key) for key in doubted}
        found = await self._recovery.newer_in_log(known) if peers.database_up else None
        newer = {(each.plant, each.device): each for each in found or ()}
        latest.update(newer)
        unsure = (key for key in doubted if key in latest and latest[key].id < peers.unsure_before)
        lost = (only_own - newer.keys()) & self._devices.outdated
        history.doubts = dict.fromkeys(unsure, Doubt.UNSURE) | dict.fromkeys(lost, Doubt.LOST)
        return found is not None

    async def _read(self, devices: list[DeviceKey]) -> dict[DeviceKey, Record]:
        connection = self._connection
        if connection.up and devices:
            with suppress(UnavailableError):
                keys = [f"{connection.prefix}memory:{plant}:{device}" for plant, device in devices]
                return self._decoded(devices, await connection.ask(connection.client.mget(keys)))
        return {}

    async def _write(
        self, batch: str, epoch: str, devices: Iterable[DeviceKey], contents: Iterable[bytes]
    ) -> list[int]:
        arguments = batch, epoch, REMEMBER_S, ids.horizon(), _names(devices), *contents
        (lost,) = await self._connection.run("commit", *arguments)
        return list(lost)

    def _decoded(self, devices: list[DeviceKey], contents: list[bytes | None]) -> dict[DeviceKey, Record]:
        records, own = {}, self._devices.latest
        for device, content in zip(devices, contents, strict=True):
            if content is not None:
                records[device] = record = decode_record(content)
                if device not in own or own[device].id != record.id:
                    record.since_checkpoint = 0  # so that replay never depends on what another replica has yet to ship
        return records


class SharedBatcher(Batcher):
    """A batch holds its devices from reading their memory until its records are on disk."""

    def __init__(self, connection: ValkeyConnection, peers: Peers, memory: SharedMemory, *parts: Any) -> None:
        super().__init__(*parts)
        self._connection, self._peers, self._memory = connection, peers, memory
        self._late: set[asyncio.Task[None]] = set()

    async def _answer(self, requests: list[ParsedRequest]) -> list[Any]:
        """None for a request that has to wait."""
        if not requests:
            return []
        try:
            claim = await self._memory.claim(list(dict.fromkeys(request.key for request in requests)))
            history, held = await self._memory.history(claim), set(claim.devices)
            self._recorder.clock.move_past_all(last.id for last in history.latest.values())
            asked = [request for request in requests if request.key in held]
            records, answers = await self._decide_and_record(asked, history)
            lost = await self._memory.commit(claim, records)
        finally:
            self._connection.batch = ""
        self._devices.remember(record for record in records if not lost or (record.plant, record.device) not in lost)
        if len(asked) == len(requests) and not lost:
            return answers
        sent = (None if request.key in lost else answer for request, answer in zip(asked, answers, strict=True))
        return [next(sent) if request.key in held else None for request in requests]

    def _deliver(self, caller: Caller) -> None:
        if all(caller.answers) and not self._peers.must_ship_first:
            super()._deliver(caller)
        else:
            self._late.add(task := self._loop.create_task(self._deliver_late(caller)))
            task.add_done_callback(self._late.discard)

    async def _deliver_late(self, caller: Caller) -> None:
        """A device that another replica holds goes into a later batch, and keeps no other caller waiting."""
        answers: list[Any] = caller.answers
        try:
            if left := [place for place, answer in enumerate(answers) if answer is None]:
                await asyncio.sleep(min((time.perf_counter() - caller.arrival) / 2, LONGEST_PAUSE_S))
                later = self._loop.create_future()
                self._queue(Caller([caller.requests[place] for place in left], partial(settle, later), caller.arrival))
                for place, answer in zip(left, await later, strict=True):
                    answers[place] = answer
            if self._peers.must_ship_first:
                await asyncio.gather(self._peers.wait_for_others(), self._peers.ship_first())
        except Exception as error:
            caller.receive(error)
        else:
            super()._deliver(caller)


def _names(devices: Iterable[DeviceKey]) -> str:
    """No name holds a control character."""
    return "\n".join(map(":".join, devices))
