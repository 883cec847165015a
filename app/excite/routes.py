"""Starting, showing and stopping excitations, with the checks and defaults of what an operator asks."""

import asyncio
import secrets
import time
from datetime import datetime
from typing import Annotated, Any

from fastapi import APIRouter, Body
from pydantic import BaseModel, Field

from bumpless.app.access.guard import VIEW, Admin, Operator, TheService
from bumpless.app.decisions.record import Record
from bumpless.app.decisions.request import Label
from bumpless.app.excite.excitations import FEWEST_HOLDS, ExcitationPlan, ExcitationRun, Progress
from bumpless.app.journal.views import Reason, Saved
from bumpless.app.plants.catalog import ServedPlant
from bumpless.app.service import Service
from bumpless.app.times import moment
from bumpless.control.excitation import USUAL_MAX_ERROR
from bumpless.errors import BumplessError, ConflictError, NotFoundError, listed
from bumpless.plant import Plant
from bumpless.plant.limits import Action, Number, Positive
from bumpless.plant.schema import Pid
from bumpless.yamlfile import Section

LONGEST_S = 31 * 86_400
USUAL_PERIODS, FEWEST_PERIODS, MOST_PERIODS = 5, 2, 60  # in a hold

router = APIRouter(prefix="/plants/{plant}/excitations", tags=["plants"])

MOST_SHOWN = 20


class Wanted(Section):
    device: Label | None = Field(None, description="Needed unless the plant has just one.")
    size: dict[str, Positive] = Field(min_length=1, description="By action: the signal is plus or minus this.")
    for_s: Annotated[Number, Field(gt=0, le=LONGEST_S)]
    max_error: dict[str, Positive] = Field(
        default_factory=dict, description="By signal: this far from its target ends it. Default: a tenth of its range."
    )
    hold_s: Positive | None = Field(None, description="Between two draws of the sign.")
    seed: Annotated[int, Field(ge=0, lt=2**53)] | None = None
    reason: Reason | None = None

    def plan(self, served: ServedPlant, last: Record) -> ExcitationPlan:
        """`last` is the device's latest decision."""
        plant, own_clock = served.plant, last.clock != last.time
        for name, size in self.size.items():
            if name not in plant.action:
                raise BumplessError(f"size: there is no action `{name}`; there are: {listed(plant.actions)}")
            if fault := _unfit(size, plant.action[name]):
                raise BumplessError(f"size: {size:g} for `{name}` {fault}")
        for name, seconds in (("for_s", self.for_s), ("hold_s", self.hold_s)):
            if seconds and seconds < plant.period_s:
                raise BumplessError(f"{name}: {seconds:g} s is less than the plant's period, {plant.period_s:g} s")
        # Half a period on, so that a caller's jitter does not carry a decision into the hold before.
        start = last.clock + plant.period_s / 2 if own_clock else time.time()
        return ExcitationPlan(
            size=self.size,
            max_error=self._max_errors(plant),
            seed=secrets.randbelow(2**31) if self.seed is None else self.seed,
            hold_s=self.hold_s or self._usual_hold_s(plant),
            start=start,
            until=start + self.for_s,
            own_clock=own_clock,
            plant_hash=served.hash,
        )

    def _max_errors(self, plant: Plant) -> dict[str, float]:
        if unknown := [name for name in self.max_error if name not in plant.measured or plant.target_of(name) is None]:
            raise BumplessError(
                f"max_error: `{unknown[0]}` has no target in a PID fallback or in `reward.tracking`; "
                f"these have: {listed(plant.controlled)}"
            )
        limits = dict(self.max_error)
        for name in [name for name in plant.controlled if name not in limits]:
            signal = plant.state[name]
            if signal.min is None or signal.max is None:
                raise BumplessError(f"max_error: state one for `{name}`, which has no range to take it from")
            limits[name] = USUAL_MAX_ERROR * (signal.max - signal.min)
        return limits

    def _usual_hold_s(self, plant: Plant) -> float:
        """Half a PID's integral time, which is tuned to the plant's lag. An actuator must get there, too."""
        periods = [float(FEWEST_PERIODS)]
        for name, size in self.size.items():
            spec, step = plant.fallback[name], plant.action[name].max_step
            lag_s = spec.pid.kp / spec.pid.ki if isinstance(spec, Pid) and spec.pid.ki else 0
            periods.append(min(lag_s / 2 / plant.period_s, MOST_PERIODS) if lag_s else USUAL_PERIODS)
            periods.append(4 * size / step if step else 0)
        return round(max(periods)) * plant.period_s


def _unfit(size: float, action: Action) -> str | None:
    if action.max_correction and size > action.max_correction:
        return f"is above its `max_correction`, {action.max_correction:g}"
    if size > (action.max - action.min) / 2:
        return f"is more than half its range, {action.min:g} to {action.max:g}"
    if action.deadband and size <= action.deadband:
        return f"would be lost in its `deadband`, {action.deadband:g}"
    if action.resolution and abs((steps := size / action.resolution) - round(steps)) > 1e-6 * steps:
        return f"is not a multiple of its `resolution`, {action.resolution:g}"
    return None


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


def _runs(service: Service, plant: str, device: str | None) -> list[ExcitationRun]:
    return [run for run in service.excitations.by_plant.get(plant, {}).values() if device in (None, run.device)]


def _described(run: ExcitationRun) -> dict[str, Any]:
    named = {name: getattr(run, name) for name in ("plant", "device", "who", "ended")}
    planned = {name: getattr(run.plan, name) for name in ("size", "max_error", "seed", "hold_s")}
    return named | planned | {"since": moment(run.plan.start), "until": moment(run.plan.until)}
