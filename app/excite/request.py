"""What an operator asks of an excitation: its checks and its defaults."""

import secrets
import time
from typing import Annotated

from pydantic import Field

from bumpless.app.decisions.record import Record
from bumpless.app.decisions.request import Label
from bumpless.app.excite.excitations import Plan
from bumpless.app.journal.views import Reason
from bumpless.app.plants.catalog import ServedPlant
from bumpless.errors import BumplessError, listed
from bumpless.plant import Plant
from bumpless.plant.limits import Action, Number, Positive
from bumpless.plant.schema import Pid
from bumpless.yamlfile import Section

LONGEST_S = 31 * 86_400
ERROR_SHARE = 0.1  # of a signal's range
USUAL_PERIODS, FEWEST_PERIODS, MOST_PERIODS = 5, 2, 60  # in a hold


class Wanted(Section):
    device: Label | None = Field(None, description="Needed unless the plant has just one.")
    size: dict[str, Positive] = Field(min_length=1, description="By action: the signal is plus or minus this.")
    for_s: Annotated[Number, Field(gt=0, le=LONGEST_S)]
    max_error: dict[str, Positive] = Field(
        default_factory=dict, description="By signal: this far from its target ends it. Default: a tenth of its range."
    )
    hold_s: Positive | None = Field(None, description="Between two draws of the sign.")
    seed: Annotated[int, Field(ge=0, lt=2**53)] | None = None
    reason: Reason | None = None

    def plan(self, served: ServedPlant, last: Record) -> Plan:
        """`last` is the device's latest decision."""
        plant, own_clock = served.plant, last.clock != last.time
        for name, size in self.size.items():
            if name not in plant.action:
                raise BumplessError(f"size: there is no action `{name}`; there are: {listed(plant.actions)}")
            if fault := _unfit(size, plant.action[name]):
                raise BumplessError(f"size: {size:g} for `{name}` {fault}")
        for name, seconds in (("for_s", self.for_s), ("hold_s", self.hold_s)):
            if seconds and seconds < plant.period_s:
                raise BumplessError(f"{name}: {seconds:g} s is less than the plant's period, {plant.period_s:g} s")
        # Half a period on, so that a caller's jitter does not carry a decision into the hold before.
        start = last.clock + plant.period_s / 2 if own_clock else time.time()
        return Plan(
            size=self.size,
            max_error=self._max_errors(plant),
            seed=secrets.randbelow(2**31) if self.seed is None else self.seed,
            hold_s=self.hold_s or self._usual_hold_s(plant),
            start=start,
            until=start + self.for_s,
            own_clock=own_clock,
            plant_hash=served.hash,
        )

    def _max_errors(self, plant: Plant) -> dict[str, float]:
        if unknown := [name for name in self.max_error if name not in plant.measured or plant.target_of(name) is None]:
            raise BumplessError(
                f"max_error: `{unknown[0]}` has no target in a PID fallback or in `reward.tracking`; "
                f"these have: {listed(plant.controlled)}"
            )
        limits = dict(self.max_error)
        for name in [name for name in plant.controlled if name not in limits]:
            signal = plant.state[name]
            if signal.min is None or signal.max is None:
                raise BumplessError(f"max_error: state one for `{name}`, which has no range to take it from")
            limits[name] = ERROR_SHARE * (signal.max - signal.min)
        return limits

    def _usual_hold_s(self, plant: Plant) -> float:
        """Half a PID's integral time, which is tuned to the plant's lag. An actuator must get there, too."""
        periods = [float(FEWEST_PERIODS)]
        for name, size in self.size.items():
            spec, step = plant.fallback[name], plant.action[name].max_step
            lag_s = spec.pid.kp / spec.pid.ki if isinstance(spec, Pid) and spec.pid.ki else 0
            periods.append(min(lag_s / 2 / plant.period_s, MOST_PERIODS) if lag_s else USUAL_PERIODS)
            periods.append(4 * size / step if step else 0)
        return round(max(periods)) * plant.period_s


def _unfit(size: float, action: Action) -> str | None:
    if action.max_correction and size > action.max_correction:
        return f"is above its `max_correction`, {action.max_correction:g}"
    if size > (action.max - action.min) / 2:
        return f"is more than half its range, {action.min:g} to {action.max:g}"
    if action.deadband and size <= action.deadband:
        return f"would be lost in its `deadband`, {action.deadband:g}"
    if action.resolution and abs((steps := size / action.resolution) - round(steps)) > 1e-6 * steps:
        return f"is not a multiple of its `resolution`, {action.resolution:g}"
    return None
