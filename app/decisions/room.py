"""Sharing the data folder's disk. A stop comes first, then the spool, then the default database."""

import math
import shutil
import time
from collections import deque
from pathlib import Path
from typing import NamedTuple

from bumpless.app.settings import Settings
from bumpless.app.workers.worker import Worker
from bumpless.errors import UnavailableError

RESERVE_BYTES = 1 << 30  # that a SQLite database leaves free, or a quarter of a small disk
RESEND_S, RESEND_BYTES = 3600.0, 256 << 20
GROWTH_OVER_S, SURE_AFTER_S = 3600.0, 600.0
DAY_S = 86_400
LOOK_TIMEOUT_S = 60.0
# Few steps, since each change of a problem is logged.
WARNINGS = {600: "ten minutes", 3600: "an hour", DAY_S: "a day", 3 * DAY_S: "three days"}


class Space(NamedTuple):
    free: int
    reserve: int

    @property
    def spare(self) -> int:
        return self.free - self.reserve


def space_at(path: Path) -> Space:
    usage = shutil.disk_usage(path)
    return Space(usage.free, min(RESERVE_BYTES, usage.total // 4))


def measure(file: Path) -> tuple[Space, int]:
    return space_at(file.parent), file.stat().st_size if file.exists() else 0


class ResendWindow:
    """Keeps the latest shipments in the spool, to send again to a database that has lost them."""

    def __init__(self, settings: Settings) -> None:
        self._spool = settings.spool
        self._longest_s = min(RESEND_S, (settings.retention_days or math.inf) * DAY_S)
        self._kept: deque[tuple[float, int, int]] = deque()  # when it was shipped, its last position, its size
        self._bytes = self._released = 0

    def begin(self, position: int) -> None:
        """With what had been shipped before, which is no larger than the file."""
        self._kept.clear()
        self._bytes = self._released = 0
        self.add(position, self._spool.stat().st_size if position else 0)

    def add(self, position: int, size: int) -> None:
        self._kept.append((time.monotonic(), position, size))
        self._bytes += size

    def release(self, free_bytes: float) -> int:
        """The position up to which batches may go."""
        oldest, most_bytes = time.monotonic() - self._longest_s, min(RESEND_BYTES, free_bytes / 16)
        while self._kept and (self._bytes > most_bytes or self._kept[0][0] < oldest):
            _, self._released, size = self._kept.popleft()
            self._bytes -= size
        return self._released


class DiskForecast:
    """How long the log can go on growing as it has: the database if that is on this disk, or else a blocked spool."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._sizes: deque[tuple[float, int]] = deque()
        self._file: Path | None = None
        self.free_bytes: float = math.inf
        self.seconds_left: float | None = None  # None while nothing grows

    async def look(self, worker: Worker, *, blocked: bool) -> None:
        """Raises once the end is near. A worker looks, since a disk may hang."""
        url = self._settings.database
        database = (
            Path(url.partition(":///")[2].partition("?")[0]) if url.startswith("sqlite") and not blocked else None
        )
        file = database or self._settings.spool
        space, size = await worker.within(LOOK_TIMEOUT_S).run(measure, file)
        if file != self._file:
            self._file, self._sizes = file, deque()
        self.free_bytes = space.free
        if database or blocked:
            self._forecast(space, size, space.spare if database else space.free)
        else:
            self._sizes, self.seconds_left = deque(), None

    def _forecast(self, space: Space, size: int, room: int) -> None:
        now = time.monotonic()
        self._sizes.append((now, size))
        while self._sizes[0][0] < now - GROWTH_OVER_S:
            self._sizes.popleft()
        since, size_then = self._sizes[0]
        self.seconds_left = max(room, 0) * (now - since) / (size - size_then) if size > size_then else None
        retention_s = (self._settings.retention_days or math.inf) * DAY_S
        if self.seconds_left is None or (self.seconds_left > retention_s and self._file != self._settings.spool):
            self.seconds_left = None  # retention ends the growth first
            return
        # A burst says little about the days to come, so a disk with plenty of room is judged only after a while.
        is_sure = space.spare < space.reserve or now - since >= SURE_AFTER_S
        if is_sure and (within := [name for limit, name in WARNINGS.items() if self.seconds_left < limit]):
            remedy = "Free some space, set --retention-days, or use Postgres"
            if self._file == self._settings.spool:
                remedy = "Get the database working, or free some space"
            raise UnavailableError(f"the log has room for less than {within[0]}. {remedy}")
