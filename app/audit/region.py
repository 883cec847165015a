"""Everything that a policy may be given while an expectation's `when` holds, as one box."""

from dataclasses import replace

import numpy as np

from bumpless.app.audit.findings import Counterexample
from bumpless.app.audit.ranges import shown_state, signal_range
from bumpless.arrays import Floats
from bumpless.bundle import Bundle
from bumpless.control.learned import Learned
from bumpless.control.types import Reasons
from bumpless.plant import Plant
from bumpless.plant.limits import When

ROWS_AT_ONCE = 1024


class Region:
    """A point holds the plant's signals, then `previous` and the `missing` flags if the policy takes them."""

    def __init__(self, plant: Plant, bundle: Bundle, when: When) -> None:
        self.plant, self.bundle = plant, bundle
        self._policy = Learned(replace(bundle, monitor=None), plant)
        ranges = {name: signal_range(plant, bundle.manifest, name, when.get(name)) for name in plant.signals}
        self.guessed = {name: each for name, each in ranges.items() if each.guessed}

        takes = bundle.actor.inputs
        self.previous = plant.actions if "previous" in takes else ()
        self.flagged = [name for name in bundle.signals if plant.state[name].impute] if "missing" in takes else []
        ends = [(each.low, each.high) for each in ranges.values()]
        ends += [(plant.action[name].min, plant.action[name].max) for name in self.previous]
        self._first_flag = len(ends)
        ends += [(0.0, 1.0)] * len(self.flagged)
        kinds = {"state": plant.signals, "previous": self.previous, "missing": self.flagged}
        self.coordinates = [(kind, name) for kind, names in kinds.items() for name in names]
        self.low, self.high = np.array(ends).T.copy()
        # The coordinates that take only some whole numbers: flags, and the positions of categories.
        self.levels = {column: np.array([0.0, 1.0]) for column in range(self._first_flag, len(ends))}
        for name, values in plant.categories.items():
            positions = when[name].positions if name in when else range(len(values))
            self.levels[plant.signals.index(name)] = np.array(positions, np.float64)

    def nearest(self, points: Floats) -> Floats:
        """Inside the box, with each flag and category at one of its levels."""
        points = points.clip(self.low, self.high)
        for column, levels in self.levels.items():
            points[..., column] = levels[np.searchsorted((levels[:-1] + levels[1:]) / 2, points[..., column])]
        return points

    def propose(self, points: Floats) -> Floats:
        """The policy's own proposals, with empty memory, in the plant's order."""
        starts = range(0, len(points), ROWS_AT_ONCE)
        return np.concatenate([self._propose(points[start : start + ROWS_AT_ONCE]) for start in starts])

    def describe(self, point: Floats) -> Counterexample:
        state, previous, flags = np.split(point, [len(self.plant.signals), self._first_flag])
        proposed = [value if np.isfinite(value) else None for value in self.propose(point[None])[0].tolist()]
        described = Counterexample(
            state=shown_state(self.plant, state),
            proposed=dict(zip(self.plant.actions, proposed, strict=True)),
        )
        if self.previous:
            described["previous"] = dict(zip(self.previous, previous.tolist(), strict=True))
        if self.flagged:
            described["missing"] = [name for name, flag in zip(self.flagged, flags, strict=True) if flag]
        return described

    def _propose(self, points: Floats) -> Floats:
        count, signals = len(points), self.plant.signals
        state, previous, flags = np.split(points, [len(signals), self._first_flag], axis=1)
        if not self.previous:
            previous = np.zeros((count, len(self.plant.actions)))
        imputed = np.zeros(state.shape, bool)
        imputed[:, [signals.index(name) for name in self.flagged]] = flags
        memory = np.zeros((count, self._policy.memory_size), np.float32)
        return self._policy.run(state, imputed, np.ones(count, bool), previous, memory, Reasons(count)).proposed
