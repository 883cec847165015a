"""How the API shows versions and rollouts."""

from datetime import datetime

from pydantic import BaseModel, Field

from bumpless.app.audit.findings import Finding
from bumpless.app.journal.views import Saved
from bumpless.app.plants.catalog import ServedPlant
from bumpless.app.rollout.versions import Version
from bumpless.app.service import Service
from bumpless.app.times import moment
from bumpless.bundle import Manifest


class RolloutView(BaseModel):
    live: str | None
    previous: str | None = Field(description="What a rollback of the live version returns to; null is the fallback.")
    candidate: str | None
    stage: str | None = Field(description="The candidate's.")
    percent: float
    devices: list[str]
    since: datetime | None


class VersionView(BaseModel):
    version: str
    plant: str
    stage: str = Field(
        description="registered, shadow, devices, a percentage such as 25%, live, retired or rolled_back"
    )
    hash: str
    registered: datetime
    registered_by: str


class VersionDetail(VersionView):
    manifest: Manifest
    expect: list[Finding] | None = Field(description="Null until it has been judged under the present plant file.")


class VersionList(BaseModel):
    policies: list[VersionView]


class Step(Saved):
    version: str
    plant: str
    stage: str
    devices_reached: int = Field(description="Known devices that get the version now; after a rollback, that lost it.")
    devices_known: int
    rollout: RolloutView
    notes: list[str]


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
    )


def version_view(service: Service, version: Version) -> VersionView:
    return VersionView(
        version=version.name,
        plant=version.plant,
        stage=service.rollouts.of(version.plant).stage(version.name),
        hash=version.hash,
        registered=moment(version.registered),
        registered_by=version.by,
    )
