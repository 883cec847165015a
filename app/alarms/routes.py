"""Listing and acknowledging a plant's alarms."""

import asyncio
import heapq
from typing import TYPE_CHECKING, Annotated, Literal

from fastapi import APIRouter, Path, Query
from pydantic import BaseModel, ConfigDict, Field

from bumpless.app.access.guard import VIEW, Operator, TheService
from bumpless.app.alarms import views
from bumpless.app.alarms.views import AlarmCount, AlarmView, DeviceAlarm
from bumpless.app.decisions import ids
from bumpless.app.decisions.request import Label
from bumpless.app.journal.views import Reason, Saved
from bumpless.app.service import Service
from bumpless.app.workers.worker import WorkerModule
from bumpless.errors import BumplessError, NotFoundError
from bumpless.plant import Plant
from bumpless.plant.limits import check_known
from bumpless.yamlfile import Section

if TYPE_CHECKING:
    from bumpless.app.decisions import alarm_log
else:
    alarm_log = WorkerModule("bumpless.app.decisions.alarm_log")

router = APIRouter(prefix="/plants/{plant}/alarms", tags=["alarms"])

AlarmId = Annotated[str, Field(pattern=r"^[0-9a-f]{32}-[0-9]{1,3}$")]


class AlarmQuery(BaseModel):
    model_config = ConfigDict(extra="forbid")

    device: Label | None = None
    name: Label | None = None
    state: Literal["active", "unacknowledged", "holding"] | None = Field(
        None, description="Only those that `counts` counts under this name. Not with `history`."
    )
    history: bool = Field(False, description="Those that have ended too, newest first. This needs the database.")
    cursor: AlarmId | None = Field(None, description="With `history`: the `next` of the page before.")
    limit: int = Field(200, ge=1, le=10_000)


class AlarmList(BaseModel):
    alarms: list[AlarmView] = Field(description="The unacknowledged first, then the newest.")
    counts: list[AlarmCount] = Field(description="Of all that stand and match, listed or not.")
    latest: str | None = Field(description="The id of the newest of those.")
    next: str | None = None


class Acknowledgement(Section):
    reason: Reason | None = None


class AcknowledgementOfAll(Acknowledgement):
    name: Label | None = Field(None, description="Only alarms of this name.")
    up_to: AlarmId | None = Field(None, description="The `latest` that was seen; none raised after it is acknowledged.")


class Acknowledged(AlarmView, Saved):
    pass


class AllAcknowledged(Saved):
    acknowledged: int


@router.get("", summary="List alarms", dependencies=[VIEW])
async def list_alarms(plant: str, query: Annotated[AlarmQuery, Query()], service: TheService) -> AlarmList:
    """An alarm stands until it is both clear and acknowledged."""
    definition, stored = service.catalog.get(plant).plant, None
    if query.history and query.state:
        raise BumplessError("`state` is of the alarms that stand, so it does not go with `history`")
    if query.history:
        equal = query.model_dump(include={"device", "name"}, exclude_none=True)
        stored = await _stored(service, equal | {"plant": plant}, query.cursor, query.limit)
    elif query.cursor:
        raise BumplessError("`cursor` goes with `history`")
    return await asyncio.to_thread(_listed, service, definition, query, stored)


@router.post("/acknowledge", summary="Acknowledge all alarms")
async def acknowledge_all(
    plant: str, service: TheService, operator: Operator, wanted: AcknowledgementOfAll | None = None
) -> AllAcknowledged:
    definition, wanted = service.catalog.get(plant).plant, wanted or AcknowledgementOfAll.model_validate({})
    try:
        check_known(filter(None, [wanted.name]), views.consequences(definition), "alarm")
    except ValueError as error:
        raise NotFoundError(str(error)) from None
    horizon = ids.horizon()
    alarms = [
        alarm
        for _, alarm in await asyncio.to_thread(_standing, service, definition, None, wanted.name)
        if alarm.acknowledged is None and not (wanted.up_to and ids.is_later(alarm.id, wanted.up_to, horizon))
    ]
    saved = not alarms or await service.acknowledgements.add_all(plant, alarms, operator.name, wanted.reason)
    return AllAcknowledged(acknowledged=len(alarms), saved=saved)


@router.post("/{id}/acknowledge", summary="Acknowledge an alarm")
async def acknowledge(
    plant: str,
    alarm_id: Annotated[str, Path(alias="id", max_length=64, pattern=r"^[^\x00]*$")],
    service: TheService,
    operator: Operator,
    wanted: Acknowledgement | None = None,
) -> Acknowledged:
    """A handover ends at the device's first decision after its alarm is both clear and acknowledged."""
    definition, acknowledgements = service.catalog.get(plant).plant, service.acknowledgements
    found = [each for each in await asyncio.to_thread(_standing, service, definition) if each[1].id == alarm_id]
    # It may have ended, or another replica may have raised it a moment ago.
    if not (found := found or await _stored(service, {"plant": plant, "id": alarm_id}, None, 1)):
        raise NotFoundError(f"the plant `{plant}` has no alarm with the id `{alarm_id}`")
    (device, alarm), saved = found[0], True
    if acknowledgements.of(plant, alarm) is None:
        saved = await acknowledgements.add(plant, device, alarm, operator.name, wanted.reason if wanted else None)
    alarm = views.up_to_date(definition, alarm, acknowledgements)
    shown = views.view(definition, device, alarm, acknowledgements, stands=not alarm.has_ended)
    return Acknowledged(**dict(shown), saved=saved)


def _standing(service: Service, plant: Plant, device: str | None = None, name: str | None = None) -> list[DeviceAlarm]:
    found = views.standing(plant, service.devices.by_plant()[plant.plant], service.acknowledgements)
    return [(own, alarm) for own, alarm in found if device in (None, own) and name in (None, alarm.name)]


async def _stored(service: Service, equal: dict[str, str], before: str | None, limit: int) -> list[DeviceAlarm]:
    await service.database.wait_for_shipping()
    return await service.database.read(alarm_log.newest, equal, before, limit)


def _listed(service: Service, plant: Plant, query: AlarmQuery, stored: list[DeviceAlarm] | None) -> AlarmList:
    acknowledgements, standing = service.acknowledgements, _standing(service, plant, query.device, query.name)
    if query.state:
        then = views.consequences(plant)
        standing = [(own, each) for own, each in standing if query.state in views.states(each, then[each.name])]
    by_id = {alarm.id: alarm for _, alarm in standing}
    if stored is None:
        shown = heapq.nlargest(query.limit, standing, key=lambda each: (each[1].acknowledged is None, each[1].id))
    else:
        shown = [(own, by_id.get(each.id) or views.up_to_date(plant, each, acknowledgements)) for own, each in stored]
    return AlarmList(
        alarms=[views.view(plant, own, each, acknowledgements, stands=each.id in by_id) for own, each in shown],
        counts=views.count(plant, standing),
        latest=max(by_id, default=None),
        next=stored[-1][1].id if stored and len(stored) == query.limit else None,
    )
