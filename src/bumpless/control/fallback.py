"""The controllers that act when the policy may not."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bumpless.arrays import Flags, Floats
from bumpless.control.batch_envelope import Confined
from bumpless.control.envelope import Value, may_hold
from bumpless.control.screen import Columns
from bumpless.control.types import Memory, Reasons
from bumpless.plant import Plant
from bumpless.plant.schema import Constant, Pid, Rule, Rules

# With no integral term nothing would ever remove the offset left by a takeover, so it fades over this many periods.
FADE_PERIODS = 10


class Terms(NamedTuple):
    measured: Floats
    direct: Floats  # proportional and derivative
    integral: Floats  # before this step
    increment: Floats
    proportional: Floats

    @property
    def output(self) -> Floats:
        return self.direct + self.integral + self.increment

    def apart(self) -> tuple[Floats, Floats, Floats]:
        """The output as its proportional, integral and derivative terms."""
        return self.proportional, self.integral + self.increment, self.direct - self.proportional

    def integrated(self, held_back: Floats) -> Floats:
        """The integral after this step."""
        return self.integral + np.where(winds_up(held_back, np.sign(self.increment)), 0.0, self.increment)


def winds_up(held_back: Value, direction: Value) -> Value:
    """Where an integral must stand still, since a limit holds the output back from that direction."""
    return held_back * direction > 0


class Pids:
    """A plant's PID fallbacks, one column each. They track whoever else is acting, to take over without a jump."""

    def __init__(self, plant: Plant) -> None:
        specs = {name: spec.pid for name in plant.actions if isinstance(spec := plant.fallback[name], Pid)}
        gains = specs.values()
        self._plant = plant
        self.columns = np.array([plant.actions.index(name) for name in specs], int)
        self._measure = np.array([plant.signals.index(each.measure) for each in gains], int)
        self._follows_signal = np.array([isinstance(each.target, str) for each in gains], bool)
        self._target = np.array([plant.signals.index(e.target) if isinstance(e.target, str) else 0 for e in gains], int)
        self._fixed_target = np.array([0.0 if isinstance(each.target, str) else each.target for each in gains])
        self._any_fixed = not self._follows_signal.all()
        own = [(e.kp, e.ki, e.kd, plant.action[name].safe if e.bias is None else e.bias) for name, e in specs.items()]
        self.retune(np.array(own).reshape(1, -1, 4))  # a row of one spares a single device the cost of broadcasting

    def retune(self, settings: Floats) -> None:
        """`kp`, `ki`, `kd` and `bias`, by device and then PID. One row serves every device."""
        self._kp, self._ki, self._kd, self._bias = np.moveaxis(settings, -1, 0).copy()
        self._fade = (self._ki == 0) / (FADE_PERIODS * self._plant.period_s)
        self._has_derivative, self._fades = bool(self._kd.any()), bool(self._fade.any())

    def terms(
        self,
        state: Floats,
        start: Floats,
        memory: Memory,
        elapsed_s: Floats,
        idle: Flags | None,
        starting: Flags | None,
    ) -> Terms:
        """NaN where a reading that the loop needs is bad."""
        measured = state.take(self._measure, axis=1)
        target = state.take(self._target, axis=1)
        error = (np.where(self._follows_signal, target, self._fixed_target) if self._any_fixed else target) - measured
        direct = proportional = self._kp * error
        if self._has_derivative:
            # Taken on the measurement, so that a new target gives no kick.
            slope = (measured - memory.measured) / np.maximum(elapsed_s, self._plant.period_s)[:, None]
            direct = proportional - self._kd * np.where(np.isnan(slope), 0.0, slope)

        integral = memory.integral
        unknown = np.isnan(integral)
        if np.count_nonzero(unknown):
            # A loop that lost track picks up at the present output. A new device has no output to keep to.
            position = start[:, self.columns]
            first = np.where(np.isnan(position), self._bias, position)
            is_new = np.isnan(position) | (np.isnan(memory.action[:, self.columns]) & ~np.isnan(memory.recovering))
            integral = np.where(unknown, np.where(is_new, first, position - direct), integral)
        if starting is not None:
            integral = np.where(starting[:, None], self._bias, integral)

        step_s = np.minimum(elapsed_s, self._plant.validity_s)[:, None]
        if idle is not None:
            step_s[idle] = 0.0
        increment = self._ki * error * step_s
        if self._fades:
            correction = np.nan_to_num(memory.correction[:, self.columns]) if memory.correction.size else 0.0
            increment += np.minimum(self._fade * step_s, 1.0) * (self._bias + correction - integral)
        return Terms(measured, direct, integral, increment, proportional)

    def next_integral(self, terms: Terms, acting: Flags, confined: Confined) -> Floats:
        tracking: Floats = confined.action.take(self.columns, axis=1) - terms.direct
        if not np.count_nonzero(acting):
            return tracking
        return np.where(acting[:, None], terms.integrated(confined.excess.take(self.columns, axis=1)), tracking)


class Fallbacks:
    def __init__(self, plant: Plant) -> None:
        self._plant = plant
        self.pids = Pids(plant)
        specs = list(enumerate(map(plant.fallback.__getitem__, plant.actions)))
        self._constants = np.array([[spec.constant if isinstance(spec, Constant) else np.nan for _, spec in specs]])
        self._rules = [(column, spec.rules) for column, spec in specs if isinstance(spec, Rules)]
        self._holding = [column for column, spec in specs if spec == "hold"]
        self._is_external = np.array([name in plant.external for name in plant.actions])
        self._baseline_names = [f"baseline.{name}" for name in plant.actions]

    def propose(self, state: Columns, held: Floats, baseline: Floats | None, pid: Terms | None) -> Floats:
        """Not finite where a controller lacks a reading that it needs."""
        if pid is not None and self.pids.columns.size == held.shape[1]:
            return pid.output
        proposal = self._constants.repeat(len(held), axis=0)
        if baseline is not None:
            np.copyto(proposal, baseline, where=self._is_external)
        if pid is not None:
            proposal[:, self.pids.columns] = pid.output
        for column, rules in self._rules:
            proposal[:, column] = first_that_holds(rules, state, [rule.set for rule in rules])
        for column in self._holding:
            proposal[:, column] = held[:, column]
        return proposal

    def explain_baselines(self, proposal: Floats, acting: Flags, reasons: Reasons) -> None:
        if self._plant.external:
            needed = acting & self._is_external
            reasons.add("missing", needed & np.isnan(proposal), self._baseline_names)
            reasons.add("invalid", needed & np.isinf(proposal), self._baseline_names)


def first_that_holds(rules: list[Rule], state: Columns, values: Sequence[float]) -> Floats:
    """That rule's item of `values`. NaN where a bad reading leaves open which rule it is."""
    value = np.array(np.nan)
    for rule, own in zip(reversed(rules), reversed(values), strict=True):
        if rule.when:
            possible, unseen = may_hold(np, rule.when, state)
            value = np.where(possible, own, value)
            value[unseen] = np.nan
        else:
            value = np.array(own, float)
    return value
