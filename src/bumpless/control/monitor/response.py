"""Finds the readings that do not respond to the action: a frozen sensor, or a seized actuator.

An action's *push* is what it adds to a reading's move in one step, and a reading's *pull* is how its own level draws
it back. On a plant that has merely changed, the response model's error is steady, or a part of each change of the push.
Where nothing responds, the error cancels the whole change, and the pull stays as it was.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from bumpless.arrays import Flags, Floats, Floats32
from bumpless.drift.response import SMALLEST_SCALE, Response, stored_array
from bumpless.plant import Limits

SPANS = np.array([1.0, 4.0, 16.0])  # of the fading averages, in windows: the present, and two pasts to set it against
LOST, ARRIVED = 0.7, 0.3  # the share of a change of push that is missing where a reading does not respond, and does
LEAST_CHANGE = 0.7  # limits: the averages of the past keep up with part of a slow ramp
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


class ResponseScores(NamedTuple):
    """Each is the size of a change of push, in the averages' units, or at most 0."""

    lost: Floats
    arrived: Floats


def findings(errors: Floats, pushes: Floats, pulls: Floats) -> ResponseScores:
    """From their fading averages, as (rows, spans, signals)."""
    change = pushes[:, :1] - pushes[:, 1:]
    size, against = np.abs(change), -np.sign(change)
    missing = against * (errors[:, :1] - errors[:, 1:])
    followed = against * (pulls[:, 1:] - pulls[:, :1])  # this holds even where the model never saw such a state
    # An error that is only going away, as after a repair, is no missing response.
    lost = np.minimum(size / LEAST_CHANGE, against * errors[:, :1]) * (
        (missing > LOST * size) & (followed < ARRIVED * size)
    )
    return ResponseScores(lost.max(axis=1), (size * (np.abs(missing) < ARRIVED * size)).max(axis=1))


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
    pulls: Floats  # of each judged signal, scaled
    limits: Floats  # the least missing push that counts
    window: int  # steps

    @classmethod
    def from_stored(cls, stored: StoredCheck, signals: Sequence[str]) -> "ResponseCheck":
        actions, judged = len(stored.actions), len(stored.judged)
        if not actions or not set(stored.judged) <= set(signals) or not 1 <= stored.window <= LONGEST_WINDOW:
            raise ValueError(f"`response` needs actions, known signals and a window of 1 to {LONGEST_WINDOW:,} steps")
        model = Response.from_arrays(stored.arrays, len(signals) + actions, judged)
        gains = stored_array(stored.arrays, "gains", actions, judged)
        pulls = stored_array(stored.arrays, "pulls", judged, least=0)
        limits = stored_array(stored.arrays, "limits", judged, least=SMALLEST_SCALE)
        if (np.abs([*gains, pulls]) > limits / SMALLEST_SCALE).any():
            raise ValueError("`response` has a gain out of all proportion to its limit")
        return cls(tuple(signals), stored.actions, stored.judged, model, gains, pulls, limits, stored.window)

    def stored(self) -> StoredCheck:
        arrays = vars(self.model) | {"gains": self.gains, "pulls": self.pulls, "limits": self.limits}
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
        known, last, moved, averages, doubt, owed = [memory[:, cells] for cells in self._cells]
        signals, levels = len(self.signals), last.shape[1]
        centred = np.concatenate([state, action], axis=1) - self._centre  # so that float32 keeps small moves
        now = np.minimum(np.maximum(centred, -FARTHEST), FARTHEST).astype(np.float32)  # as `last` was
        ready = good & on_time & (known[:, 0] == TWO_ROWS)
        if (count := np.count_nonzero(ready)) < len(ready):
            self._begin(now, good, on_time, known[:, 0], averages)

        change = now - last
        if count:
            causes = np.concatenate(
                [last[:, :signals], now[:, signals:], moved, change[:, signals:]], axis=1, dtype=float
            )
            scaled = np.minimum(np.maximum(self._centred.scaled(causes), -1.0), 1.0)
            # One product a row: a matrix product rounds differently as the batch changes size.
            error = (change.take(self._columns, axis=1) - self.model.moves(scaled, np.vecmat)) / self.limits
            forces = np.vecmat(scaled[:, :levels], self._forces)
            newest = np.concatenate([np.minimum(np.maximum(error, -WILDEST), WILDEST), forces] * len(SPANS), axis=1)
            averages += (newest - averages) * (self._rates if count == len(ready) else self._rates * ready[:, None])
        last[:], moved[:] = now, change[:, :signals]

        if not np.count_nonzero(doubt) and not np.count_nonzero(np.abs(averages[:, : len(self.judged)]) > 1.0):
            return None
        self._weigh(ready, change.take(self._columns, axis=1), averages, doubt, owed)
        unresponsive: Flags = doubt > 1
        return unresponsive

    def _begin(self, now: Floats32, good: Flags, on_time: Flags, known: Floats32, averages: Floats32) -> None:
        """A history begins again after each gap. A new device is taken to have been as it is, and as modelled."""
        if np.count_nonzero(good) < len(good):
            now[~good, : len(self.signals)] = 0.0
        if np.count_nonzero(new := known == NEW):
            forces = np.vecmat((now[new] / self.model.reach[: now.shape[1]]).clip(-1, 1), self._forces)
            averages[new] = np.tile(np.hstack([np.zeros((len(forces), len(self.judged))), forces]), len(SPANS))
        rows = np.where(on_time & (known >= ONE_ROW), TWO_ROWS, ONE_ROW)
        known[:] = np.where(good, rows, np.minimum(known, INTERRUPTED))

    def _weigh(self, ready: Flags, moves: Floats32, averages: Floats32, doubt: Floats32, owed: Floats32) -> None:
        """An action at its end changes no more, so an alarm stands until there is a sign of life.

        That is a change that arrives, or the end of half the error that was `owed` when one was last lost.
        """
        errors, *forces = averages.reshape(len(ready), len(SPANS), 3, -1).astype(np.float64).transpose(2, 0, 1, 3)
        found, error = findings(errors, *forces), np.abs(errors[:, 0])
        lost = found.lost > 1
        alarmed = doubt > 1
        alive = (found.arrived > 1) | (alarmed & (error < np.abs(owed) / 2))
        growth = np.where(lost, 1.0, np.where(alive, -1.0, -FADING * ~alarmed))
        # A reading that has stood still ever since clears nothing. Until it moves, `owed` is negative.
        owed[:] = np.where(lost, -error, np.where(moves == 0, owed, np.abs(owed)))
        growth[~lost & (owed < 0)] = 0
        after = (doubt + growth * ready[:, None] / self.patience).clip(0, MOST_DOUBT)
        # It leaps as it passes 1, so that an alarm does not flicker.
        doubt[:] = np.where((after > 1) == alarmed, after, MOST_DOUBT * ~alarmed)

    @cached_property
    def _cells(self) -> list[slice]:
        signals, judged = len(self.signals), len(self.judged)
        ends = np.cumsum([0, 1, signals + len(self.actions), signals, 3 * len(SPANS) * judged, judged, judged]).tolist()
        return list(map(slice, ends[:-1], ends[1:]))

    @cached_property
    def _columns(self) -> NDArray[np.intp]:
        return np.array([self.signals.index(name) for name in self.judged], np.intp)

    @cached_property
    def _centre(self) -> Floats:
        return self.model.middle[None, : len(self.signals) + len(self.actions)]

    @cached_property
    def _centred(self) -> Response:
        """The model, for levels that count from `_centre`."""
        middle = self.model.middle * np.repeat([0, 1], self._centre.size)
        return replace(self.model, middle=middle[None], reach=self.model.reach[None])  # rows spare NumPy broadcasting

    @cached_property
    def _forces(self) -> Floats:
        """From the scaled levels to the pushes and the pulls, in limits."""
        pulls = np.zeros((len(self.signals), len(self.judged)))
        pulls[self._columns, np.arange(len(self.judged))] = self.pulls
        pushes = self.gains
        return np.block([[0 * pulls, pulls / self.limits], [pushes / self.limits, 0 * pushes]])

    @cached_property
    def _rates(self) -> Floats:
        return np.repeat(1 / (self.window * SPANS), 3 * len(self.judged))[None]
