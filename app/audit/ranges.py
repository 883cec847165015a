"""The values that an audit gives to a signal, even one with no `min` or `max`, and how finely it reads an action."""

import math
import statistics
from typing import NamedTuple

from bumpless.app.audit.result import Axis, State
from bumpless.arrays import Floats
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
    if condition and condition.among:
        low, high = condition.positions[0], condition.positions[-1]
    elif condition:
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


def whole_axis(plant: Plant, manifest: Manifest | None, name: str) -> Axis:
    (low, high, _), values = signal_range(plant, manifest, name), plant.state[name].values
    return Axis(signal=name, low=low, high=high, count=len(values) if values else None, values=values)


def shown_state(plant: Plant, state: Floats) -> State:
    """As a caller would send it."""
    return {
        name: signal.shown(value) for (name, signal), value in zip(plant.state.items(), state.tolist(), strict=True)
    }


def wobble(action: Action) -> float:
    """How far float32 alone may move a proposal: a flat stretch is not quite flat, and tanh lands just outside 1."""
    return 1e-5 * (action.max - action.min) + 1e-6 * max(-action.min, action.max)


def typical_value(plant: Plant, manifest: Manifest | None, name: str) -> float | str:
    """The median of the bundle's examples, else the middle of the range. Of a categorical signal, the commonest."""
    if values := plant.state[name].values:
        return plant.state[name].shown(statistics.mode(example_values(manifest, name) or [0.0])) or values[0]
    low, high, _ = signal_range(plant, manifest, name)
    median = statistics.median_low(example_values(manifest, name) or [low / 2 + high / 2])
    return min(max(median, low), high)
