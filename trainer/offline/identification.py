"""Closed-loop identification: what each action does, how surely the logs show it, and what to do where they do not.

A controller that only answers its readings shows nothing of the plant, however much it moves. So a fit is believed only
as far as an instrumental variable bears it out: the action's *free moves*, which its readings do not explain, such as
follow a new target, a test signal or an operator's hand.
"""

import math
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from threadpoolctl import threadpool_limits

from bumpless.arrays import Flags, Floats
from bumpless.control.excitation import USUAL_MAX_ERROR
from bumpless.errors import BumplessError
from bumpless.plant import Plant
from bumpless.plant.limits import Action
from bumpless.plant.schema import Pid
from bumpless.trainer.encoding import correction_sizes, tracked_pairs
from bumpless.trainer.logs import Transitions
from bumpless.trainer.offline.channel import SLOWEST, Channel, step_response
from bumpless.trainer.offline.dynamics import ModelSpec
from bumpless.trainer.offline.experience import HELD_OUT, Experience, kept, spans, thinned
from bumpless.trainer.offline.identified import (
    Identification,
    IdentifiedChannel,
    IdentifiedModel,
    Interval,
    StepResponse,
)
from bumpless.trainer.offline.prediction_error import (
    ORDER,
    Fit,
    OneStepPredictor,
    Windows,
    bootstrap,
    fit_blind,
    fit_response,
    regress,
    respond,
    shifted,
)

MOST_STEPS, LONGEST_WINDOW = 20_000, 1_000
FEWEST_STEPS = 10  # that can be predicted
SURE = 4.0  # standard errors, since the best of many delays and lags is tested
MOST_DOUBT = 1.0
FREE_SHARE = 0.1  # of the variance of an action's moves
ALLOWANCE = 0.12  # on each figure, as a standard deviation, for a plant that is not of the model's form
INTEGRATOR_LAG = 1_000  # periods
REACH = 4  # periods in which the rate limit lets the largest correction through
TEST_SHARE, TEST_STEPS = 0.05, 2_000  # of the action's range; periods
TEST_ERROR = 1.5  # times the loop's own largest errors, or those would end the test


@dataclass(frozen=True)
class EffectEstimate:
    """For one action's effect on one reading."""

    channel: Channel
    draws: Floats
    strength: float  # of the free moves' effect, in standard errors. Negative if it is against the fit's sign
    doubt: float
    feedback: bool  # whether a controller set the action
    predicts: bool  # held-out steps, better than a model that is blind to the actions

    @property
    def established(self) -> bool:
        return self.strength > SURE and self.doubt < MOST_DOUBT and self.predicts


def identify(
    plant: Plant,
    task: ModelSpec,
    experience: Experience,
    track: Mapping[str, str] | None,
    seed: int,
    unlogged: Sequence[str] = (),
    *,
    tested: bool,
) -> tuple[IdentifiedModel, Identification]:
    """The logs lack the targets in `unlogged`. If `tested`, they hold a `baseline` from which the actions departed."""
    new = ~experience.old
    fitted, held = (kept(experience.steps, new & ((experience.part == HELD_OUT) == held)) for held in (False, True))
    pairs = tracked_pairs(plant, track)
    targets = [name for name in plant.signals if name in (*dict(pairs).values(), *task.drawn.names)]
    varying = [name for name, values in zip(plant.signals, fitted.state.T, strict=True) if np.ptp(values)]
    numbers = [name for name in varying if name not in (*plant.categories, *targets)]
    moved = [name for name in numbers if plant.state[name].role == "measurement"]
    rng, found = np.random.default_rng(seed), {}
    with threadpool_limits(1):
        for reading in moved:
            seen, unseen = (
                OneStepPredictor(_windows(plant, each, reading, numbers, targets)) for each in (fitted, held)
            )
            for action, evidence in _examine(plant, reading, seen, unseen, rng, tested).items():
                found[action, reading] = evidence

    needed = {action: _needed(plant, action, list(dict(pairs)), found) for action in plant.actions}
    responses = {
        pair: _response(plant, *pair, evidence, needed=needed[pair[0]] == pair[1])
        for pair, evidence in found.items()
        if evidence.established or needed[pair[0]] == pair[1]
    }
    links = [
        IdentifiedChannel(plant.actions.index(action), plant.signals.index(reading), evidence.channel, evidence.draws)
        for (action, reading), evidence in found.items()
        if evidence.established
    ]
    steps = kept(experience.steps, new)
    starts_up = np.roll(steps.last, 1) & bool(plant.active_when)
    drawn = np.flatnonzero([name in unlogged for name in task.drawn.names])
    model = IdentifiedModel(task, links, steps, experience.part[new] == HELD_OUT, starts_up, drawn)

    objections = {pair: why for pair in needed.items() if (why := _objection(plant, *pair, found.get(pair)))}
    if objections:
        testable = [action for action, reading in objections if (action, reading) in found]
        testable = [action for action in testable if not found[action, needed[action]].established]
        test = _test(plant, testable, fitted.state, unlogged) if testable else None
        return model, Identification(list(responses.values()), {}, "; ".join(objections.values()), test)
    largest = {
        action: _largest(plant.action[action], size * responses[action, needed[action]].share)
        for action, size in zip(plant.actions, correction_sizes(plant).tolist(), strict=True)
    }
    return model, Identification(list(responses.values()), largest, None, None)


