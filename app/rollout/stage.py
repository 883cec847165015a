"""One stage of one candidate, and how many units it takes to judge one."""

from collections.abc import Collection
from typing import NamedTuple

from bumpless.app.rollout.rollout import STAGES, Rollout
from bumpless.plant.schema import RolloutRules

MIN_UNITS = 5  # in each arm, by device
BY_TIME = "declare `rollout: {by: time}` in the plant file"


class Stage(NamedTuple):
    """When any of this changes, the evidence starts afresh."""

    plant: str
    plant_hash: str
    rollout: Rollout
    rules: RolloutRules
    period_s: float

    @property
    def by_time(self) -> bool:
        """Named devices never alternate, so a stage that has only those compares devices."""
        return self.rules.by == "time" and self.rollout.percent > 0


def too_few_units(places: Collection[float], percent: float) -> str | None:
    """Why a stage cannot be judged by device, given each unit's place in the candidate's queue."""

    def smaller_arm(share: float) -> int:
        reached = sum(place < share for place in places)
        return min(reached, len(places) - reached)

    if smaller_arm(percent) >= MIN_UNITS:
        return None
    wider = next((stage for stage in STAGES[:-1] if stage > percent and smaller_arm(stage) >= MIN_UNITS), None)
    return (
        f"{percent:g}% reaches {sum(place < percent for place in places):,} of {len(places):,} devices or groups, "
        f"and a comparison needs {MIN_UNITS} on each side: {BY_TIME}"
        + (f", or promote to {wider:g}% with `auto`" if wider else "")
    )
