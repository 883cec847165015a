"""A plant's status, limits and mode. Statuses are made on a thread, so that a large fleet holds up nothing."""

import asyncio
import heapq
import math
from collections import Counter
from datetime import datetime
from typing import Annotated, Any

from fastapi import APIRouter, Body, Query, Request
from pydantic import BaseModel, Field

from bumpless.app.access.guard import ACT, VIEW, Operator, ScopedViewer, TheService, check_still_wanted
from bumpless.app.alarms import views as alarms
from bumpless.app.decisions.record import Record
from bumpless.app.decisions.request import Label
from bumpless.app.drift.views import Drift
from bumpless.app.journal.views import EventView, Reason, Saved
from bumpless.app.plants.catalog import ServedPlant
from bumpless.app.plants.modes import ModeName, Setting
from bumpless.app.rollout.routes import RolloutView, rollout_view
from bumpless.app.service import Service
from bumpless.app.times import moment
from bumpless.errors import BumplessError, listed
from bumpless.plant import Limits, Plant
from bumpless.yamlfile import Section

router = APIRouter(prefix="/plants", tags=["plants"])


class DeviceView(BaseModel):
    device: str
    group: str | None
    last_seen: datetime
    decision: str
    action: dict[str, float]
    source: str
    version: str | None
    reasons: list[str]
    anomaly: float | None
    mode: ModeName
    silent: bool = Field(description="Its last answer has expired, and it has not asked again.")
    not_applied: bool = Field(description="Its actuator was not where the decision before had put it.")


class DeviceCounts(BaseModel):
    known: int
    silent: int
    not_applied: int
    by_source: dict[str, int] = Field(description="Of those that are not silent.")


class PlantSummary(BaseModel):
    plant: str
    plant_hash: str
    mode: ModeName
    manual: dict[str, float] | None
    rollout: RolloutView
    device_counts: DeviceCounts
    alarm_counts: list[alarms.AlarmCount] = Field(description="For each alarm in the plant file.")
    problems: list[str]
    drifted: list[str] = Field(description="The signals that have drifted, and `reward` if it has; worst first.")


class PlantStatus(PlantSummary):
    definition: dict[str, Any] = Field(description="The plant file in force.")
    drift: Drift | None = Field(description="Against the live version, else the candidate. Null with neither.")
    device_modes: dict[str, ModeName]
    devices: list[DeviceView] = Field(description="Those that need attention first, then by name.")
    history: list[EventView] = Field(description="Newest first.")


def silent_before(service: Service, served: ServedPlant) -> float:
    """A device whose last decision is older than this is silent."""
    return service.devices.as_of - served.plant.validity_s


def is_not_applied(record: Record) -> bool:
    return bool(record.reasons) and any(reason.startswith("not_applied") for reason in record.reasons)


def count_devices(records: list[Record], oldest_heard: float) -> DeviceCounts:
    heard = [record for record in records if record.time >= oldest_heard]
    return DeviceCounts(
        known=len(records),
        silent=len(records) - len(heard),
        not_applied=sum(map(is_not_applied, heard)),
        by_source=Counter(record.source for record in heard),
    )


def summarize_all(service: Service) -> list[PlantSummary]:
    devices = service.devices.by_plant()
    return [summarize(service, served, devices[served.name]) for served in list(service.catalog.served.values())]


def summarize(service: Service, served: ServedPlant, records: list[Record]) -> PlantSummary:
    setting = service.modes.of_plant(served.name)
    drift = service.drift.of(served.name)
    problems = [service.catalog.problem(served), *service.rollouts.problems(served)]
    return PlantSummary(
        plant=served.name,
        plant_hash=served.hash,
        mode=setting.mode,
        manual=setting.action,
        rollout=rollout_view(service, served),
        device_counts=count_devices(records, silent_before(service, served)),
        alarm_counts=alarms.count(served.plant, alarms.standing(served.plant, records, service.acknowledgements)),
        problems=[problem for problem in problems if problem],
        drifted=drift.drifted if drift else [],
    )


