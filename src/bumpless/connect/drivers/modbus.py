"""Modbus TCP: `modbus://HOST[:PORT][/UNIT]`, with addresses such as `holding:0`, counted from 0."""

import re
import struct
from collections.abc import Awaitable, Mapping, Sequence
from typing import NamedTuple

from pymodbus.client import AsyncModbusTcpClient
from pymodbus.pdu import ModbusPdu, PDUexception

from bumpless.connect.config import DeviceConfig, TagConfig
from bumpless.connect.link import CONNECT_S, Driver, Tags, discard_unsent
from bumpless.connect.tags import Address, Sample, Tag, TagError

ADDRESS = re.compile(r"(coil|discrete|holding|input)\s*:\s*(\d{1,5})(?:\.(\d{1,2}))?", re.IGNORECASE | re.ASCII)
BITS = ("coil", "discrete")
CODES = {"bool": "H", "int16": "h", "uint16": "H", "int32": "i", "uint32": "I", "int64": "q", "uint64": "Q"}
FORMATS = {name: struct.Struct(f">{code}") for name, code in (CODES | {"float32": "f", "float64": "d"}).items()}
MOST_AT_ONCE, WIDEST_GAP = 120, 16  # in one read
EXCEPTIONS = {
    1: "the device does not offer this function",
    2: "the device has no such address (they count from 0, so 40001 is holding:0)",
    3: "the device refuses the value",
    4: "the device reports a failure",
    6: "the device is busy",
    10: "the gateway has no path to this unit",
    11: "the unit does not answer its gateway",
}
MAY_BE_A_GAP = (2, 3, 4)


class RegisterPlace(NamedTuple):
    table: str
    start: int
    end: int
    bit: int | None


class Modbus(Driver):
    tag_keys = frozenset({"order"})

    def __init__(self, config: DeviceConfig) -> None:
        super().__init__(config)
        url, self._unit = config.url, _unit(config)
        self._client = AsyncModbusTcpClient(
            url.hostname or "", port=url.port or 502, timeout=CONNECT_S, retries=0, reconnect_delay=0
        )
        self._blocks: dict[Tags, list[list[Tag]]] = {}

    @classmethod
    def check(cls, config: DeviceConfig) -> None:
        _unit(config)

    @classmethod
    def locate(cls, tag: TagConfig, is_written: bool) -> Address:
        if not (found := ADDRESS.fullmatch(tag.address)):
            raise ValueError("expected holding:N, input:N, coil:N or discrete:N, counted from 0 (40001 is holding:0)")
        table, start, bit = found[1].lower(), int(found[2]), int(found[3]) if found[3] else None
        is_bit = table in BITS or bit is not None
        kind = tag.type or ("bool" if is_bit else "uint16")
        if kind not in FORMATS or (is_bit and kind != "bool"):
            raise ValueError(f"{'a bit' if is_bit else 'a register'} cannot be {kind}")
        if bit is not None and (bit > 15 or table in BITS):
            raise ValueError("only registers have bits, from 0 to 15")
        if is_written and (table not in ("holding", "coil") or bit is not None):
            raise ValueError("only coils and whole holding registers can be written")
        end = start + FORMATS[kind].size // 2
        if end > 65536:
            raise ValueError("the last address is 65535")
        return Address(
            RegisterPlace(table, start, end, bit), frozenset((table, cell) for cell in range(start, end)), kind
        )

    @property
    def is_open(self) -> bool:
        return self._client.connected

    async def open(self, tags: Tags) -> None:
        if not await self._client.connect():
            raise ConnectionError("cannot connect")

    async def read(self, tags: Tags) -> list[Sample]:
        if tags not in self._blocks:
            self._blocks[tags] = _blocks(tags)
        samples: dict[Tag, Sample] = {}
        for block in (blocks := self._blocks[tags]):
            table, start = block[0].place[:2]
            reply = await self._read(table, start, max(tag.place.end for tag in block) - start)
            if isinstance(reply, PDUexception) and reply.exception_code in MAY_BE_A_GAP and len(block) > 1:
                blocks += [[tag] for tag in block]  # one by one from now on, so that a bad address costs no other
                block.clear()
            for tag in block:
                samples[tag] = _sample(tag, reply, start)
        blocks[:] = filter(None, blocks)
        return [samples[tag] for tag in tags]

    async def write(self, values: Mapping[Tag, float]) -> None:
        for tag, raw in values.items():
            client, start, unit = self._connected(), tag.place.start, self._unit
            words = _to_words(tag, raw)
            if tag.place.table == "coil":
                reply = await client.write_coil(start, bool(raw), device_id=unit)
            elif len(words) == 1:
                reply = await client.write_register(start, words[0], device_id=unit)
            else:
                reply = await client.write_registers(start, words, device_id=unit)
            if isinstance(reply, PDUexception):
                raise TagError({tag: f"cannot be written: {_explained(reply)}"})

    def abort(self) -> None:
        if transport := self._client.ctx.transport:
            discard_unsent(transport.get_extra_info("socket"))
        self._client.close()

    def _connected(self) -> AsyncModbusTcpClient:
        if not self._client.connected:  # pymodbus would connect again, and send what was meant for the old one
            raise ConnectionError("the connection was lost")
        return self._client

    def _read(self, table: str, start: int, count: int) -> Awaitable[ModbusPdu]:
        client = self._connected()
        if table in BITS:
            read = client.read_coils if table == "coil" else client.read_discrete_inputs
        else:
            read = client.read_holding_registers if table == "holding" else client.read_input_registers
        return read(start, count=count, device_id=self._unit)


