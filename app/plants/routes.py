"""A plant's status, limits and mode. Statuses are made on a thread, so that a large fleet holds up nothing."""

import asyncio
from datetime import UTC, datetime
from typing import Annotated, Any

from fastapi import APIRouter, Body, Query, Request
from pydantic import BaseModel, Field

from bumpless.app.access.guard import (
    ACT,
    VIEW,
    Operator,
    ScopedViewer,
    TheService,
    check_still_wanted,
    hear_other_replicas,
)
from bumpless.app.alarms import views as alarms
from bumpless.app.decisions.record import Record
from bumpless.app.decisions.request import Label
from bumpless.app.drift.views import Drift
from bumpless.app.journal.views import EventView, Reason, Revision, Saved
from bumpless.app.plants.catalog import ServedPlant
from bumpless.app.plants.fleet import DeviceCounts, DeviceQuery, DeviceView, Fleet
from bumpless.app.plants.modes import ModeName, Setting
from bumpless.app.rollout.routes import RolloutView, rollout_view
from bumpless.app.service import Service
from bumpless.errors import BumplessError, ConflictError, listed
from bumpless.plant import Limits, Plant
from bumpless.yamlfile import Section

# What the service's own problems mean for a plant. Their causes name paths and hosts, which not every key may see.
OUTAGES = {
    "database": "the database is down. Control goes on, but the log cannot be read and no rollout moves by evidence",
    "spool": "decisions cannot be written to disk, which may be full. No policy acts until they can",
    "journal": "changes cannot be written to disk. They take effect, but a restart would undo them",
    "disk": "the log's disk is running out of room",
    "shared memory": "the replicas' shared memory is down. No policy acts until it is back",
}

router = APIRouter(prefix="/plants", tags=["plants"])


class ModeView(BaseModel):
    revision: str = Field(description="To send with a change of this mode.")
    set_by: EventView | None = Field(description="The change that is in force; null if there has been none.")


class PlantSummary(BaseModel):
    plant: str
    plant_hash: str
    mode: ModeName
    manual: dict[str, float] | None
    plant_mode: ModeView
    rollout: RolloutView
    device_counts: DeviceCounts
    alarm_counts: list[alarms.AlarmCount] = Field(description="For each alarm in the plant file.")
    excited: list[str] = Field(description="The devices on which an excitation runs.")
    problems: list[str]
    outages: list[str] = Field(description="Faults of the service that bear on every plant.")
    drifted: list[str] = Field(description="The signals that have drifted, and `reward` if it has; worst first.")


class PlantStatus(PlantSummary):
    now: datetime = Field(description="By the service's clock.")
    valid_for_s: float = Field(description="How long an answer lasts. After that, a device is silent.")
    definition: dict[str, Any] = Field(description="The plant file in force.")
    drift: Drift | None = Field(description="Against the live version, else the candidate. Null with neither.")
    device_mode: ModeView | None = Field(description="Of the device whose whole name `device` is.")
    device_modes: dict[str, ModeName]
    never_called: list[str] = Field(description="Those of `device_modes` that the service has not heard from.")
    devices: list[DeviceView] = Field(
        description="Those that ignore a stop, then alarms, silent devices, present faults, recent faults and the "
        "rest; each by name."
    )
    devices_matching: int = Field(description="Listed or not.")
    history: list[EventView] = Field(description="Newest first.")


class PlantList(BaseModel):
    now: datetime = Field(description="By the service's clock.")
    plants: list[PlantSummary]
    problems: dict[str, str]
    disk_left_s: float | None = Field(
        default=None, description="Until the log has no more room; null if it does not grow."
    )


def summarize_all(service: Service) -> list[PlantSummary]:
    devices = service.devices.by_plant()
    return [_survey(service, served, devices[served.name])[0] for served in list(service.catalog.served.values())]


def _survey(service: Service, served: ServedPlant, records: list[Record]) -> tuple[PlantSummary, Fleet]:
    standing = list(alarms.standing(served.plant, records, service.acknowledgements))
    fleet = Fleet(served, records, service.modes, (device for device, _ in standing), service.devices.as_of)
    plant_mode, drift = _mode_view(service, served.name, None), service.drift.of(served.name)
    setting = plant_mode.set_by.state if plant_mode.set_by else {}  # so that it goes with the revision
    problems = [service.catalog.problem(served), *service.rollouts.problems(served)]
    runs = list(service.excitations.by_plant.get(served.name, {}).values())
    return PlantSummary(
        plant=served.name,
        plant_hash=served.hash,
        mode=setting.get("mode", "auto"),
        manual=setting.get("action"),
        plant_mode=plant_mode,
        rollout=rollout_view(service, served),
        device_counts=fleet.count(),
        alarm_counts=alarms.count(served.plant, standing),
        excited=[run.device for run in runs if not run.ended],
        problems=[problem for problem in problems if problem],
        outages=[text for topic, text in OUTAGES.items() if topic in service.problems.current],
        drifted=drift.drifted if drift else [],
    ), fleet


