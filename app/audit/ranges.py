"""The values that an audit gives to a signal, even one with no `min` or `max`, and how finely it reads an action."""

import math
import statistics
from typing import NamedTuple

from bumpless.bundle import Manifest
from bumpless.plant import Action, Condition, Plant
from bumpless.plant.limits import LARGEST


class Range(NamedTuple):
    low: float
    high: float
    guessed: bool  # an end that nothing declares was taken from the bundle's examples


def example_values(manifest: Manifest | None, name: str) -> list[float]:
    if manifest is None or name not in manifest.signals:
        return []
    column = manifest.signals.index(name)
    return [example.state[column] for example in manifest.examples]


def signal_range(plant: Plant, manifest: Manifest | None, name: str, condition: Condition | None = None) -> Range:
    """Both ends are included. An open end lies as far beyond the examples as they are wide."""
    low, high = plant.state[name].range
    if condition:
        above, below = condition.range
        low, high = max(low, math.nextafter(above, math.inf)), min(high, math.nextafter(below, -math.inf))
    no_low, no_high = low == -LARGEST, high == LARGEST
    if not (no_low or no_high):
        return Range(low, high, guessed=False)
    seen = example_values(manifest, name) or [0.0]
    width = max(seen) - min(seen) or max(1.0, abs(seen[0]))
    if no_low:
        low = max(low, min(*seen, high) - width)
    if no_high:
        high = min(high, max(*seen, low) + width)
    return Range(low, high, guessed=True)


def wobble(action: Action) -> float:
    """How far float32 alone may move a proposal: a flat stretch is not quite flat, and tanh lands just outside 1."""
    return 1e-5 * (action.max - action.min) + 1e-6 * max(-action.min, action.max)


def typical_value(plant: Plant, manifest: Manifest | None, name: str) -> float:
    """The median of the bundle's examples, else the middle of the range."""
    low, high, _ = signal_range(plant, manifest, name)
    median = statistics.median_low(example_values(manifest, name) or [low / 2 + high / 2])
    return min(max(median, low), high)
