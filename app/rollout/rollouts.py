"""Each plant's rollout: promoting and rolling back, and the controllers of the versions in it."""

import asyncio
import copy
import time
from collections import defaultdict
from functools import partial
from typing import Annotated, NamedTuple, Self

import msgspec
import numpy as np
from msgspec.structs import replace
from pydantic import Field, model_validator

from bumpless.app.decisions.request import Label
from bumpless.app.journal.journal import Event, Journal
from bumpless.app.journal.views import Reason, Revision
from bumpless.app.plants.catalog import Catalog, ServedPlant
from bumpless.app.plants.modes import Modes
from bumpless.app.problems import Problems
from bumpless.app.rollout.evidence import Evidence
from bumpless.app.rollout.stages import Rollout
from bumpless.app.rollout.versions import RescaledError, Version, Versions
from bumpless.audit.result import Finding
from bumpless.bundle import Bundle
from bumpless.control.controller import Controller
from bumpless.errors import ConflictError, UnavailableError
from bumpless.plant.limits import Number
from bumpless.yamlfile import Section

NO_ROLLOUT = Rollout()
LOAD_WAIT_S = 0.5  # decisions wait so long for a version that is loading, and then the fallback acts
SLOW_ROW_S = 50e-6  # at which a full batch takes half a second
OTHER_SPELLINGS = {"100": "live", "0": "shadow", "none": "registered"}


class Promotion(Section):
    """With nothing set, the next stage of shadow, 5, 25, 50 and 100 %."""

    percent: Annotated[Number, Field(ge=0, le=100)] | None = Field(None, description="0 with `devices`: only those.")
    shadow: bool = False
    devices: Annotated[list[Label], Field(max_length=10_000)] | None = Field(
        None, description="Devices or groups that get it beside the `percent`, in place of those named before."
    )
    auto: bool | None = Field(
        None,
        description="True: go on by evidence, from the stage named here, else the present one, else shadow. "
        "False, by itself: stay at the present stage.",
    )
    expected: str | float | None = Field(
        None, alias="from", description="The stage that the version is thought to be at."
    )
    force: bool = Field(
        False, description="Overrule a failed expectation, a loss to the fallback or a new scale. Needs a `reason`."
    )
    reason: Reason | None = None
    revision: Revision = None
    dry_run: bool = Field(False, description="Only say what the step would do, if its checks let it pass.")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.shadow and (self.percent or self.devices):
            raise ValueError("`shadow` reaches no device, so it goes with neither `percent` nor `devices`")
        if (self.percent == 0 or self.devices == []) and not (self.percent or self.devices):
            raise ValueError("name a `percent` greater than 0, or at least 1 of `devices`")
        if self.auto and self.percent == 100:
            raise ValueError("`auto` has nothing left to judge at 100 %")
        if self.force and not self.reason:
            raise ValueError("`force` needs a `reason`")
        return self


class Standing(NamedTuple):
    """A plant's rollout after one event."""

    event: int
    rollout: Rollout
    rollbacks: int  # so far
    since: float | None  # when the stage began, by the wall clock
    set_by: Event | None = None  # the latest event that took effect


