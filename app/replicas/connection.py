"""The way to Valkey."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from importlib.resources import files
from typing import Any, TypeVar
from urllib.parse import parse_qs, quote, urlsplit

from valkey.asyncio import Valkey
from valkey.exceptions import ValkeyError

from bumpless.errors import BumplessError, UnavailableError

LEASE_MS = 1000  # of a batch on its devices; each heartbeat renews it
TIMEOUT_S = 1.0
SLICE_S = 0.2

Result = TypeVar("Result")


def client_options(url: str) -> dict[str, Any]:
    """By itself, the client would take any host's certificate."""
    parts = urlsplit(url)
    verifies = parts.scheme in ("valkeys", "rediss") and parse_qs(parts.query).get("ssl_cert_reqs") != ["none"]
    return {"lib_name": None, **({"ssl_check_hostname": True} if verifies else {})}


async def with_timeout(work: Awaitable[Result], seconds: float = TIMEOUT_S) -> Result:
    """Waits in slices, so that a long step of this process's own costs one slice and is not blamed on the server."""
    task = asyncio.ensure_future(work)
    try:
        for _ in range(round(seconds / SLICE_S)):
            await asyncio.wait([task], timeout=SLICE_S)
            if task.done():
                return task.result()
        raise TimeoutError(f"no answer within {seconds:g} s")
    finally:
        task.cancel()


async def wait_until(is_done: Callable[[], bool], seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            while not is_done():
                await asyncio.sleep(0.01)


class ValkeyConnection:
    def __init__(self, url: str, database_url: str, name: str) -> None:
        try:
            self.client: Any = Valkey.from_url(
                url, socket_timeout=None, socket_connect_timeout=1, **client_options(url)
            )
        except ValueError:
            raise BumplessError("BUMPLESS_MEMORY_URL should look like valkey://:PASSWORD@HOST:6379/0") from None
        self.name, self.prefix = name, f"bumpless:{quote(urlsplit(database_url).path.lstrip('/'), safe='')}:"
        sources = {path.name: path.read_text() for path in (files(__package__) / "scripts").iterdir()}
        common = sources.pop("common.lua")
        self._scripts = {file: self.client.register_script(common + text) for file, text in sources.items()}
        self.up = False  # until a heartbeat gets through. Decisions do not try a server that is known to be down.
        self.epoch, self._calls = "", 0
        self.breaks = 0  # how often Valkey may have missed or lost a record of this replica's
        self.batch = ""  # the one that holds devices now

    async def run(self, script: str, *arguments: Any) -> list[Any]:
        """Afterwards, `epoch` is the one that it ran in."""
        call = self._scripts[f"{script}.lua"](args=(self.prefix, self.name, self.epoch, self._calls, *arguments))
        epoch, calls, *reply = await self.ask(call)
        if epoch.decode() != self.epoch:
            self.epoch, self._calls, self.breaks = epoch.decode(), 0, self.breaks + 1
        self._calls = max(self._calls, calls)
        return list(reply)

    async def ask(self, command: Awaitable[Any]) -> Any:
        try:
            return await with_timeout(command)
        except (ValkeyError, OSError) as error:
            self.up, self.breaks = False, self.breaks + 1
            # After a switchover these lead to the old primary, which is read-only. New ones look the name up again.
            with suppress(ValkeyError, OSError):
                await with_timeout(self.client.connection_pool.disconnect(inuse_connections=False), SLICE_S)
            raise UnavailableError(f"Valkey is not available, so the fallback acts: {error}") from None
