"""What a driver does, and what is done for all of them: deadlines, and connecting again.

Nothing waits to be sent. A connection that fails is dropped with all that it had under way, and the next one starts
from a new driver, so neither a late reply nor an old command can cross over.
"""

import asyncio
import socket
import struct
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any, ClassVar, TypeVar

from bumpless.connect.config import DeviceConfig, TagConfig
from bumpless.connect.tags import Address, Sample, Tag, TagError

CONNECT_S = 15.0
CLOSE_S = 1.0
FIRST_PAUSE_S, LONGEST_PAUSE_S = 0.1, 5.0

Tags = tuple[Tag, ...]
Result = TypeVar("Result")


class LinkError(Exception):
    """The device cannot be reached, or does not let us in."""


class Driver(ABC):
    """One connection, used once. Any error but a `TagError` ends it."""

    # The optional keys that this protocol has a use for.
    device_keys: ClassVar[frozenset[str]] = frozenset()
    tag_keys: ClassVar[frozenset[str]] = frozenset()
    # Whether a request can be given up with no harm to those after it.
    multiplexed: ClassVar[bool] = False
    # Whether a broker stands between. Then values come when they are sent, and a read-back is only its echo.
    brokered: ClassVar[bool] = False

    def __init__(self, config: DeviceConfig) -> None:
        self.config = config

    @classmethod
    @abstractmethod
    def check(cls, config: DeviceConfig) -> None:
        """A ValueError if the address or the credentials cannot work."""

    @classmethod
    @abstractmethod
    def locate(cls, tag: TagConfig, is_written: bool) -> Address:
        """A ValueError if the tag is none of this protocol's."""

    @property
    @abstractmethod
    def is_open(self) -> bool: ...

    @abstractmethod
    async def open(self, tags: Tags) -> None: ...

    @abstractmethod
    async def read(self, tags: Tags) -> list[Sample]:
        """As the device holds them now."""

    @abstractmethod
    async def write(self, values: Mapping[Tag, float]) -> None: ...

    async def release(self, tags: Tags) -> None:
        """Withdraws our commands, where they would otherwise outrank the device's own."""
        return

    @abstractmethod
    def abort(self) -> None:
        """Ends the connection at once, also one that is half open. What has not gone out never does."""

    async def close(self) -> None:
        """Disconnects in an orderly way, where the protocol has one. `abort` follows in any case."""
        return


def discard_unsent(connection: Any) -> None:
    """Otherwise the system goes on sending a closed socket's data, and delivers it when the cable is back in."""
    linger = struct.pack("HH" if sys.platform == "win32" else "ii", 1, 0)
    with suppress(OSError):
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)


@asynccontextmanager
async def _deadline(seconds: float) -> AsyncIterator[None]:
    """When a reply meets the deadline, asyncua raises a subclass of `CancelledError`. Python 3.11's `timeout` lets
    that through, and it would end the device's loop as if the connector were stopping."""
    task = asyncio.current_task()
    assert task is not None
    cancellations = task.cancelling()
    try:
        async with asyncio.timeout(seconds):
            yield
    except asyncio.CancelledError:
        if task.cancelling() > cancellations:
            raise
        raise TimeoutError from None


class DriverSession:
    """A driver with deadlines. Its calls raise `LinkError` or `TagError`."""

    def __init__(self, driver: Driver) -> None:
        self._driver, self._dropped, self._answered_at = driver, False, time.monotonic()

    @property
    def is_open(self) -> bool:
        return not self._dropped and self._driver.is_open

    async def open(self, tags: Tags) -> None:
        await self._call(self._driver.open, tags, CONNECT_S)

    async def read(self, tags: Tags, timeout_s: float) -> list[Sample]:
        # A broker's silence is its own. A server's may be that of one device behind it, and the rest go on.
        return await self._call(
            self._driver.read, tags, timeout_s, patience_s=0 if self._driver.brokered else CONNECT_S
        )

    async def write(self, values: Mapping[Tag, float], timeout_s: float) -> None:
        await self._call(self._driver.write, values, timeout_s)

    async def release(self, tags: Tags, timeout_s: float) -> None:
        await self._call(self._driver.release, tags, timeout_s)

    async def close(self) -> None:
        with suppress(Exception):
            async with _deadline(CLOSE_S):
                await self._driver.close()
        self._drop()

    async def _call(
        self, call: Callable[[Any], Awaitable[Result]], argument: Any, timeout_s: float, patience_s: float = 0
    ) -> Result:
        if self._dropped:
            raise LinkError("the connection was lost")
        began = time.monotonic()
        try:
            async with _deadline(timeout_s):
                result = await call(argument)
        except TagError:
            raise
        except asyncio.CancelledError:
            if not self._driver.multiplexed:
                self._drop()
            raise
        except TimeoutError:
            if not self._driver.multiplexed or self._answered_at < began - patience_s:
                self._drop()
            raise LinkError("no answer in time") from None
        except Exception as error:  # each library has its own, and lets those of sockets and codecs through
            self._drop()
            raise LinkError(str(error) or type(error).__name__) from None
        self._answered_at = time.monotonic()
        return result

    def _drop(self) -> None:
        if not self._dropped:
            self._dropped = True
            self._driver.abort()


class Link:
    """The way to one `at`, shared by the devices there."""

    def __init__(self, driver: type[Driver], config: DeviceConfig) -> None:
        self.driver, self.config = driver, config
        self.tags: list[Tag] = []
        self._connection: DriverSession | None = None
        self._opening: asyncio.Task[None] | None = None
        self._problem, self._pause_s, self._retry_at = "no answer in time", 0.0, 0.0

    async def connection(self, timeout_s: float) -> DriverSession:
        """Opening goes on past the time-out, since a handshake may take longer than a period."""
        if not (self._connection and self._connection.is_open):
            if self._opening is None and time.monotonic() >= self._retry_at:
                self._opening = asyncio.create_task(self._open())
            if self._opening:
                await asyncio.wait([self._opening], timeout=timeout_s)
        if not (self._connection and self._connection.is_open):
            raise LinkError(self._problem)
        return self._connection

    async def close(self) -> None:
        if opening := self._opening:
            opening.cancel()
            await asyncio.wait([opening], timeout=2 * CLOSE_S)
        if self._connection:
            await self._connection.close()

    async def _open(self) -> None:
        old, self._connection = self._connection, None
        new = DriverSession(self.driver(self.config))
        try:
            if old:
                await old.close()
            await new.open(tuple(self.tags))
            self._connection, self._problem, self._pause_s = new, "the connection was lost", 0.0
        except LinkError as error:
            self._pause_s = min(max(2 * self._pause_s, FIRST_PAUSE_S), LONGEST_PAUSE_S)
            self._problem, self._retry_at = str(error), time.monotonic() + self._pause_s
        finally:
            if self._connection is not new:
                await new.close()
            self._opening = None
