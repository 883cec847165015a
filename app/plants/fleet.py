"""A plant's devices by their states: counted, and listed with those that need a person first.

A large fleet takes a while to go through, so this is for another thread than the event loop's.
"""

import heapq
import math
import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from datetime import datetime
from operator import attrgetter
from typing import Literal, get_args

from pydantic import BaseModel, Field

from bumpless.app.decisions.memory import correction_in
from bumpless.app.decisions.record import Record
from bumpless.app.plants.catalog import ServedPlant
from bumpless.app.plants.faults import is_fault, latest_fault
from bumpless.app.plants.modes import ModeName, Modes
from bumpless.app.times import moment
from bumpless.control.types import SOURCES

RECENT_S, RECENT_PERIODS = 3600, 20  # a fault is recent for the longer of these

Need = Literal["ignores_stop", "alarm", "silent", "fault", "recent_fault"]  # the most urgent first
Note = Literal["not_applied", "idle", "local", "excited"]  # each is a reason's code
State = Literal[Need, "attention", Note, "policy", "fallback", "safe", "manual"]
NEEDS: tuple[Need, ...] = get_args(Need)
NOTES: tuple[Note, ...] = get_args(Note)


class FaultView(BaseModel):
    decision: str
    time: datetime
    reason: str


class DeviceView(BaseModel):
    device: str
    group: str | None
    last_seen: datetime
    decision: str
    action: dict[str, float]
    correction: dict[str, float] | None = Field(description="What the policy added to the fallback's output.")
    source: str
    version: str | None
    reasons: list[str]
    anomaly: float | None
    mode: ModeName
    silent: bool = Field(description="Its last answer has expired, and it has not asked again.")
    not_applied: bool = Field(description="Its actuator was not where the decision before had put it.")
    needs: list[Need] = Field(description="Why it needs a person; the most urgent first.")
    last_fault: FaultView | None = Field(description="The latest decision with a fault, however long ago.")


class DeviceCounts(BaseModel):
    """Each count is of the devices that the `state` of its name lists."""

    known: int
    attention: int = Field(description="Those in any of the next five states.")
    ignores_stop: int = Field(description="It is stopped, and its actuator is not at the safe action.")
    alarm: int = Field(description="An alarm of it is active or unacknowledged.")
    silent: int
    fault: int = Field(description="Its last decision had a fault, or it is recovering from one.")
    recent_fault: int = Field(description="It has none now, but had one within an hour, or 20 periods if longer.")
    not_applied: int
    idle: int
    local: int
    excited: int
    by_source: dict[str, int] = Field(description="Of those that are not silent.")
    by_version: dict[str, int] = Field(description="The version that each was last assigned.")


class DeviceQuery(BaseModel):
    device: str = Field("", max_length=1024, description="Only devices whose name holds each word, in any case.")
    state: State | None = Field(None, description="Only those that `device_counts` counts under this name.")
    assigned: str | None = Field(None, description="Only those that were last assigned this version.")
    limit: int = Field(200, ge=0, le=10_000, description="Of devices.")
    offset: int = Field(0, ge=0, le=10_000_000, description="How many to skip.")


class Fleet:
    """`alarmed` names the devices with a standing alarm, and `as_of` is the time at which silence is judged."""

    def __init__(
        self, served: ServedPlant, records: list[Record], modes: Modes, alarmed: Iterable[str], as_of: float
    ) -> None:
        self._served, self._modes, self._alarmed = served, modes, set(alarmed)
        self._oldest_heard = heard = as_of - served.plant.validity_s
        self._oldest_fault = time.time() - max(RECENT_S, RECENT_PERIODS * served.plant.period_s)
        # Few devices differ in what their states depend on, so those are worked out once for each kind.
        kinds: defaultdict[tuple[object, ...], list[Record]] = defaultdict(list)
        for each in records:
            marks = self._marks(each) if each.reasons or each.alarms or each.last_fault else None
            kinds[each.source, each.version, each.time < heard, marks].append(each)
        self._groups = [(self._states(own[0]), own) for own in kinds.values()]

    def count(self) -> DeviceCounts:
        states: Counter[str] = Counter()
        versions: Counter[str] = Counter()
        for own, records in self._groups:
            states.update(dict.fromkeys([*own, "known"], len(records)))
            if version := records[0].version:
                versions[version] += len(records)
        return DeviceCounts(
            **{name: states[name] for name in ("known", "attention", *NEEDS, *NOTES)},
            by_source={name: states[name] for name in SOURCES if states[name]},
            by_version=versions,
        )

    def find(self, query: DeviceQuery) -> tuple[list[DeviceView], int]:
        """One page, and how many match. The device whose whole name is searched for leads."""
        ranks: defaultdict[int, list[Record]] = defaultdict(list)
        for states, records in self._groups:
            if query.state in (None, *states) and query.assigned in (None, records[0].version):
                rank = next((place for place, need in enumerate(NEEDS) if need in states), len(NEEDS))
                for word in query.device.casefold().split():
                    records = [each for each in records if word in each.device.casefold()]
                ranks[rank] += records
        if query.device:
            names = query.device, query.device.strip()
            for records in list(ranks.values()):
                for named in [each for each in records if each.device in names]:
                    records[:] = [each for each in records if each is not named]
                    ranks[names.index(named.device) - len(names)].append(named)
        end, found = query.offset + query.limit, list[Record]()
        for rank in sorted(ranks):
            found += heapq.nsmallest(end - len(found), ranks[rank], key=attrgetter("device"))
        return [self._view(each) for each in found[query.offset :]], sum(map(len, ranks.values()))

    def _marks(self, record: Record) -> tuple[object, ...]:
        """Whether it has an alarm, is stopped and had a recent fault; then its reasons."""
        is_stopped = record.mode == "stop" and self._modes.of((record.plant, record.device)).mode == "stop"
        had_fault = record.last_fault is not None and record.last_fault.time > self._oldest_fault
        return record.device in self._alarmed, is_stopped, had_fault, *record.reasons

    def _states(self, record: Record) -> set[str]:
        has_alarm, is_stopped, had_fault, *_ = self._marks(record)
        codes, is_silent = {reason.partition(":")[0] for reason in record.reasons}, record.time < self._oldest_heard
        cannot_run = "no_policy" in codes and record.version is not None
        has_fault = cannot_run or "recovering" in codes or any(map(is_fault, record.reasons))
        needs = {
            "ignores_stop": is_stopped and "not_applied" in codes,
            "alarm": has_alarm,
            "silent": is_silent,
            "fault": has_fault and not is_silent,
            "recent_fault": had_fault and not has_fault and not is_silent,
        }
        states = {name for name, holds in needs.items() if holds}
        if states:
            states.add("attention")
        return states if is_silent else states | codes.intersection(NOTES) | {record.source}

    def _view(self, record: Record) -> DeviceView:
        served, states, fault = self._served, self._states(record), latest_fault(record)
        is_current = record.plant_hash == served.hash
        return DeviceView(
            device=record.device,
            group=record.group,
            last_seen=moment(record.time),
            decision=record.id,
            action=record.action,
            correction=correction_in(record.memory_after, served.plant, served.hash) if is_current else None,
            source=record.source,
            version=record.version,
            reasons=record.reasons,
            anomaly=None if math.isnan(record.anomaly) else record.anomaly,
            mode=self._modes.of((record.plant, record.device)).mode,
            silent="silent" in states,
            not_applied=any(reason.startswith("not_applied") for reason in record.reasons),
            needs=[need for need in NEEDS if need in states],
            last_fault=FaultView(decision=fault.decision, time=moment(fault.time), reason=fault.reason)
            if fault
            else None,
        )
