"""Drafts a plant file from an environment's spaces."""

import json
import math
import re

from bumpless.errors import BumplessError
from bumpless.plant.limits import LARGEST
from bumpless.trainer.environments import Environment


def plant_name(env_id: str) -> str:
    """`my.module:Vendor/Pendulum-v1` is `pendulum`: the versions of a plant are its bundles."""
    name = re.sub(r"-v\d+$", "", re.split(r"[:/]", env_id)[-1])
    return re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")[:50] or "plant"


def draft_plant(env: Environment) -> str:
    actions = list(zip(env.action_low.tolist(), env.action_high.tolist(), strict=True))
    if not all(-LARGEST <= low < high <= LARGEST for low, high in actions):
        raise BumplessError(f"`{env.name}` leaves an action unbounded or fixed; name a `plant` that gives the bounds")
    safe = [0.0 if low <= 0 <= high else (low + high) / 2 for low, high in actions]
    step_s = getattr(env.model, "dt", None)
    period_s = float(step_s) if isinstance(step_s, int | float) and 0 < step_s < math.inf else 1.0
    lines = [
        "# Drafted from the environment's spaces. Confirm each GUESS before this controls anything real.",
        f"plant: {plant_name(env.name)}",
        f"period_s: {period_s}  # GUESS: the time between two decisions",
        "state:  # in the order of the observation; GUESS: a reading outside the space is bad",
        *(
            f"  {name}: {{{_ends(low, high)}}}"
            for name, low, high in zip(_signals(env), env.state_low.tolist(), env.state_high.tolist(), strict=True)
        ),
        "action:  # GUESS: no rate limits (`max_step`) and no interlocks",
        *(
            f"  action_{index}: {{{_ends(*ends)}, safe: {safe[index]}}}  # GUESS: the safe value"
            for index, ends in enumerate(actions)
        ),
        "fallback:",
        *(
            f"  action_{index}: {{constant: {value}}}  # GUESS: use your own controller"
            for index, value in enumerate(safe)
        ),
    ]
    return "\n".join(lines) + "\n"


def _signals(env: Environment) -> list[str]:
    """As YAML keys. A dict observation's own names serve where they are distinct."""
    names = env.signal_names
    if names and len(set(names)) == len(names):
        return [json.dumps(name, ensure_ascii=False) for name in names]
    return [f"state_{index}" for index in range(len(env.state_low))]


def _ends(low: float, high: float) -> str:
    """Spaces spell "no limit" as infinity or as the largest float32."""
    return ", ".join(f"{key}: {end}" for key, end in (("min", low), ("max", high)) if abs(end) <= LARGEST)
