"""Puts each batch on disk before it is answered, and holds records back while the disk is failing."""

import asyncio
import secrets
from functools import partial
from pathlib import Path

from bumpless.app.decisions.record import Batch, Outcome, Record, encode
from bumpless.app.decisions.spool import Spool
from bumpless.app.disk import DISK_ERRORS, DiskThread
from bumpless.app.problems import Problems

SYNC_TIMEOUT_S = 1.0
MAX_WAITING_BYTES = 64 << 20
TRIM_BATCHES = 50  # at a time, since the next sync waits for it


class Recorder:
    """One for each start of the service. It numbers its records from 1, with no gap."""

    def __init__(self, path: Path, problems: Problems, *, of_replica: bool) -> None:
        self.writer = secrets.token_hex(4)
        self._batch = partial(Batch, self.writer, of_replica=of_replica)
        self._spool, self._disk, self._problems = Spool(path), DiskThread("spool"), problems
        self._first, self.position = self._spool.span()  # all up to `position` was answered from, and may be shipped
        self.seq = self.lost = 0
        self.healthy = True
        self._writing = asyncio.Lock()
        self._waiting: list[bytes] = []
        self._waiting_bytes = 0
        self._gap: tuple[int, int] | None = None

    async def append(self, records: list[Record], outcomes: list[Outcome]) -> bool:
        """Whether the batch is on disk. If it is not, it counts as never written."""
        if not self.healthy:
            return False
        content = encode(self._batch(records, outcomes))
        async with self._writing:
            try:
                if not self.healthy:
                    return False
                await self._disk.run(self._spool.append, self.position + 1, content, timeout_s=SYNC_TIMEOUT_S)
            except DISK_ERRORS as error:
                self.healthy = False
                self._problems.report("spool", str(error))
                return False
            self.position += 1
        self.seq += len(records)
        return True

    def hold(self, records: list[Record], outcomes: list[Outcome]) -> None:
        """Keeps an unlogged batch for when the disk works again. Past the limit, only the gap is kept."""
        first, self.seq = self.seq + 1, self.seq + len(records)
        content = encode(self._batch(records, outcomes))
        if self._gap is None and self._waiting_bytes + len(content) <= MAX_WAITING_BYTES:
            self._waiting.append(content)
            self._waiting_bytes += len(content)
        elif records:
            self._gap = self._gap[0] if self._gap else first, self.seq
            self.lost += len(records)

    async def mend(self) -> None:
        if self.healthy:
            return
        # The second round writes what gathered during the first. Decisions wait for it, so that it is the last.
        await self._write_waiting(timeout_s=None)
        async with self._writing:
            self.healthy = True
            try:
                await self._write_waiting(SYNC_TIMEOUT_S)
            except DISK_ERRORS:
                self.healthy = False
                raise

    async def trim(self, done: int) -> None:
        """Frees the batches before `done`. A full disk needs this most, so it is tried even then."""
        while self._first < done:
            upto = min(done, self._first + TRIM_BATCHES)
            await self._disk.run(self._spool.trim, upto)
            self._first = upto

    async def _write_waiting(self, timeout_s: float | None) -> None:
        count, gap = len(self._waiting), self._gap
        contents = [*self._waiting, encode(self._batch(lost=gap))]
        await self._disk.run(self._spool.rewrite_from, self.position + 1, contents, timeout_s=timeout_s)
        self.position += len(contents)
        del self._waiting[:count]
        self._waiting_bytes = sum(map(len, self._waiting))
        if gap and self._gap:
            self._gap = None if self._gap == gap else (gap[1] + 1, self._gap[1])
