"""BACnet/IP: `bacnet://HOST[:PORT]/INSTANCE`, with addresses such as `analog-input:1`. It never broadcasts."""

import asyncio
import re
import socket
from collections.abc import Mapping
from typing import Any

from bacpypes3.apdu import AbortPDU, AbortReason, ErrorRejectAbortNack
from bacpypes3.basetypes import PropertyIdentifier, StatusFlags
from bacpypes3.ipv4.app import NormalApplication
from bacpypes3.local.device import DeviceObject
from bacpypes3.pdu import IPv4Address
from bacpypes3.primitivedata import Null, ObjectIdentifier

from bumpless.connect.config import DeviceConfig, TagConfig
from bumpless.connect.link import Driver, Tags
from bumpless.connect.tags import WHOLE, Address, Sample, Tag, TagError

LAST_INSTANCE = 4_194_302
REPLY_MS = 6000  # the loop's own deadline comes first
# The type of each object's present value.
OBJECTS = {
    **{f"analog-{role}": "float32" for role in ("input", "output", "value")},
    **{f"binary-{role}": "bool" for role in ("input", "output", "value")},
    **{f"multi-state-{role}": "uint32" for role in ("input", "output", "value")},
    "large-analog-value": "float64",
    "integer-value": "int32",
    "positive-integer-value": "uint32",
}
SPELLINGS = {name.replace("-", ""): name for name in OBJECTS}
SPELLINGS |= {"".join(word[0] for word in name.split("-")): name for name in OBJECTS}
VALUE, FLAGS, NAME = map(PropertyIdentifier, ("present-value", "status-flags", "object-name"))


class RefusalError(Exception):
    """bacpypes3's own derives from BaseException."""


class Bacnet(Driver):
    device_keys = frozenset({"priority"})

    def __init__(self, config: DeviceConfig) -> None:
        super().__init__(config)
        self._application: Any = None
        self._address: Any = None

    @classmethod
    def check(cls, config: DeviceConfig) -> None:
        _instance(config)

    @classmethod
    def locate(cls, tag: TagConfig, is_written: bool) -> Address:
        found = re.fullmatch(r"([a-z]+)[:,]?([0-9]{1,7})", re.sub(r"[\s_-]", "", tag.address.lower()))
        if not found or found[1] not in SPELLINGS or int(found[2]) > LAST_INSTANCE:
            raise ValueError(
                "expected an analog, binary, multi-state or integer object, such as analog-input:1 or AV:2"
            )
        kind, place = SPELLINGS[found[1]], (SPELLINGS[found[1]], int(found[2]))
        if tag.type not in (None, OBJECTS[kind]):
            raise ValueError(f"{kind} is {OBJECTS[kind]}, not {tag.type}")
        if is_written and kind.endswith("input"):
            raise ValueError("an input cannot be written")
        return Address(ObjectIdentifier(place), frozenset({place}), OBJECTS[kind])

    @property
    def is_open(self) -> bool:
        return self._application is not None

    async def open(self, tags: Tags) -> None:
        url, instance = self.config.url, _instance(self.config)
        found = await asyncio.get_running_loop().getaddrinfo(url.hostname, url.port or 47808, family=socket.AF_INET)
        with socket.socket(type=socket.SOCK_DGRAM) as probe:
            probe.connect(found[0][4])  # sends nothing, and tells which of our addresses faces the device
            ours = probe.getsockname()[0]
        bound = socket.socket(type=socket.SOCK_DGRAM)
        bound.bind((ours, 0))  # a new port each time, which no late reply can reach
        us = DeviceObject(
            objectIdentifier=("device", LAST_INSTANCE),
            objectName="Bumpless",
            apduTimeout=REPLY_MS,
            numberOfApduRetries=0,  # a retry would be an old command
        )
        self._address = IPv4Address(found[0][4])
        self._application = NormalApplication(us, IPv4Address((ours, 0)), bind_socket=bound)
        try:
            await self._read(ObjectIdentifier(("device", instance)), NAME)
        except RefusalError as error:
            raise ConnectionError(f"the device there is not instance {instance}: {error}") from None

    async def read(self, tags: Tags) -> list[Sample]:
        """One property at a time, which every device supports."""
        return [await self._sample(tag) for tag in tags]

    async def write(self, values: Mapping[Tag, float]) -> None:
        for tag, raw in values.items():
            try:
                await self._write(tag, int(raw) if tag.type in WHOLE else float(raw))
            except RefusalError as error:
                raise TagError({tag: f"cannot be written: {error}"}) from None

    async def release(self, tags: Tags) -> None:
        refused = {}
        for tag in tags:
            try:
                await self._write(tag, Null(()))
            except RefusalError as error:
                if "invalid-data-type" not in str(error):  # which an object with no priorities answers
                    refused[tag] = f"cannot be relinquished: {error}"
        if refused:
            raise TagError(refused)

    def abort(self) -> None:
        if self._application:
            self._application.close()
        self._application = None

    async def _sample(self, tag: Tag) -> Sample:
        try:
            value = await self._read(tag.place, VALUE)
            flags = None if tag.is_written else await self._read(tag.place, FLAGS)
        except RefusalError as error:
            return Sample(problem=str(error))
        if flags and (flags[StatusFlags.fault] or flags[StatusFlags.outOfService]):
            return Sample(problem="it reports a fault" if flags[StatusFlags.fault] else "it is out of service")
        return Sample(float(value) if isinstance(value, int | float) else None)

    async def _read(self, place: Any, name: Any) -> Any:
        return await self._request("read_property", place, name)

    async def _write(self, tag: Tag, value: Any) -> None:
        await self._request("write_property", tag.place, VALUE, value, priority=self.config.priority)

    async def _request(self, service: str, *arguments: Any, **options: Any) -> Any:
        if self._application is None:
            raise ConnectionError("the connection was lost")
        try:
            return await getattr(self._application, service)(self._address, *arguments, **options)
        except ErrorRejectAbortNack as error:
            if isinstance(error, AbortPDU) and error.reason == AbortReason.noResponse:
                raise TimeoutError from None
            raise RefusalError(str(error)) from None


DRIVER = Bacnet


def _instance(config: DeviceConfig) -> int:
    instance = config.url.path.strip("/")
    if not (instance.isascii() and instance.isdigit() and int(instance) <= LAST_INSTANCE):
        raise ValueError("at: expected bacnet://HOST/INSTANCE, with the device's instance number")
    return int(instance)
