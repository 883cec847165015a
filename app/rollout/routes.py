"""Uploading, listing, promoting and rolling back versions."""

import asyncio
from collections.abc import Iterator
from datetime import datetime
from typing import Annotated, Literal

from fastapi import APIRouter, Body, Query, Request, Response
from pydantic import BaseModel, Field

from bumpless.app.access.guard import (
    VIEW,
    Admin,
    Operator,
    ScopedViewer,
    TheService,
    check_still_wanted,
    hear_other_replicas,
)
from bumpless.app.decisions.record import Record
from bumpless.app.http import large_body
from bumpless.app.journal.views import Reason, Revision, Saved
from bumpless.app.plants.catalog import ServedPlant
from bumpless.app.rollout.evidence import Evidence
from bumpless.app.rollout.rollouts import Promotion
from bumpless.app.rollout.stages import STAGES, Rollout, place, too_few_units
from bumpless.app.rollout.versions import Version
from bumpless.app.service import Service
from bumpless.app.times import moment
from bumpless.audit.result import Finding
from bumpless.bundle import Manifest, archive
from bumpless.errors import ConflictError, listed
from bumpless.yamlfile import Section

router = APIRouter(prefix="/policies", tags=["policies"])

ZIP_BODY = {
    "requestBody": {
        "required": True,
        "content": {"application/zip": {"schema": {"type": "string", "format": "binary"}}},
    }
}


class RolloutView(BaseModel):
    revision: str = Field(description="To send with a promotion or a rollback.")
    live: str | None
    previous: str | None = Field(description="What a rollback of the live version returns to; null is the fallback.")
    candidate: str | None
    stage: str | None = Field(description="The candidate's.")
    percent: float
    devices: list[str]
    since: datetime | None = Field(description="When the present stage began.")
    auto: bool = Field(description="The candidate advances, or is rolled back, by its evidence.")
    by: Literal["device", "time"] = Field(description="Whether `percent` is a share of the devices or of the time.")
    evidence: Evidence | None = Field(
        description="Of the present stage or, by time, of all; null with no candidate, or before a look."
    )


class SignOffView(BaseModel):
    time: datetime
    who: str
    note: str
    bundle_hash: str
    plant_hash: str
    current: bool = Field(description="False once the plant file has changed.")


class VersionView(BaseModel):
    version: str
    plant: str
    stage: str = Field(
        description="registered, shadow, devices, a percentage such as 25%, live, retired or rolled_back"
    )
    hash: str
    registered: datetime
    registered_by: str
    signed_off: bool = Field(description="It has a sign-off under the plant file in force.")
    sign_offs: list[SignOffView] = Field(description="Newest first.")
    violates: list[str] | None = Field(description="Expectations of the plant file in force; null until it is judged.")
    unfit: str | None = Field(description="Why it cannot be run, or judged, under that file.")


class Signed(VersionView, Saved):
    pass


class VersionDetail(VersionView):
    manifest: Manifest
    expect: list[Finding] | None = Field(description="Null until it has been judged under the present plant file.")


class VersionList(BaseModel):
    policies: list[VersionView]


def rollout_view(service: Service, served: ServedPlant, planned: Rollout | None = None) -> RolloutView:
    revision = service.rollouts.revision(served.name)  # first, so that no change in between is taken as seen
    rollout, since = planned or service.rollouts.of(served.name), service.rollouts.since(served.name)
    return RolloutView(
        revision=revision,
        live=rollout.live,
        previous=rollout.earlier[-1] if rollout.earlier else None,
        candidate=rollout.candidate,
        stage=rollout.stage(rollout.candidate) if rollout.candidate else None,
        percent=rollout.percent,
        devices=sorted(rollout.devices),
        since=moment(since) if since else None,
        auto=rollout.auto,
        by=served.plant.rollout.by,
        evidence=service.autopilot.evidence(served),
    )


