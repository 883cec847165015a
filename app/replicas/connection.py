"""The way to Valkey, and how far what it holds can be trusted right now."""

import math
import time
from collections.abc import Awaitable
from importlib.resources import files
from typing import Any
from urllib.parse import quote, urlsplit

from valkey.asyncio import Valkey
from valkey.exceptions import ValkeyError

from bumpless.app.replicas.patience import patiently
from bumpless.errors import BumplessError, UnavailableError

LEASE_MS = 1000  # of a round on its devices; each heartbeat renews it
SHIPPED_S = 0.4  # what a replica has answered is in the database by then
SETTLED_S = 1.5  # every replica has noticed a change by then


class Connection:
    def __init__(self, url: str, database_url: str) -> None:
        try:
            self.client: Any = Valkey.from_url(url, socket_timeout=None, socket_connect_timeout=1, lib_name=None)
        except ValueError:
            raise BumplessError("BUMPLESS_MEMORY_URL should look like valkey://:PASSWORD@HOST:6379/0") from None
        self.prefix = f"bumpless:{quote(urlsplit(database_url).path.lstrip('/'), safe='')}:"
        sources = {path.name: path.read_text() for path in (files(__package__) / "scripts").iterdir()}
        common = sources.pop("common.lua")
        self._scripts = {name: self.client.register_script(common + text) for name, text in sources.items()}
        self.up = False  # until a heartbeat gets through. Decisions do not try a server that is known to be down.
        self.epoch = b""
        self.round = ""  # the one that holds devices now
        self._broke = self._unsettled = -math.inf

    @property
    def settled(self) -> bool:
        """Whether, as far as anyone can tell, every decision is going through Valkey."""
        return self.up and time.monotonic() > self._unsettled + SETTLED_S

    @property
    def log_complete_in_s(self) -> float:
        """Decisions that had relied on Valkey until it broke take a moment to reach the log."""
        return max(self._broke + SHIPPED_S - time.monotonic(), 0)

    def unsettle(self) -> None:
        self._unsettled = time.monotonic()

    def heard(self, epoch: bytes) -> None:
        if self.epoch and epoch != self.epoch:
            self._broke = time.monotonic()
            self.unsettle()
        self.epoch = epoch

    async def run(self, script: str, *arguments: Any) -> Any:
        return await self.ask(self._scripts[f"{script}.lua"](args=(self.prefix, *arguments)))

    async def ask(self, command: Awaitable[Any]) -> Any:
        try:
            return await patiently(command)
        except (ValkeyError, OSError) as error:
            if self.up:
                self.up, self._broke = False, time.monotonic()
            self.unsettle()
            raise UnavailableError(f"Valkey is not available, so the fallback acts: {error}") from None
