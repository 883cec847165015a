"""One device's cycle, for every protocol: read, ask, write the commands, and last the heartbeat.

The heartbeat tells the PLC that it may rely on us. So it stops whenever the PLC may be waiting for commands that do
not come, and the PLC's own controller takes over.
"""

import logging
import math
import time
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from bumpless.client import Decision, ServiceError
from bumpless.client.device import default_deadline_s
from bumpless.client.fleet import Fleet
from bumpless.connect.link import DriverSession, LinkError
from bumpless.connect.scan import Scan
from bumpless.connect.tagmap import TagMap
from bumpless.connect.tags import Sample, Tag, TagError
from bumpless.errors import listed
from bumpless.plant import Limits

LONGEST_TIMEOUT_S = 3.0
QUIET_S = 60.0  # between two messages on one subject
MISMATCHES_TO_REPORT = 2  # at a takeover the PLC may overwrite one command

log = logging.getLogger("bumpless.connect")


class PlantClock(NamedTuple):
    """The plant's time, which only in a simulation runs at another `speed`."""

    speed: float = 1.0
    epoch_s: float = 0.0
    started: float = 0.0

    @classmethod
    def start(cls, speed: float) -> "PlantClock":
        return cls(speed, time.time(), time.monotonic())

    def simulated(self, moment: float) -> float | None:
        return None if self.speed == 1 else self.epoch_s + (moment - self.started) * self.speed


class ProblemLog:
    """Says when a problem begins and when it ends, with no flood from one that comes and goes."""

    def __init__(self, prefix: str = "") -> None:
        self._prefix = prefix
        self._open: dict[str, str] = {}
        self._said_at: dict[str, float] = {}

    def update(self, problems: Mapping[str, str]) -> None:
        """Takes all that is wrong now, by subject."""
        for subject in self._open.keys() - problems.keys():
            del self._open[subject]
            log.info("%s%s: well again", self._prefix, subject)
        for subject, problem in problems.items():
            is_quiet = time.monotonic() <= self._said_at.get(subject, -math.inf) + QUIET_S
            if problem != self._open.get(subject) and not is_quiet:
                self._open[subject], self._said_at[subject] = problem, time.monotonic()
                log.warning("%s%s: %s", self._prefix, subject, problem)