def version_view(service: Service, version: Version) -> VersionView:
    served = service.catalog.served.get(version.plant)
    sign_offs = [
        SignOffView(**each._asdict(), current=served is not None and each.covers(served, version))
        for each in service.versions.sign_offs.of(version)
    ]
    return VersionView(
        version=version.name,
        plant=version.plant,
        stage=service.rollouts.of(version.plant).stage(version.name),
        hash=version.hash,
        registered=moment(version.registered),
        registered_by=version.by,
        signed_off=any(each.current for each in sign_offs),
        sign_offs=sign_offs,
        violates=service.versions.violations(served, version) if served else None,
        unfit=served.unfit.get(version.name) or service.versions.why_unjudged(served, version) if served else None,
    )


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


def rollback_view(service: Service, version: Version, before: Rollout, after: Rollout, saved: bool) -> Step:
    step = _step(service, version, before, after, service.devices.by_plant()[version.plant], saved)
    if before == after:
        step.notes.append("it had been rolled back already, so nothing was recorded")
    elif version.name != before.live and before.earlier[-1:] != after.earlier[-1:]:
        step.notes.append(f"a rollback of `{after.live}` would then return to {_named(*after.earlier[-1:])}")
    elif version.name == before.live and before.candidate and not after.candidate:
        step.notes.append(f"this ends the rollout of `{before.candidate}`, which is then live")
    return step


def _named(version: str | None = None) -> str:
    return f"`{version}`" if version else "the fallback"


def _step(
    service: Service, version: Version, counted: Rollout, after: Rollout, known: list[Record], saved: bool
) -> Step:
    served = service.catalog.get(version.plant)
    if served.plant.rollout.by == "time" and counted.percent and version.name == counted.candidate:
        reached = len(known)
    elif served.plant.rollout.by == "time" and version.name == counted.live:
        reached = sum(not counted.names(record.device, record.group) for record in known)
    else:
        holdout = served.plant.rollout.holdout if served.plant.rollout.by == "device" else 0
        reached = sum(counted.assign(each.device, each.group, None, holdout)[0] == version.name for each in known)
    return Step(
        version=version.name,
        plant=version.plant,
        stage=after.stage(version.name),
        devices_reached=reached,
        devices_known=len(known),
        rollout=rollout_view(service, served, after),
        notes=[],
        saved=saved,
    )


def promotion_view(service: Service, version: Version, before: Rollout, after: Rollout, saved: bool) -> Step:
    served, known = service.catalog.get(version.plant), service.devices.by_plant()[version.plant]
    step = _step(service, version, after, after, known, saved)
    if before.candidate not in (None, version.name, after.candidate):
        step.notes.append(f"`{before.candidate}` is no longer the candidate")
    if step.devices_known and not step.devices_reached and not after.in_shadow:
        step.notes.append("this step reaches none of the known devices; name some, or take a larger share")
    if after.devices and (strangers := after.devices - {name for each in known for name in (each.device, each.group)}):
        step.notes.append(f"no device or group has called as {listed(f'`{name}`' for name in sorted(strangers))}")
    if after.live == version.name and (rules := served.plant.rollout).holdout and after.holds_out:
        step.notes.append(f"{rules.holdout:g}% is left to the fallback, by {rules.by}, for the scorecard")
    if after.candidate == version.name:
        if before.auto and before.candidate == version.name and not after.auto:
            step.notes.append("the rollout is no longer automatic")
        if served.plant.rollout.require_sign_off and not service.versions.sign_offs.cover(served, version):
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


class Rollback(Section):
    reason: Reason | None = None
    revision: Revision = None
    dry_run: bool = Field(False, description="Only say what it would do.")


class Approval(Section):
    note: Reason = Field(min_length=1, description="What was reviewed, and what was found.")
    bundle_hash: str | None = Field(None, description="Of what was reviewed. If it is not the version's: 409.")
    plant_hash: str | None = Field(None, description="Of what was reviewed. If another file is in force: 409.")


