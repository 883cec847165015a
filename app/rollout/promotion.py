"""Promoting and rolling back, with the checks that stand before each."""

import time
from typing import Annotated, Self

from pydantic import Field, model_validator

from bumpless.app.decisions.request import Label
from bumpless.app.journal.views import Reason
from bumpless.app.rollout.gates import pass_gates
from bumpless.app.rollout.rollout import Rollout
from bumpless.app.rollout.versions import Version
from bumpless.app.service import Service
from bumpless.errors import ConflictError
from bumpless.plant.limits import Number
from bumpless.yamlfile import Section

OTHER_SPELLINGS = {"100": "live", "0": "shadow", "none": "registered"}


class Promotion(Section):
    """With nothing set, the next stage of shadow, 5, 25, 50 and 100 %."""

    percent: Annotated[Number, Field(gt=0, le=100)] | None = None
    shadow: bool = False
    devices: Annotated[list[Label], Field(min_length=1, max_length=10_000)] | None = None
    auto: bool | None = Field(
        None,
        description="True: go on by evidence, from the stage named here, else the present one, else shadow. "
        "False, by itself: stay at the present stage.",
    )
    expected: str | float | None = Field(
        None, alias="from", description="The stage that the version is thought to be at."
    )
    force: bool = Field(False, description="Promote despite a failed expectation. Needs a `reason`.")
    reason: Reason | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.shadow and (self.percent or self.devices):
            raise ValueError("`shadow` reaches no device, so it goes with neither `percent` nor `devices`")
        if self.auto and self.percent == 100:
            raise ValueError("`auto` has nothing left to judge at 100 %")
        if self.force and not self.reason:
            raise ValueError("`force` needs a `reason`")
        return self


async def promote(service: Service, version: Version, wanted: Promotion, who: str) -> bool:
    """Says whether the change is on disk."""
    served, name = service.catalog.get(version.plant), version.name
    before = service.rollouts.of(version.plant)
    _check_stage(before, name, wanted.expected)
    percent, devices = _reach(before, name, wanted)
    if name == before.live:
        if percent < 100:
            raise ConflictError(f"`{name}` is live for every device; roll it back to take it off some")
        return service.journal.is_saved

    # A candidate that stays where it is goes through the gates at its next step. So `auto` can always be switched off.
    moves = (name, percent, devices) != (before.candidate, before.percent, before.devices)
    forced = moves and await pass_gates(
        service, served, version, beyond_shadow=bool(percent or devices), force=wanted.force
    )
    after = before.promoted(name, percent, devices, auto=bool(wanted.auto), now=time.time())
    return await service.rollouts.change(
        version.plant, after, name, "force" if forced else "promote", who, wanted.reason
    )


async def roll_back(service: Service, version: Version, who: str, why: str | None) -> bool:
    rollout = service.rollouts.of(version.plant)
    if rollout.stage(version.name) == "registered":
        raise ConflictError(f"`{version.name}` is not in use, so there is nothing to roll back")
    if rollout.stage(version.name) == "rolled_back":
        return service.journal.is_saved
    after = rollout.without(version.name, time.time())
    return await service.rollouts.change(version.plant, after, version.name, "rollback", who, why)


def _check_stage(rollout: Rollout, version: str, expected: str | float | None) -> None:
    if expected is None:
        return
    spelled = f"{expected:g}" if isinstance(expected, float) else expected.strip().lower().removesuffix("%")
    stage = rollout.stage(version)
    if OTHER_SPELLINGS.get(spelled, spelled) != stage.removesuffix("%"):
        raise ConflictError(f"`{version}` is at the stage `{stage}`, not `{spelled}`")


def _reach(rollout: Rollout, version: str, wanted: Promotion) -> tuple[float, frozenset[str]]:
    """What is not named stays as it is, so that raising the percentage only adds devices."""
    if wanted.shadow:
        return 0.0, frozenset()
    percent, devices = (rollout.percent, rollout.devices) if version == rollout.candidate else (0.0, frozenset())
    if wanted.percent is None and wanted.devices is None:
        stays = wanted.auto is not None and version == rollout.candidate
        return percent if stays else rollout.next_percent(version), devices
    return wanted.percent or percent, frozenset(wanted.devices or devices)
