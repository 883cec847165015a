"""Looks at the evidence for each candidate, and takes the steps of automatic rollouts."""

import time
from typing import TYPE_CHECKING

from msgspec.structs import replace

from bumpless.app.plants.catalog import ServedPlant
from bumpless.app.rollout.evidence import Evidence
from bumpless.app.rollout.rollouts import pass_gates
from bumpless.app.rollout.stages import Stage
from bumpless.app.workers.worker import WorkerModule
from bumpless.errors import BumplessError

if TYPE_CHECKING:
    from bumpless.app.rollout import reader
    from bumpless.app.service import Service
else:
    reader = WorkerModule("bumpless.app.rollout.reader")

WHO = "auto"
REST_PER_UNIT_S = 50e-6  # ten times what a unit costs to judge, so that a large fleet leaves time for shipping
SLOWEST_ROUND_S = 1.0
LONGEST_WAIT_S = 60.0  # for a replica that does not ship, since a rollback may be due


class Autopilot:
    def __init__(self, service: "Service") -> None:
        self._service = service
        self._judged: dict[Stage, Evidence] = {}
        self._shown: dict[Stage, Evidence] = {}  # with what holds a candidate back besides its evidence
        self._read_upto: int | None = None  # the spool position that all of `_judged` takes in
        self._rest_until = 0.0

    def evidence(self, served: ServedPlant) -> Evidence | None:
        return self._shown.get(self._stage(served))

    async def look(self) -> None:
        catalog = self._service.catalog
        stages = {self._stage(served): served for served in catalog.served.values()}
        stages = {stage: served for stage, served in stages.items() if stage.rollout.candidate}
        replica = self._service.replica
        if replica is None:
            await self._judge(stages)
        elif replica.heartbeat.judges:
            await self._judge(stages)
            if stages:
                await replica.show_evidence(self._shown)
        else:
            self._shown = await replica.shown_evidence(stages)
            await self._read({})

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
        rollout = replace(self._service.rollouts.of(served.name), auto=False, earlier=(), rolled_back=frozenset())
        return Stage(served.name, served.hash, rollout, served.plant.rollout, served.plant.period_s)

    async def _read(self, stages: dict[Stage, ServedPlant]) -> None:
        service = self._service
        position = service.recorder.position
        nothing_due = not stages or position == self._read_upto or time.monotonic() < self._rest_until
        if nothing_due and stages.keys() == self._judged.keys():
            return
        await service.database.ship()  # so that no verdict passes over what has been answered or reported
        plants = {stage: served.plant for stage, served in stages.items()}
        found = await service.database.read(reader.look, plants, service.settings.data, self._complete_until())
        self._judged = {stage: evidence for stage, (evidence, _) in found.items()}
        self._read_upto = position if not service.replica and all(whole for _, whole in found.values()) else None
        units = sum(each.candidate.units + each.control.units for each in self._judged.values())
        self._rest_until = time.monotonic() + units * REST_PER_UNIT_S

    def _complete_until(self) -> float | None:
        """The log is read once, in order, so not beyond where another replica may still add to it."""
        if (replica := self._service.replica) is None:
            return None
        return max(replica.others_shipped_until(), time.time() - LONGEST_WAIT_S) - SLOWEST_ROUND_S

    async def _act(self, stage: Stage, served: ServedPlant, evidence: Evidence) -> Evidence:
        """Takes the step that is due, if any. Returns the evidence to show."""
        service, name = self._service, stage.rollout.candidate
        assert name is not None
        if not self._in_charge(stage):
            return evidence
        if evidence.verdict == "advance":
            version = service.versions.get(name)
            if service.versions.known_findings(served, version) is None:  # other plants' rollbacks must not wait for it
                return _held(evidence, "the expectations are still being judged")
            try:
                await pass_gates(service, served, version, beyond_shadow=True, force=False)
            except BumplessError as error:
                return _held(evidence, str(error))
        if (mode := service.modes.of_plant(served.name).mode) != "auto" and evidence.verdict != "roll_back":
            return _held(evidence, f"the plant is in {mode} mode")
        if evidence.verdict == "hold":
            return evidence
        rollout, now = service.rollouts.of(served.name), time.time()
        if evidence.verdict == "advance":
            action, after = "promote", rollout.promoted(name, rollout.next_percent(name), rollout.devices, True, now)
        else:
            action, after = "rollback", rollout.without(name, now)
        await service.rollouts.change(served.name, after, name, action, WHO, evidence.summary, evidence)
        return evidence

    def _in_charge(self, stage: Stage) -> bool:
        """An operator, or another replica as judge, may have stepped in during the look."""
        service = self._service
        if service.replica and not service.replica.heartbeat.judges:
            return False
        return service.rollouts.of(stage.plant).auto and self._stage(service.catalog.get(stage.plant)) == stage


def _held(evidence: Evidence, cause: str) -> Evidence:
    return evidence.model_copy(deep=True).hold(cause)
