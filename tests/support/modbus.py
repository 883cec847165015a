"""Builds and speaks to modbus_server.c."""

import struct
import subprocess
from pathlib import Path
from typing import NamedTuple


def build_server(folder):
    program = folder / "modbus-server"
    if not program.exists():
        subprocess.run(["gcc", Path(__file__).with_name("modbus_server.c"), "-lmodbus", "-o", program], check=True)
    return program


def setting(unit, address, code, value):
    """The line that puts a value, packed big-endian by this `struct` code, into holding registers."""
    packed = struct.pack(f">{code}", value)
    return f"{unit} h {address} {' '.join(map(str, struct.unpack(f'>{len(packed) // 2}H', packed)))}"


class Request(NamedTuple):
    time: float
    unit: int
    function: int
    address: int
    rest: bytes

    @classmethod
    def parse(cls, line):
        time, *numbers, rest = line.split()
        return cls(float(time), *map(int, numbers), bytes.fromhex(rest))

    @property
    def written(self):
        """None for a read."""
        return {5: self.rest, 6: self.rest, 16: self.rest[3:]}.get(self.function)