def status(service: Service, served: ServedPlant, search: str, limit: int) -> PlantStatus:
    oldest_heard = silent_before(service, served)

    def urgency(record: Record) -> tuple[bool, bool, bool, bool, str]:
        is_well = record.source == "policy" and not is_not_applied(record)
        return record.device != search, not record.alarms, is_well, record.time < oldest_heard, record.device

    records = service.devices.by_plant()[served.name]
    shown = heapq.nsmallest(limit, (record for record in records if search in record.device), key=urgency)
    return PlantStatus(
        **dict(summarize(service, served, records)),
        definition=served.plant.model_dump(mode="json", by_alias=True),
        drift=service.drift.of(served.name),
        device_modes={device: setting.mode for device, setting in service.modes.overrides(served.name).items()},
        devices=[_device(service, record, oldest_heard) for record in shown],
        history=[EventView.of(event) for event in service.journal.history(served.name)],
    )


def _device(service: Service, record: Record, oldest_heard: float) -> DeviceView:
    return DeviceView(
        device=record.device,
        group=record.group,
        last_seen=moment(record.time),
        decision=record.id,
        action=record.action,
        source=record.source,
        version=record.version,
        reasons=record.reasons,
        anomaly=None if math.isnan(record.anomaly) else record.anomaly,
        mode=service.modes.of((record.plant, record.device)).mode,
        silent=record.time < oldest_heard,
        not_applied=is_not_applied(record),
    )


class PlantList(BaseModel):
    plants: list[PlantSummary]
    problems: dict[str, str]
    disk_left_s: float | None = Field(
        default=None, description="Until the log has no more room; null if it does not grow."
    )


class ModeChange(Section):
    mode: ModeName
    device: Label | None = None
    action: dict[str, float] | None = None
    reason: Reason | None = None


class ModeSet(Saved):
    plant: str
    device: str | None
    mode: ModeName
    in_force: ModeName
    action: dict[str, float] | None


@router.get("", summary="List plants")
async def list_plants(service: TheService, key: ScopedViewer) -> PlantList:
    """A key for one plant sees that plant, and none of the service's own `problems`."""
    plants = [each for each in await asyncio.to_thread(summarize_all, service) if key.sees(each.plant)]
    if key.plant:
        return PlantList(plants=plants, problems={})
    return PlantList(plants=plants, problems=service.problems.current, disk_left_s=service.database.disk.seconds_left)


@router.get("/{plant}", summary="Show a plant", dependencies=[VIEW])
async def show_plant(
    plant: str,
    service: TheService,
    device: Annotated[str, Query(description="List only devices whose name holds this.")] = "",
    limit: Annotated[int, Query(ge=0, le=10_000, description="Of devices.")] = 200,
) -> PlantStatus:
    return await asyncio.to_thread(status, service, service.catalog.get(plant), device, limit)


@router.get("/{plant}/limits", summary="Signals and envelope", dependencies=[ACT])
async def show_limits(plant: str, service: TheService) -> dict[str, Any]:
    """In the plant file's own terms, for the caller's own check."""
    served = service.catalog.get(plant)
    limits = served.plant.model_dump(mode="json", include=set(Limits.model_fields), exclude_none=True)
    external = list(served.plant.external)  # the actions for which a caller may fall back on its own `baseline`
    return {**limits, "valid_for_s": served.plant.validity_s, "external": external, "plant_hash": served.hash}


@router.put("/{plant}/mode", summary="Set a mode")
async def set_mode(
    plant: str,
    change: Annotated[ModeChange, Body(examples=[{"mode": "fallback", "reason": "maintenance"}])],
    request: Request,
    service: TheService,
    operator: Operator,
) -> ModeSet:
    """For the whole plant, or for one `device`. Where both are set, the more restrictive holds."""
    served, modes = service.catalog.get(plant), service.modes
    _check_manual(served.plant, change)
    await check_still_wanted(request, service, plant, is_stop=change.mode == "stop")
    saved = await modes.set(
        plant, change.device, Setting(change.mode, change.action or None), operator.name, change.reason
    )
    in_force = modes.of((plant, change.device)) if change.device else modes.of_plant(plant)
    return ModeSet(
        plant=plant, device=change.device, mode=change.mode, in_force=in_force.mode, action=change.action, saved=saved
    )


def _check_manual(plant: Plant, change: ModeChange) -> None:
    if change.action and change.mode != "manual":
        raise BumplessError("`action` goes with the mode `manual` alone")
    for name, value in (change.action or {}).items():
        if name not in plant.action:
            raise BumplessError(f"there is no action `{name}`; there are: {listed(plant.actions)}")
        try:
            plant.action[name].check_inside(value)
        except ValueError as error:
            raise BumplessError(f"{name}: {error}") from None
