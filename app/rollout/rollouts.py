"""Each plant's rollout, and the controllers of the versions in it."""

import asyncio
from collections import defaultdict
from typing import NamedTuple

import msgspec

from bumpless.app.journal.event import Event
from bumpless.app.journal.journal import Journal
from bumpless.app.plants.catalog import ServedPlant
from bumpless.app.problems import Problems
from bumpless.app.rollout.evidence import Evidence
from bumpless.app.rollout.rollout import Rollout
from bumpless.app.rollout.versions import Versions
from bumpless.app.store import Store
from bumpless.control.controller import Controller
from bumpless.errors import BumplessError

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
