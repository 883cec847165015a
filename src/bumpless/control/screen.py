"""The first step of a decision: which readings can be used, and which can be filled in."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from bumpless.arrays import Flags, Floats
from bumpless.control import reading
from bumpless.control.types import Inputs, Memory, Reasons
from bumpless.plant import Limits

DEFAULT_IMPUTE_PERIODS = 10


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
        self._action_low, self._action_high, self._follows_within = np.array(
            [(action.min, action.max, action.follows_within) for action in limits.action.values()]
        ).T.copy()
        self._applied_names = [f"applied.{name}" for name in limits.actions]

    def readings(
        self, inputs: Inputs, memory: Memory, elapsed_s: Floats, predict: Callable[[Floats], Floats], reasons: Reasons
    ) -> Screened:
        """`predict` fills in the NaN cells that it can."""
        good = reading.is_good(inputs.state, self._low, self._high, inputs.age_s, self._max_age_s)
        all_good = np.count_nonzero(good) == good.size
        measured = inputs.state if all_good else np.where(good, inputs.state, np.nan)

        last_good, gap_s = memory.last_good, memory.gap_s
        if self.imputable.size:
            seen = good[:, self.imputable]
            last_good = np.where(seen, measured[:, self.imputable], last_good)
            gap_s = np.where(seen, 0.0, gap_s + elapsed_s[:, None])
        columns = Columns(measured, self._positions)
        if all_good:
            return Screened(columns, columns, None, good[:, 0], last_good, gap_s)

        usable = self._imputed(measured, last_good, gap_s, predict) if self.imputable.size else measured
        bad = np.isnan(usable)
        imputed = ~good & ~bad
        self._explain(inputs, bad, reasons)
        reasons.add("imputed", imputed, self._limits.signals)
        return Screened(
            columns, Columns(usable, self._positions), imputed, ~np.logical_or.reduce(bad, axis=1), last_good, gap_s
        )

    def start(self, applied: Floats | None, last_action: Floats, reasons: Reasons) -> Floats:
        """Where each actuator is: as reported, else as last told, else NaN."""
        if applied is None:
            return last_action
        plausible = (applied >= self._action_low) & (applied <= self._action_high)
        reasons.add("invalid", ~plausible & ~np.isnan(applied), self._applied_names)
        start = np.where(plausible, applied, last_action)
        reasons.add("not_applied", np.abs(start - last_action) > self._follows_within, self._limits.actions)
        return start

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
            "stale": in_range,
        }
        for code, cause in causes.items():
            reasons.add(code, bad & cause, self._limits.signals)
