"""Carries devices' alarms through one call of the controller.

A record lists its device's alarms by name, so they outlast an edit of the plant file, which its memory does not. They
are written into the memory that a decision starts from, with any acknowledgement. That memory is logged, so a replay
needs to know nothing of either.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace

from bumpless.app.alarms.acknowledgements import Acknowledgements
from bumpless.app.decisions.record import RaisedAlarm, Record
from bumpless.control.alarms import version_tag
from bumpless.control.controller import Controller
from bumpless.control.types import Memory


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
