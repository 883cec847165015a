"""Decides what is news and when to send it, so that people hear of each thing once, and are never flooded."""

import asyncio
import math
import time
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

from bumpless.app.notify.watch import Notice, Topic, Troubles, Watch, message_lines, message_title
from bumpless.app.problems import Problems
from bumpless.app.settings import Settings
from bumpless.app.workers.worker import Worker, WorkerModule
from bumpless.errors import BumplessError
from bumpless.files import write_atomically

if TYPE_CHECKING:
    from bumpless.app.notify import delivery
else:
    delivery = WorkerModule("bumpless.app.notify.delivery")

SENDING_TIMEOUT_S = 90.0
REST_PER_WORK = 30  # so that going through a large fleet takes little from its decisions
MOST_LINES = 30  # in a message
MOST_SKEW_S = 5.0
# In intervals:
LONGEST_PAUSE, FORGOTTEN_AFTER = 15, 60


class SendingReplicas(Protocol):
    told_until: float  # this one's own, for the others to hear

    @property
    def notifies(self) -> bool: ...

    def others_told_until(self) -> float: ...

    def others_problems(self) -> dict[str, str]: ...


@dataclass
class Backoff:
    """A pause that doubles for as long as there is more to say as soon as it ends."""

    interval_s: float
    pause_s: float = 0.0
    until: float = -math.inf

    @property
    def is_over(self) -> bool:
        return time.monotonic() >= self.until

    def begin(self) -> None:
        now = time.monotonic()
        doubled = min(2 * self.pause_s, LONGEST_PAUSE * self.interval_s)
        self.pause_s = doubled if now < self.until + self.pause_s else self.interval_s
        self.until = now + self.pause_s


@dataclass
class Recipient:
    """Each has its own backlog, so that one which is down neither loses news nor makes the others hear it twice."""

    url: str = field(repr=False)
    retry: Backoff
    title: str = ""
    lines: list[str] = field(default_factory=list)
    left_out: int = 0
    failure: str | None = None
    sending: asyncio.Task[None] | None = None


class Notifier:
    def __init__(
        self,
        settings: Settings,
        watch: Watch,
        problems: Problems,
        plant_problems: Callable[[], Troubles],
        replicas: SendingReplicas | None,
    ) -> None:
        self._watch, self._problems, self._plant_problems, self._replicas = watch, problems, plant_problems, replicas
        self._interval_s, self._file = settings.notify_every_s, settings.data / "notified"
        self._addresses = [Recipient(url, Backoff(self._interval_s)) for url in settings.notify_urls]
        self._worker = Worker("notifying", idle_s=5)
        self._told: dict[Hashable, float] = {}  # and when each was last so
        self._pauses: dict[Topic, Backoff] = {}
        self._next_message = self._queued_until = -math.inf
        self._is_checked = self._is_sender = False
        self._inherited = 0.0  # an earlier run, or another replica, has told all that began before this
        with suppress(OSError, ValueError):
            self._inherited = float(self._file.read_bytes())

    async def look(self) -> None:
        if not self._is_checked:
            await self._check_addresses()
        replicas, as_of = self._replicas, self._watch.devices.as_of
        own = {**(replicas.others_problems() if replicas else {}), **self._problems.current}
        problems = dict(self._plant_problems())
        problems.update(((None, topic), text) for topic, text in own.items())
        if replicas and not self._is_sender:
            self._inherited = max(self._inherited, replicas.others_told_until())
            replicas.told_until = max(replicas.told_until, self._inherited)
        if self._inherited > time.time() + MOST_SKEW_S:  # the clock has been set back
            self._inherited = 0.0
        self._is_sender = replicas is None or replicas.notifies

        news, work_s = await asyncio.to_thread(self._find_news, problems)
        if self._is_sender and news and self._is_time_for(news):
            await self._queue(news, as_of)
        elif replicas and self._is_sender and not news and not all(each.lines for each in self._addresses):
            replicas.told_until = as_of
        for address in self._addresses:
            if address.lines and not address.sending and (not address.failure or address.retry.is_over):
                address.sending = asyncio.create_task(self._send(address))
        await asyncio.sleep(REST_PER_WORK * work_s)

    def close(self) -> None:
        for address in self._addresses:
            if address.sending:
                address.sending.cancel()
        self._worker.close()

    async def _check_addresses(self) -> None:
        """A mistyped one shows at the start, and not at the first alarm."""
        self._is_checked = True
        for address in self._addresses:
            address.failure = await self._worker.within(SENDING_TIMEOUT_S).run(delivery.check, address.url)
        self._show_failures()

    def _find_news(self, problems: Troubles) -> tuple[list[Notice], float]:
        """And the processor time that it took. What goes and soon comes back is no news."""
        started, now, news = time.thread_time(), time.monotonic(), []
        for notice in self._watch.notices(problems):
            if notice.key in self._told or notice.since <= self._inherited:
                self._told[notice.key] = now
            else:
                news.append(notice)
        self._told = {key: seen for key, seen in self._told.items() if seen > now - FORGOTTEN_AFTER * self._interval_s}
        return news, time.thread_time() - started

    def _is_time_for(self, news: list[Notice]) -> bool:
        """A new topic waits one interval at most. More of an old one waits ever longer."""
        pauses = (self._pauses.get(topic) for topic in {notice.topic for notice in news})
        return time.monotonic() >= self._next_message and any(pause is None or pause.is_over for pause in pauses)

    async def _queue(self, news: list[Notice], as_of: float) -> None:
        title, lines = await asyncio.to_thread(lambda: (message_title(news), message_lines(news)))
        now = time.monotonic()
        self._next_message, self._queued_until = now + self._interval_s, as_of
        self._told |= dict.fromkeys((notice.key for notice in news), now)
        for topic in {notice.topic for notice in news}:
            self._pauses.setdefault(topic, Backoff(self._interval_s)).begin()
        for address in self._addresses:
            waiting = address.lines + lines
            address.title, address.lines = title, waiting[:MOST_LINES]
            address.left_out += len(waiting) - len(address.lines)

    async def _send(self, address: Recipient) -> None:
        lines, left_out, told_until = address.lines, address.left_out, self._queued_until
        body = "\n".join([*lines, *[f"And {left_out:,} more: see 'bumpless status'."] * bool(left_out)])
        try:
            failure = await self._worker.within(SENDING_TIMEOUT_S).run(delivery.send, address.url, address.title, body)
        except BumplessError as error:
            failure = str(error)
        except RuntimeError:  # its traceback may quote the URL
            failure = "Apprise failed"
        address.failure = failure
        if failure:
            address.retry.begin()
        else:
            address.lines, address.left_out = address.lines[len(lines) :], address.left_out - left_out
            with suppress(OSError):
                await asyncio.to_thread(write_atomically, self._file, repr(told_until).encode())
        address.sending = None
        self._show_failures()

    def _show_failures(self) -> None:
        failures = [
            f"address {number} of BUMPLESS_NOTIFY_URLS: {address.failure}"
            for number, address in enumerate(self._addresses, 1)
            if address.failure
        ]
        if failures:
            self._problems.report("notifications", "; ".join(failures))
        else:
            self._problems.clear("notifications")