DRIVER = Modbus


def _unit(config: DeviceConfig) -> int:
    unit = config.url.path.strip("/") or "1"
    if not (unit.isascii() and unit.isdigit() and int(unit) <= 255):
        raise ValueError("at: expected modbus://HOST:PORT/UNIT, with a unit from 0 to 255")
    return int(unit)


def _blocks(tags: Tags) -> list[list[Tag]]:
    """Neighbours, which are read in one request."""
    blocks: list[list[Tag]] = []
    table, start, end = None, 0, 0
    for tag in sorted(tags, key=lambda tag: tag.place[:3]):
        place = tag.place
        if place.table != table or place.start - end > WIDEST_GAP or place.end - start > MOST_AT_ONCE:
            table, start, end = place[:3]
            blocks.append([])
        end = max(end, place.end)
        blocks[-1].append(tag)
    return blocks


def _sample(tag: Tag, reply: ModbusPdu, first: int) -> Sample:
    if isinstance(reply, PDUexception):
        return Sample(problem=_explained(reply))
    table, start, end, bit = tag.place
    cells = (reply.bits if table in BITS else reply.registers)[start - first : end - first]
    if len(cells) != end - start:
        return Sample(problem="the device's reply is too short")
    if table in BITS:
        return Sample(cells[0])
    (value,) = FORMATS[str(tag.type)].unpack(struct.pack(f">{len(cells)}H", *_ordered(cells, tag.config.order)))
    return Sample(value if bit is None else value >> bit & 1)


def _to_words(tag: Tag, raw: float) -> list[int]:
    packed = FORMATS[str(tag.type)].pack(raw)
    return _ordered(struct.unpack(f">{len(packed) // 2}H", packed), tag.config.order)


def _ordered(words: Sequence[int], order: str) -> list[int]:
    """From big-endian to `order`, or back."""
    if order in ("BADC", "DCBA"):
        words = [word >> 8 | (word & 0xFF) << 8 for word in words]
    return list(reversed(words) if order in ("CDAB", "DCBA") else words)


def _explained(reply: PDUexception) -> str:
    return EXCEPTIONS.get(reply.exception_code, f"Modbus exception {reply.exception_code}")
