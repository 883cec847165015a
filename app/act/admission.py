"""Sheds batches before they cost anything. They have room of their own, so they cannot crowd out a single request."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

from fastapi import Request

from bumpless.app.act.tally import Tally
from bumpless.app.decisions.link import DatabaseLink
from bumpless.app.http import large_body
from bumpless.errors import TooLargeError, UnavailableError

MAX_BATCH = 10_000
MAX_BATCH_BYTES = 64 << 20
# In all the batches under way: about half a second of work.
MOST_DECISIONS, MOST_BYTES = 30_000, 32 << 20


def check_count(count: int) -> None:
    if count > MAX_BATCH:
        raise TooLargeError(f"a batch holds at most {MAX_BATCH:,} requests, and this has {count:,}")


class Admission:
    def __init__(self, tally: Tally, database: DatabaseLink) -> None:
        self._tally, self._database = tally, database
        self._decisions = self._bytes = 0

    @asynccontextmanager
    async def body_of(self, request: Request) -> AsyncIterator[bytes]:
        """A batch's body, which counts from when it is whole until the block ends: one that stalls holds up nobody."""
        self._check_room()
        await self._database.keep_pace()
        size = len(body := await large_body(request, MAX_BATCH_BYTES))
        self._check_room()
        self._bytes += size
        try:
            yield body
        finally:
            self._bytes -= size

    @contextmanager
    def room_for(self, count: int) -> Iterator[None]:
        check_count(count)
        if self._decisions + count > MOST_DECISIONS:
            raise self._overloaded()
        self._decisions += count
        try:
            yield
        finally:
            self._decisions -= count

    def _check_room(self) -> None:
        if self._bytes >= MOST_BYTES or self._decisions >= MOST_DECISIONS:
            raise self._overloaded()

    def _overloaded(self) -> UnavailableError:
        self._tally.shed += 1
        return UnavailableError(
            f"overloaded: batches of {self._decisions:,} decisions and {self._bytes >> 20} MB are already under way"
        )
