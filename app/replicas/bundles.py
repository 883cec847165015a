"""Carries an uploaded bundle to the other replicas at once, and whether or not the database is up."""

import asyncio

from bumpless.app.journal.event import Event
from bumpless.app.journal.journal import Journal
from bumpless.app.replicas.connection import Connection
from bumpless.app.store import Store
from bumpless.bundle.archive import sha256

PART_BYTES = 1 << 20  # Valkey serves nobody else while it copies one
KEEP_S = 600


class Bundles:
    def __init__(self, connection: Connection, journal: Journal, store: Store) -> None:
        self._connection, self._store = connection, store
        self.lacking: set[str] = set()
        journal.follow("version", self._notice)

    async def offer(self, digest: str) -> None:
        content, connection = await asyncio.to_thread(self._store.read, digest), self._connection
        starts = range(0, len(content), PART_BYTES)
        for number, start in enumerate(starts):
            part = content[start : start + PART_BYTES]
            await connection.ask(connection.client.set(f"{self._key(digest)}:{number}", part, ex=KEEP_S))
        await connection.ask(connection.client.set(self._key(digest), len(starts), ex=KEEP_S))

    async def fetch(self) -> None:
        """One that is no longer on offer comes through the database."""
        connection = self._connection
        for digest in list(self.lacking):
            if connection.up and not self._store.has(digest):
                count = int(await connection.ask(connection.client.get(self._key(digest))) or 0)
                keys = (f"{self._key(digest)}:{number}" for number in range(count))
                if parts := [await connection.ask(connection.client.get(key)) or b"" for key in keys]:
                    await asyncio.to_thread(self._keep, digest, parts)
            if self._store.has(digest):
                self.lacking.discard(digest)

    def _keep(self, digest: str, parts: list[bytes]) -> None:
        if sha256(content := b"".join(parts)) == digest:
            self._store.write(digest, content)

    def _key(self, digest: str) -> str:
        return f"{self._connection.prefix}bundle:{digest}"

    def _notice(self, event: Event) -> None:
        if not self._store.has(event.state["hash"]):
            self.lacking.add(event.state["hash"])
