"""What is wrong with the service right now, and its own log: lines for a person, or JSON lines for a collector."""

import asyncio
import logging
import math
import sys
import time
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime

import msgspec

from bumpless.app.disk import DISK_ERRORS
from bumpless.app.settings import LogFormat
from bumpless.errors import BumplessError

log = logging.getLogger("bumpless")

TICK_S = 0.1
STALL_S = 1.0
WAKING_S = 1.0  # for so long afterwards, a request may be one that has waited all along


class Problems:
    """Each is logged when it begins and when it ends."""

    def __init__(self) -> None:
        self.current: dict[str, str] = {}

    def report(self, topic: str, message: str) -> None:
        if self.current.get(topic) != message:
            log.warning("%s: %s", topic, message, extra={"fields": {"problem": topic}})
        self.current[topic] = message

    def clear(self, topic: str) -> None:
        if self.current.pop(topic, None):
            log.info("%s: in order again", topic, extra={"fields": {"solved": topic}})

    async def attempt(self, topic: str, work: Callable[[], Awaitable[object]]) -> bool:
        """Runs background work, whose failure is a problem to show and no reason to stop."""
        try:
            await work()
        except (BumplessError, *DISK_ERRORS) as error:
            self.report(topic, str(error))
        except Exception as error:
            if topic not in self.current:
                log.exception("%s failed", topic)
            self.report(topic, f"unexpected {type(error).__name__}; see the service's log")
        else:
            self.clear(topic)
            return True
        return False

    async def repeat(self, topic: str, work: Callable[[], Awaitable[object]], every_s: float) -> None:
        """Until it is cancelled, also if the work swallows that."""
        task = asyncio.current_task()
        assert task is not None
        while not task.cancelling():
            succeeded = await self.attempt(topic, work)
            if not task.cancelling():
                await asyncio.sleep(every_s if succeeded else min(every_s * 4, 5.0))


class JsonLines(logging.Formatter):
    """A record may bring more keys, as `extra={"fields": {...}}`."""

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage().encode(errors="replace").decode(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info).encode(errors="replace").decode()
        return msgspec.json.encode(line).decode()


def configure_log(log_format: LogFormat | None) -> None:
    """With no format named, a terminal gets text and anything else JSON."""
    handler = logging.StreamHandler()
    is_text = sys.stderr.isatty() if log_format is None else log_format == "text"
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s") if is_text else JsonLines())
    logging.basicConfig(handlers=[handler])
    logging.captureWarnings(True)
    log.setLevel(logging.INFO)


class Stalls:
    """Notices that the process was frozen: by a paused container, a starved host or a debugger."""

    def __init__(self) -> None:
        self._ticked, self._ticked_by_wall = time.monotonic(), time.time()
        self._last, self._woke = (0.0, 0.0), -math.inf

    async def tick(self) -> None:
        now, wall = time.monotonic(), time.time()
        # While a virtual machine is suspended, only the wall clock goes on.
        if max(now - self._ticked, wall - self._ticked_by_wall) > STALL_S:
            began = self._last[0] if self._ticked - self._woke < WAKING_S else self._ticked_by_wall
            self._last, self._woke = (began, wall), now
        self._ticked, self._ticked_by_wall = now, wall

    async def just_ended(self) -> tuple[float, float] | None:
        """From when to when the process stood still, by the wall clock, if it has only now woken."""
        await self.tick()
        return self._last if time.monotonic() - self._woke < WAKING_S else None
