"""The timers of a plant's alarms, and who must stand aside for them. Tables have a column for each alarm."""

import zlib
from typing import NamedTuple

import numpy as np

from bumpless.arrays import Codes, Flags, Floats
from bumpless.control.envelope import may_hold
from bumpless.control.screen import Columns
from bumpless.control.types import Memory, Reasons, Source
from bumpless.plant import Plant

# Of the allowed error. A target that moves less in one decision is drifting, and restarts no timer.
TARGET_STEP = 0.25
TAKES_OVER = {"notify": Source.POLICY, "fallback": Source.FALLBACK, "safe": Source.SAFE}


class AlarmCells(NamedTuple):
    """Views of `Memory.alarms`. A flag is 1 when set, and anything else when not."""

    lasted_s: Floats  # NaN unless the timer runs
    active: Floats
    unacknowledged: Floats  # whoever takes a person's acknowledgement resets it, between two decisions
    raised_under: Floats  # a `version_tag`
    targets: Floats  # the last good one, for each signal of each `error`


def version_tag(version: str | None) -> float:
    return np.nan if version is None else float(zlib.crc32(version.encode()))


class Alarmed(NamedTuple):
    source: Codes  # the most restrictive that the device's alarms ask for
    changed: Flags  # devices where one was raised or has cleared


class Alarms:
    def __init__(self, plant: Plant, version: str | None) -> None:
        self._tag = version_tag(version)
        self._names = [alarm.name for alarm in plant.alarms]
        self._for_s = np.array([alarm.for_s for alarm in plant.alarms]) * (1 - 1e-6)  # a sum of periods may round down
        self._sources = np.array([TAKES_OVER[alarm.then] for alarm in plant.alarms], np.int8)
        self._of_error = np.array([bool(alarm.error) for alarm in plant.alarms])
        self._without_error = ~self._of_error[None]
        self._conditions = [(column, alarm.when) for column, alarm in enumerate(plant.alarms) if alarm.when]
        self._errors = [
            (column, signal, plant.target_of(signal), allowed)
            for column, alarm in enumerate(plant.alarms)
            for signal, allowed in alarm.error.items()
        ]
        count = len(self._names)
        self._cells = [np.s_[:, kind * count : (kind + 1) * count] for kind in range(4)] + [np.s_[:, 4 * count :]]
        self._set_from = np.repeat([[0.0, 1.0, 1.0]], count, axis=1)  # a timer runs from 0, and a flag is set at 1
        self.memory_size = 4 * count + len(self._errors)

    def cells(self, table: Floats) -> AlarmCells:
        return AlarmCells._make(map(table.__getitem__, self._cells))

    def step(
        self,
        readings: Columns,
        elapsed_s: Floats,
        idling: tuple[Flags | None, ...],
        automatic: Flags | bool,
        after: Memory,
        reasons: Reasons,
    ) -> Alarmed | None:
        """None while all is quiet, as it mostly is.

        `idling` is as `Idling.step` gives it, and `automatic` are the devices that no person has taken over.
        """
        before, after.alarms = after.alarms, after.alarms.copy()
        cells = self.cells(after.alarms)
        holds, errors = self._holding(readings, cells.targets)
        if not np.count_nonzero(holds) and not np.count_nonzero(before[:, : self._set_from.size] >= self._set_from):
            cells.active[:] = cells.unacknowledged[:] = 0
            return None

        clear, restarts = self._clear(readings, errors), self._stepped(cells.targets, self.cells(before).targets)
        was_active, unacknowledged = cells.active == 1, cells.unacknowledged == 1
        lasted_s = cells.lasted_s + elapsed_s[:, None]  # it runs on through a bad reading
        if left_out := [devices[:, None] & self._of_error for devices in idling if devices is not None]:
            idle, unsure, starting = left_out
            holds, clear, restarts = holds & ~(idle | unsure), clear & ~(idle | unsure), restarts | starting
            lasted_s = np.where(idle, cells.lasted_s, lasted_s)
        lasted_s[clear | restarts] = np.nan
        cells.lasted_s[:] = np.where(holds, np.fmax(lasted_s, 0.0), lasted_s)

        active = (was_active & ~clear) | (cells.lasted_s >= self._for_s)
        # One that comes back before anyone has acknowledged it is the same alarm.
        if np.count_nonzero(new := active & ~was_active & ~unacknowledged):
            unacknowledged |= new
            cells.raised_under[:] = np.where(new, np.where(automatic, self._tag, np.nan)[..., None], cells.raised_under)
        cells.active[:], cells.unacknowledged[:] = active, unacknowledged

        holding = (active | unacknowledged) & (self._sources != Source.POLICY)
        reasons.add("alarm", active | holding, self._names)
        if np.count_nonzero(holding):
            own = (holding & ((cells.raised_under == self._tag) | np.isnan(self._tag))).any(axis=1)
            reasons.add("handover", own)
            reasons.add("inherited_handover", holding.any(axis=1) & ~own)  # no doing of this version
        return Alarmed((holding * self._sources).max(axis=1), (active != was_active).any(axis=1))

    def _holding(self, readings: Columns, targets: Floats) -> tuple[Flags, list[Floats]]:
        """Where good readings show that an alarm's condition holds, and each error. Keeps the good `targets`."""
        holds, errors = self._without_error.repeat(len(targets), axis=0), []
        for place, (column, signal, named, allowed) in enumerate(self._errors):
            target = readings[named] if isinstance(named, str) else np.array(named)
            errors.append(np.abs(readings[signal] - target))
            holds[:, column] |= errors[-1] > allowed
            np.copyto(targets[:, place], target, where=np.isfinite(target))
        for column, when in self._conditions:
            possible, unseen = may_hold(np, when, readings)
            holds[:, column] &= possible & ~unseen
        return holds, errors

    def _clear(self, readings: Columns, errors: list[Floats]) -> Flags:
        """Where good readings show that it does not hold."""
        clear = ~self._without_error.repeat(len(readings.table), axis=0)
        for (column, _, _, allowed), error in zip(self._errors, errors, strict=True):
            clear[:, column] &= error <= allowed
        for column, when in self._conditions:
            clear[:, column] |= ~may_hold(np, when, readings)[0]
        return clear

    def _stepped(self, targets: Floats, last_targets: Floats) -> Flags:
        stepped, steps = np.zeros((len(targets), len(self._names)), bool), np.abs(targets - last_targets)
        for place, (column, _, _, allowed) in enumerate(self._errors):
            stepped[:, column] |= steps[:, place] >= TARGET_STEP * allowed
        return stepped
