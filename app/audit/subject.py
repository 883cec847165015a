"""What is audited, and its decisions: the code of `/act`, run for devices with no history."""

from dataclasses import dataclass, replace
from typing import Final, Literal

import numpy as np

from bumpless.app.audit.ranges import wobble
from bumpless.arrays import Flags, Floats
from bumpless.bundle import Bundle
from bumpless.control.controller import Controller
from bumpless.control.types import Decisions, Inputs
from bumpless.plant import Plant

FALLBACK: Final = "fallback"
MOST_ROWS, MOST_CELLS = 4096, 1_000_000  # decided at once
Against = Bundle | Literal["fallback"] | None


@dataclass(frozen=True)
class Decided:
    states: Floats
    own: Decisions
    against: Decisions | None
    enveloped: Flags  # the actions that the envelope changed by more than rounding


class Subject:
    """A version on its plant, and what it is compared with. With no version, the fallback does the proposing."""

    def __init__(self, plant: Plant, bundle: Bundle | None, against: Against = None) -> None:
        self.plant, self.bundle, self.against = plant, bundle, against
        self.bundles = [each for each in (bundle, against) if isinstance(each, Bundle)]
        self.manifest = bundle.manifest if bundle else None
        self.against_name = against.version if isinstance(against, Bundle) else against
        self.low, self.high = np.array([(action.min, action.max) for action in plant.action.values()]).T
        self._wobble = np.array([wobble(action) for action in plant.action.values()])
        self._own = Controller(plant, bundle)
        self._unwatched = Controller(plant, bundle and replace(bundle, monitor=None))
        self._other = Controller(plant, against if isinstance(against, Bundle) else None) if against else None
        remembered = sum(each.learned_memory_size for each in (self._own, self._other) if each)
        self.rows_at_once = min(MOST_ROWS, MOST_CELLS // (len(plant.signals) + len(plant.actions) + remembered))

    def decide(self, states: Floats) -> Decided:
        own = _decide(self._own, states)
        changed = ~(np.abs(own.action - own.wanted) <= self._wobble)
        enveloped = changed & own.reasons.any_of("bound", "interlock")[:, None]
        return Decided(states, own, _decide(self._other, states) if self._other else None, enveloped)

    def propose(self, states: Floats) -> Floats:
        """The monitor, which costs most, bears on a proposal only where it fills in a reading."""
        controller = self._own if np.isnan(states).any() else self._unwatched
        chunks = np.split(states, range(self.rows_at_once, len(states), self.rows_at_once))
        return np.concatenate([_decide(controller, chunk).proposed for chunk in chunks])


def _decide(controller: Controller, states: Floats) -> Decisions:
    decisions, _ = controller.decide(Inputs(states), controller.fresh_memory(len(states)))
    proposed = decisions.proposed if controller.version else decisions.wanted
    return replace(decisions, proposed=np.where(np.isfinite(proposed), proposed, np.nan))
