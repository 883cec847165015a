"""Carries devices' alarms, and people's acknowledgements of them, through each call of the controller.

Only acknowledgements go into the journal. A record lists its device's alarms by name, so they outlast an edit of the
plant file, which its memory does not. They are written into the memory that a decision starts from, with any
acknowledgement. That memory is logged, so a replay needs to know nothing of either.
"""

import time
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from msgspec.structs import replace

from bumpless.app.decisions import ids
from bumpless.app.decisions.record import RaisedAlarm, Record
from bumpless.app.journal.journal import Event, Journal
from bumpless.control.alarms import version_tag
from bumpless.control.controller import Controller
from bumpless.control.types import Memory


class Acknowledgements:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self.events: dict[int, Event] = {}
        self._of_one: dict[str, int] = {}  # the event, by the alarm's id
        # By plant and name: the last id that each event covers, which only rises, and that event.
        self._of_all: dict[tuple[str | None, str], list[tuple[str, int]]] = {}
        journal.follow("alarm", self._apply)

    def of(self, plant: str, alarm: RaisedAlarm) -> int | None:
        """The event that acknowledged it. The device's record learns of that at its next decision."""
        if alarm.acknowledged is not None:
            return alarm.acknowledged
        first = None
        for last_id, event in reversed(self._of_all.get((plant, alarm.name), ())):
            if _is_later(alarm.id, last_id):
                break
            first = event
        return self._of_one.get(alarm.id, first)

    async def add(self, plant: str, device: str, alarm: RaisedAlarm, who: str, why: str | None) -> bool:
        subject = f"{alarm.name} on {device}"
        return await self._journal.record("alarm", plant, subject, "acknowledge", who, why, {"id": alarm.id})

    async def add_all(self, plant: str, alarms: list[RaisedAlarm], who: str, why: str | None) -> bool:
        """One event, however many they are. It covers every alarm of their names up to the latest of each."""
        last_ids: dict[str, str] = {}
        for alarm in alarms:
            if alarm.name not in last_ids or _is_later(alarm.id, last_ids[alarm.name]):
                last_ids[alarm.name] = alarm.id
        subject = f"{len(alarms):,} alarm{'s' * (len(alarms) > 1)}"
        return await self._journal.record("alarm", plant, subject, "acknowledge", who, why, {"up_to": last_ids})

    def _apply(self, event: Event) -> None:
        self.events[event.id] = event
        if "id" in event.state:
            self._of_one[event.state["id"]] = event.id
        for name, last_id in event.state.get("up_to", {}).items():
            earlier = self._of_all.setdefault((event.plant, name), [])
            if not earlier or _is_later(last_id, earlier[-1][0]):
                earlier.append((last_id, event.id))


def _is_later(one: str, other: str) -> bool:
    return ids.is_later(one, other, _horizon(int(time.time())))


@lru_cache(maxsize=1)
def _horizon(_second: int) -> str:
    """Each decision of a device with an unacknowledged alarm asks."""
    return ids.horizon()


class AlarmTracker:
    def __init__(
        self, controller: Controller, acknowledgements: Acknowledgements, lasts: Sequence[Record | None], now: float
    ) -> None:
        self._controller, self._acknowledgements, self._now = controller, acknowledgements, now
        assert controller.alarms
        self._cells = controller.alarms.cells
        self._columns = {alarm.name: column for column, alarm in enumerate(controller.plant.alarms)}
        self._rows = {row: last.alarms for row, last in enumerate(lasts) if last and last.alarms}
        self._stale = {row for row in self._rows if self._update(row)}

    def recall(self, memory: Memory, fresh_rows: Iterable[int]) -> bool:
        """Brings the memory up to date, also in rows where it starts afresh. Says whether that changed it."""
        rows = self._stale | self._rows.keys() & fresh_rows
        if not rows:
            return False
        memory.alarms = memory.alarms.copy()
        cells = self._cells(memory.alarms)
        for row in rows:
            for alarm in self._rows[row]:
                column = self._columns[alarm.name]
                cells.active[row, column] = alarm.cleared is None
                cells.unacknowledged[row, column] = alarm.acknowledged is None
                cells.raised_under[row, column] = version_tag(alarm.version)
        return True

    def record(self, records: Sequence[Record], changed: list[int], memory: Memory) -> None:
        """Gives each new record its alarms. `changed` are the rows where one was raised or has cleared."""
        if changed:
            cells = self._cells(memory.alarms[changed])
            flags = (cells.active == 1).tolist(), np.isfinite(cells.raised_under).tolist()
            for row, active, by_version in zip(changed, *flags, strict=True):
                self._rows[row] = self._followed(records[row], self._rows.get(row, []), active, by_version)
        for row, own in self._rows.items():
            records[row].alarms = own or None

    def _update(self, row: int) -> bool:
        """Drops those that have ended or left the plant file. Says whether any has been acknowledged meanwhile."""
        plant, own, is_changed = self._controller.plant.plant, [], False
        for alarm in self._rows[row]:
            if alarm.has_ended or alarm.name not in self._columns:
                continue
            if alarm.acknowledged is None and (event := self._acknowledgements.of(plant, alarm)):
                alarm, is_changed = self._changed(alarm, acknowledged=event), True
            own.append(alarm)
        self._rows[row] = own
        return is_changed

    def _followed(
        self, record: Record, before: list[RaisedAlarm], active: list[bool], by_version: list[bool]
    ) -> list[RaisedAlarm]:
        standing = {alarm.name: alarm for alarm in before if not alarm.has_ended}
        for column, rule in enumerate(self._controller.plant.alarms):
            if alarm := standing.get(rule.name):
                if active[column] != (alarm.cleared is None):
                    standing[rule.name] = self._changed(alarm, cleared=None if active[column] else self._now)
            elif active[column]:
                version = record.version if by_version[column] else None
                standing[rule.name] = RaisedAlarm(f"{record.id}-{column}", rule.name, version, self._now, self._now)
        return [*standing.values(), *(alarm for alarm in before if alarm.has_ended)]

    def _changed(self, alarm: RaisedAlarm, **changes: Any) -> RaisedAlarm:
        return replace(alarm, changed=self._now, revision=alarm.revision + 1, **changes)
