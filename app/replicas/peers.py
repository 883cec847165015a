"""What replicas tell each other many times a second, through Valkey and through Postgres, and what follows from it.

One rule keeps device memory whole. A replica's decisions can be found by another in one of two ways:

- In Valkey, once it has written all that it remembers there, in the present epoch. Its status then names that epoch.
- In the log. A replica that misses anyone in Valkey makes a request. Each that hears it ships what it has, from then on
  ships before it answers, and grants the request.
"""

import asyncio
import itertools
import math
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

import msgspec

from bumpless.app.decisions import ids
from bumpless.app.decisions.link import DatabaseLink
from bumpless.app.decisions.recorder import Recorder
from bumpless.app.journal.journal import Event, Journal
from bumpless.app.replicas.connection import LEASE_MS, ValkeyConnection, wait_until, with_timeout
from bumpless.app.workers.worker import WorkerModule
from bumpless.errors import BumplessError, UnavailableError

if TYPE_CHECKING:
    from bumpless.app.replicas import statuses
else:
    statuses = WorkerModule("bumpless.app.replicas.statuses")

BEAT_S, DATABASE_BEAT_S = 0.05, 0.2
MISSED_AFTER_S = 3.0  # then a replica counts as gone, and another becomes the judge
JUDGES_FOR_S = 2.0  # after a heartbeat: less than that, so that two never do
DATABASE_TIMEOUT_S = 2.0


class PeerProgress(msgspec.Struct):
    latest_events: list[int]  # some that it has in force
    shipped_until: float  # all that it answered before this time is in the database
    plant_hashes: dict[str, str]
    problems: dict[str, str]
    told_until: float | None  # people have heard of all that began before this time; None if it notifies nobody


class Status(msgspec.Struct):
    name: str
    beat: int  # rises, so that the newer of two ways counts
    epoch: str  # the one in which Valkey has all its decisions, if any
    request: str
    granted: list[str]
    has_decided: bool
    progress: PeerProgress