class Rollouts:
    def __init__(
        self, journal: Journal, catalog: Catalog, modes: Modes, versions: Versions, problems: Problems
    ) -> None:
        self._journal, self._catalog, self._modes = journal, catalog, modes
        self._versions, self._problems = versions, problems
        self._by_plant: dict[str, Rollout] = {}
        self._past: defaultdict[str, list[Standing]] = defaultdict(lambda: [Standing(0, NO_ROLLOUT, 0, None)])
        self.loading: dict[tuple[ServedPlant, str], asyncio.Task[None]] = {}
        self._wait_until = 0.0
        journal.follow("rollout", self._apply)

    def of(self, plant: str) -> Rollout:
        return self._by_plant.get(plant, NO_ROLLOUT)

    def since(self, plant: str) -> float | None:
        return self._past[plant][-1].since

    def revision(self, plant: str) -> str:
        event = self._past[plant][-1].set_by
        return str(event.id if event else 0)

    def check_revision(self, plant: str, seen: str | None) -> None:
        if seen not in (None, self.revision(plant)):
            raise ConflictError(f"the rollout has changed meanwhile{self._latest_step(plant)}. Nothing was changed")

    def _latest_step(self, plant: str) -> str:
        if (event := self._past[plant][-1].set_by) is None:
            return ""
        stage = self.of(plant).stage(event.subject).replace("_", " ")
        return f": `{event.subject}` is now at the stage {stage}, by `{event.who}`" + (
            f" ({event.why})" * bool(event.why)
        )

    def history(self, plant: str) -> list[tuple[float, Rollout]]:
        """Each state of the rollout, with its start by the log's clock."""
        return [(standing.event / 1e9, standing.rollout) for standing in self._past[plant]]

    # For each decision

    def assign(
        self, served: ServedPlant, device: str, group: str | None, clock: float
    ) -> tuple[str | None, str | None]:
        """The version that acts, and the one in shadow."""
        rollout = self._by_plant.get(served.name, NO_ROLLOUT)
        rules = served.plant.rollout
        if rollout.candidate is None and not rules.holdout:
            return rollout.live, None
        block = int(clock // rules.block_length_s(served.plant.period_s)) if rules.by == "time" else None
        return rollout.assign(device, group, block, rules.holdout)

    def controller(self, served: ServedPlant, version: str | None) -> Controller:
        """Always gives one, at once. Where a version cannot be run, the fallback acts under its name (`no_policy`)."""
        controller = served.controllers.get(version)
        if controller and not (version in served.slow and self._is_stopped(served)):
            return controller
        if None not in served.controllers:
            served.controllers[None] = Controller(served.plant)
        stand_in = copy.copy(served.controllers[None])
        stand_in.version = version
        return stand_in

    def row_cost_s(self, served: ServedPlant) -> float:
        """What a decision costs the slowest version that acts. Zero unless that is slow, and under a stop."""
        if not served.slow or self._is_stopped(served):
            return 0.0
        return max((served.slow.get(name, 0.0) for name in self.of(served.name).acting), default=0.0)

    async def wait_for_loads(self) -> None:
        if self.loading and (left_s := self._wait_until - time.monotonic()) > 0:
            await asyncio.wait(self.loading.values(), timeout=left_s)

    def _is_stopped(self, served: ServedPlant) -> bool:
        """A stop overrules every proposal, so it does not wait for a slow version's."""
        return self._modes.of_plant(served.name).mode == "stop"

    # Loading

    async def prepare(self, served: ServedPlant) -> None:
        """Loads the versions in use under a plant file, and the one that a rollback would return to."""
        await asyncio.gather(*map(asyncio.shield, self._start_loads(served)))

    async def review(self, served: ServedPlant) -> None:
        """Judges the versions in use, tries again those that did not load, and lets go of the others."""
        rollout = self.of(served.name)
        for loaded in (served.controllers, served.unfit, served.slow):
            for name in loaded.keys() - {None, *rollout.at_hand}:
                del loaded[name]  # type: ignore[arg-type]
        for name in list(served.unfit):
            await self._load(served, name)  # its file may be back
        await self.prepare(served)
        for topic in [topic for topic in self._problems.current if topic.startswith("version ")]:
            version = self._versions.by_name.get(topic.removeprefix("version "))
            if version and version.plant == served.name and version.name not in served.unfit.keys() & rollout.in_use:
                self._problems.clear(topic)
        for name in rollout.in_use:
            if name in served.controllers:
                await self._versions.findings(served, self._versions.get(name))

    def problems(self, served: ServedPlant) -> list[str]:
        found = []
        for name in self.of(served.name).in_use:
            if cause := served.unfit.get(name):
                found.append(cause)
            elif version := self._versions.by_name.get(name):
                failed = self._versions.violations(served, version) or []
                found += [f"`{name}` fails the expectation `{each}`" for each in failed]
        return found

    def is_ready(self, served: ServedPlant) -> bool:
        """Whether each version that should act can."""
        return served.unfit.keys().isdisjoint(self.of(served.name).acting)

    async def check_version(self, served: ServedPlant, name: str) -> None:
        """Raises if a version, in use or not, could not act."""
        if name not in served.controllers and name not in served.unfit:
            await self._load(served, name)
        if cause := served.unfit.get(name):
            raise UnavailableError(cause)

    def _start_loads(self, served: ServedPlant) -> list[asyncio.Task[None]]:
        rollout = self.of(served.name)
        lacking = [name for name in rollout.at_hand if name not in served.controllers and name not in served.unfit]
        for name in lacking:
            if (served, name) not in self.loading:
                task = self.loading[served, name] = asyncio.create_task(self._load(served, name))
                task.add_done_callback(partial(self.loading.pop, (served, name)))
                if name in rollout.acting and self._catalog.served.get(served.name) is served:
                    self._wait_until = time.monotonic() + LOAD_WAIT_S
        return [self.loading[served, name] for name in lacking]

    async def _load(self, served: ServedPlant, name: str) -> None:
        try:
            await self._load_or_raise(served, name)
        except Exception as error:  # whatever a damaged file leads to, control goes on
            served.unfit[name] = f"{error} (the fallback acts in its place)"
            if name in self.of(served.name).in_use:
                self._problems.report(f"version {name}", served.unfit[name])

    async def _load_or_raise(self, served: ServedPlant, name: str) -> None:
        bundle = await self._versions.open(served, self._versions.get(name))
        controller, cost_s = await asyncio.to_thread(lambda: (Controller(served.plant, bundle), _row_cost_s(bundle)))
        served.controllers[name] = controller
        if cost_s > SLOW_ROW_S:
            served.slow[name] = cost_s
        if served.unfit.pop(name, None):
            self._problems.clear(f"version {name}")

    # Steps

    def after_promotion(self, version: Version, wanted: Promotion) -> Rollout:
        """Before the gates have had their say."""
        name, before = version.name, self.of(version.plant)
        self.check_revision(version.plant, wanted.revision)
        _check_stage(before, name, wanted.expected)
        percent, devices = _reach(before, name, wanted)
        if name != before.live:
            return before.promoted(name, percent, devices, auto=bool(wanted.auto), now=self.now())
        if percent < 100:
            raise ConflictError(f"`{name}` is live for every device; roll it back to take it off some")
        return before

    async def promote(self, version: Version, wanted: Promotion, who: str) -> bool:
        """Says whether the change is on disk."""
        served, name, before = self._catalog.get(version.plant), version.name, self.of(version.plant)
        after = self.after_promotion(version, wanted)
        if wanted.force:
            await self._overrule_scales(served, version, who, wanted.reason)
        if name == before.live:
            if cause := served.unfit.get(name):
                raise ConflictError(cause)
            return self._journal.is_saved

        # A candidate that stays where it is meets the gates at its next step. So `auto` can always be switched off.
        if replace(after, auto=before.auto) == before:
            action = "auto" if after.auto else "hold"
        else:
            forced = await self.pass_gates(
                served, version, before, beyond_shadow=not after.in_shadow, force=wanted.force
            )
            action = "force" if forced else "promote"
        after = self.after_promotion(version, wanted)  # its stage begins now
        return await self.change(version.plant, after, name, action, who, wanted.reason, follows=wanted.revision)

    def after_rollback(self, version: Version) -> Rollout:
        rollout = self.of(version.plant)
        if (stage := rollout.stage(version.name)) == "registered":
            raise ConflictError(f"`{version.name}` is not in use, so there is nothing to roll back")
        return rollout if stage == "rolled_back" else rollout.without(version.name, self.now())

    async def roll_back(self, version: Version, who: str, why: str | None, evidence: Evidence | None = None) -> bool:
        if (after := self.after_rollback(version)) == self.of(version.plant):
            return self._journal.is_saved
        return await self.change(version.plant, after, version.name, "rollback", who, why, evidence)

    async def pass_gates(
        self, served: ServedPlant, version: Version, before: Rollout, *, beyond_shadow: bool, force: bool
    ) -> bool:
        """What stands before every promotion. Says whether force was needed.

        The caller must make its change before it next awaits.
        """
        if beyond_shadow and served.plant.rollout.require_sign_off:
            self._versions.sign_offs.require(served, version)
        if version.name not in served.controllers:
            await self._load_or_raise(served, version.name)
        controller, cost_s = served.controllers[version.name], served.slow.get(version.name)
        failed = filter(_violated, await self._versions.findings(served, version))
        objections = [f"fails an expectation: `{each.name}` ({each.detail})" for each in failed]
        starts_to_act = beyond_shadow and version.name not in before.acting
        if starts_to_act and (await self._versions.open(served, version)).manifest.beat_fallback is False:
            objections.append("did not beat the fallback in training")
        if objections and not force:
            raise ConflictError(f"`{version.name}` {'; '.join(objections)}. To overrule, force it with a reason")
        if self.of(served.name) != before or self._catalog.get(served.name) is not served:
            raise ConflictError(
                "the rollout or the plant file changed while this was being checked; look, then ask again"
            )
        served.controllers[version.name] = controller  # a review may have let go of it meanwhile
        if cost_s:
            served.slow[version.name] = cost_s
        return bool(objections)

    def now(self) -> float:
        """By the log's clock, which tells a stage's decisions from those before it."""
        return self._journal.clock.now()

    async def change(
        self,
        plant: str,
        rollout: Rollout,
        version: str,
        action: str,
        who: str,
        why: str | None,
        evidence: Evidence | None = None,
        *,
        follows: str | None = None,
    ) -> bool:
        """`follows` is the revision that the step counts on."""
        state = msgspec.to_builtins(rollout) | {"rollbacks": self._past[plant][-1].rollbacks, "follows": follows}
        if evidence:
            state["evidence"] = evidence.model_dump(mode="json")
            if evidence.shadow:
                state["evidence"]["shadow"]["largest"] = []  # whole states, which would outweigh the history
        saved = await self._journal.record("rollout", plant, version, action, who, why, state)
        if follows and not any(each.set_by and each.set_by.state == state for each in self._past[plant]):
            self.check_revision(plant, follows)  # another replica's step came first
        return saved

    async def _overrule_scales(self, served: ServedPlant, version: Version, who: str, why: str | None) -> None:
        try:
            await self._versions.open(served, version)
        except RescaledError:
            await self._versions.accept_scales(served, version, who, why)
            await self._load_or_raise(served, version.name)

    def _apply(self, event: Event) -> None:
        """Two replicas may each make a change before hearing of the other's. Then a rollback wins, in either order,
        and a step that named its revision gives way to the one before it."""
        assert event.plant is not None
        past, wanted = self._past[event.plant], msgspec.convert(event.state, Rollout)
        while past[-1].event >= event.id:
            past.pop()
        _, before, rollbacks, since, set_by = past[-1]
        if event.action == "rollback":
            after, rollbacks, set_by = before.without(event.subject, wanted.since), rollbacks + 1, event
        elif event.state["rollbacks"] >= rollbacks and event.state.get("follows") in (None, self.revision(event.plant)):
            after, set_by = wanted, event
        else:
            after = before
        past.append(Standing(event.id, after, rollbacks, since if after.since == before.since else event.time, set_by))
        self._by_plant[event.plant] = after
        if served := self._catalog.served.get(event.plant):
            self._start_loads(served)


def _violated(finding: Finding) -> bool:
    return finding.verdict == "violated"


def _row_cost_s(bundle: Bundle) -> float:
    """Processor time, since a busy machine is not the model's fault. Eight rows share the fixed cost of a call."""
    examples = (bundle.manifest.examples * 8)[:8]
    state, previous = np.array([each.state for each in examples]), np.array([each.previous for each in examples])
    costs = []
    for _ in range(2):
        started = time.thread_time()
        bundle.actor.run(state, previous)
        costs.append((time.thread_time() - started) / len(examples))
    return min(costs)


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
    return (
        percent if wanted.percent is None else wanted.percent,
        devices if wanted.devices is None else frozenset(wanted.devices),
    )
