"""Notices that the process was frozen: by a paused container, a starved host or a debugger."""

import math
import time

TICK_S = 0.1
STALL_S = 1.0
WAKING_S = 1.0  # for so long afterwards, a request may be one that has waited all along


class Stalls:
    def __init__(self) -> None:
        self._ticked, self._ticked_by_wall = time.monotonic(), time.time()
        self._last, self._woke = (0.0, 0.0), -math.inf

    async def tick(self) -> None:
        now, wall = time.monotonic(), time.time()
        # While a virtual machine is suspended, only the wall clock goes on.
        if max(now - self._ticked, wall - self._ticked_by_wall) > STALL_S:
            began = self._last[0] if self._ticked - self._woke < WAKING_S else self._ticked_by_wall
            self._last, self._woke = (began, wall), now
        self._ticked, self._ticked_by_wall = now, wall

    async def just_ended(self) -> tuple[float, float] | None:
        """From when to when the process stood still, by the wall clock, if it has only now woken."""
        await self.tick()
        return self._last if time.monotonic() - self._woke < WAKING_S else None