class Peers:
    def __init__(
        self,
        connection: ValkeyConnection,
        database: DatabaseLink,
        journal: Journal,
        recorder: Recorder,
        progress: Callable[[], PeerProgress],
    ) -> None:
        self._connection, self._database, self._journal, self._recorder = connection, database, journal, recorder
        self._progress = progress
        self.database_up = False  # decisions do not wait for a database that is known to be down
        self.restored_after = -1  # the connection's count of breaks when Valkey last had all of this replica's memory
        self.trusted_after = ""  # Valkey has every decision since this id
        self.unsure_before = ""  # a replica died then, with decisions that nobody can find

        self._beats = itertools.count()
        self._others: dict[str, tuple[Status, float]] = {}  # and when it was heard
        self._last_beats: dict[str, int] = {}
        self._listened = self._listening_since = self._requested = -math.inf
        self._request = ""
        self._granted: set[str] = set()

        self._beating = asyncio.Lock()
        self._judges_until = 0.0
        self._epoch, self._taken = "", 0  # how much of Valkey's list of events, where one may stand twice
        self._listed: set[int] = set()  # their ids
        self._stored = self._pulled = 0  # how many events and files the database has

    @property
    def others(self) -> list[PeerProgress]:
        return [status.progress for status in self._statuses()] if self._connection.up or self.database_up else []

    @property
    def judges(self) -> bool:
        return self._connection.up and time.monotonic() < self._judges_until

    def is_first_of(self, eligible: Callable[[PeerProgress], bool]) -> bool:
        """By name, among those that it hears of by either way. One that is cut off from all is."""
        if not (self._connection.up or self.database_up):
            return True
        return all(self._connection.name < each.name for each in self._statuses() if eligible(each.progress))

    @property
    def is_restored(self) -> bool:
        return self._connection.up and self.restored_after == self._connection.breaks

    @property
    def is_settled(self) -> bool:
        """Whether everyone's decisions are in Valkey. If not, this replica has a request out."""
        if self.is_restored and all(map(self._is_in_valkey, self._statuses())):
            if self._request:
                self._request, self.trusted_after = "", ids.first_id_at(self._recorder.clock.now())
            return True
        if not self._request:
            self._make_request()
        return False

    @property
    def must_ship_first(self) -> bool:
        return not self.is_settled or any(status.request for status in self._statuses())

    def can_find_all(self, *, in_log: bool) -> bool:
        """Whether the other replicas' decisions are all in Valkey or, if it can be read, the log."""
        is_heard_of = self._listened > -math.inf
        return is_heard_of and all(self._can_find(status, in_log=in_log) for status in self._statuses())

    async def wait_for_others(self) -> None:
        """Until their decisions can be found, which also means that they know to look for this replica's."""

        def is_over() -> bool:
            is_cut_off = not (self._connection.up or self.database_up)
            return self.is_settled or is_cut_off or self.can_find_all(in_log=self.database_up)

        if not is_over():
            await wait_until(is_over, self._requested + MISSED_AFTER_S - time.monotonic())

    async def ship_first(self) -> None:
        if not (self.database_up and await self._database.own_shipped(DATABASE_TIMEOUT_S)):
            self._granted.clear()

    async def beat(self) -> None:
        """Through Valkey. Once more after any news, so that the others soon hear of it having arrived."""
        async with self._beating:
            if await self._exchange():
                await self._exchange()

    async def beat_in_database(self) -> None:
        database, name = self._database, self._connection.name
        if not database.is_connected:
            return
        try:
            exchange = database.read(statuses.exchange, name, self._status().decode(), MISSED_AFTER_S)
            others, self._stored = await with_timeout(exchange, DATABASE_TIMEOUT_S)
        except (BumplessError, TimeoutError) as error:
            self.database_up = False
            raise UnavailableError(str(error)) from None
        if not self.database_up and self._request:
            self._make_request()  # whoever had granted it could not ship meanwhile
        self.database_up = True
        self._hear(others)

    async def pull_events(self) -> None:
        if (stored := self._stored) != self._pulled:
            await self._database.pull()
            self._pulled = stored

    async def catch_up(self) -> bool:
        """Takes in the others' events now, and says whether it could."""
        with suppress(BumplessError, TimeoutError):
            await self.beat()
            return True
        with suppress(BumplessError, TimeoutError):
            await with_timeout(self._database.pull(), DATABASE_TIMEOUT_S)
            return True
        return False

    async def grant_requests(self) -> None:
        requests = {status.request for status in self._statuses()} - {""}
        self._granted &= requests
        if requests - self._granted and self.database_up and await self._database.own_shipped(DATABASE_TIMEOUT_S):
            self._granted = requests

    async def spread(self, event: Event) -> bool:
        """Returns when the others have the event in force, or have had their time. False if it could not be sent."""
        if self._connection.up:
            with suppress(UnavailableError):
                await self.beat()
        if not self._connection.up:
            try:
                await with_timeout(self._database.mirror())
            except (BumplessError, TimeoutError):
                return False
        await wait_until(lambda: all(event.id in other.latest_events for other in self.others), 1.0)
        return True

    def _statuses(self) -> list[Status]:
        return [status for status, _ in self._others.values()]

    def _is_in_valkey(self, status: Status) -> bool:
        return self._connection.up and status.epoch == self._connection.epoch

    def _can_find(self, status: Status, *, in_log: bool) -> bool:
        return self._is_in_valkey(status) or (in_log and self._request in status.granted)

    def _make_request(self) -> None:
        self._request, self._requested = f"{self._connection.name}-{next(self._beats)}", time.monotonic()

    def _status(self) -> bytes:
        request = "" if self.is_settled else self._request
        epoch, name = self._connection.epoch if self.is_restored else "", self._connection.name
        has_decided = self._recorder.seq > 0
        status = Status(name, next(self._beats), epoch, request, sorted(self._granted), has_decided, self._progress())
        return msgspec.json.encode(status)

    def _hear(self, encoded: Iterable[bytes | str]) -> None:
        now = time.monotonic()
        if now - self._listened > MISSED_AFTER_S / 2:
            self._listening_since = now  # the silence was this replica's own
        self._listened = now
        for status in (msgspec.json.decode(each, type=Status) for each in encoded):
            if status.beat > self._last_beats.get(status.name, -1):
                self._others[status.name], self._last_beats[status.name] = (status, now), status.beat
        for status, heard in list(self._others.values()):
            if now - max(heard, self._listening_since) > MISSED_AFTER_S:
                del self._others[status.name]
                if status.has_decided and not self._can_find(status, in_log=True):
                    self.unsure_before = ids.first_id_at(self._recorder.clock.now())

    async def _exchange(self) -> bool:
        connection, events, sent = self._connection, self._journal.events, time.monotonic()
        # Only after a first look at this epoch's list, most of which the journal will have.
        is_behind = self._epoch and len(self._listed) < len(events)
        unlisted = [event for event in events if event.id not in self._listed] if is_behind else []
        judges, others, listed = await connection.run(
            "exchange",
            *(self._status(), connection.batch, LEASE_MS, int(MISSED_AFTER_S * 1000)),
            *(self._epoch, self._taken, msgspec.json.Encoder().encode_lines(unlisted)),
        )
        if is_new := connection.epoch != self._epoch:
            self._epoch, self._listed, self._taken = connection.epoch, set(), 0
        news = [msgspec.json.decode(each, type=Event) for each in listed]
        self._journal.merge(news)
        self._listed.update(event.id for event in news)
        self._taken += len(news)
        self._judges_until = sent + JUDGES_FOR_S if judges else 0.0
        connection.up = True
        self._hear(others)
        return is_new or bool(news)
