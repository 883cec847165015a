"""Starting, showing and stopping excitations."""

import asyncio
from datetime import datetime
from typing import Annotated, Any

from fastapi import APIRouter, Body
from pydantic import BaseModel, Field

from bumpless.app.access.guard import VIEW, Admin, Operator, TheService
from bumpless.app.decisions.record import Record
from bumpless.app.decisions.request import Label
from bumpless.app.excite.excitations import Run
from bumpless.app.excite.request import Wanted
from bumpless.app.excite.views import FEWEST_HOLDS, Progress
from bumpless.app.journal.views import Reason, Saved
from bumpless.app.service import Service
from bumpless.app.times import moment
from bumpless.errors import BumplessError, ConflictError, NotFoundError, listed
from bumpless.yamlfile import Section

router = APIRouter(prefix="/plants/{plant}/excitations", tags=["plants"])

MOST_SHOWN = 20


class ExcitationView(BaseModel):
    plant: str
    device: str
    who: str
    size: dict[str, float]
    max_error: dict[str, float]
    seed: int
    hold_s: float
    since: datetime = Field(description="This and `until` are by the caller's clock, where the device sends one.")
    until: datetime
    ended: str | None = Field(description="Why; null while it runs.")


class Started(ExcitationView, Saved):
    notes: list[str]


class Followed(ExcitationView):
    progress: Progress


class ExcitationList(BaseModel):
    excitations: list[Followed] = Field(description="Each device's latest: the running ones, then the newest.")


class Stop(Section):
    device: Label | None = Field(None, description="Without it, all that run on the plant.")
    reason: Reason | None = None


class Stopped(Saved):
    devices: list[str]


@router.post("", summary="Start an excitation", status_code=201)
async def start_excitation(
    plant: str,
    wanted: Annotated[Wanted, Body(examples=[{"size": {"valve": 5}, "for_s": 21_600}])],
    service: TheService,
    admin: Admin,
) -> Started:
    """Adds a seeded test signal to one device's action, until its deadline, a fault or a change of mode."""
    service.catalog.get(plant)
    last, excitations = await _device(service, plant, wanted.device), service.excitations
    await excitations.record_ends()
    device, plan = last.device, wanted.plan(service.catalog.get(plant), last)
    if (mode := service.modes.of((plant, device)).mode) in ("manual", "stop"):
        raise ConflictError(f"`{device}` is in {mode} mode, and only the policy's or the fallback's action is excited")
    if (run := excitations.by_plant.get(plant, {}).get(device)) and not run.ended:
        raise ConflictError(f"`{device}` is being excited already; stop that first")
    saved = await excitations.start(plant, device, plan, admin.name, wanted.reason)

    notes = []
    if not plan.max_error:
        notes.append("no signal has a target in the plant file, so no error will end it")
    if wanted.for_s < FEWEST_HOLDS * plan.hold_s:
        notes.append(f"it may be too short: a verdict takes {FEWEST_HOLDS} holds, or {FEWEST_HOLDS * plan.hold_s:g} s")
    return Started(**_described(excitations.by_plant[plant][device]), notes=notes, saved=saved)


@router.get("", summary="Show excitations, and what they have shown", dependencies=[VIEW])
async def show_excitations(plant: str, service: TheService, device: str | None = None) -> ExcitationList:
    service.catalog.get(plant)
    await service.excitations.record_ends()
    runs = sorted(_runs(service, plant, device), key=lambda run: (run.ended is not None, -run.id))[:MOST_SHOWN]
    shown = [Followed(**_described(run), progress=await service.excitation_watch.shown(run)) for run in runs]
    return ExcitationList(excitations=shown)


@router.post("/stop", summary="Stop excitations")
async def stop_excitations(plant: str, service: TheService, operator: Operator, wanted: Stop | None = None) -> Stopped:
    service.catalog.get(plant)
    wanted = wanted or Stop.model_validate({})
    await service.excitations.record_ends()
    runs = [run for run in _runs(service, plant, wanted.device) if not run.ended]
    why = f"it was stopped by {operator.name}" + (f": {wanted.reason}" if wanted.reason else "")
    saved = await asyncio.gather(*(service.excitations.end(run, operator.name, why) for run in runs))
    return Stopped(devices=[run.device for run in runs], saved=all(saved))


async def _device(service: Service, plant: str, name: str | None) -> Record:
    if name and (last := service.devices.latest.get((plant, name))):
        return last
    known = (await asyncio.to_thread(service.devices.by_plant))[plant]
    if name is None and len(known) == 1:
        return known[0]
    if not known:
        raise NotFoundError(f"no device of `{plant}` has asked for a decision yet")
    names = listed(sorted(record.device for record in known))
    if name:
        raise NotFoundError(f"there is no device `{name}`; there are: {names}")
    raise BumplessError(f"`{plant}` has {len(known):,} devices, so name one with `device` (--device): {names}")


def _runs(service: Service, plant: str, device: str | None) -> list[Run]:
    return [run for run in service.excitations.by_plant.get(plant, {}).values() if device in (None, run.device)]


def _described(run: Run) -> dict[str, Any]:
    named = {name: getattr(run, name) for name in ("plant", "device", "who", "ended")}
    planned = {name: getattr(run.plan, name) for name in ("size", "max_error", "seed", "hold_s")}
    return named | planned | {"since": moment(run.plan.start), "until": moment(run.plan.until)}
