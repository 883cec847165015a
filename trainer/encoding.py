"""Between engineering units and the small numbers that networks like, in NumPy and in the exported graph."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from bumpless.arrays import Floats, Floats32
from bumpless.bundle.builder import Graph
from bumpless.errors import BumplessError, listed
from bumpless.plant import Limits, Plant
from bumpless.plant.schema import Pid

FLOAT32_ROUNDING = 1e-7
CLOSE = 0.05  # of a target's range
USUAL_CORRECTION = 0.2  # of an action's range, where the plant gives no `max_correction`


def inverse_spread(mean: Floats, spread: Floats, rounding: float = 1e-9) -> Floats:
    """What standardizes each column. One that varies by no more than `rounding` of its size is ignored, with a 0."""
    return np.divide(1, spread, out=np.zeros_like(spread), where=spread > np.maximum(rounding * np.abs(mean), 1e-30))


@dataclass(frozen=True)
class Normalization:
    """`(inputs - mean) * scale`, kept within `limit` either way."""

    mean: Floats32
    scale: Floats32
    limit: float = 10.0

    @classmethod
    def none(cls, width: int) -> "Normalization":
        return cls(np.zeros(width, np.float32), np.ones(width, np.float32), float(np.finfo(np.float32).max))

    @classmethod
    def of(cls, mean: Floats, spread: Floats) -> "Normalization":
        return cls(mean.astype(np.float32), inverse_spread(mean, spread, FLOAT32_ROUNDING).astype(np.float32))

    def __call__(self, inputs: Floats | Floats32) -> Floats32:
        scaled = np.subtract(inputs, self.mean, dtype=np.float32)
        scaled *= self.scale
        return scaled.clip(-self.limit, self.limit, out=scaled)

    def add_to(self, graph: Graph, inputs: str) -> str:
        graph.add("centred", "Sub", inputs, self.mean)
        graph.add("scaled", "Mul", "centred", self.scale)
        return graph.add("normalized", "Clip", "scaled", -self.limit, self.limit)


class RunningMoments:
    """Mean and spread of every row seen so far, by Welford's method."""

    def __init__(self, width: int) -> None:
        self._count = 0
        self.mean = np.zeros(width)
        self._squares = np.zeros(width)

    def add(self, rows: Floats) -> None:
        self._count += len(rows)
        surprises = rows - self.mean
        self.mean += surprises.sum(axis=0) / self._count
        self._squares += (surprises * (rows - self.mean)).sum(axis=0)

    def state(self) -> dict[str, Any]:
        return {"count": self._count, "mean": self.mean, "squares": self._squares}

    def restore(self, state: dict[str, Any]) -> None:
        self._count, self.mean, self._squares = state["count"], state["mean"], state["squares"]

    @property
    def spread(self) -> Floats:
        return np.sqrt(np.maximum(self._squares, 0) / max(self._count, 1))

    def normalization(self) -> Normalization:
        return Normalization.of(self.mean, self.spread)


class ActionScale:
    """Maps each action's own range to -1..1."""

    def __init__(self, low: Floats, high: Floats) -> None:
        self.middle = (low + high) / 2
        self.half_range = (high - low) / 2

    def to_plant(self, unit: Floats | Floats32) -> Floats:
        return self.middle + self.half_range * unit

    def to_unit(self, action: Floats) -> Floats:
        return (action - self.middle) / self.half_range


@dataclass(frozen=True)
class OneHot:
    """A category as one input of 0 or 1 a value. For each: the column that it reads, and the position that sets it."""

    columns: tuple[int, ...] = ()
    positions: tuple[int, ...] = ()

    @classmethod
    def of(cls, plant: Limits) -> "OneHot":
        pairs = [
            (plant.signals.index(name), position)
            for name, values in plant.categories.items()
            for position in range(len(values))
        ]
        return cls(*zip(*pairs, strict=True))

    def __len__(self) -> int:
        return len(self.columns)

    def __call__(self, state: Floats) -> Floats:
        return np.asarray(np.maximum(1 - np.abs(state[..., list(self.columns)] - self.positions), 0))

    def add_to(self, graph: Graph, result: str) -> str:
        """The same from the graph's `state`, as a difference of two ramps, which the audit's prover can follow."""
        read, positions = graph.columns(f"{result}.read", "state", self.columns), np.array(self.positions, np.float32)

        def ramp(name: str, start: Floats32) -> str:
            return graph.add(name, "Clip", graph.add(f"{name}.past", "Sub", read, start), 0.0, 1.0)

        return graph.add(result, "Sub", ramp(f"{result}.reached", positions - 1), ramp(f"{result}.passed", positions))


@dataclass(frozen=True)
class TrackingErrors:
    """A reading's distance from its target, since beside a signal's range a network cannot make out the last degree.

    For each target: its column, that of the reading which should follow it, and its range.
    """

    targets: tuple[int, ...] = ()
    measures: tuple[int, ...] = ()
    low: tuple[float, ...] = ()
    high: tuple[float, ...] = ()

    @classmethod
    def of(cls, plant: Limits, track: Mapping[str, str] | None) -> "TrackingErrors":
        """`track` maps readings to their targets."""
        pairs = []
        for measure, target in (track or {}).items():
            _check_known(plant, measure, target)
            if not can_track(plant, target):
                raise BumplessError(f"track: the plant must give `{target}` a `min` and a higher `max`")
            pairs.append((plant.signals.index(target), plant.signals.index(measure), *plant.state[target].range))
        return cls(*zip(*pairs, strict=True))

    def __len__(self) -> int:
        return len(self.targets)

    @property
    def close(self) -> Floats:
        return CLOSE * np.subtract(self.high, self.low)

    def __call__(self, state: Floats) -> Floats:
        return np.tanh((state[..., list(self.targets)] - state[..., list(self.measures)]) / self.close)

    def add_to(self, graph: Graph, result: str) -> str:
        """The same, from the graph's `state`."""
        wanted = graph.columns(f"{result}.wanted", "state", self.targets)
        read = graph.columns(f"{result}.read", "state", self.measures)
        error = graph.add(f"{result}.error", "Sub", wanted, read)
        return graph.add(result, "Tanh", graph.add(f"{result}.scaled", "Div", error, self.close))


def correction_sizes(plant: Limits) -> Floats:
    return np.array([each.max_correction or USUAL_CORRECTION * (each.max - each.min) for each in plant.action.values()])


def tracked_pairs(plant: Plant, track: Mapping[str, str] | None = None) -> list[tuple[str, str | float]]:
    """Readings and what they should follow, a signal or a number: from the PIDs, the reward, and a config's `track`."""
    pairs = [(each.pid.measure, each.pid.target) for each in plant.fallback.values() if isinstance(each, Pid)]
    pairs += [(name, term.target) for name, term in (plant.reward.tracking if plant.reward else {}).items()]
    for measure, target in (track or {}).items():
        _check_known(plant, measure, target)
        pairs.append((measure, target))
    return list(dict.fromkeys(pairs))


def _check_known(plant: Limits, *names: str) -> None:
    if unknown := [name for name in names if name not in plant.state]:
        raise BumplessError(f"track: there is no signal {listed(unknown)}; there are: {listed(plant.state)}")


def can_track(plant: Limits, target: str) -> bool:
    signal = plant.state.get(target)
    return signal is not None and signal.min is not None and signal.max is not None and signal.min < signal.max