class ConnectedDevice:
    def __init__(self, tags: TagMap, fleet: Fleet, clock: PlantClock) -> None:
        self.map, self._fleet, self._clock = tags, fleet, clock
        self._client = fleet.device(tags.name, tags.config.group)
        self._problem_log = ProblemLog(f"{tags.name}: ")
        self._problems: dict[Tag, str] = {}  # of this cycle
        self._written: dict[Tag, float] = {}  # the commands in force; empty while we are not in control
        self._must_release = bool(tags.write)  # an earlier connector may have crashed with a command in force
        self._mismatches = 0
        self._beat: float | None = None
        self._beat_at: float | None = None
        self._fits: object = None  # the limits and types that the commands are known to fit
        self.service_problem: str | None = None

    @property
    def period_s(self) -> float:
        return self._fleet.limits.period_s / self._clock.speed

    @property
    def timeout_s(self) -> float:
        return self.map.config.timeout_s or min(LONGEST_TIMEOUT_S, self.period_s / 2)

    async def scan(self, timeout_s: float) -> tuple[DriverSession | None, dict[Tag, Sample]]:
        tags, link = self.map.tags, self.map.link
        try:
            connection = await link.connection(timeout_s)
            return connection, dict(zip(tags, await connection.read(tags, timeout_s), strict=True))
        except LinkError as error:
            return None, dict.fromkeys(tags, Sample(problem=f"{link.config.at}: {error}"))

    async def cycle(self) -> None:
        began = time.monotonic()
        connection, samples = await self.scan(self.timeout_s)
        scan = Scan(self.map, self._fleet.limits, samples)
        self._problems = dict(scan.problems)
        self._read_back(scan)

        if lapsed := self._has_lapsed(began):
            self._written = {}
        # To take over without a jump, we must know where the actuators are.
        taking_over = self.map.write and not self._written and self._commands_fit()
        lost = scan.lost_actuators() if taking_over else {}
        self._problems |= lost
        decision = await self._ask(scan, began, local=not scan.remote or bool(lost) or lapsed)
        if connection is None:
            self._written = {}
        elif self.map.write:
            may_command = decision is not None and (not lost or (decision.id and decision.source == "safe"))
            try:
                await self._act(connection, scan, decision, began, bool(may_command))
            except TagError as error:
                self._problems |= error.problems
                await self._release(connection, self.timeout_s)
            except LinkError as error:
                self._problems |= dict.fromkeys(self.map.tags, f"{self.map.link.config.at}: {error}")
                self._written = {}
        self._report()

    async def hand_back(self, timeout_s: float, *, for_good: bool = False) -> None:
        """Withdraws the commands. For good, a heartbeat of 0 spares the PLC the wait for its time-out."""
        beat = self.map.heartbeat if for_good and self._beat is not None else None
        for _ in range(1 + for_good):  # there is no later cycle to make up for a lost datagram
            with suppress(LinkError, TagError):
                if self._must_release:
                    await self._release(await self.map.link.connection(timeout_s), timeout_s)
                if beat and beat.type != "bool":
                    await (await self.map.link.connection(timeout_s)).write({beat: 0}, timeout_s)
                beat = None
        if for_good and (self._must_release or beat):
            log.warning("%s: could not hand control back; that is left to the PLC's time-out", self.map.name)

    async def _ask(self, scan: Scan, began: float, local: bool) -> Decision | None:
        simulated = self._clock.simulated(began)
        deadline_s = default_deadline_s(self.period_s)
        extras = scan.extras() | {"local": local or None, "time": simulated, "deadline_s": deadline_s}
        try:
            decision = await self._client.act(scan.state(dated=simulated is None), **extras)
        except ServiceError as error:
            self.service_problem = str(error)
            return None
        self.service_problem = decision.error
        return decision

    async def _act(
        self, connection: DriverSession, scan: Scan, decision: Decision | None, began: float, may_command: bool
    ) -> None:
        device, remote, fresh = self.map, scan.remote, decision is not None and decision.error is None
        stands = decision is not None and (fresh or decision.valid_for_s > 0 or not device.heartbeat)
        commands = self._commands(decision) if decision and stands and may_command else None
        if commands and remote:
            # While the service was asked, the switch may have been turned, or the PLC may have moved the actuator.
            watched = (*filter(None, [device.remote]), *(() if self._written else scan.positions().values()))
            samples = await connection.read(watched, self.timeout_s) if watched else []
            now = Scan(device, self._fleet.limits, dict(zip(watched, samples, strict=True)))
            remote = now.remote
            if not self._written and decision and now.would_jump(decision.action, since=scan):
                commands = None
        if self._is_stale(began):  # this process was held up, and the plant has moved on
            self._problems |= dict.fromkeys(device.write.values(), "not written, since the cycle took too long")
            return await self._release(connection, self.timeout_s)

        if commands and remote:
            due = {tag: raw for tag, raw in commands.items() if self._is_due(tag, raw, scan)}
            self._must_release = True
            if due:
                await connection.write(due, self.timeout_s)
            self._written = commands
        else:
            await self._release(connection, self.timeout_s)
        if fresh and device.heartbeat and (self._written or remote is False) and not self._is_stale(began):
            last = scan.values.get(device.heartbeat, 0) if self._beat is None else self._beat
            self._beat = device.heartbeat.next_beat(last)
            await connection.write({device.heartbeat: self._beat}, self.timeout_s)
            self._beat_at = began
        return None

    async def _release(self, connection: DriverSession, timeout_s: float) -> None:
        self._written = {}
        if self._must_release:
            try:
                await connection.release(tuple(self.map.write.values()), timeout_s)
            except TagError as error:
                self._problems |= error.problems
            except LinkError:
                return  # the next cycle tries again
            else:
                self._must_release = False

    def _commands(self, decision: Decision) -> dict[Tag, float] | None:
        actions, tags = self._fleet.limits.action, self.map.write
        if not self._commands_fit() or decision.action.keys() != tags.keys():
            return None
        return {tag: tag.encode(decision.action[name], actions[name]) for name, tag in tags.items()}

    def _commands_fit(self) -> bool:
        """The plant file may be edited, and a node's type is learnt only from its server."""
        limits: Limits = self._fleet.limits
        known = (limits, [tag.type for tag in self.map.write.values()])
        if known != self._fits:
            if misfits := self.map.misfits(limits):
                self._problems |= misfits
                return False
            self._fits = known
        return True

    def _is_due(self, tag: Tag, raw: float, scan: Scan) -> bool:
        return self.map.config.refresh or self._written.get(tag) != raw or not _holds(scan, tag, raw)

    def _is_stale(self, began: float) -> bool:
        limits = self._fleet.limits
        return (time.monotonic() - began) * self._clock.speed > min(limits.validity_s, 2 * limits.period_s)

    def _has_lapsed(self, now: float) -> bool:
        """Whether the PLC has taken over for want of a heartbeat. We then follow it for a cycle, as in local."""
        if self._beat_at is None:
            self._beat_at = now
        limits, silent_s = self._fleet.limits, (now - self._beat_at) * self._clock.speed
        return self.map.heartbeat is not None and silent_s > limits.validity_s + limits.period_s / 2

    def _read_back(self, scan: Scan) -> None:
        """A period after the write, since a gateway may serve the old value for a while."""
        if self.map.link.driver.brokered:  # nothing comes back unless we send it
            for tag in [tag for tag in self._problems if tag.is_written]:
                del self._problems[tag]
        differing = [tag for tag, raw in self._written.items() if scan.remote and not _holds(scan, tag, raw)]
        self._mismatches = self._mismatches + 1 if differing else 0
        if self._mismatches >= MISMATCHES_TO_REPORT:
            for tag in differing:
                found = scan.problems.get(tag) or f"it holds {scan.values[tag]:g}"
                self._problems[tag] = f"{tag.decode(self._written[tag]):g} was written, but {found}"

    def _report(self) -> None:
        alike = defaultdict(list)
        for tag, problem in self._problems.items():
            alike[problem].append(str(tag))
        self._problem_log.update({listed(tags, most=4): problem for problem, tags in alike.items()})


def _holds(scan: Scan, tag: Tag, raw: float) -> bool:
    return tag in scan.values and math.isclose(scan.values[tag], float(tag.decode(raw)), rel_tol=1e-6, abs_tol=1e-9)
