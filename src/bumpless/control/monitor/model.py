"""One step of monitoring, for any number of devices at once."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bumpless.arrays import Flags, Floats, Floats32
from bumpless.control.monitor.parts import SMOOTHING, TREND_KEPT, Indicators, Parts, decode, encode
from bumpless.control.monitor.response import unmoved
from bumpless.drift import Operation, Reference
from bumpless.plant import Limits

FARTHEST = 1e6  # standard units; a reading beyond this counts as this, so scores and memory stay finite
MOST_DRIFT = 2.0  # the average is held this near, so that the alarm ends within 9 rows of the fault
CELLS_AT_ONCE = 16_384  # large batches go in blocks that fit the cache

# A device's memory is four numbers a signal. Repeats count from 1, so zeros mean no history.
LAST, TREND, AVERAGE, REPEATS = range(4)


class Verdict(NamedTuple):
    score: Floats  # above 1 is anomalous
    suspects: Flags  # the signals that look wrong, only in rows above 1
    memory: Floats32


class Monitor:
    """The score is the worst of four checks: an unusual state, a drift, a frozen reading and a jump.

    Those see states alone. `response` is the check that sees actions, and has a memory of its own.
    """

    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self.signals = parts.signals
        self.response = parts.response
        self.memory_size = 4 * len(parts.mean)
        self._indicators = Indicators(parts.signals, parts.value_counts)
        # As rows of one, which for a single device spares NumPy the cost of broadcasting.
        self._mean, self._scale = parts.mean[None], parts.scale[None]
        self._per_repeat, self._per_step = parts.per_repeat[None], parts.per_step[None]
        self._lowest, self._highest = self._mean - FARTHEST * self._scale, self._mean + FARTHEST * self._scale
        self._least_trend, self._most_trend = -parts.most_trend[None], parts.most_trend[None]

    @classmethod
    def fit(
        cls, episodes: Sequence[Floats], signals: Sequence[str], categories: Mapping[str, Sequence[str]] | None = None
    ) -> "Monitor":
        """Each episode is (time, signals) of normal operation, in time order. A cell may be NaN."""
        from bumpless.control.monitor.fitting import fit_parts  # serving never loads SciPy

        value_counts = {name: len(values) for name, values in (categories or {}).items()}
        return cls(fit_parts(episodes, signals, value_counts))

    def with_response(self, reference: Reference, operations: Sequence[Operation], plant: Limits) -> "Monitor":
        """With a check by the reference's model, if that knows the actions. `operations` are what it was fitted on."""
        from bumpless.control.monitor.response_fitting import fit_check

        return Monitor(replace(self._parts, response=fit_check(reference, operations, unmoved(plant))))

    @classmethod
    def from_json(cls, data: bytes) -> "Monitor":
        return cls(decode(data))

    def to_json(self) -> bytes:
        return encode(self._parts)

    def ignoring(self, signals: Collection[str]) -> "Monitor":
        """A monitor to which no value or move of these signals is anomalous. It keeps the same memory."""
        parts, free = self._parts, np.array([name in signals for name in self.signals])[self._indicators.signal_of]
        if not free.any():
            return self
        return Monitor(
            replace(
                parts,
                states=parts.states.unbounded_in(free),
                averages=parts.averages.unbounded_in(free),
                per_repeat=parts.per_repeat * ~free,
                per_step=parts.per_step * ~free,
            )
        )

    @property
    def wandering(self) -> list[str]:
        """Signals whose range the normal data was too short to show. Their level is judged loosely."""
        return [self.signals[signal] for signal in self._indicators.signal_of[self._parts.per_step > 0]]

    def fill(self, values: Floats, memory: Floats32) -> Floats:
        """The values with each NaN predicted from the other signals and the device's history."""
        if self._parts.value_counts:
            return self._indicators.collapse(self._fill(self._indicators.expand(values), memory))
        return self._fill(values, memory)

    def _fill(self, values: Floats, memory: Floats32) -> Floats:
        filled = values.astype(np.float64)
        missing = np.isnan(filled)
        rows = missing.any(axis=1)
        if rows.any():
            past = self._by_kind(memory[rows])
            has_history = past[REPEATS, :, 0] > 0
            state = self._parts.predictor.predict(self._standard(filled[rows]), past[LAST], past[TREND], has_history)
            filled[missing] = (self._mean + self._scale * state)[missing[rows]]
        return filled

    def score(self, values: Floats, memory: Floats32, imputed: Flags | None = None) -> Verdict:
        """Judges one row of finite values for each device. `imputed` marks the cells that came from `fill`."""
        if not self._parts.value_counts:
            return self._score_in_blocks(values, memory, imputed)
        indicators = self._indicators
        imputed = None if imputed is None else imputed[:, indicators.signal_of]
        verdict = self._score_in_blocks(indicators.expand(values), memory, imputed)
        return verdict._replace(suspects=indicators.any(verdict.suspects))

    def _score_in_blocks(self, values: Floats, memory: Floats32, imputed: Flags | None) -> Verdict:
        if values.size <= CELLS_AT_ONCE:
            return self._score(values, memory, imputed)
        whole = Verdict(np.empty(len(values)), np.empty(values.shape, bool), np.empty(memory.shape, np.float32))
        size = CELLS_AT_ONCE // values.shape[1] + 1
        for start in range(0, len(values), size):
            block = slice(start, start + size)
            part = self._score(values[block], memory[block], None if imputed is None else imputed[block])
            whole.score[block], whole.suspects[block], whole.memory[block] = part
        return whole

    def follow(self, rows: Floats) -> Iterator[Verdict]:
        """The verdict on each row of one device's log, (time, signals), starting with no history. NaN is filled."""
        memory = np.zeros((1, self.memory_size), np.float32)
        for row, missing in zip(rows[:, None], np.isnan(rows)[:, None], strict=True):
            verdict = self.score(self.fill(row, memory), memory, missing) if missing.any() else self.score(row, memory)
            memory = verdict.memory
            yield verdict

    def _score(self, values: Floats, memory: Floats32, imputed: Flags | None) -> Verdict:
        parts = self._parts
        state = self._standard(values)
        unusual = parts.states.distance(state)

        kept = self._by_kind(memory)
        last, trend, average, repeats = kept[LAST], kept[TREND], kept[AVERAGE], kept[REPEATS]
        rounded = state.astype(np.float32).astype(np.float64)  # as `last` was, so that a repeat is a step of exactly 0
        step = (rounded - last) * np.sign(repeats)
        last[:] = rounded
        trend += step
        trend *= TREND_KEPT
        np.minimum(np.maximum(trend, self._least_trend), self._most_trend, out=trend)

        repeats[step.astype(bool) if imputed is None else np.logical_or(step, imputed)] = 0.0
        repeats += 1.0
        frozen_or_jumped = np.maximum(repeats * self._per_repeat, np.abs(step) * self._per_step)

        average *= 1 - SMOOTHING
        average += state * (SMOOTHING / np.maximum(unusual, 1.0))[:, None]  # one spike leaves little trace
        drift = parts.averages.distance(average)

        score = np.maximum(np.maximum(unusual, drift), np.maximum.reduce(frozen_or_jumped, axis=1))
        suspects = frozen_or_jumped > 1.0
        if np.count_nonzero(score > 1.0):
            for region, points, outside in ((parts.states, state, unusual > 1), (parts.averages, average, drift > 1)):
                if outside.any():
                    suspects[outside] |= region.blame(points[outside])
            average *= (MOST_DRIFT / np.maximum(drift, MOST_DRIFT))[:, None]
        return Verdict(score, suspects, kept.swapaxes(0, 1).astype(np.float32, order="C").reshape(memory.shape))

    def _standard(self, values: Floats) -> Floats:
        return (np.minimum(np.maximum(values, self._lowest), self._highest) - self._mean) / self._scale

    def _by_kind(self, memory: Floats32) -> Floats:
        """A copy of the memory as (4, devices, signals)."""
        return memory.reshape(len(memory), 4, len(self._parts.mean)).swapaxes(0, 1).astype(np.float64, order="C")
