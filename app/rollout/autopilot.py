"""Looks at the evidence for each candidate, and takes the steps of automatic rollouts."""

import time
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from msgspec.structs import replace

from bumpless.app.decisions.ids import MAX_LEAD_S
from bumpless.app.decisions.link import DatabaseLink
from bumpless.app.decisions.recorder import Recorder
from bumpless.app.plants.catalog import Catalog, ServedPlant
from bumpless.app.plants.modes import Modes
from bumpless.app.rollout.evidence import Evidence
from bumpless.app.rollout.rollouts import Rollouts
from bumpless.app.rollout.stages import Stage
from bumpless.app.rollout.versions import Versions
from bumpless.app.workers.worker import WorkerModule
from bumpless.errors import BumplessError

if TYPE_CHECKING:
    from bumpless.app.rollout import reader
else:
    reader = WorkerModule("bumpless.app.rollout.reader")

WHO = "auto"
REST_PER_UNIT_S = 50e-6  # ten times what a unit costs to judge, so that a large fleet leaves time for queries
SLOWEST_ROUND_S = 1.0
LONGEST_WAIT_S = 60.0  # for a replica that does not ship, since a rollback may be due


class JudgingReplicas(Protocol):
    """One replica judges, and shows the others what it finds."""

    @property
    def judges(self) -> bool: ...
    def others_shipped_until(self) -> float: ...
    async def show_evidence(self, shown: Mapping[Stage, Evidence]) -> None: ...
    async def shown_evidence(self, stages: Collection[Stage]) -> dict[Stage, Evidence]: ...


class Autopilot:
    def __init__(
        self,
        catalog: Catalog,
        modes: Modes,
        versions: Versions,
        rollouts: Rollouts,
        recorder: Recorder,
        database: DatabaseLink,
        replicas: JudgingReplicas | None,
        scratch: Path,
    ) -> None:
        self._catalog, self._modes, self._versions, self._rollouts = catalog, modes, versions, rollouts
        self._recorder, self._database, self._replicas, self._scratch = recorder, database, replicas, scratch
        self._judged: dict[Stage, Evidence] = {}
        self._shown: dict[Stage, Evidence] = {}  # with what holds a candidate back besides its evidence
        self._read_upto: int | None = None  # the spool position that all of `_judged` takes in
        self._rest_until = 0.0
        self._last_look = rollouts.now()

    def evidence(self, served: ServedPlant) -> Evidence | None:
        return self._shown.get(self._stage(served))

    async def look(self) -> None:
        if self._judges:
            await self._restart_misdated()
        stages = {self._stage(served): served for served in self._catalog.served.values()}
        stages = {stage: served for stage, served in stages.items() if stage.rollout.candidate}
        if not any(stage.rollout.in_shadow for stage in stages):
            self._database.end_shadows()
        if self._replicas and not self._judges:
            self._shown = await self._replicas.shown_evidence(stages)
            await self._read({})
            return
        await self._judge(stages)
        if self._replicas and stages:
            await self._replicas.show_evidence(self._shown)

    @property
    def _judges(self) -> bool:
        return self._replicas is None or self._replicas.judges

    async def _restart_misdated(self) -> None:
        """Ids rise through any step of the clock but one from a wrong date. After that, a stage is read from now."""
        before, self._last_look = self._last_look, (now := self._rollouts.now())
        for plant in list(self._catalog.served):
            rollout = self._rollouts.of(plant)
            leapt = rollout.since <= before and abs(now - before) > MAX_LEAD_S
            if rollout.candidate and (leapt or rollout.since > now + MAX_LEAD_S):
                afresh, why = (
                    replace(rollout, since=now, began=now, passed=()),
                    "the date has changed, so the evidence starts afresh",
                )
                await self._rollouts.change(plant, afresh, rollout.candidate, "restart", WHO, why)

    async def _judge(self, stages: dict[Stage, ServedPlant]) -> None:
        try:
            await self._read(stages)
        except (BumplessError, OSError) as error:
            self._shown = {stage: _held(evidence, str(error)) for stage, evidence in self._judged.items()}
            raise
        self._shown = {stage: evidence for stage, evidence in self._shown.items() if stage in stages}
        for stage, served in stages.items():
            self._shown[stage] = await self._act(stage, served, self._judged[stage])

    def _stage(self, served: ServedPlant) -> Stage:
        rollout = replace(self._rollouts.of(served.name), auto=False, earlier=(), rolled_back=frozenset())
        return Stage(served.name, served.hash, rollout, served.plant.rollout, served.plant.period_s)

    async def _read(self, stages: dict[Stage, ServedPlant]) -> None:
        position = self._recorder.position
        nothing_due = not stages or position == self._read_upto or time.monotonic() < self._rest_until
        if nothing_due and stages.keys() == self._judged.keys():
            return
        await self._database.ship()  # so that no verdict passes over what has been answered or reported
        plants = {stage: served.plant for stage, served in stages.items()}
        found = await self._database.read(reader.look, plants, self._scratch, self._complete_until())
        self._judged = {stage: evidence for stage, (evidence, _) in found.items()}
        self._read_upto = position if not self._replicas and all(whole for _, whole in found.values()) else None
        units = sum(each.candidate.units + each.control.units for each in self._judged.values())
        self._rest_until = time.monotonic() + units * REST_PER_UNIT_S

    def _complete_until(self) -> float:
        """The log is read once, in order of id. So not beyond now, or where another replica may still add to it."""
        now = self._rollouts.now()
        if self._replicas is None:
            return now + 0.001
        return min(max(self._replicas.others_shipped_until(), now - LONGEST_WAIT_S), now) - SLOWEST_ROUND_S

    async def _act(self, stage: Stage, served: ServedPlant, evidence: Evidence) -> Evidence:
        """Takes the step that is due, if any. Returns the evidence to show."""
        assert stage.rollout.candidate is not None
        version, rollout = self._versions.get(stage.rollout.candidate), self._rollouts.of(served.name)
        if not self._in_charge(stage):
            return evidence
        if evidence.verdict == "roll_back":
            await self._rollouts.roll_back(version, WHO, evidence.summary, evidence)
            return evidence
        if rollout.live in served.unfit:
            return _held(evidence, f"`{rollout.live}` cannot act, so the comparison is not with it")
        if evidence.verdict == "advance":
            if self._versions.known_findings(served, version) is None:  # other plants' rollbacks must not wait for it
                return _held(evidence, "the expectations are still being judged")
            try:
                await self._rollouts.pass_gates(served, version, rollout, beyond_shadow=True, force=False)
            except BumplessError as error:
                return _held(evidence, str(error))
        if (mode := self._modes.of_plant(served.name).mode) != "auto":
            return _held(evidence, f"the plant is in {mode} mode")
        if evidence.verdict == "advance":
            name = version.name
            after = rollout.promoted(name, rollout.next_percent(name), rollout.devices, True, self._rollouts.now())
            await self._rollouts.change(served.name, after, name, "promote", WHO, evidence.summary, evidence)
        return evidence

    def _in_charge(self, stage: Stage) -> bool:
        """An operator, or another replica as judge, may have stepped in during the look."""
        is_current = self._stage(self._catalog.get(stage.plant)) == stage
        return self._judges and self._rollouts.of(stage.plant).auto and is_current


def _held(evidence: Evidence, cause: str) -> Evidence:
    return evidence.model_copy(deep=True).hold(cause)
