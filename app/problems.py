"""What is wrong with the service right now. Each problem is logged when it begins and when it ends."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from bumpless.app.disk import DISK_ERRORS
from bumpless.errors import BumplessError

log = logging.getLogger("bumpless")


class Problems:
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
