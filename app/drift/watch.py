"""Keeps each plant's latest drift at hand. All of the work is the database process's."""

import time
from contextlib import suppress
from typing import TYPE_CHECKING

from bumpless.app.drift.views import Drift
from bumpless.app.plants.catalog import ServedPlant
from bumpless.app.workers.worker import WorkerModule
from bumpless.errors import UnavailableError

if TYPE_CHECKING:
    from bumpless.app.drift import job
    from bumpless.app.service import Service
else:
    job = WorkerModule("bumpless.app.drift.job")

PLANT_SHARE, WHOLE_SHARE = 0.01, 0.05  # of a core, at most: for one plant's drift, and for all


class DriftWatch:
    def __init__(self, service: "Service") -> None:
        self._service = service
        self._found: dict[str, Drift] = {}
        self._rest_until: dict[str, float] = {}

    def of(self, plant: str) -> Drift | None:
        """None with no version, and until the first look."""
        found = self._found.get(plant)
        return found if found and found.version == self._version(plant) else None

    async def look(self) -> None:
        service = self._service
        for served in list(service.catalog.served.values()):
            version = self._version(served.name)
            due = self.of(served.name) is None or time.monotonic() >= self._rest_until[served.name]
            if version and due and "database" not in service.problems.current:
                with suppress(UnavailableError):  # shipping reports it, and what was last found still stands
                    await self._look_at(served, version)

    async def _look_at(self, served: ServedPlant, version: str) -> None:
        service = self._service
        await service.database.connect()
        drift, cost_s = await service.database.read(
            job.look, service.store, served.hash, version, service.versions.hashes[version]
        )
        share = min(PLANT_SHARE, WHOLE_SHARE / max(len(service.catalog.served), 1))
        self._found[served.name], self._rest_until[served.name] = drift, time.monotonic() + cost_s / share

    def _version(self, plant: str) -> str | None:
        rollout = self._service.rollouts.of(plant)
        return rollout.live or rollout.candidate
