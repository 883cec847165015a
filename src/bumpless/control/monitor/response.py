"""Finds the readings that do not respond to the action: a frozen sensor, or a seized actuator.

An action's *push* is what it adds to a reading's move in one step. On a plant that has merely changed, the response
model's error is steady, or a part of each change of the push. Where nothing responds, it cancels the whole change.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import msgspec
import numpy as np

from bumpless.arrays import Flags, Floats, Floats32
from bumpless.drift.response import SMALLEST_SCALE, Response, stored_array
from bumpless.plant import Limits

SPANS = np.array([1.0, 4.0, 16.0])  # of the fading averages, in windows: the present, and two pasts to set it against
LOST, ARRIVED = 0.7, 0.3  # the share of a change of push that is missing where a reading does not respond, and does
WILDEST = 10.0  # limits; no single step's error counts for more
PATIENCE = 2  # windows for which a finding must last, both to raise the alarm and to end it
FARTHEST = 1e38  # so that the difference of two levels fits a float32
LONGEST_WINDOW = 1_000
MOST_DOUBT = 2.0  # above 1 is the alarm
FADING = 0.125  # of the pace at which doubt grows, while there is no sign either way

# How much of a device's history is known. Zeros are a device that is new.
NEW, INTERRUPTED, ONE_ROW, TWO_ROWS = range(4)


def unmoved(limits: Limits) -> list[str]:
    """The signals that no action moves."""
    return [*limits.with_role("target"), *limits.with_role("disturbance")]


class Findings(NamedTuple):
    """Each is the size of a change of push, in the averages' units, or at most 0."""

    lost: Floats
    arrived: Floats


def findings(pushes: Floats, errors: Floats) -> Findings:
    """From their fading averages, as (rows, spans, signals)."""
    change = pushes[:, :1] - pushes[:, 1:]
    size, against = np.abs(change), -np.sign(change)
    missing = against * (errors[:, :1] - errors[:, 1:])
    # An error that is only going away, as after a repair, is no missing response.
    lost = np.minimum(size, against * errors[:, :1]) * (missing > LOST * size)
    return Findings(lost.max(axis=1), (size * (np.abs(missing) < ARRIVED * size)).max(axis=1))


class StoredCheck(msgspec.Struct, forbid_unknown_fields=True):
    actions: tuple[str, ...]
    judged: tuple[str, ...]
    window: int
    arrays: dict[str, list[float]]


