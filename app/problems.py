"""What is wrong with the service right now, and its own log: lines for a person, or JSON lines for a collector."""

import asyncio
import logging
import sys
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime

import msgspec

from bumpless.app.disk import DISK_ERRORS
from bumpless.app.settings import LogFormat
from bumpless.errors import BumplessError

log = logging.getLogger("bumpless")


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
