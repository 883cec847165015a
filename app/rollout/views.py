"""How the API shows versions and rollouts."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field

from bumpless.app.journal.views import Saved
from bumpless.app.plants.catalog import ServedPlant
from bumpless.app.rollout.evidence import Evidence
from bumpless.app.rollout.versions import Version
from bumpless.app.service import Service
from bumpless.app.times import moment
from bumpless.audit.result import Finding
from bumpless.bundle import Manifest


class RolloutView(BaseModel):
    live: str | None
    previous: str | None = Field(description="What a rollback of the live version returns to; null is the fallback.")
    candidate: str | None
    stage: str | None = Field(description="The candidate's.")
    percent: float
    devices: list[str]
    since: datetime | None = Field(description="When the present stage began.")
    auto: bool = Field(description="The candidate advances, or is rolled back, by its evidence.")
    by: Literal["device", "time"] = Field(description="Whether `percent` is a share of the devices or of the time.")
    evidence: Evidence | None = Field(description="Of the present stage; null with no candidate, or before a look.")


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


class Signed(VersionView, Saved):
    pass


class VersionDetail(VersionView):
    manifest: Manifest
    expect: list[Finding] | None = Field(description="Null until it has been judged under the present plant file.")


class VersionList(BaseModel):
    policies: list[VersionView]


def rollout_view(service: Service, served: ServedPlant) -> RolloutView:
    rollout = service.rollouts.of(served.name)
    return RolloutView(
        live=rollout.live,
        previous=rollout.earlier[-1] if rollout.earlier else None,
        candidate=rollout.candidate,
        stage=rollout.stage(rollout.candidate) if rollout.candidate else None,
        percent=rollout.percent,
        devices=sorted(rollout.devices),
        since=moment(rollout.since) if rollout.since else None,
        auto=rollout.auto,
        by=served.plant.rollout.by,
        evidence=service.autopilot.evidence(served),
    )


def version_view(service: Service, version: Version) -> VersionView:
    served = service.catalog.served.get(version.plant)
    sign_offs = [
        SignOffView(**each._asdict(), current=served is not None and each.covers(served, version))
        for each in service.sign_offs.of(version)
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
    )