def _largest(action: Action, size: float) -> float:
    """A rate limit passes no gradient, so a correction that far outruns it learns nothing."""
    reached = REACH * action.max_step if action.max_step and not action.max_correction else math.inf
    return max(min(size, reached), (action.resolution or 0) / 2)


def _windows(plant: Plant, steps: Transitions, reading: str, numbers: list[str], targets: list[str]) -> Windows:
    steps = thinned(steps, MOST_STEPS)
    pieces = [np.arange(each.start, each.stop) for each in spans(steps.last) if each.stop - each.start > ORDER + 3]
    if sum(len(each) - ORDER for each in pieces) < FEWEST_STEPS:
        raise BumplessError(
            f"the logs are too short, or too broken, to show how `{reading}` answers: identification needs "
            f"unbroken stretches of more than {ORDER + 3} periods"
        )
    longest = min(2 * sum(map(len, pieces)) // len(pieces), LONGEST_WINDOW)
    pieces = [part for each in pieces for part in np.array_split(each, math.ceil(len(each) / longest))]
    first, last = np.array([(each[0], each[-1]) for each in pieces]).T[..., None]
    rows = first + np.arange((last - first).max() + 1)
    real, rows = rows <= last, np.minimum(rows, last)

    state, change = steps.state.T[:, rows], (steps.next_state - steps.state).T[:, rows] * real
    low, high = np.array([(action.min, action.max) for action in plant.action.values()]).T
    column = plant.signals.index
    return Windows(
        state[column(reading)],
        change[column(reading)],
        ((steps.action - low) / (high - low)).clip(0, 1).T[:, rows],
        change[[column(name) for name in numbers if plant.state[name].role == "disturbance"]],
        real,
        state[[column(name) for name in numbers if name != reading]],
        state[list(map(column, targets))],
    )


def _examine(
    plant: Plant, reading: str, fitted: OneStepPredictor, held: OneStepPredictor, rng: np.random.Generator, tested: bool
) -> dict[str, EffectEstimate]:
    windows, found = fitted.windows, {}
    fit = fit_response(fitted)
    predicts = held.loss(fit) < held.loss(fit_blind(fitted, fit))
    for at, (action, draws) in enumerate(zip(plant.actions, bootstrap(fitted, fit, rng).swapaxes(0, 1), strict=True)):
        channel = fit.channels[at]
        free, feedback = _free_moves(windows, at)
        # A controller that runs between the rows answers loads that they do not show, so its moves only seem free.
        # Unmarked, they pass for a test only if they are large and give the PID's own sign, which its inverse lacks.
        is_large = free[windows.counted].var() > FREE_SHARE * _moves(windows.actions[at])[windows.counted].var()
        if feedback and not (tested or (is_large and _assumed_sign(plant, action, reading) * channel.push > 0)):
            free = _prompted(windows, free)
        ratio, error = _instrumented(fitted, fit, at, free)
        spread = float(draws[:, 0].std() / max(abs(channel.push), 1e-300))
        doubt = max(math.hypot(ratio - 1, 2 * error), 2 * spread)
        allowed = _widened(draws, channel, min(doubt, MOST_DOUBT) / 2, rng)
        found[action] = EffectEstimate(channel, allowed, ratio / error, doubt, feedback, predicts)
    return found


def _free_moves(windows: Windows, action: int) -> tuple[Floats, bool]:
    """The moves that no linear rule on the readings explains, and whether the latest reading explains any."""
    moves = _moves(windows.actions[action])
    changes = _moves(windows.reading)
    past = [shifted(moves, steps) for steps in (1, 2, 3)] + [shifted(changes, steps) for steps in range(1, ORDER)]
    past += [shifted(windows.reading, 1), *windows.others]
    past += [shifted(each, steps) for each in _moves(windows.others) for steps in (0, 1)]
    before, after = (_left_by(columns, moves, windows.counted) for columns in (past, [*past, changes]))
    return after, bool(np.square(after).sum() < (1 - SURE**2 / windows.counted.sum()) * np.square(before).sum())


def _prompted(windows: Windows, free: Floats) -> Floats:
    """The part of them that follows a change of target."""
    changes = [shifted(each, steps) for each in _moves(windows.targets) for steps in (0, 1)]
    return free - _left_by(changes, free, windows.counted) if changes else 0 * free


def _instrumented(predictor: OneStepPredictor, fit: Fit, action: int, free: Floats) -> tuple[float, float]:
    """The effect of the free moves as a multiple of what the fit expects, and its standard error."""
    channel, errors = fit.channels[action], predictor.errors(fit)
    instrument = predictor.whitened(fit, respond(channel, free))
    expected = float(instrument @ predictor.whitened(fit, predictor.effect(action, channel)))
    if expected <= 0:
        return 0.0, math.inf
    sums = np.add.reduceat(instrument * errors, predictor.windows.blocks)
    error = max(math.sqrt(len(sums) * sums.var()), float(np.linalg.norm(instrument) * errors.std()))
    return 1 + float(sums.sum()) / expected, max(error / expected, 1e-9)


def _widened(draws: Floats, channel: Channel, error: float, rng: np.random.Generator) -> Floats:
    """The bootstrap's draws, with the allowance, and with the instrument's `error` on the gain."""
    push, rate, delay = draws.T
    gain, speed, lateness = rng.standard_normal((3, len(draws)))
    quicker = np.minimum(np.exp(ALLOWANCE * speed), 1 / rate)
    own = push.std() / max(abs(channel.push), 1e-300)
    stronger = np.exp(math.sqrt(ALLOWANCE**2 + max(error**2 - own**2, 0)) * gain)
    later = ALLOWANCE * (2 + min(channel.dead_time, 15)) * lateness
    return np.column_stack(
        [push * quicker * stronger, np.maximum(rate * quicker, SLOWEST), np.maximum(delay + later, 0)]
    )


def _moves(values: Floats) -> Floats:
    return np.diff(values, prepend=values[..., :1])


def _left_by(columns: Sequence[Floats], values: Floats, rows: Flags) -> Floats:
    """By least squares, with a constant for each window."""
    table = np.array([*columns, values])
    table -= table.mean(axis=-1, keepdims=True, where=rows)
    return np.asarray((table[-1] - np.tensordot(regress(list(table[:-1]), table[-1], rows), table[:-1], 1)) * rows)


def _assumed_sign(plant: Plant, action: str, reading: str) -> float:
    """Of the gain, by the fallback's PID. 0 where no PID says."""
    fallback = plant.fallback[action]
    if isinstance(fallback, Pid) and fallback.pid.measure == reading:
        return math.copysign(1, fallback.pid.kp or fallback.pid.ki)
    return 0.0


def _needed(plant: Plant, action: str, readings: Sequence[str], found: Mapping[tuple[str, str], EffectEstimate]) -> str:
    """The reading on which the action's effect must be known."""
    if isinstance(fallback := plant.fallback[action], Pid):
        return fallback.pid.measure
    known = {name: (each.established, each.strength) for name in readings if (each := found.get((action, name)))}
    return max(known, key=known.__getitem__, default=readings[0])


def _objection(plant: Plant, action: str, reading: str, evidence: EffectEstimate | None) -> str | None:
    if evidence is None:
        role = plant.state[reading].role
        cause = "never changes in the logs" if role == "measurement" else f"is a {role}, which no action moves"
        return f"`{reading}` {cause}, so `{action}` cannot be shown to control it"
    if evidence.established:
        if _assumed_sign(plant, action, reading) * evidence.channel.push >= 0:
            return None
        found, assumed = ("raises", "lowers") if evidence.channel.push > 0 else ("lowers", "raises")
        return (
            f"the logs show that more `{action}` {found} `{reading}`, and the fallback's PID takes it that it "
            f"{assumed} it. Check the sign of its gains, and that the logs' columns are the right ones"
        )
    if evidence.strength > SURE:
        failing = "its size is uncertain by more than itself"
        failing = failing if evidence.predicts else "on held-out steps a model blind to the action predicts as well"
        return f"`{action}` seems to move `{reading}`, but {failing}"
    if evidence.feedback:
        return (
            f"the logs do not show what `{action}` does to `{reading}`. It moves in answer to that reading, and too "
            "seldom for any other cause, such as a new target, so a fit would show only the inverse of the controller"
        )
    return f"the logs do not show what `{action}` does to `{reading}`: its moves have no effect beyond chance"


def _test(plant: Plant, actions: Sequence[str], states: Floats, unlogged: Sequence[str]) -> str:
    logged, limits, options = dict(zip(plant.signals, states.T, strict=True)), {}, []
    for name, target in plant.targets.items():
        signal = plant.state[name]
        errors = np.abs(logged[name] - (logged[target] if isinstance(target, str) else target))
        usual = 0 if signal.min is None or signal.max is None else USUAL_MAX_ERROR * (signal.max - signal.min)
        needed = 0 if target in unlogged else TEST_ERROR * min(2 * np.quantile(errors, 0.95), errors.max())
        limits[name] = max(usual, needed) or math.inf
        options += ["--max-error", f"{name}={needed:.2g}"] if needed > usual else []
    words = ["bumpless", "excite", plant.plant]
    for name in actions:
        action, fallback = plant.action[name], plant.fallback[name]
        size = TEST_SHARE * (action.max - action.min)
        if isinstance(fallback, Pid):  # a change of sign costs about the error for which the PID would undo it
            pid = fallback.pid
            size = min(size, (abs(pid.kp) + abs(pid.ki) * plant.period_s) * limits[pid.measure] / 2) or size
        size = max(size, 2 * (action.deadband or 0), action.resolution or 0)
        words += ["--size", f"{name}={min(size, action.max_correction or size):.3g}"]
    seconds = TEST_STEPS * plant.period_s
    duration = f"{math.ceil(seconds / 3600)}h" if seconds >= 3600 else f"{math.ceil(seconds / 60)}m"
    return shlex.join([*words, *options, "--for", duration])


def _response(plant: Plant, action: str, reading: str, evidence: EffectEstimate, *, needed: bool) -> StepResponse:
    channel, period_s, span = evidence.channel, plant.period_s, plant.action[action].max - plant.action[action].min
    drawn = [replace(channel, push=push, rate=rate, delay=delay) for push, rate, delay in evidence.draws.tolist()]
    lag_s = Interval.of(channel.lag, [each.lag for each in drawn], period_s)
    integrates = lag_s.high > INTEGRATOR_LAG * period_s
    gain = Interval.of(channel.gain, [each.gain for each in drawn], 1 / span)
    if integrates:
        gain = Interval.of(channel.push, [each.push for each in drawn], 1 / (span * period_s))
    steps = math.ceil(2 * channel.dead_time + (30 if integrates else min(5 * channel.lag, 300)) + 3)
    ends = np.quantile([step_response(each, steps) for each in drawn], [0.025, 0.975], axis=0)
    return StepResponse(
        action,
        reading,
        needed,
        evidence.established,
        integrates,
        gain,
        lag_s,
        Interval.of(channel.dead_time, [each.dead_time for each in drawn], period_s),
        channel.band * span,
        min(evidence.doubt, 1e3),
        (period_s * np.arange(steps + 1)).tolist(),
        (np.array([step_response(channel, steps), *ends]) / span).tolist(),
    )