@router.get("", summary="List versions")
async def list_versions(
    service: TheService,
    key: ScopedViewer,
    plant: str | None = None,
    judge: Annotated[bool, Query(description="With `plant`: start to judge the newest that is not yet.")] = False,
) -> VersionList:
    plant = key.narrow(plant)
    versions = [version for version in service.versions.by_name.values() if plant in (None, version.plant)]
    if plant is not None and (served := service.catalog.get(plant)) and judge:
        service.versions.judge_one_of(served, reversed(versions))
    return VersionList(policies=[version_view(service, version) for version in versions])


@router.get("/{version}", summary="Show a version", dependencies=[VIEW])
async def show_version(version: str, service: TheService) -> VersionDetail:
    found = service.versions.get(version)
    served = service.catalog.served.get(found.plant)
    return VersionDetail(
        **dict(version_view(service, found)),
        manifest=await service.versions.manifest(found),
        expect=service.versions.known_findings(served, found) if served else None,
    )


@router.put("/{version}", summary="Upload a zipped bundle", status_code=201, openapi_extra=ZIP_BODY)
async def upload(version: str, request: Request, response: Response, service: TheService, admin: Admin) -> VersionView:
    """Never promotes. The same bundle again answers 200, and another under the same name 409."""
    content = await large_body(request, archive.MAX_BYTES)
    found, is_new = await service.versions.register(content, version, admin.name, admin.plant)
    response.status_code = 201 if is_new else 200
    return version_view(service, found)


@router.post("/{version}/promote", summary="Promote a version")
async def promote(
    version: str,
    request: Request,
    service: TheService,
    admin: Admin,
    wanted: Annotated[Promotion | None, Body(examples=[{"percent": 10, "reason": "first trial"}])] = None,
) -> Step:
    found, rollouts, wanted = service.versions.get(version), service.rollouts, wanted or Promotion.model_validate({})
    service.catalog.get(found.plant)
    await hear_other_replicas(service, wanted.revision)
    await check_still_wanted(request, service, found.plant)
    before, after, saved = rollouts.of(found.plant), rollouts.after_promotion(found, wanted), True
    if not wanted.dry_run:
        saved, after = await rollouts.promote(found, wanted, admin.name), rollouts.of(found.plant)
    return await asyncio.to_thread(promotion_view, service, found, before, after, saved)


@router.post("/{version}/rollback", summary="Roll a version back")
async def rollback(version: str, service: TheService, operator: Operator, wanted: Rollback | None = None) -> Step:
    """Its devices return to the previous live version, else to the fallback."""
    found, rollouts, wanted = service.versions.get(version), service.rollouts, wanted or Rollback.model_validate({})
    await hear_other_replicas(service, wanted.revision)
    served = service.catalog.get(found.plant)
    rollouts.check_revision(found.plant, wanted.revision)
    before, after, saved = rollouts.of(found.plant), rollouts.after_rollback(found), True
    if not wanted.dry_run:
        evidence = service.autopilot.evidence(served) if found.name == before.candidate else None
        saved = await rollouts.roll_back(found, operator.name, wanted.reason, evidence)
    return await asyncio.to_thread(rollback_view, service, found, before, after, saved)


@router.post("/{version}/sign-off", summary="Sign a version off")
async def sign_off(
    version: str,
    approval: Annotated[Approval, Body(examples=[{"note": "audit read; power is off above 72 degC"}])],
    service: TheService,
    admin: Admin,
) -> Signed:
    """It holds for this bundle under the plant file now in force, and lapses when that file changes."""
    found = service.versions.get(version)
    served = service.catalog.get(found.plant)
    if approval.bundle_hash not in (None, found.hash):
        raise ConflictError(f"another bundle was reviewed: that of `{version}` has the hash {found.hash}")
    if approval.plant_hash not in (None, served.hash):
        raise ConflictError(f"another plant file was reviewed: the one in force has the hash {served.hash}")
    saved = await service.versions.sign_offs.add(served, found, admin.name, approval.note)
    return Signed(**dict(version_view(service, found)), saved=saved)
