"""What held-out logs say of a version that never ran: its value, and where it leaves what they cover."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bumpless.control.learned import Version
from bumpless.plant import Plant
from bumpless.trainer.offline.coverage import Coverage
from bumpless.trainer.offline.experience import Experience
from bumpless.trainer.offline.fqe import FittedQ
from bumpless.trainer.offline.shadowing import Shadow

FEWEST_STEPS = 500  # held out, for a value worth stating
EXAMPLES = 10
MOSTLY_COVERED = 0.8


@dataclass(frozen=True)
class Uncovered:
    state: dict[str, float | str | None]
    action: dict[str, float]
    logged_action: dict[str, float]
    distance: float  # from the logs, where 1 is the edge of what they cover


@dataclass(frozen=True)
class Estimate:
    steps: int
    values: dict[str, float]  # the reward a step of `policy`, `fallback` and `logged controller`, if it can be told
    uncovered_share: float
    uncovered: list[Uncovered]  # the farthest

    def lines(self) -> list[str]:
        values = ", ".join(f"{name} {value:.4g}" for name, value in self.values.items())
        afar = self.values and self.uncovered_share > 1 - MOSTLY_COVERED
        return [
            f"Reward a step, by fitted Q evaluation on {self.steps:,} held-out steps: {values}."
            if values
            else f"Fitted Q evaluation needs {FEWEST_STEPS} held-out steps with rewards, which these logs lack.",
            f"In {self.uncovered_share:.1%} of the held-out states, the policy takes an action that the logs "
            "do not cover.",
            *(["So they cannot vouch for it, and it may earn far more than its figure."] if afar else []),
        ]


def estimate(experience: Experience, plant: Plant, version: Version, gamma: float, drawn: Sequence[int]) -> Estimate:
    """`drawn` are the columns of targets."""
    shadow = Shadow(experience, plant)
    steps, choices = shadow.steps, shadow.of(version)
    values = {}
    if len(steps.last) >= FEWEST_STEPS and np.ptp(steps.reward):
        fitted = FittedQ(steps, gamma)
        everyone = {"policy": choices, "fallback": shadow.of(None), "logged controller": shadow.logged}
        values = {name: fitted.value(each) for name, each in everyone.items()}

    distance = Coverage(experience, drawn).score(steps.state, choices.action)
    farthest = [
        Uncovered(
            {
                name: plant.state[name].shown(value)
                for name, value in zip(plant.signals, steps.state[row].tolist(), strict=True)
            },
            dict(zip(plant.actions, choices.action[row].tolist(), strict=True)),
            dict(zip(plant.actions, steps.action[row].tolist(), strict=True)),
            float(distance[row]),
        )
        for row in np.argsort(-distance)[:EXAMPLES]
        if distance[row] > 1
    ]
    return Estimate(len(distance), values, float(np.mean(distance > 1)), farthest)
