"""People's acknowledgements. They alone go into the journal: an alarm itself is part of its device's record."""

import time
from functools import lru_cache

from bumpless.app.decisions import ids
from bumpless.app.decisions.record import RaisedAlarm
from bumpless.app.journal.journal import Event, Journal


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
