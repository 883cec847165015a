"""What replicas tell each other many times a second: their events, how far they are, and who judges."""

import asyncio
import time
from collections.abc import Callable

import msgspec

from bumpless.app.journal.event import Event
from bumpless.app.journal.journal import Journal
from bumpless.app.replicas.connection import LEASE_MS, Connection

BEAT_S = 0.05
MISSED_AFTER_MS = 3000  # then a replica counts as gone, and another becomes the judge
JUDGES_FOR_S = 2.0  # after a heartbeat: less than that, so that two never do


class Status(msgspec.Struct):
    events_taken: int  # how many of Valkey's events it has in force
    shipped_until: float  # all that it answered before this time is in the database
    plant_hashes: dict[str, str]


class Heartbeat:
    def __init__(self, connection: Connection, journal: Journal, name: str, status: Callable[[], Status]) -> None:
        self._connection, self._journal, self._name, self._status = connection, journal, name, status
        self._beating = asyncio.Lock()
        self._epoch = b""
        self._listed: set[int] = set()  # ids of the events in Valkey
        self.taken = 0  # of Valkey's list, where an event may stand twice
        self._others: list[Status] = []
        self._judges_until = 0.0

    @property
    def others(self) -> list[Status]:
        return self._others if self._connection.up else []

    @property
    def judges(self) -> bool:
        return self._connection.up and time.monotonic() < self._judges_until

    async def beat(self) -> None:
        """Once more after any news, so that the others soon hear of it having arrived."""
        async with self._beating:
            if await self._exchange():
                await self._exchange()

    async def _exchange(self) -> bool:
        connection, events, sent = self._connection, self._journal.events, time.monotonic()
        # Only after a first look at this epoch's list, most of which the journal will have.
        is_behind = self._epoch and len(self._listed) < len(events)
        unlisted = [event for event in events if event.id not in self._listed] if is_behind else []
        epoch, judges, others, listed = await connection.run(
            "exchange",
            *(self._name, msgspec.json.encode(self._status()), connection.round, LEASE_MS, MISSED_AFTER_MS),
            *(self._epoch, self.taken, msgspec.json.Encoder().encode_lines(unlisted)),
        )
        if is_new := epoch != self._epoch:
            self._epoch, self._listed, self.taken = epoch, set(), 0
        news = [msgspec.json.decode(each, type=Event) for each in listed]
        self._journal.merge(news)
        self._listed.update(event.id for event in news)
        self.taken += len(news)
        self._others = [msgspec.json.decode(each, type=Status) for each in others]
        self._judges_until = sent + JUDGES_FOR_S if judges else 0.0
        connection.heard(epoch)
        connection.up = True
        return is_new or bool(news)
