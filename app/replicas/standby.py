"""The database as the slow way between replicas, for what Valkey cannot tell or may have missed."""

import asyncio
import time
from typing import TYPE_CHECKING

from bumpless.app.decisions import ids
from bumpless.app.decisions.link import DatabaseLink
from bumpless.app.decisions.record import Record
from bumpless.app.replicas.connection import Connection
from bumpless.app.replicas.patience import patiently
from bumpless.app.workers.worker import WorkerModule
from bumpless.errors import BumplessError

if TYPE_CHECKING:
    from bumpless.app.decisions import recall as log
    from bumpless.app.replicas import recall
else:
    log = WorkerModule("bumpless.app.decisions.recall")
    recall = WorkerModule("bumpless.app.replicas.recall")

WATCH_S = 0.2
REMEMBER_S = 7 * 86_400


class Standby:
    def __init__(self, database: DatabaseLink, connection: Connection) -> None:
        self._database, self._connection = database, connection
        self.up = False  # decisions do not wait for a database that is known to be down
        self.unshared = 0  # decisions in the log that were made without Valkey
        self._stored: int | None = None

    async def watch(self) -> None:
        """Trades events with the database, and notices a replica that cannot reach Valkey."""
        try:
            await self._database.mirror()
            stored, unshared = await self._database.read(recall.changes)
        except BumplessError:
            self.up = False
            raise
        if unshared != self.unshared and self._stored is not None:
            self._connection.unsettle()
        self.up, self.unshared = True, unshared
        if stored != self._stored:
            await self._database.pull()
            self._stored = stored

    async def spread_events(self) -> bool:
        """Whether the database took them. If so, the others have had time to look."""
        try:
            await patiently(self._database.mirror())
        except (BumplessError, TimeoutError):
            return False
        await asyncio.sleep(2 * WATCH_S)
        return True

    async def newer_than(self, known: list[tuple[str, str, str | None]]) -> list[Record]:
        """The devices' latest records, where the log has a later one than that with the id given."""
        if not (known and self.up):
            return []
        await asyncio.sleep(self._connection.log_complete_in_s)
        try:
            wanted = [(a, b, last or ids.first_id_at(time.time() - REMEMBER_S)) for a, b, last in known]
            found = await patiently(self._database.read(log.latest_records, wanted, ids.horizon()))
        except (BumplessError, TimeoutError):
            self.up = False
            return []
        return found

    async def shipped(self) -> None:
        """Returns once another replica would find in the log all that this one has decided."""
        if self.up:
            await self._database.own_shipped()
