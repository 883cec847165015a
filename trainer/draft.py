"""Drafts a plant file from an environment's spaces."""

import math

from bumpless.errors import BumplessError
from bumpless.plant.draft import outline_plant, plant_name
from bumpless.plant.limits import LARGEST
from bumpless.trainer.environments import Environment


def draft_plant(env: Environment) -> str:
    actions = list(zip(env.action_low.tolist(), env.action_high.tolist(), strict=True))
    if not all(-LARGEST <= low < high <= LARGEST for low, high in actions):
        raise BumplessError(f"`{env.name}` leaves an action unbounded or fixed; name a `plant` that gives the bounds")
    signals = list(zip(env.state_low.tolist(), env.state_high.tolist(), strict=True))
    step_s = getattr(env.model, "dt", None)
    period_s = float(step_s) if isinstance(step_s, int | float) and 0 < step_s < math.inf else 1.0
    return outline_plant(plant_name(env.name), "the environment's spaces", signals, actions, env.signal_names, period_s)
