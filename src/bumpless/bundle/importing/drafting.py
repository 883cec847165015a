"""A plant file for a model that came without one. It is in the model's own units, so nothing need be known of them."""

import math

import numpy as np

from bumpless.arrays import Floats
from bumpless.bundle.importing.original import Original
from bumpless.plant import Signal
from bumpless.plant.draft import Range, outline_plant, plant_name
from bumpless.plant.limits import LARGEST

OTHER_UNITS = "The bundle keeps its units. For others, edit the bounds, then import again with --action-range."


def signal_ranges(original: Original, count: int) -> list[Range]:
    return list(original.checkpoint.signals) if original.checkpoint else [(-math.inf, math.inf)] * count


def as_signals(ranges: list[Range]) -> list[Signal]:
    return [Signal(min=max(low, -LARGEST), max=min(high, LARGEST)) for low, high in ranges]


def draft_plant(original: Original, version: str, signals: int, seen: Floats, stated: Range | None) -> str:
    """`seen` holds the model's actions over many states, and `stated` is their range if the user gave one."""
    checkpoint, notes = original.checkpoint, [OTHER_UNITS]
    if stated:
        actions = [stated] * seen.shape[1]
    elif checkpoint:
        actions = list(checkpoint.actions)
    else:
        actions = [_around(column) for column in seen.T]
        notes.insert(
            0, f"GUESS: the bounds. On trial states the actions ran from {seen.min():.3g} to {seen.max():.3g}."
        )
    names = checkpoint.signal_names if checkpoint else None
    return outline_plant(
        plant_name(version), original.path.name, signal_ranges(original, signals), actions, names, notes=notes
    )


def _around(actions: Floats) -> Range:
    """-1..1 where that holds them, else out to the next round number."""
    reach = float(np.abs(actions).max())
    if reach <= 1.001:
        return -1.0, 1.0
    step = 10.0 ** math.floor(math.log10(reach))
    return min(math.floor(actions.min() / step), 0) * step, max(math.ceil(actions.max() / step), 0) * step
