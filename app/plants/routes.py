"""A plant's status, limits and mode."""

import asyncio
from typing import Annotated, Any

from fastapi import APIRouter, Body, Query
from pydantic import BaseModel

from bumpless.app.access.guard import ACT, VIEW, Admin, ScopedViewer, TheService
from bumpless.app.decisions.request import Label
from bumpless.app.journal.views import Reason, Saved
from bumpless.app.plants.modes import ModeName, Setting
from bumpless.app.plants.status import PlantStatus, PlantSummary, status, summarize_all
from bumpless.errors import BumplessError, listed
from bumpless.plant import Limits, Plant
from bumpless.yamlfile import Section

router = APIRouter(prefix="/plants", tags=["plants"])


class PlantList(BaseModel):
    plants: list[PlantSummary]
    problems: dict[str, str]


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
    return PlantList(plants=plants, problems={} if key.plant else service.problems.current)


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
    return {**limits, "valid_for_s": served.plant.validity_s, "plant_hash": served.hash}


@router.put("/{plant}/mode", summary="Set a mode")
async def set_mode(
    plant: str,
    change: Annotated[ModeChange, Body(examples=[{"mode": "fallback", "reason": "maintenance"}])],
    service: TheService,
    admin: Admin,
) -> ModeSet:
    """For the whole plant, or for one `device`. Where both are set, the more restrictive holds."""
    served, modes = service.catalog.get(plant), service.modes
    _check_manual(served.plant, change)
    saved = await modes.set(
        plant, change.device, Setting(change.mode, change.action or None), admin.name, change.reason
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
