"""Alarms as people see them. Those that stand are found in device memory, so they need no database."""

from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import datetime

from msgspec.structs import replace
from pydantic import BaseModel, Field

from bumpless.app.alarms.tracking import Acknowledgements
from bumpless.app.decisions.record import RaisedAlarm, Record
from bumpless.app.times import moment
from bumpless.plant import Plant
from bumpless.plant.schema import Consequence

DeviceAlarm = tuple[str, RaisedAlarm]


class AlarmView(BaseModel):
    id: str
    name: str
    device: str
    decision: str = Field(description="The one that raised it.")
    version: str | None = Field(description="That was acting then.")
    then: Consequence | None = Field(description="Null if the plant file no longer has this alarm.")
    raised: datetime
    cleared: datetime | None
    active: bool = Field(description="Its condition still holds.")
    holding: bool = Field(description="It keeps the policy aside, until it is both clear and acknowledged.")
    acknowledged: datetime | None
    acknowledged_by: str | None
    reason: str | None = Field(description="Given with the acknowledgement.")


class AlarmCount(BaseModel):
    """Of the devices that have this alarm standing."""

    name: str
    active: int = 0
    unacknowledged: int = 0
    holding: int = 0


def standing(plant: Plant, records: Iterable[Record], acknowledgements: Acknowledgements) -> Iterator[DeviceAlarm]:
    """Those that are active or unacknowledged."""
    if not (names := {rule.name for rule in plant.alarms}):
        return
    for record in records:
        for alarm in record.alarms or ():
            if alarm.name in names and not (alarm := up_to_date(plant, alarm, acknowledgements)).has_ended:
                yield record.device, alarm


def up_to_date(plant: Plant, alarm: RaisedAlarm, acknowledgements: Acknowledgements) -> RaisedAlarm:
    event = acknowledgements.of(plant.plant, alarm)
    return alarm if event == alarm.acknowledged else replace(alarm, acknowledged=event)


def consequences(plant: Plant) -> dict[str, Consequence]:
    return {rule.name: rule.then for rule in plant.alarms}


def states(alarm: RaisedAlarm, then: Consequence) -> list[str]:
    """Of one that stands."""
    found = {"active": alarm.cleared is None, "unacknowledged": alarm.acknowledged is None, "holding": then != "notify"}
    return [state for state, holds in found.items() if holds]


def count(plant: Plant, alarms: Iterable[DeviceAlarm]) -> list[AlarmCount]:
    then = consequences(plant)
    by_name = {name: Counter[str]() for name in then}
    for _, alarm in alarms:
        for state in states(alarm, then[alarm.name]):
            by_name[alarm.name][state] += 1
    return [AlarmCount(name=name, **counts) for name, counts in by_name.items()]


def view(
    plant: Plant, device: str, alarm: RaisedAlarm, acknowledgements: Acknowledgements, *, stands: bool
) -> AlarmView:
    """One may have ceased to stand without an end: it left the plant file, or its device was forgotten."""
    then, event = consequences(plant).get(alarm.name), acknowledgements.events.get(alarm.acknowledged or 0)
    return AlarmView(
        id=alarm.id,
        name=alarm.name,
        device=device,
        decision=alarm.id.partition("-")[0],
        version=alarm.version,
        then=then,
        raised=moment(alarm.raised),
        cleared=None if alarm.cleared is None else moment(alarm.cleared),
        active=stands and alarm.cleared is None,
        holding=stands and then in ("fallback", "safe"),
        acknowledged=moment(event.time) if event else None,
        acknowledged_by=event.who if event else None,
        reason=event.why if event else None,
    )
