"""Keeps each plant's latest drift at hand. A worker process does the measuring."""

import time
from contextlib import suppress
from typing import TYPE_CHECKING

from bumpless.app.decisions.link import DatabaseLink
from bumpless.app.drift.views import Drift
from bumpless.app.plants.catalog import Catalog, ServedPlant
from bumpless.app.problems import Problems
from bumpless.app.rollout.rollouts import Rollouts
from bumpless.app.rollout.versions import Versions
from bumpless.app.store import Store
from bumpless.app.workers.worker import WorkerModule
from bumpless.errors import UnavailableError

if TYPE_CHECKING:
    from bumpless.app.drift import measure
else:
    measure = WorkerModule("bumpless.app.drift.measure")

PLANT_SHARE, WHOLE_SHARE = 0.01, 0.05  # of a core, at most: for one plant's drift, and for all


class DriftWatch:
    def __init__(
        self,
        catalog: Catalog,
        versions: Versions,
        rollouts: Rollouts,
        database: DatabaseLink,
        store: Store,
        problems: Problems,
    ) -> None:
        self._catalog, self._versions, self._rollouts = catalog, versions, rollouts
        self._database, self._store, self._problems = database, store, problems
        self._found: dict[str, Drift] = {}
        self._rest_until: dict[str, float] = {}

    def of(self, plant: str) -> Drift | None:
        """None with no version, and until the first look."""
        found = self._found.get(plant)
        return found if found and found.version == self._version(plant) else None

    async def look(self) -> None:
        for served in list(self._catalog.served.values()):
            version = self._version(served.name)
            due = self.of(served.name) is None or time.monotonic() >= self._rest_until[served.name]
            if version and due and "database" not in self._problems.current:
                with suppress(UnavailableError):  # shipping reports it, and what was last found still stands
                    await self._look_at(served, version)

    async def _look_at(self, served: ServedPlant, version: str) -> None:
        await self._database.connect()
        drift, cost_s = await self._database.read(
            measure.look, self._store, served.hash, version, self._versions.hashes[version]
        )
        share = min(PLANT_SHARE, WHOLE_SHARE / max(len(self._catalog.served), 1))
        self._found[served.name], self._rest_until[served.name] = drift, time.monotonic() + cost_s / share

    def _version(self, plant: str) -> str | None:
        rollout = self._rollouts.of(plant)
        return rollout.live or rollout.candidate
