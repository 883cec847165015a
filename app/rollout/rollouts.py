"""Each plant's rollout: promoting and rolling back, and the controllers of the versions in it."""

import asyncio
import time
from collections import defaultdict
from typing import TYPE_CHECKING, Annotated, NamedTuple, Self

import msgspec
from pydantic import Field, model_validator

from bumpless.app.decisions.request import Label
from bumpless.app.journal.event import Event
from bumpless.app.journal.journal import Journal
from bumpless.app.journal.views import Reason
from bumpless.app.plants.catalog import ServedPlant
from bumpless.app.problems import Problems
from bumpless.app.rollout.evidence import Evidence
from bumpless.app.rollout.stages import Rollout
from bumpless.app.rollout.versions import Version, Versions
from bumpless.app.store import Store
from bumpless.control.controller import Controller
from bumpless.errors import BumplessError, ConflictError
from bumpless.plant.limits import Number
from bumpless.yamlfile import Section

NO_ROLLOUT = Rollout()


class Standing(NamedTuple):
    """A plant's rollout after one event."""

    event: int
    rollout: Rollout
    rollbacks: int  # so far


class Rollouts:
    def __init__(self, journal: Journal, versions: Versions, store: Store, problems: Problems) -> None:
        self._journal, self._versions, self._store, self._problems = journal, versions, store, problems
        self._by_plant: dict[str, Rollout] = {}
        self._past: defaultdict[str, list[Standing]] = defaultdict(lambda: [Standing(0, NO_ROLLOUT, 0)])
        journal.follow("rollout", self._apply)

    def of(self, plant: str) -> Rollout:
        return self._by_plant.get(plant, NO_ROLLOUT)

    def assign(
        self, served: ServedPlant, device: str, group: str | None, clock: float
    ) -> tuple[str | None, str | None]:
        """The version that acts, and the one in shadow."""
        rollout = self._by_plant.get(served.name, NO_ROLLOUT)
        if rollout.candidate is None:
            return rollout.live, None
        rules = served.plant.rollout
        block = int(clock // rules.block_length_s(served.plant.period_s)) if rules.by == "time" else None
        return rollout.assign(device, group, block)

    async def change(
        self,
        plant: str,
        rollout: Rollout,
        version: str,
        action: str,
        who: str,
        why: str | None,
        evidence: Evidence | None = None,
    ) -> bool:
        state = msgspec.to_builtins(rollout) | {"rollbacks": self._past[plant][-1].rollbacks}
        if evidence:
            state["evidence"] = evidence.model_dump(mode="json")
            if evidence.shadow:
                state["evidence"]["shadow"]["largest"] = []  # whole states, which would outweigh the history
        return await self._journal.record("rollout", plant, version, action, who, why, state)

    def controller(self, served: ServedPlant, version: str | None) -> Controller:
        """Always gives one: where a version no longer loads or fits its plant, the fallback acts."""
        if version not in served.controllers:
            try:
                served.controllers[version] = self._load(served, version)
                self._problems.clear(f"version {version}")
            except (BumplessError, OSError) as error:
                served.controllers[version] = Controller(served.plant)
                self._problems.report(f"version {version}", f"{error} (the fallback acts in its place)")
        return served.controllers[version]

    async def preload(self, served: ServedPlant, version: str) -> None:
        """Raises if the version cannot serve, before any device depends on it."""
        if (loaded := served.controllers.get(version)) is None or loaded.version is None:
            served.controllers[version] = await asyncio.to_thread(self._load, served, version)
            self._problems.clear(f"version {version}")

    async def review(self, served: ServedPlant) -> None:
        """Loads and judges the versions in use under the plant file in force, and lets go of the others."""
        rollout = self.of(served.name)
        in_use = [name for name in (rollout.live, rollout.candidate) if name]
        for name in served.controllers.keys() - {None, *in_use, *rollout.earlier[-1:]}:
            del served.controllers[name]
        for name in in_use:
            if self.controller(served, name).version is None:
                del served.controllers[name]  # tried again, since its file may be back
            if self.controller(served, name).version:
                await self._versions.findings(served, self._versions.get(name))

    def problems(self, served: ServedPlant) -> list[str]:
        rollout, found = self.of(served.name), []
        for name in filter(None, (rollout.live, rollout.candidate)):
            if problem := self._problems.current.get(f"version {name}"):
                found.append(problem)
            findings = self._versions.known_findings(served, self._versions.get(name)) or []
            found += [
                f"`{name}` fails the expectation `{each.name}`" for each in findings if each.verdict == "violated"
            ]
        return found

    def _load(self, served: ServedPlant, version: str | None) -> Controller:
        return Controller(served.plant, self._store.bundle(self._versions.get(version).hash) if version else None)

    def _apply(self, event: Event) -> None:
        """Two replicas may each make a change before hearing of the other's. Then a rollback wins, in either order."""
        assert event.plant is not None
        past, wanted = self._past[event.plant], msgspec.convert(event.state, Rollout)
        while past[-1].event >= event.id:
            past.pop()
        _, rollout, rollbacks = past[-1]
        if event.action == "rollback":
            rollout, rollbacks = rollout.without(event.subject, wanted.since), rollbacks + 1
        elif event.state["rollbacks"] >= rollbacks:
            rollout = wanted
        past.append(Standing(event.id, rollout, rollbacks))
        self._by_plant[event.plant] = rollout


if TYPE_CHECKING:
    from bumpless.app.service import Service


async def pass_gates(
    service: "Service", served: ServedPlant, version: Version, *, beyond_shadow: bool, force: bool
) -> bool:
    """Says whether force was needed. The caller must make its change before it next awaits."""
    before = service.rollouts.of(served.name)
    if beyond_shadow:
        _check_sign_off(service, served, version)
    await service.rollouts.preload(served, version.name)
    failed = [each for each in await service.versions.findings(served, version) if each.verdict == "violated"]
    if failed and not force:
        causes = "; ".join(f"`{each.name}` ({each.detail})" for each in failed)
        raise ConflictError(
            f"`{version.name}` fails an expectation: {causes}. To overrule, send `force` and a `reason`"
        )
    if service.rollouts.of(served.name) != before or service.catalog.get(served.name) is not served:
        raise ConflictError("the rollout or the plant file changed while this was being checked; look, then ask again")
    return bool(failed)


def _check_sign_off(service: "Service", served: ServedPlant, version: Version) -> None:
    if served.plant.rollout.require_sign_off and not service.sign_offs.cover(served, version):
        lapsed = "; the one it has is for an earlier plant file" if service.sign_offs.of(version) else ""
        raise ConflictError(f"`{version.name}` needs a sign-off to go beyond shadow{lapsed}")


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


async def promote(service: "Service", version: Version, wanted: Promotion, who: str) -> bool:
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


async def roll_back(service: "Service", version: Version, who: str, why: str | None) -> bool:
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
