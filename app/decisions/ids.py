"""An id is 32 hex digits: 12 of milliseconds since 1970, 8 of the writer and 12 of the sequence number."""

import time
from collections.abc import Iterable

MAX_LEAD_S = 26 * 3600  # more than any wrong time zone; a clock that was further ahead had the wrong date
LAST_SEQ = (1 << 48) - 1
LATEST_NS = 1 << 62  # a clock that is centuries ahead must not overflow a column
SLOW_RATE = 0.1  # of the log's clock, while the wall clock catches up with it


class LogClock:
    """The time in ids. It is the wall clock's, but where that steps back it runs slow instead, so that ids rise.

    It does go back after a wrong date, which would otherwise stay in every later id.
    """

    def __init__(self) -> None:
        self._last, self._read_at = 0.0, time.monotonic()

    def now(self, wall: float | None = None) -> float:
        wall, ticks = time.time() if wall is None else wall, time.monotonic()
        own = self._last + (ticks - self._read_at) * SLOW_RATE
        self._last, self._read_at = own if wall < own <= wall + MAX_LEAD_S else wall, ticks
        return self._last

    def move_past(self, seconds: float) -> None:
        """From now on, ids sort after any that was made at that time: by an earlier run, say, or another replica."""
        if seconds + 0.0011 > self._last and seconds <= time.time() + MAX_LEAD_S:
            self._last, self._read_at = seconds + 0.0011, time.monotonic()

    def move_past_all(self, decision_ids: Iterable[str]) -> None:
        if latest := max(filter(horizon().__gt__, decision_ids), default=None):
            self.move_past(ms_of(latest) / 1000)


def id_prefix(seconds: float) -> str:
    return f"{int(seconds * 1000):012x}"


def first_id(ms: int) -> str:
    return f"{ms:012x}".ljust(32, "0")


def first_id_at(seconds: float) -> str:
    return first_id(int(seconds * 1000))


def horizon() -> str:
    """Ids beyond this were made under a wrong date."""
    return first_id_at(time.time() + MAX_LEAD_S)


def is_later(one: str, other: str, horizon: str) -> bool:
    """The wrong date has been put right, so an id beyond the horizon is older than any before it."""
    return (one < horizon, one) > (other < horizon, other)


def ms_of(decision_id: str) -> int:
    return int(decision_id[:12], 16)


def writer_of(decision_id: str) -> str:
    return decision_id[12:20]
