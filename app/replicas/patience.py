"""Waiting for another server, but not for long."""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

PATIENCE_S = 1.0
SLICES = 5

Result = TypeVar("Result")


async def patiently(work: Awaitable[Result]) -> Result:
    """Waits in slices, so that a long step of this process's own costs one slice and is not blamed on the server."""
    task = asyncio.ensure_future(work)
    try:
        for _ in range(SLICES):
            await asyncio.wait([task], timeout=PATIENCE_S / SLICES)
            if task.done():
                return task.result()
        raise TimeoutError(f"no answer within {PATIENCE_S:g} s")
    finally:
        task.cancel()
