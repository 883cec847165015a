"""A PLC on the simulated coil, as a Modbus TCP server. It does the PLC's half of what `connect` expects."""

import asyncio
import struct
import time
from collections.abc import AsyncIterator
from typing import Self

import numpy as np
from pymodbus.server import ModbusTcpServer
from pymodbus.simulator import DataType, SimData, SimDevice

from bumpless.control.controller import Controller
from bumpless.control.types import Inputs
from bumpless.errors import BumplessError
from bumpless.simulators.coil import DAY, FAN_ON, PERIOD_S, Coil, shipped_plant

UNIT, HOLDING, COILS = 1, 3, 1  # a table goes by the function that reads it
SUPPLY, TARGET, VALVE, OUTDOOR, FAN, COMMAND, HEARTBEAT = 0, 2, 4, 6, 8, 10, 20
REMOTE = 0
TIME_OUT_PERIODS = 4


class CoilPlc:
    def __init__(self, port: int, seed: int = 0) -> None:
        self.port, self.connector_has_it = port, False
        self._coil = Coil()
        self._state, _ = self._coil.reset(seed=seed)
        self._own = Controller(shipped_plant())  # with no policy, this is the plant file's PI
        self._memory = self._own.fresh_memory()
        self._valve, self._beat, self._silent_for = 0.0, 0, TIME_OUT_PERIODS

    async def __aenter__(self) -> Self:
        bits = [[SimData(0, values=[value] * 16, datatype=DataType.BITS)] for value in (True, False)]
        words = [[SimData(0, count=HEARTBEAT + 1, datatype=DataType.REGISTERS)] for _ in range(2)]
        device = SimDevice(UNIT, (bits[0], bits[1], words[0], words[1]))
        self._server = ModbusTcpServer(device, address=("127.0.0.1", self.port))
        await self._publish()
        if not await self._server.listen():
            raise BumplessError(f"cannot listen on port {self.port}; choose another with --port")
        self.port = self._server.transport.sockets[0].getsockname()[1]  # type: ignore[attr-defined]
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._server.shutdown()

    async def run(self, speed: float) -> AsyncIterator[str]:
        """A line for each minute of the coil's."""
        step_s = PERIOD_S / speed
        while True:
            await self._scan()
            supply, target, _, fan = self._state
            hours, minutes = divmod(self._coil.minute % DAY, 60)
            driver = "Bumpless" if self.connector_has_it else "the PLC"
            yield (
                f"{hours:02}:{minutes:02}  fan {'on ' if fan == FAN_ON else 'off'}  supply {supply:4.1f}  "
                f"target {target:4.1f}  valve {self._valve:5.1f} %  by {driver}"
            )
            await asyncio.sleep(step_s - time.monotonic() % step_s)

    async def _scan(self) -> None:
        (beat,) = await self._server.async_getValues(UNIT, HOLDING, HEARTBEAT)
        (remote,) = await self._server.async_getValues(UNIT, COILS, REMOTE)
        words = await self._server.async_getValues(UNIT, HOLDING, COMMAND, 2)
        (command,) = struct.unpack(">f", struct.pack(">2H", *words))
        self._silent_for, self._beat = 0 if beat != self._beat else self._silent_for + 1, beat
        self.connector_has_it = bool(remote and beat and self._silent_for < TIME_OUT_PERIODS and 0 <= command <= 100)

        # Its own PI tracks the valve while the connector has it, and so takes over without a jump.
        applied = np.array([[command if self.connector_has_it else self._valve]])
        inputs = Inputs(self._state[None], applied=applied, local=np.array([self.connector_has_it]))
        decision, self._memory = self._own.decide(inputs, self._memory)
        self._valve = command if self.connector_has_it else float(decision.action[0, 0])
        self._state, *_ = self._coil.step(np.array([self._valve]))
        await self._publish()

    async def _publish(self) -> None:
        supply, target, outdoor, fan = self._state
        floats = {SUPPLY: supply, VALVE: self._valve, OUTDOOR: outdoor}
        if not self.connector_has_it:
            floats[COMMAND] = self._valve
        words = {start: list(struct.unpack(">2H", struct.pack(">f", value))) for start, value in floats.items()}
        for start, values in (words | {TARGET: [round(target * 10)], FAN: [int(fan == FAN_ON)]}).items():
            await self._server.async_setValues(UNIT, HOLDING, start, values)
