"""The answer to a promotion or a rollback: whom it reaches, and what the operator should know."""

from collections.abc import Iterator

from pydantic import Field

from bumpless.app.decisions.record import Record
from bumpless.app.journal.views import Saved
from bumpless.app.plants.catalog import ServedPlant
from bumpless.app.rollout.rollout import STAGES, Rollout, place
from bumpless.app.rollout.stage import too_few_units
from bumpless.app.rollout.versions import Version
from bumpless.app.rollout.views import RolloutView, rollout_view
from bumpless.app.service import Service


class Step(Saved):
    version: str
    plant: str
    stage: str
    devices_reached: int = Field(
        description="Known devices that get the version now (by time, in their turn); after a rollback, that lost it."
    )
    devices_known: int
    rollout: RolloutView
    notes: list[str]


def rollback_view(service: Service, version: Version, before: Rollout, saved: bool) -> Step:
    return _step(service, version, before, service.devices.by_plant()[version.plant], saved)


def _step(service: Service, version: Version, counted: Rollout, known: list[Record], saved: bool) -> Step:
    served = service.catalog.get(version.plant)
    if served.plant.rollout.by == "time" and counted.percent and version.name == counted.candidate:
        reached = len(known)
    elif served.plant.rollout.by == "time" and version.name == counted.live:
        reached = sum(not counted.names(record.device, record.group) for record in known)
    else:
        reached = sum(counted.assign(record.device, record.group)[0] == version.name for record in known)
    return Step(
        version=version.name,
        plant=version.plant,
        stage=service.rollouts.of(version.plant).stage(version.name),
        devices_reached=reached,
        devices_known=len(known),
        rollout=rollout_view(service, served),
        notes=[],
        saved=saved,
    )


def promotion_view(service: Service, version: Version, before: Rollout, saved: bool) -> Step:
    served, after = service.catalog.get(version.plant), service.rollouts.of(version.plant)
    known = service.devices.by_plant()[version.plant]
    step = _step(service, version, after, known, saved)
    if before.candidate not in (None, version.name, after.candidate):
        step.notes.append(f"`{before.candidate}` is no longer the candidate")
    if step.devices_known and not step.devices_reached and not after.in_shadow:
        step.notes.append("this step reaches none of the known devices; name some with `devices`")
    if after.candidate == version.name:
        if before.auto and before.candidate == version.name and not after.auto:
            step.notes.append("the rollout is no longer automatic")
        if served.plant.rollout.require_sign_off and not service.sign_offs.cover(served, version):
            step.notes.append("it needs a sign-off to go further")
        step.notes += _how_it_is_judged(served, version, after, known)
    return step


def _how_it_is_judged(served: ServedPlant, version: Version, rollout: Rollout, known: list[Record]) -> Iterator[str]:
    rules, period_s = served.plant.rollout, served.plant.period_s
    if rollout.devices and not rollout.percent:
        if rollout.auto:
            yield "named devices are not drawn by lot, so their own peculiarities may pass for the version's doing"
    elif rules.by == "time":
        length_s, washout_s = rules.blocks(period_s)
        if length_s - washout_s < period_s:
            yield f"a block of {length_s:g} s may hold no decision after its wash-out; raise `rollout: {{block_s}}`"
        elif rollout.percent:
            yield f"each device gets it for {rollout.percent:g}% of the time, in blocks of {length_s:g} s"
    elif known and (rollout.auto or rollout.percent):
        places = [place(version.name, unit) for unit in {record.group or record.device for record in known}]
        if reason := too_few_units(places, rollout.percent or STAGES[0]):
            yield reason
