"""Runs every device of a file, each on its own, until it is told to end."""

import asyncio
import gc
import logging
import signal
import sys
import time
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from bumpless.client import AsyncClient, ServiceError
from bumpless.client.fleet import Fleet
from bumpless.connect.device import LONGEST_TIMEOUT_S, ConnectedDevice, PlantClock, ProblemLog, log
from bumpless.connect.link import CONNECT_S
from bumpless.connect.tagmap import Site
from bumpless.files import raise_open_file_limit

SLOT_S = 0.05  # devices take turns through the period, and those of one slot share a batch
POLL_S = 0.1
ENDINGS = ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")
# What these would say each period is said here once, with the device and the tag.
QUIETED = ("asyncio", "asyncua", "bacpypes3", "bumpless.client", "httpx", "mqtt", "pymodbus")

Result = TypeVar("Result")


class Connector:
    def __init__(self, site: Site, client: AsyncClient, speed: float = 1.0) -> None:
        self._site, self._fleet, clock = site, Fleet(client, site.plant), PlantClock.start(speed)
        self.devices = [ConnectedDevice(tags, self._fleet, clock) for tags in site.devices]
        self._problem_log, self._running = ProblemLog(), True

    def stop(self, *_: object) -> None:
        """Safe to call from a signal handler."""
        self._running = False

    async def run(self, *, until_signalled: bool = False) -> None:
        """However it ends, it hands control back."""
        for name in ENDINGS if until_signalled else ():
            if (number := getattr(signal, name, None)) and signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, self.stop)
        work = asyncio.create_task(self._work())
        try:
            while self._running and not work.done():  # on Windows, a signal does not wake the event loop
                await asyncio.wait([work], timeout=POLL_S)
        finally:
            self._running = False
            work.cancel()
            await asyncio.wait([work])
            await asyncio.gather(*(each.hand_back(LONGEST_TIMEOUT_S, for_good=True) for each in self.devices))
            await asyncio.gather(*(link.close() for link in self._site.links))
        if not work.cancelled() and (error := work.exception()):
            raise error.exceptions[0] if isinstance(error, ExceptionGroup) else error
        log.info("ended")

    async def _work(self) -> None:
        await self._await_service()
        self._site.check(self._fleet.limits, self._fleet.external)
        self._introduce()
        gc.freeze()  # all that was loaded is here for good, and a full collection would hold up every device
        started, slots = time.monotonic(), max(int(self.devices[0].period_s / SLOT_S), 1)
        async with asyncio.TaskGroup() as tasks:
            for number, device in enumerate(self.devices):
                tasks.create_task(self._drive(device, started + number % slots * SLOT_S))
            while self._running:
                await asyncio.sleep(min(self.devices[0].period_s, 1))
                problem = next(filter(None, (each.service_problem for each in self.devices)), None)
                self._problem_log.update({"the service": problem} if problem else {})

    async def _await_service(self) -> None:
        """A wrong key or plant ends the connector, but a service that is not up yet does not."""
        while True:
            try:
                await self._fleet.fetch_limits()
                return self._problem_log.update({})
            except ServiceError as error:
                if not error.is_transient:
                    raise
                self._problem_log.update({"waiting for the service": str(error)})
            await asyncio.gather(*(each.hand_back(LONGEST_TIMEOUT_S) for each in self.devices))

    def _introduce(self) -> None:
        site = self._site
        writing = [each for each in site.devices if each.write]
        counts = f"{len(writing)} driven and {len(site.devices) - len(writing)} only listened to"
        log.info("devices of `%s`: %s, every %g s", site.plant, counts, self.devices[0].period_s)
        if unwatched := [each.name for each in writing if not each.heartbeat]:
            others = f" and {len(unwatched) - 1} more" * (len(unwatched) > 1)
            log.warning("%s%s: no heartbeat, so the last command may outlast the connector", unwatched[0], others)

    async def _drive(self, device: ConnectedDevice, due: float) -> None:
        await asyncio.sleep(due - time.monotonic())
        await device.scan(CONNECT_S)  # connects, and learns the types that only the device knows
        self._site._replace(devices=[device.map]).check(self._fleet.limits, self._fleet.external)
        while self._running:  # before Python 3.12, a library's `wait_for` may swallow the cancellation
            late_s = time.monotonic() - due
            if late_s > device.period_s / 4:  # a missed turn is not made up for
                due += (late_s // device.period_s + 1) * device.period_s
            await asyncio.sleep(due - time.monotonic())
            await device.cycle()
            due += device.period_s


def run(main: Coroutine[Any, Any, Result], *, brokered: bool = False) -> Result:
    """In the event loop that suits this system, and MQTT if that is used."""
    for name in QUIETED:
        logging.getLogger(name).setLevel(logging.CRITICAL + 1)
    raise_open_file_limit()
    with asyncio.Runner(loop_factory=_event_loop(brokered)) as runner:
        return runner.run(main)


def _event_loop(brokered: bool) -> Callable[[], asyncio.AbstractEventLoop] | None:
    if sys.platform == "win32":
        # Its usual loop cannot watch paho's socket. The other takes 512 sockets at most, so it is not always used.
        return asyncio.SelectorEventLoop if brokered else None
    import uvloop

    return uvloop.new_event_loop
