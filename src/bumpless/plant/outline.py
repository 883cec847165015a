"""Drafts a plant file where little more is known than the ranges of its signals and actions."""

import re
from collections.abc import Sequence

from bumpless.plant.draft import Line, draft_text, guess
from bumpless.plant.limits import LARGEST

Range = tuple[float, float]


def plant_name(origin: str) -> str:
    """`my.module:Vendor/Pendulum-v1` is `pendulum`: the versions of a plant are its bundles."""
    name = re.sub(r"-v\d+$", "", re.split(r"[:/]", origin)[-1])
    return re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")[:50] or "plant"


def outline_plant(
    name: str,
    origin: str,
    signals: Sequence[Range],
    actions: Sequence[Range],
    signal_names: Sequence[str] | None = None,
    period_s: float = 1.0,
    notes: Sequence[str] = (),
) -> str:
    """`origin` says what it was drafted from. `signal_names` serve where they are distinct."""
    if not signal_names or len(set(signal_names)) < len(signals):
        signal_names = [f"state_{index}" for index in range(len(signals))]
    bounds = {f"action_{index}": ends for index, ends in enumerate(actions)}
    safe = {action: 0.0 if low <= 0 <= high else (low + high) / 2 for action, (low, high) in bounds.items()}
    heading = [
        f"Drafted from {origin}. Confirm each GUESS before this controls anything real.",
        "The signals and actions are in the order that the policy has them.",
        "GUESS: a reading outside its range is bad, and there are no rate limits (`max_step`) and no interlocks.",
        *notes,
    ]
    document = {
        "plant": name,
        "period_s": guess(period_s, "the time between two decisions"),
        "state": {signal: Line(_ends(*ends)) for signal, ends in zip(signal_names, signals, strict=True)},
        "action": {each: guess({**_ends(*bounds[each]), "safe": safe[each]}, "the safe value") for each in bounds},
        "fallback": {each: guess({"constant": safe[each]}, "use your own controller") for each in bounds},
    }
    return draft_text(heading, document)


def _ends(low: float, high: float) -> dict[str, float]:
    """Spaces spell "no limit" as infinity or as the largest float32."""
    return {key: end for key, end in (("min", low), ("max", high)) if abs(end) <= LARGEST}
