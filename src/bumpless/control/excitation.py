"""A test signal on top of the policy's or the fallback's action, for identifying a plant while it is under control.

Whatever follows the actuator is shown it less the signal: a tracking PID, `hold`, a caller's controller that tracks,
and a policy's `previous`. Otherwise each step's signal would be added to the last.
"""

import hashlib

import numpy as np

from bumpless.arrays import Codes, Flags, Floats
from bumpless.control.batch_envelope import Confined, Whereabouts
from bumpless.control.envelope import FLOAT32_ERROR, clip
from bumpless.control.screen import Columns
from bumpless.control.types import Excitation, Excited, Reasons, Source
from bumpless.plant import Plant

USUAL_MAX_ERROR = 0.1  # of a signal's range
BAD_READINGS = "missing", "invalid", "out_of_range", "stale", "frozen", "imputed"
FAULTS = *BAD_READINGS, "anomaly", "no_response", "policy_error", "baseline_tracks", "not_applied", "max_error"


def level(seed: int, action: str, slot: int) -> int:
    """1 or -1, by a fair coin that nothing in the plant can foresee. That makes the signal an instrument."""
    return 1 if hashlib.blake2b(f"{seed}/{action}/{slot}".encode(), digest_size=1).digest()[0] & 1 else -1


class Exciter:
    def __init__(self, plant: Plant) -> None:
        self._plant = plant
        rows = [(each.min, each.max, each.max_correction or np.inf) for each in plant.action.values()]
        self._low, self._high, self._largest = np.array(rows, float).T
        self._tracks = np.array([plant.external.get(name, False) for name in plant.actions])

    def hidden(self, test: Excitation, at: Whereabouts, baseline: Floats | None) -> tuple[Whereabouts, Floats | None]:
        """Where the actuators, and the caller's controller, would stand without the last signal."""
        start, previous, held = (each - test.last for each in (at.start, at.previous, at.held))
        own = at._replace(start=start, previous=previous, held=held)
        return own, None if baseline is None else baseline - test.last * self._tracks

    def admit(
        self, test: Excitation, readings: Columns, source: Codes, idle: Flags | None, lost: Flags, reasons: Reasons
    ) -> Excited:
        """The signal that each device may have now. After a start-up it waits for the error to come within bounds."""
        under_test = ~np.isnan(test.signal[:, 0])
        active = under_test if idle is None else under_test & ~idle
        far = self._errors(readings) > test.max_error
        reasons.add("max_error", far & (active & ~test.waiting)[:, None], self._plant.signals)
        taken_over = lost | (source >= Source.MANUAL) | reasons.any_of("alarm")
        ended = (under_test & taken_over) | (active & reasons.any_of(*FAULTS))
        on = active & ~ended & ~far.any(axis=1)
        reasons.add("excited", on)
        added = np.where(on[:, None], clip(np, test.signal, -self._largest, self._largest), 0.0)
        return Excited(added, under_test & ~ended & ~on, ended)

    def allows(self, action: Floats, unexcited: Floats, signal: Floats) -> Flags:
        """Where the action may stay as it is. `max_correction` outranks the deadband."""
        allowed: Flags = (signal == 0) | ~(np.abs(action - unexcited) > self._largest)
        return allowed

    def take_out(
        self, last: Floats, unexcited: Floats, wanted: Floats, confined: Confined, source: Codes
    ) -> tuple[Floats, Confined]:
        """How much of the action is the signal, and the rest of it. A limit first takes back the signal's change."""
        automatic = (source <= Source.FALLBACK)[:, None] & np.isfinite(unexcited)
        unexcited, wanted = np.where(automatic, unexcited, 0.0), np.where(automatic, wanted, 0.0)
        signal, last, limited = wanted - unexcited, last * automatic, wanted - confined.excess
        least, most = np.minimum(np.minimum(signal, last), 0.0), np.maximum(np.maximum(signal, last), 0.0)
        added = clip(np, limited - clip(np, unexcited, self._low, self._high), least, most)
        added = np.where(confined.excess == 0, signal, added)
        excess = confined.excess - (signal - added)
        excess[(least < most) & (np.abs(excess) < FLOAT32_ERROR * (self._high - self._low))] = 0.0
        return added, confined._replace(action=confined.action - added, excess=excess)

    def _errors(self, readings: Columns) -> Floats:
        errors = np.zeros(readings.table.shape)
        for column, name in enumerate(self._plant.signals):
            if (target := self._plant.target_of(name)) is not None:
                errors[:, column] = np.abs(readings[name] - (readings[target] if isinstance(target, str) else target))
        return errors
