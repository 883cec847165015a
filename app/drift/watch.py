"""Keeps each plant's latest drift at hand. A worker process does the measuring."""

import time
from contextlib import suppress
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import BaseModel, Field

from bumpless.app.decisions.link import DatabaseLink
from bumpless.app.plants.catalog import Catalog, ServedPlant
from bumpless.app.problems import Problems
from bumpless.app.rollout.rollouts import Rollouts
from bumpless.app.rollout.versions import Versions
from bumpless.app.store import Store
from bumpless.app.workers.worker import WorkerModule
from bumpless.errors import UnavailableError

Score = Annotated[float | None, Field(description="Above 1 is drift. Null while there is too little to judge by.")]

if TYPE_CHECKING:
    from bumpless.app.drift import measure
else:
    measure = WorkerModule("bumpless.app.drift.measure")

PLANT_SHARE, WHOLE_SHARE = 0.01, 0.05  # of a core, at most: for one plant's drift, and for all


class SignalDrift(BaseModel):
    signal: str = Field(description="A signal's name, or `action.` and an action's.")
    score: Score
    cause: Literal["range", "response"] | None = Field(description="The check that gave the score.")
    devices_drifted: int
    mean: float | None
    training_mean: float | None
    training_range: tuple[float, float] | None = Field(description="Null for a signal with `values`.")
    outside: float | None = Field(description="The share of readings outside that range, or of a value never seen.")
    bias: float | None = Field(description="How much more it moves in a step than the training data would have it.")


class RewardDrift(BaseModel):
    score: Score
    devices_drifted: int
    mean: float | None
    training_mean: float


class Drift(BaseModel):
    version: str
    verdict: Literal["drifted", "steady", "too_little_data", "no_reference"]
    signals: list[SignalDrift] = Field(default_factory=list)
    reward: RewardDrift | None = Field(default=None, description="Null if the training data held no rewards.")
    devices: int = Field(default=0, description="How many were sampled.")
    decisions: int = 0
    until: datetime | None = Field(default=None, description="The time of the latest of those decisions.")

    @property
    def drifted(self) -> list[str]:
        """What scores above 1, worst first."""
        scores = [(each.score or 0, each.signal) for each in self.signals]
        scores += [(self.reward.score or 0, "reward")] if self.reward else []
        return [name for score, name in sorted(scores, reverse=True) if score > 1]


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
