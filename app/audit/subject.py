"""What is audited, and its decisions: the code of `/act`, run for devices with no history."""

from dataclasses import dataclass, replace
from typing import Final, Literal

import numpy as np

from bumpless.arrays import Flags, Floats
from bumpless.bundle import Bundle
from bumpless.control.controller import Controller
from bumpless.control.types import Decisions, Inputs
from bumpless.plant import Plant

FALLBACK: Final = "fallback"
Against = Bundle | Literal["fallback"] | None


@dataclass(frozen=True)
class Decided:
    states: Floats
    own: Decisions
    against: Decisions | None

    @property
    def enveloped(self) -> Flags:
        """The actions that the envelope changed. Rounding to a resolution alone does not count."""
        limited = self.own.reasons.any_of("bound", "interlock")
        changed: Flags = (self.own.action != self.own.wanted) & limited[:, None]
        return changed


class Subject:
    """A version on its plant, and what it is compared with. With no version, the fallback does the proposing."""

    def __init__(self, plant: Plant, bundle: Bundle | None, against: Against = None) -> None:
        self.plant, self.bundle, self.against = plant, bundle, against
        self.bundles = [each for each in (bundle, against) if isinstance(each, Bundle)]
        self.manifest = bundle.manifest if bundle else None
        self.against_name = against.version if isinstance(against, Bundle) else against
        self.low, self.high = np.array([(action.min, action.max) for action in plant.action.values()]).T
        self._own = Controller(plant, bundle)
        self._other = Controller(plant, against if isinstance(against, Bundle) else None) if against else None

    def decide(self, states: Floats) -> Decided:
        return Decided(states, _decide(self._own, states), _decide(self._other, states) if self._other else None)

    def propose(self, states: Floats) -> Floats:
        return _decide(self._own, states).proposed


def _decide(controller: Controller, states: Floats) -> Decisions:
    decisions, _ = controller.decide(Inputs(states), controller.fresh_memory(len(states)))
    proposed = decisions.proposed if controller.version else decisions.wanted
    return replace(decisions, proposed=np.where(np.isfinite(proposed), proposed, np.nan))
