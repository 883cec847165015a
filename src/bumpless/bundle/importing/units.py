"""Whether a model works in the plant's units. Where the evidence leaves that open, the user says."""

import json
import math
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bumpless.arrays import Floats
from bumpless.bundle.importing.original import Interview, Original
from bumpless.control.reading import to_number
from bumpless.errors import BumplessError, listed
from bumpless.plant import Limits
from bumpless.plant.draft import Range

RANGE_OPTION, STATISTICS_OPTION = "--action-range=", "--statistics="
NORMALIZED_REACH = 10  # a normalized state, or an action meant for -1..1, seldom lies farther from zero
NORMALIZING = {"Sub", "Add", "Mul", "Div", "BatchNormalization", "Scaler"}
RESHAPING = {"Cast", "Concat", "Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"}

STATISTICS_KEYS = ("mean", "std", "var", "epsilon", "clip", "count")


@dataclass(frozen=True)
class Statistics:
    """Normalization that was kept apart from a model."""

    mean: Floats
    deviation: Floats
    clip: Floats  # infinite where there is none

    def apply(self, states: Floats) -> Floats:
        return np.asarray(((states - self.mean) / self.deviation).clip(-self.clip, self.clip))

    def check_fits(self, signals: int) -> None:
        if len(self.mean) != signals:
            raise BumplessError(f"the statistics are for {len(self.mean)} signals, and the model reads {signals}")
        is_sound = np.isfinite(self.mean) & np.isfinite(self.deviation) & (self.deviation > 0) & (self.clip > 0)
        if not is_sound.all():
            raise BumplessError(f"signal {is_sound.argmin()} needs a finite mean, and a deviation and clip above 0")


StatisticsReader = Callable[[Path], Statistics]


class ActionMap(NamedTuple):
    """From the model's range of actions onto the plant's bounds."""

    low: float
    high: float
    gain: Floats
    offset: Floats

    def to_plant(self, actions: Floats) -> Floats:
        return np.asarray(actions.clip(self.low, self.high) * self.gain + self.offset)

    def to_model(self, actions: Floats) -> Floats:
        return (actions - self.offset) / self.gain


class Units(NamedTuple):
    statistics: Statistics | None = None
    action_map: ActionMap | None = None

    def describe(self) -> dict[str, Any]:
        """For the manifest."""
        scaling: dict[str, Any] = {}
        if statistics := self.statistics:
            clip = [each if math.isfinite(each) else None for each in statistics.clip.tolist()]
            scaling |= {"mean": statistics.mean.tolist(), "scale": (1 / statistics.deviation).tolist(), "clip": clip}
        if action_map := self.action_map:
            scaling |= {"model_action_range": [action_map.low, action_map.high]}
            scaling |= {"action_gain": action_map.gain.tolist(), "action_offset": action_map.offset.tolist()}
        return scaling


def read_range(answer: str) -> Range | None:
    if answer == "plant":
        return None
    low, _, high = map(to_number, answer.partition(".."))
    if not -math.inf < low < high < math.inf:
        raise BumplessError("expected `plant`, or a range such as -1..1")
    return low, high


def choose_action_map(original: Original, plant: Limits, seen: Floats, interview: Interview) -> ActionMap | None:
    """`seen` holds the model's own actions over many states."""
    low, high = bounds = np.array(plant.bounds)
    spaces = set(original.checkpoint.actions) if original.checkpoint else {(-1.0, 1.0)}
    if not interview.has(RANGE_OPTION):
        # No library's convention gives each action another range, so those are the plant's units.
        if len(spaces) > 1 or np.allclose(bounds.T, list(spaces)):
            return None
        if original.checkpoint is None and _are_in_plant_units(seen, low, high):
            return None
    question = (
        f"The model's actions ran from {seen.min():.3g} to {seen.max():.3g} on trial states, "
        f"and the plant's bounds run from {low.min():g} to {high.max():g}."
    )
    choices = {"plant": "they are in the plant's units already"}
    choices["{:g}..{:g}".format(*min(spaces))] = "that range, or another, is stretched over each action's bounds"
    if (span := interview.ask(RANGE_OPTION, question, choices, read_range)) is None:
        return None
    gain = (high - low) / (span[1] - span[0])
    return ActionMap(*span, gain, low - span[0] * gain)


def _are_in_plant_units(seen: Floats, low: Floats, high: Floats) -> bool:
    """Some action is often far too large for -1..1, or it goes beyond that and stops just at its bound."""
    slack = 0.01 * (high - low)
    inside = (seen >= low - slack) & (seen <= high + slack)
    is_large = (inside & (np.abs(seen) > NORMALIZED_REACH)).mean(axis=0) >= 0.05
    at_bound = ((seen <= low + slack) | (seen >= high - slack)) & (np.abs(seen) > 1.01)
    return bool((is_large | (inside.all(axis=0) & at_bound.any(axis=0))).any())


def may_lack_normalization(original: Original, state_inputs: list[str], states: Floats) -> bool:
    """Whether readings too large to be normalized go straight into the network."""
    raw = set(state_inputs)
    for node in original.model.graph.node:
        if not raw.isdisjoint(node.input):
            if node.op_type in NORMALIZING:
                return False
            raw.update(node.output if node.op_type in RESHAPING else ())
    return bool(np.abs(states).max() > NORMALIZED_REACH)


def choose_statistics(why: str, signals: int, read: StatisticsReader, interview: Interview) -> Statistics | None:
    def checked(answer: str) -> Statistics | None:
        if answer == "none":
            return None
        if not Path(answer).is_file():
            raise BumplessError("there is no such file")
        statistics = read(Path(answer))
        statistics.check_fits(signals)
        return statistics

    choices = {"FILE": "it was trained on states normalized with these statistics", "none": "it takes them as they are"}
    return interview.ask(STATISTICS_OPTION, why, choices, checked)


def read_statistics(path: Path) -> Statistics:
    """From a JSON object or a NumPy .npz file."""
    try:
        found = dict(np.load(path, allow_pickle=False)) if zipfile.is_zipfile(path) else json.loads(path.read_bytes())
        return _statistics(found)
    except (ValueError, TypeError, OverflowError, RecursionError, OSError, zipfile.BadZipFile) as error:
        raise BumplessError(f"{path} holds no statistics that can be read: {error}") from None


def _statistics(found: Any) -> Statistics:
    if not isinstance(found, Mapping) or "mean" not in found or ("std" in found) == ("var" in found):
        raise ValueError("it needs `mean`, and either `std` or `var`")
    # A key such as `clip_obs` matters, so none is passed over.
    if unknown := [key for key in found if key not in STATISTICS_KEYS]:
        raise ValueError(f"`{unknown[0]}` is none of {listed(STATISTICS_KEYS)}")
    mean = np.ravel(np.asarray(found["mean"], np.float64))

    def each_signal(key: str, usual: float = 0.0) -> Floats:
        values = np.ravel(np.asarray(found.get(key, usual), np.float64))
        if len(values) not in (1, len(mean)):
            raise ValueError(f"`{key}` has {len(values)} numbers, and `mean` has {len(mean)}")
        return np.broadcast_to(values, mean.shape)

    spread = each_signal("std" if "std" in found else "var") + each_signal("epsilon")
    return Statistics(mean, spread if "std" in found else np.sqrt(spread.clip(0)), each_signal("clip", np.inf))