@dataclass(frozen=True, eq=False)
class ResponseCheck:
    signals: tuple[str, ...]
    actions: tuple[str, ...]
    judged: tuple[str, ...]  # the signals that the actions plainly move
    model: Response  # of those
    gains: Floats  # (actions, judged): the push of each scaled action
    limits: Floats  # the least missing push that counts
    window: int  # steps

    @classmethod
    def from_stored(cls, stored: StoredCheck, signals: Sequence[str]) -> "ResponseCheck":
        actions, judged = len(stored.actions), len(stored.judged)
        if not actions or not set(stored.judged) <= set(signals) or not 1 <= stored.window <= LONGEST_WINDOW:
            raise ValueError(f"`response` needs actions, known signals and a window of 1 to {LONGEST_WINDOW:,} steps")
        model = Response.from_arrays(stored.arrays, len(signals) + actions, judged)
        gains = stored_array(stored.arrays, "gains", actions, judged)
        limits = stored_array(stored.arrays, "limits", judged, least=SMALLEST_SCALE)
        if (np.abs(gains) > limits / SMALLEST_SCALE).any():
            raise ValueError("`response` has a gain out of all proportion to its limit")
        return cls(tuple(signals), stored.actions, stored.judged, model, gains, limits, stored.window)

    def stored(self) -> StoredCheck:
        arrays = vars(self.model) | {"gains": self.gains, "limits": self.limits}
        flat = {name: array.ravel().tolist() for name, array in arrays.items()}
        return StoredCheck(self.actions, self.judged, self.window, flat)

    def ignoring(self, signals: Collection[str]) -> "ResponseCheck":
        """It keeps the same memory."""
        return replace(self, limits=np.where([name in signals for name in self.judged], np.inf, self.limits))

    @property
    def patience(self) -> int:
        return PATIENCE * self.window

    @property
    def memory_size(self) -> int:
        return self._cells[-1].stop  # type: ignore[no-any-return]

    def step(self, state: Floats, action: Floats, good: Flags, on_time: Flags, memory: Floats32) -> Flags | None:
        """For each device and judged signal, whether it does not respond; None if all do. Updates `memory` in place.

        `action` has been in force since the last step. Only rows that are `good` have a state to go by.
        """
        known, last, moved, averages, doubt, _ = (memory[:, cells] for cells in self._cells)
        signals, judged = len(self.signals), len(self.judged)
        now = np.concatenate([state, action], axis=1) - self._centre  # so that float32 keeps small moves
        now = np.minimum(np.maximum(now, -FARTHEST), FARTHEST)
        ready = good & on_time & (known[:, 0] == TWO_ROWS)
        if not (all_ready := np.count_nonzero(ready) == len(ready)):
            now[~good, :signals] = 0.0
            new = known[:, 0] == NEW
            push = self._push((now[new, signals:] / self.model.reach[signals : now.shape[1]]).clip(-1, 1))
            averages[new] = np.tile(np.hstack([push, np.zeros_like(push)]), len(SPANS))
            known[:, 0] = np.where(
                good, np.where(on_time, (known[:, 0] + 1).clip(ONE_ROW, TWO_ROWS), ONE_ROW), INTERRUPTED
            )

        change = now - last
        if all_ready or ready.any():
            causes = np.concatenate([last[:, :signals], now[:, signals:], moved, change[:, signals:]], axis=1)
            scaled = np.minimum(np.maximum(self._centred.scaled(causes), -1.0), 1.0)
            # One product a row: a matrix product rounds differently as the batch changes size.
            error = (change[:, self._columns] - self.model.moves(scaled, np.vecmat)) / self.limits
            push = self._push(scaled[:, signals : now.shape[1]])
            newest = np.concatenate([push, np.minimum(np.maximum(error, -WILDEST), WILDEST)] * len(SPANS), axis=1)
            averages += (newest - averages) * (self._rates if all_ready else self._rates * ready[:, None])
        last[:], moved[:] = now, change[:, :signals]

        if not np.count_nonzero(np.abs(averages[:, judged : 2 * judged]) + 2 * np.sign(doubt) > 1.0):
            return None
        self._weigh(ready, *(memory[:, cells] for cells in self._cells[-3:]))
        unresponsive: Flags = doubt > 1
        return unresponsive

    def _weigh(self, ready: Flags, averages: Floats32, doubt: Floats32, owed: Floats32) -> None:
        """An action at its end changes no more, so an alarm stands until there is a sign of life.

        That is a change that arrives, or the end of half the error that was `owed` when one was last lost.
        """
        pushes, errors = averages.reshape(len(ready), len(SPANS), 2, -1).astype(np.float64).transpose(2, 0, 1, 3)
        found, error = findings(pushes, errors), np.abs(errors[:, 0])
        lost = found.lost > 1
        alarmed = doubt > 1
        alive = (found.arrived > 1) | (alarmed & (error < owed / 2))
        growth = np.where(lost, 1.0, np.where(alive, -1.0, -FADING * ~alarmed))
        after = (doubt + growth * ready[:, None] / self.patience).clip(0, MOST_DOUBT)
        # It leaps as it passes 1, so that an alarm does not flicker.
        doubt[:] = np.where((after > 1) == alarmed, after, MOST_DOUBT * ~alarmed)
        owed[:] = np.where(lost, error, owed)

    def _push(self, scaled_actions: Floats) -> Floats:
        push: Floats = np.vecmat(scaled_actions, self._gains_in_limits)
        return push

    @cached_property
    def _cells(self) -> list[slice]:
        signals, judged = len(self.signals), len(self.judged)
        ends = np.cumsum([0, 1, signals + len(self.actions), signals, 2 * len(SPANS) * judged, judged, judged]).tolist()
        return list(map(slice, ends[:-1], ends[1:]))

    @cached_property
    def _columns(self) -> Sequence[int]:
        return [self.signals.index(name) for name in self.judged]

    @cached_property
    def _centre(self) -> Floats:
        return self.model.middle[None, : len(self.signals) + len(self.actions)]

    @cached_property
    def _centred(self) -> Response:
        """The model, for levels that count from `_centre`."""
        return replace(self.model, middle=self.model.middle * np.repeat([0, 1], self._centre.size))

    @cached_property
    def _gains_in_limits(self) -> Floats:
        return self.gains / self.limits

    @cached_property
    def _rates(self) -> Floats:
        return np.repeat(1 / (self.window * SPANS), 2 * len(self.judged))[None]
