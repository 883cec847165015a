"""How well a controller did, in an engineer's units. An error is a target less its reading, at one moment."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from bumpless.arrays import Flags, Floats
from bumpless.control.screen import START_UP_PERIODS
from bumpless.plant import Plant
from bumpless.trainer.encoding import can_track, tracked_pairs
from bumpless.trainer.evaluation.simulate import Trace

BAND = 0.05  # of the target's range: a reading that stays this close has settled
SETTLED_PERIODS = 15  # for so long
SHORTEST_RESPONSE = 10  # periods. A target that moves on sooner shows no step response
START_UP_WINDOW = 30  # periods
LEAST_MOVE = 1e-4  # of an action's range; less is rounding
HOUR_S = 3600


def overshoot(errors: Floats) -> float:
    """How far the reading went past its target, to the side opposite the one on which it began."""
    return max(0.0, float((-np.sign(errors[0]) * errors).max()))


def settling_steps(errors: Floats, band: float, stay: int = SETTLED_PERIODS) -> int:
    """Until the error first keeps within `band` for `stay` steps, or to the end. If it never does, all the steps.

    A disturbance that comes later is no part of the step's response.
    """
    settled = 0
    for step in np.flatnonzero(np.abs(errors) > band).tolist():
        if step - settled >= stay:
            break
        settled = step + 1
    return settled


def step_responses(targets: Floats, errors: Floats, least: float, *, starts_up: bool) -> Iterator[Floats]:
    """The errors from each step of more than `least` until the target next changes. A start-up is a step too."""
    changes = np.flatnonzero(np.diff(targets)) + 1
    for start, stop in pairwise([0, *changes.tolist(), len(targets)]):
        size = targets[start] - targets[start - 1] if start else errors[0] * starts_up
        if abs(size) > least and stop - start >= SHORTEST_RESPONSE:
            yield errors[start:stop]


def travel(actions: Floats) -> float:
    return float(np.abs(np.diff(actions)).sum())


def reversals(actions: Floats, least: float = 0.0) -> int:
    """Changes of direction, among the moves larger than `least`."""
    moves = np.diff(actions)
    return int(np.count_nonzero(np.diff(np.sign(moves[np.abs(moves) > least]))))


@dataclass(frozen=True)
class TrackingFigures:
    """In the reading's own unit. None where the episodes held no step, or no start-up."""

    mean_error: float
    overshoot: float | None
    settling_s: float | None
    settling_band: float
    start_up_error: float | None


@dataclass(frozen=True)
class ActuatorFigures:
    travel_per_h: float
    reversals_per_h: float


@dataclass(frozen=True)
class Performance:
    tracking: dict[str, TrackingFigures]
    actuators: dict[str, ActuatorFigures]
    outside_limits: float  # the share of the time


@dataclass(frozen=True)
class TrackedLoop:
    """A reading, the signal or number that it should follow, and how close counts as settled."""

    measure: str
    target: str | float
    band: float


def column_of(plant: Plant, trace: Trace, signal: str | float) -> Floats:
    """A signal's true value by step and device. A number stands for itself."""
    if isinstance(signal, str):
        return trace.state[..., plant.signals.index(signal)]
    return np.full(trace.running.shape, signal)


def loops_of(plant: Plant, track: Mapping[str, str] | None, usual: Trace) -> list[TrackedLoop]:
    """The band is a share of the target's range. With no range, of its largest move or first error in `usual`."""
    loops = []
    for measure, target in dict(tracked_pairs(plant, track)).items():
        if isinstance(target, str) and can_track(plant, target):
            span = np.ptp(plant.state[target].range)
        else:
            targets, readings = (column_of(plant, usual, each) for each in (target, measure))
            first_errors = [abs(targets[each][0] - readings[each][0]) for each in usual.stretches()]
            span = max(np.ptp(targets[usual.running]), *first_errors)
        loops.append(TrackedLoop(measure, target, float(f"{BAND * span:.2g}")))
    return loops


def performance(plant: Plant, loops: list[TrackedLoop], trace: Trace) -> Performance:
    """Over the steps that are `running`, so a move to or from idle is no travel."""
    stretches, actuators = trace.stretches(), {}
    hours = max(int(trace.running.sum()) - len(stretches), 1) * plant.period_s / HOUR_S
    for column, (name, action) in enumerate(plant.action.items()):
        runs = [trace.action[..., column][each] for each in stretches]
        turns = sum(reversals(run, LEAST_MOVE * (action.max - action.min)) for run in runs)
        actuators[name] = ActuatorFigures(sum(map(travel, runs)) / hours, turns / hours)
    tracking = {loop.measure: _tracking(plant, loop, trace) for loop in loops}
    return Performance(tracking, actuators, trace.share(outside_limits(plant, trace)))


def outside_limits(plant: Plant, trace: Trace) -> Flags:
    """Where the simulator says so, or a reading is past one of the reward's `limits`."""
    outside = trace.limit_broken
    for name, limit in (plant.reward.limits if plant.reward else {}).items():
        readings = column_of(plant, trace, name)
        outside = outside | (readings != readings.clip(*limit.allowed))
    return outside


def _tracking(plant: Plant, loop: TrackedLoop, trace: Trace) -> TrackingFigures:
    targets = column_of(plant, trace, loop.target)
    errors = targets - column_of(plant, trace, loop.measure)
    responses: list[Floats] = []
    start_ups = []
    for steps, device in trace.stretches():
        starts_up = not trace.running[max(steps.start - START_UP_PERIODS, 0) : steps.start, device].any()
        responses += step_responses(targets[steps, device], errors[steps, device], 2 * loop.band, starts_up=starts_up)
        if starts_up:
            start_ups.append(np.abs(errors[steps, device][:START_UP_WINDOW]).mean())
    return TrackingFigures(
        mean_error=float(np.abs(errors[trace.running]).mean()),
        overshoot=_mean([overshoot(each) for each in responses]),
        settling_s=_mean([settling_steps(each, loop.band) * plant.period_s for each in responses]),
        settling_band=loop.band,
        start_up_error=_mean(start_ups),
    )


def _mean(values: list[float]) -> float | None:
    return float(np.mean(values)) if values else None
