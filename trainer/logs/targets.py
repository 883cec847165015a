"""Signals that say where a reading should be. Logs seldom hold them, so they are drawn."""

from collections.abc import Mapping

import numpy as np

from bumpless.arrays import Floats
from bumpless.errors import BumplessError
from bumpless.plant import Limits
from bumpless.trainer.logs.section import Target, check_among

HOLD_PERIODS = 30


class Targets:
    def __init__(self, targets: Mapping[str, Target], plant: Limits) -> None:
        for name, target in targets.items():
            check_among((name, target.measure), plant.signals, "signal", "targets")
            low, high = plant.state[name].range
            if target.min < low or target.max > high:
                raise BumplessError(f"logs.targets.{name}: goes outside the plant's range, {low:g}..{high:g}")
        self.names = tuple(targets)
        self.columns = [plant.signals.index(name) for name in targets]
        self.measures = [plant.signals.index(target.measure) for target in targets.values()]
        self.low = np.array([target.min for target in targets.values()])
        self.high = np.array([target.max for target in targets.values()])

    def __len__(self) -> int:
        return len(self.names)

    def draw(self, count: int, random: np.random.Generator) -> Floats:
        """(count, targets), evenly over their ranges."""
        return random.uniform(self.low, self.high, (count, len(self)))

    def put(self, states: Floats, targets: Floats) -> Floats:
        """A copy of the states with these targets."""
        changed = states.copy()
        changed[..., self.columns] = targets
        return changed

    def fill(self, states: Floats, random: np.random.Generator) -> None:
        """In states that follow one another, each target that the log lacks is drawn, and held for a while."""
        drawn = np.repeat(self.draw(len(states) // HOLD_PERIODS + 1, random), HOLD_PERIODS, axis=0)[: len(states)]
        logged = states[:, self.columns]
        states[:, self.columns] = np.where(np.isnan(logged), drawn, logged)