def _mode_view(service: Service, plant: str, device: str | None) -> ModeView:
    """The revision is read first. A change in between then leads to a refusal, and is never taken as seen."""
    revision, event = service.modes.revision(plant, device), service.modes.set_by(plant, device)
    return ModeView(revision=revision, set_by=EventView.of(event) if event else None)


def _status(service: Service, served: ServedPlant, query: DeviceQuery) -> PlantStatus:
    device_mode = _mode_view(service, served.name, query.device) if query.device else None
    summary, fleet = _survey(service, served, service.devices.by_plant()[served.name])
    (devices, matching), own_modes = fleet.find(query), service.modes.overrides(served.name)
    return PlantStatus(
        **dict(summary),
        now=datetime.now(UTC),
        valid_for_s=served.plant.validity_s,
        definition=served.plant.model_dump(mode="json", by_alias=True),
        drift=service.drift.of(served.name),
        device_mode=device_mode,
        device_modes={device: setting.mode for device, setting in own_modes.items()},
        never_called=[device for device in own_modes if (served.name, device) not in service.devices.latest],
        devices=devices,
        devices_matching=matching,
        history=[EventView.of(event) for event in service.journal.history(served.name)],
    )


class ModeChange(Section):
    mode: ModeName
    device: Label | None = None
    action: dict[str, float] | None = None
    reason: Reason | None = None
    revision: Revision = None
    plant_hash: str | None = Field(None, description="Of the file that `action` was meant for. If it is another: 409.")


class ModeSet(Saved):
    plant: str
    device: str | None
    mode: ModeName
    in_force: ModeName
    action: dict[str, float] | None
    notes: list[str]


@router.get("", summary="List plants")
async def list_plants(service: TheService, key: ScopedViewer) -> PlantList:
    """A key for one plant sees that plant, and none of the service's own `problems`."""
    plants = [each for each in await asyncio.to_thread(summarize_all, service) if key.sees(each.plant)]
    found = PlantList(now=datetime.now(UTC), plants=plants, problems={})
    if not key.plant:
        found.problems, found.disk_left_s = service.problems.current, service.database.disk.seconds_left
    return found


@router.get("/{plant}", summary="Show a plant", dependencies=[VIEW])
async def show_plant(plant: str, query: Annotated[DeviceQuery, Query()], service: TheService) -> PlantStatus:
    return await asyncio.to_thread(_status, service, service.catalog.get(plant), query)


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
    """For the whole plant, or for one `device`. Where both are set, the more restrictive holds.

    A stop is taken whatever `revision`, `plant_hash` and `action` say.
    """
    served, modes, device = service.catalog.get(plant), service.modes, change.device
    if change.mode == "stop":
        setting = Setting("stop")
        await check_still_wanted(request, service, plant, is_stop=True)
    else:
        setting = Setting(change.mode, change.action or None)
        if change.plant_hash not in (None, served.hash):
            raise ConflictError("the plant's limits have changed meanwhile. Nothing was changed")
        _check_manual(served.plant, change)
        await hear_other_replicas(service, change.revision)
        await check_still_wanted(request, service, plant)
        modes.check_revision(plant, device, change.revision)
    saved = await modes.set(plant, device, setting, operator.name, change.reason)
    if change.mode != "stop" and (latest := modes.set_by(plant, device)) and latest.action == "stop":
        raise ConflictError(f"`{latest.who}` stopped `{latest.subject}` at the same moment, and that stop stands")
    in_force = modes.of((plant, device)) if device else modes.of_plant(plant)
    is_unheard_of = device and change.mode != "auto" and (plant, device) not in service.devices.latest
    notes = [await asyncio.to_thread(_never_called, service, plant, device)] if device and is_unheard_of else []
    return ModeSet(
        plant=plant,
        device=device,
        mode=change.mode,
        in_force=in_force.mode,
        action=setting.action,
        notes=notes,
        saved=saved,
    )


def _never_called(service: Service, plant: str, device: str) -> str:
    spelled = device.casefold().split()
    alike = [
        f"`{each.device}`" for each in service.devices.by_plant()[plant] if each.device.casefold().split() == spelled
    ]
    other = f"; {listed(alike)} has, and is not affected" if alike else "; the mode will hold if one does"
    return f"no device named `{device}` has called{other}"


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
