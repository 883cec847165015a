"""The controllers that act when the policy may not."""

import numpy as np

from bumpless.arrays import Flags, Floats
from bumpless.control.envelope import may_hold
from bumpless.control.pid import Pids, Terms
from bumpless.control.reasons import Reasons
from bumpless.control.screen import Columns
from bumpless.plant import Plant
from bumpless.plant.fallbacks import Constant, Rule, Rules


class Fallbacks:
    def __init__(self, plant: Plant) -> None:
        self._plant = plant
        self.pids = Pids(plant)

    def propose(
        self, state: Columns, held: Floats, baseline: Floats | None, pid: Terms | None, acting: Flags, reasons: Reasons
    ) -> Floats:
        """NaN where a controller lacks a reading that it needs."""
        proposal = np.full_like(held, np.nan)
        if pid is not None:
            proposal[:, self.pids.columns] = pid.output
        for column, name in enumerate(self._plant.actions):
            match self._plant.fallback[name]:
                case Constant(constant=value):
                    proposal[:, column] = value
                case Rules(rules=rules):
                    proposal[:, column] = _first_that_holds(rules, state)
                case "hold":
                    proposal[:, column] = held[:, column]
                case "external":
                    value_sent = proposal[:, column] if baseline is None else baseline[:, column]
                    reasons.add("missing", acting & np.isnan(value_sent), [f"baseline.{name}"])
                    reasons.add("invalid", acting & np.isinf(value_sent), [f"baseline.{name}"])
                    proposal[:, column] = value_sent
        return proposal


def _first_that_holds(rules: list[Rule], state: Columns) -> Floats:
    value = np.array(np.nan)
    for rule in reversed(rules):
        possible, unseen = may_hold(np, rule.when, state)
        value = np.where(possible, np.where(unseen, np.nan, rule.set), value)
    return value
