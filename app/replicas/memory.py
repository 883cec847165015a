"""Device memory in Valkey: one round trip holds a batch's devices and reads them, and one writes and frees them."""

import itertools
import time
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec
from msgspec.structs import replace

from bumpless.app.act.devices import Devices
from bumpless.app.decisions.record import DeviceKey, Record, encode
from bumpless.app.replicas.connection import LEASE_MS, Connection
from bumpless.app.replicas.standby import REMEMBER_S, Standby
from bumpless.errors import UnavailableError

MOST_SKEW_S = 1.0


class Kept(msgspec.Struct, array_like=True, gc=False):
    """It is surely the device's latest record for as long as the epoch and the count of unshared decisions stand."""

    epoch: bytes
    unshared: int
    record: Record


_decode = msgspec.msgpack.Decoder(Kept).decode


def decode_kept(content: bytes) -> Kept:
    kept = _decode(content)
    kept.record.since_checkpoint = 0  # so that replay never depends on what another replica has yet to ship
    return kept


@dataclass
class Claim:
    round: str | None  # None while Valkey is down: then nothing is held
    epoch: bytes
    unshared: int
    now: float  # by Valkey's clock, which all replicas share
    devices: list[DeviceKey]  # those that may be decided
    lasts: dict[DeviceKey, Record] = field(default_factory=dict)


class SharedMemory:
    def __init__(self, connection: Connection, standby: Standby, devices: Devices, writer: str) -> None:
        self._connection, self._standby, self._own = connection, standby, devices.latest
        self._rounds = (f"{writer}{number:x}" for number in itertools.count())

    async def claim(self, devices: list[DeviceKey]) -> Claim:
        """Leaves out the devices that another replica is deciding."""
        claim = Claim(None, b"", self._standby.unshared, 0.0, devices)
        doubted = devices
        if self._connection.up:
            with suppress(UnavailableError):
                doubted = await self._hold(claim)
        if doubted:
            await self._recall(claim, doubted)
        now = claim.now if claim.round else time.time()
        # Ids sort by the millisecond, and a device's must keep their order from one replica to the next.
        times = (last.time for last in claim.lasts.values() if last.time < now + MOST_SKEW_S)
        claim.now = max(now, max(times, default=0) + 0.001)
        return claim

    async def commit(self, claim: Claim, records: list[Record]) -> set[DeviceKey]:
        """Returns the devices that another replica took over meanwhile, whose answers must not leave."""
        if claim.round is None or not claim.devices:
            return set()
        kept = {(each.plant, each.device): encode(Kept(claim.epoch, claim.unshared, each)) for each in records}
        memories = [kept.get(device, b"") for device in claim.devices]
        try:
            epoch, lost = await self._connection.run(
                "commit", claim.round, REMEMBER_S, _names(claim.devices), claim.epoch, *memories
            )
        except UnavailableError:
            return set()  # the devices stay marked as held, which sends the next replica to the log
        self._connection.heard(epoch)
        return {claim.devices[place] for place in lost}

    async def _hold(self, claim: Claim) -> list[DeviceKey]:
        """Returns the devices that may have a later decision than Valkey knows of."""
        connection, wanted = self._connection, claim.devices
        name = connection.round = next(self._rounds)
        epoch, now, busy, abandoned, contents = await connection.run("claim", name, LEASE_MS, _names(wanted))
        connection.heard(epoch)
        claim.round, claim.epoch, claim.now = name, epoch, float(now)
        if busy := set(busy):
            claim.devices = [device for place, device in enumerate(wanted) if place not in busy]

        doubted, settled = {wanted[place] for place in abandoned}, connection.settled
        for device, content in zip(claim.devices, contents, strict=True):
            if content is None:
                doubted.add(device)
                continue
            kept, own = decode_kept(content), self._own.get(device)
            claim.lasts[device] = own if own and own.id == kept.record.id else kept.record
            if not settled or kept.epoch != epoch or kept.unshared < claim.unshared:
                doubted.add(device)
        return list(doubted)

    async def _recall(self, claim: Claim, doubted: list[DeviceKey]) -> None:
        """The latest of what Valkey, this replica and the log have."""
        lasts = claim.lasts
        for device in doubted:
            if known := [each for each in (lasts.get(device), self._own.get(device)) if each]:
                lasts[device] = replace(max(known, key=lambda each: each.id), since_checkpoint=0)
        ids = [(*device, lasts[device].id if device in lasts else None) for device in doubted]
        lasts.update({(each.plant, each.device): each for each in await self._standby.newer_than(ids)})


def _names(devices: list[DeviceKey]) -> str:
    """No name holds a control character."""
    return "\n".join(map(":".join, devices))
