"""The first step of a decision: whether the unit runs, which readings can be used, and which can be filled in."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from bumpless.arrays import Flags, Floats
from bumpless.control import reading
from bumpless.control.batch_envelope import Whereabouts
from bumpless.control.envelope import may_hold
from bumpless.control.types import Inputs, Memory, Reasons
from bumpless.plant import Limits

DEFAULT_IMPUTE_PERIODS = 10
START_UP_PERIODS = 3  # after a shorter time idle, a unit goes on where it was


class Columns(Mapping[str, Floats]):
    """A table of readings, by signal name."""

    def __init__(self, table: Floats, positions: Mapping[str, int]) -> None:
        self.table = table
        self._positions = positions

    def __getitem__(self, name: str) -> Floats:
        return self.table[:, self._positions[name]]

    def __iter__(self) -> Iterator[str]:
        return iter(self._positions)

    def __len__(self) -> int:
        return len(self._positions)


class Screened(NamedTuple):
    measured: Columns  # NaN where bad
    usable: Columns  # the same, with imputed values filled in
    imputed: Flags | None
    clean: Flags  # devices whose every reading is usable
    last_good: Floats
    gap_s: Floats


class Screen:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        signals = limits.state.values()
        self._positions = {name: position for position, name in enumerate(limits.signals)}
        self._low, self._high = np.array([[signal.range for signal in signals]]).transpose(2, 0, 1).copy()
        self._max_age_s = np.array([reading.max_age(signal) for signal in signals])
        self.imputable = np.flatnonzero([signal.impute for signal in signals])
        self._has_values = np.array([bool(signal.values) for signal in signals if signal.impute], bool)
        default_s = DEFAULT_IMPUTE_PERIODS * limits.period_s
        self._impute_for_s = np.array([signal.impute_for_s or default_s for signal in signals if signal.impute])
        self._follows_within = np.array([[action.follows_within for action in limits.action.values()]])
        self._applied_names = [f"applied.{name}" for name in limits.actions]

    def measured(self, inputs: Inputs) -> Columns:
        """NaN where a reading is bad by itself."""
        good = self._good(inputs)
        table = inputs.state if np.count_nonzero(good) == good.size else np.where(good, inputs.state, np.nan)
        return Columns(table, self._positions)

    def readings(
        self,
        inputs: Inputs,
        memory: Memory,
        elapsed_s: Floats,
        predict: Callable[[Floats], Floats],
        reasons: Reasons,
        frozen: Flags | None = None,
        columns: Columns | None = None,
    ) -> Screened:
        """`predict` fills in the NaN cells that it can. `columns` are what `measured` gives, if they are at hand."""
        columns = self.measured(inputs) if columns is None else columns
        if frozen is not None:
            columns = Columns(np.where(frozen, np.nan, columns.table), self._positions)
        measured, good = columns.table, np.isfinite(columns.table)

        last_good, gap_s = memory.last_good, memory.gap_s
        if self.imputable.size:
            seen = good.take(self.imputable, axis=1)
            last_good = np.where(seen, measured.take(self.imputable, axis=1), last_good)
            gap_s = np.where(seen, 0.0, gap_s + elapsed_s[:, None])
        if measured is inputs.state:
            return Screened(columns, columns, None, good[:, 0], last_good, gap_s)

        usable = self._imputed(measured, last_good, gap_s, predict) if self.imputable.size else measured
        bad = np.isnan(usable)
        imputed = ~good & ~bad
        self._explain(inputs, bad, reasons)
        if frozen is not None:
            reasons.add("frozen", frozen, self._limits.signals)
        reasons.add("imputed", imputed, self._limits.signals)
        return Screened(
            columns, Columns(usable, self._positions), imputed, ~np.logical_or.reduce(bad, axis=1), last_good, gap_s
        )

    def explain_applied(self, inputs: Inputs, position: Floats | None, last: Floats, reasons: Reasons) -> None:
        if inputs.applied is None or position is None:
            return
        off = np.abs(position - last)
        if np.count_nonzero(off <= self._follows_within) == off.size:
            return
        reasons.add("invalid", np.isnan(position) & ~np.isnan(inputs.applied), self._applied_names)
        remote = True if inputs.local is None else ~inputs.local[:, None]
        reasons.add("not_applied", (off > self._follows_within) & remote, self._limits.actions)

    def _good(self, inputs: Inputs) -> Flags:
        good: Flags = reading.is_good(inputs.state, self._low, self._high, inputs.age_s, self._max_age_s)
        return good

    def _imputed(
        self, measured: Floats, last_good: Floats, gap_s: Floats, predict: Callable[[Floats], Floats]
    ) -> Floats:
        columns = self.imputable
        guess = predict(measured)[:, columns]
        predicted = np.isfinite(guess) & ~self._has_values  # a mode stays as it was
        guess = np.where(predicted, guess, last_good).clip(self._low[:, columns], self._high[:, columns])
        usable = measured.copy()
        usable[:, columns] = np.where(gap_s <= self._impute_for_s, guess, np.nan)
        return usable

    def _explain(self, inputs: Inputs, bad: Flags, reasons: Reasons) -> None:
        number = np.isfinite(inputs.state)
        absent = np.zeros_like(bad) if inputs.absent is None else inputs.absent
        in_range = (inputs.state >= self._low) & (inputs.state <= self._high)
        causes = {
            "missing": absent,
            "invalid": ~number & ~absent,
            "out_of_range": number & ~in_range,
            "stale": in_range & ~self._good(inputs),
        }
        for code, cause in causes.items():
            reasons.add(code, bad & cause, self._limits.signals)


class Idling:
    """Follows `active_when`."""

    def __init__(self, limits: Limits) -> None:
        self._when = limits.active_when
        self._start_up_s = START_UP_PERIODS * limits.period_s * (1 - 1e-6)  # a sum of periods may round down
        self._parked = np.array([[np.nan if each.idle is None else each.idle for each in limits.action.values()]])

    def step(self, readings: Columns, elapsed_s: Floats, after: Memory) -> tuple[Flags, Flags, Flags] | None:
        """The devices that are idle, those that count as active only for a bad reading, and those that start up.

        None if all are running as before.
        """
        active, unsure = may_hold(np, self._when, readings)
        if np.count_nonzero(active & ~unsure & np.isnan(after.idle_s[:, 0])) == len(elapsed_s):
            return None
        idle_s = after.idle_s[:, 0] + elapsed_s
        long_idle = idle_s >= self._start_up_s
        if np.count_nonzero(long_idle):
            after.learned = np.where(long_idle[:, None], np.float32(0), after.learned)
        # There is no telling how long a device has been idle when it is first seen so.
        at_first = np.where(np.isnan(after.action[:, 0]), np.inf, 0.0)
        after.idle_s = np.where(active, np.nan, np.fmax(idle_s, at_first))[:, None]
        return ~active, unsure, active & long_idle

    def park(self, idle: Flags, fallback: Floats) -> Floats:
        return np.where(idle[:, None] & ~np.isnan(self._parked), self._parked, fallback)


def is_idle(limits: Limits, states: Floats) -> Flags:
    """For each row of states, whether the unit is off. NaN is a bad reading."""
    positions = {name: position for position, name in enumerate(limits.signals)}
    active, _ = may_hold(np, limits.active_when, Columns(states, positions))
    return ~np.broadcast_to(active, len(states))


class FrozenWatch:
    """Finds the readings that have stood still while their action moved."""

    CELLS = len(reading.Stillness())

    def __init__(self, limits: Limits) -> None:
        self._rules = [
            (column, limits.actions.index(signal.frozen.action), signal.frozen)
            for column, signal in enumerate(limits.state.values())
            if signal.frozen
        ]
        self.memory_size = self.CELLS * len(self._rules)

    def step(
        self, readings: Columns, at: Whereabouts, elapsed_s: Floats, idle: Flags | None, after: Memory
    ) -> Flags | None:
        """None if no reading is frozen."""
        actions = at.measured_or(at.start)
        if idle is not None:
            actions, elapsed_s = np.where(idle[:, None], np.nan, actions), np.where(idle, 0.0, elapsed_s)
        frozen, kept, cells = None, list[Floats](), after.frozen.T
        for signal, action, rule in self._rules:
            value, first = readings.table[:, signal], len(kept)
            before = reading.Stillness(*map(cells.__getitem__, range(first, first + self.CELLS)))
            kept += (stillness := before.after(np, rule, value, actions[:, action], elapsed_s))
            if np.count_nonzero(found := stillness.is_frozen(rule)):
                frozen = np.zeros(readings.table.shape, bool) if frozen is None else frozen
                frozen[:, signal] = found & ~np.isnan(value)
        after.frozen = np.array(kept).T
        return frozen
