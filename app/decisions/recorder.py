"""Puts each batch on disk before it is answered, and holds records back while the disk is failing."""

import asyncio
import logging
import secrets
from contextlib import suppress
from pathlib import Path

from bumpless.app.decisions.ids import LATEST_NS, LogClock
from bumpless.app.decisions.record import Outcome, Record, SpoolBatch, encode
from bumpless.app.decisions.spool import Spool, read_batches
from bumpless.app.disk import DISK_ERRORS, DiskThread, seal
from bumpless.app.problems import Problems
from bumpless.files import sync_folder

SYNC_TIMEOUT_S = 1.0
FLAG_TIMEOUT_S = 0.25
MAX_WAITING_BYTES = 64 << 20
TRIM_BATCHES = 50  # at a time, since the next sync waits for it

log = logging.getLogger("bumpless")


class UnloggedFlag:
    """Is up while some answers are on record in memory alone, so that the next start knows if they were lost.

    It is a file's name, since a disk that is full can still rename.
    """

    def __init__(self, spool: Path) -> None:
        self._up, self._down = spool.with_suffix(".unlogged"), spool.with_suffix(".logged")
        self.is_up = self._up.exists()
        self._disk = DiskThread("flag")  # the spool's may be hung

    def place(self, up: bool) -> None:
        wanted, other = (self._up, self._down) if up else (self._down, self._up)
        try:
            other.rename(wanted)
        except FileNotFoundError:
            wanted.touch()

    async def set(self, up: bool) -> None:
        """A disk that cannot even do this must not stop control."""
        if up != self.is_up:
            self.is_up = up
            with suppress(OSError):
                await self._disk.run(self.place, up, timeout_s=FLAG_TIMEOUT_S)
                await self._disk.run(sync_folder, self._up.parent, timeout_s=FLAG_TIMEOUT_S)


class Recorder:
    """One for each start of the service. It numbers its records from 1, with no gap."""

    def __init__(self, path: Path, clock: LogClock, problems: Problems, *, of_replica: bool) -> None:
        self.writer, self.clock = secrets.token_hex(4), clock
        self._problems, self._of_replica = problems, of_replica
        self._spool, self._disk, self._flag = Spool(path), DiskThread("spool"), UnloggedFlag(path)
        self.first, self.position = self._spool.span  # all up to `position` was answered from, and may be shipped
        self.seq = self.lost = 0
        self.healthy = True
        self.follows_loss = self._flag.is_up
        self._writing = asyncio.Lock()
        self._waiting: list[bytes] = []
        self._waiting_bytes = 0
        self._gap: tuple[int, int] | None = None

        for _, batch in read_batches(path, self.position - 2, self.position, MAX_WAITING_BYTES):
            clock.move_past(batch.log_time if batch else 0)
        if self.follows_loss:
            self._note_loss()
        if self.healthy:
            with suppress(OSError):
                self._flag.place(up=False)
                self._flag.is_up = False

    async def append(self, records: list[Record], outcomes: list[Outcome]) -> bool:
        """Whether the batch is on disk. If it is not, it counts as never written."""
        if not self.healthy:
            return False
        content = self._encode(records, outcomes)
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

    async def hold(self, records: list[Record], outcomes: list[Outcome]) -> None:
        """Keeps an unlogged batch for when the disk works again. Past the limit, only the gap is kept."""
        first, self.seq = self.seq + 1, self.seq + len(records)
        content = self._encode(records, outcomes)
        if self._gap is None and self._waiting_bytes + len(content) <= MAX_WAITING_BYTES:
            self._waiting.append(content)
            self._waiting_bytes += len(content)
        elif records:
            self._gap = self._gap[0] if self._gap else first, self.seq
            self.lost += len(records)
        await self._flag.set(up=True)

    async def recover(self) -> None:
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
        await self._flag.set(up=False)

    async def trim(self, done: int) -> None:
        """Frees the batches before `done`. A full disk needs this most, so it is tried even then."""
        while self.first < done:
            upto = min(done, self.first + TRIM_BATCHES)
            await self._disk.run(self._spool.trim, upto)
            self.first = upto

    def _encode(
        self,
        records: list[Record],
        outcomes: list[Outcome],
        *,
        lost: tuple[int, int] | None = None,
        after_loss: bool = False,
    ) -> bytes:
        now = self.clock.now()
        arrival = min(int(now * 1e9), LATEST_NS)
        for outcome in outcomes:
            outcome.arrival = arrival
        return seal(encode(SpoolBatch(self.writer, records, outcomes, lost, self._of_replica, now, after_loss)))

    def _note_loss(self) -> None:
        log.warning("the last run ended while its spool was failing, so its `unlogged` answers are lost")
        content = self._encode([], [], after_loss=True)
        try:
            self._spool.rewrite_from(self.position + 1, [content])
            self.position += 1
        except DISK_ERRORS as error:
            self.healthy = False
            self._waiting.append(content)
            self._problems.report("spool", str(error))

    async def _write_waiting(self, timeout_s: float | None) -> None:
        count, gap = len(self._waiting), self._gap
        contents = [*self._waiting, self._encode([], [], lost=gap)]
        await self._disk.run(self._spool.rewrite_from, self.position + 1, contents, timeout_s=timeout_s)
        self.position += len(contents)
        del self._waiting[:count]
        self._waiting_bytes = sum(map(len, self._waiting))
        if gap and self._gap:
            self._gap = None if self._gap == gap else (gap[1] + 1, self._gap[1])
