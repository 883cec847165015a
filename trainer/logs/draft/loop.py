"""The loop as it is run: its actions, when it is active, its targets and disturbances, and its period."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from bumpless.arrays import Flags
from bumpless.control.envelope import may_hold
from bumpless.errors import BumplessError, listed
from bumpless.plant import Condition
from bumpless.plant.draft import Line, Range, guess
from bumpless.tables.table import TARGET_WORDS, units_differ, words_of
from bumpless.trainer.logs.draft.controller import LoggedPid, fit_pid
from bumpless.trainer.logs.draft.fields import Selection
from bumpless.trainer.logs.draft.matching import Field
from bumpless.trainer.logs.draft.sample import LogSample, correlation, outward, rounded

PERCENT_WORDS = "valve|vlv|ventil|vanne|damper|dpr|vfd|duty|percent|pct|op|o$"
ACTION_WORDS = f"{PERCENT_WORDS}|action|cmd|command|x?mv|u|output|heater|throttle|torque|dose|price|discount"
STATUS_WORDS = "status|s$|run|running|proof|enabled?|fan|pump|occ|occupied"
RUNNING_WORDS, STOPPED_WORDS = "air ?flow|mode", "off|stop|stopped|trip|tripped|fault|disabled"
WEATHER_WORDS = "outdoor|outside|aussen.*|ambient|amb|oat?|weather|solar|sun|wind"
COIL_WORDS, BEFORE_A_COIL_WORDS = "valve|vlv|clg|htg|chw|hw|cooling|heating", "mixed|mat?|entering"
UPSTREAM_WORDS = f"{BEFORE_A_COIL_WORDS}|inlet|load|demand|disturbance|occupancy"
CONVINCING = 1.0
MOST_FIELDS = 300  # whose influence on one another is measured
MOST_MISSING = 0.2
CROWDED, MOST_CONTEXT = 10, 3  # among so many signals, most belong to other loops, and only a few are kept

ROUND_PERIODS_S = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 86_400)
MOST_MOVE = 0.15  # of a reading's spread, in one period
MOST_ACTION_MOVE = 0.5
FEWEST_STEPS = 500


class TrackedReading(NamedTuple):
    """A reading that is to follow a target."""

    measure: Field
    target: str
    range: Range
    logged: Field | None
    is_followed: bool  # some controller was at work on it
    action: Field | None = None  # the one that a PID explains best
    pid: LoggedPid | None = None

    @property
    def is_explained(self) -> bool:
        return bool(self.pid and self.pid.fits)


@dataclass(frozen=True)
class DraftedLoop:
    sample: LogSample
    is_running: Flags  # for each point of the sample
    readings: list[Field]
    actions: dict[Field, str]  # these three with why each was guessed, if it was
    disturbances: dict[Field, str]
    active_when: dict[Field, Line]
    idle: dict[Field, float]
    goals: list[TrackedReading]
    period_s: float
    period: Line


def find_loop(selection: Selection, period_s: float | None) -> DraftedLoop:
    _check_enough(selection)
    sample = LogSample.of(selection.logs, [*selection.signals, *filter(None, [selection.local])])
    pairs = _find_targets(sample, [each for each in selection.signals if each not in selection.actions])
    _leave_out_the_missing(sample, selection)
    pairs = {target: measure for target, measure in pairs.items() if measure in selection.signals}
    row_s = sample.interval_s or period_s or 1.0
    actions = dict.fromkeys(selection.actions, "") or _guess_actions(sample, selection, pairs, row_s)
    pairs = {target: measure for target, measure in pairs.items() if not {target, measure} & set(actions)}

    active_when = {each: Line(_stated(each, condition)) for each, condition in selection.active_when.items()}
    beside = [each for each in selection.signals if each not in (*actions, *selection.tracked, *pairs, *pairs.values())]
    active_when = active_when or _guess_active_when(sample, beside, next(iter(actions)))
    is_active = _holds(sample, {each: line.value for each, line in active_when.items()})
    is_running = is_active & ~(sample[selection.local] > 0) if selection.local else is_active
    if not is_running.any():
        raise BumplessError("--active-when: that never holds in these logs")
    running = sample.where(is_running)
    rests = {each: _commonest(sample.where(~is_active), each) for each in actions}

    goals = _goals(sample, running, selection, list(actions), pairs, row_s)
    core = [*actions, *selection.named, *active_when, *(each for goal in goals for each in (goal.measure, goal.logged))]
    _keep_to_the_loop(running, selection, core, list(actions), goals)
    readings = [each for each in selection.signals if each not in actions]
    _check_enough(selection)
    others = [each for each in readings if each not in core and each not in pairs and not each.values]
    disturbances = _guess_disturbances(running, others, list(actions), goals)
    disturbances |= dict.fromkeys(selection.disturbances, "")
    if selection.lost and not (goals or selection.reward) and set(others) <= set(disturbances):
        lost = listed(f"{name} ({selection.left_out[name]})" for name in selection.lost)
        raise BumplessError(f"No reading is left for an action to move, without: {lost}. To go on, give --ignore.")

    moving = [each for each in readings if not (each.values or each in pairs or running.holds_and_jumps(each))]
    period = (period_s, Line(period_s)) if period_s else _period(running, selection, moving, list(actions), goals)
    idle = {each: value for each, (value, share) in rests.items() if share > 0.8}
    return DraftedLoop(sample, is_running, readings, actions, disturbances, active_when, idle, goals, *period)


def _check_enough(selection: Selection) -> None:
    if len(selection.signals) < 2 or selection.signals == selection.actions:
        found = listed(each.name for each in selection.signals)
        left_out = listed((f"{name} ({reason})" for name, reason in selection.left_out.items()), most=30)
        marks = {name: good for log in selection.logs for name, good in log.source.quality.items()}
        taken = listed(f"{name}={mark}" for name, good in marks.items() for mark in good)
        raise BumplessError(
            f"A plant needs a reading and an action. Found: {found}. Left out: {left_out}."
            + f" Values are taken to be good where {taken}; if that is wrong, give --good." * bool(marks)
        )


def _leave_out_the_missing(sample: LogSample, selection: Selection) -> None:
    """Judged over the time that most signals cover, as each file of a join may have a span of its own."""
    is_known = ~np.isnan(sample.table)
    counts = is_known.sum(axis=1)
    covered = is_known[counts >= np.median(counts)] if selection.logs[0].is_joined else is_known
    for each, share in zip(sample.fields, covered.mean(axis=0).tolist(), strict=True):
        wild = f", as {each.wild[0]:g} is taken for no value" if len(each.wild) else ""
        if each in selection.named and share < 0.5:
            raise BumplessError(f"`{each.name}` has a good value for only {share:.0%} of the time{wild}")
        if each in selection.signals and each not in selection.named and share < 1 - MOST_MISSING:
            selection.leave_out(each, f"known for only {share:.0%} of the time{wild}", is_loss=True)
    _check_enough(selection)


def _find_targets(sample: LogSample, fields: Sequence[Field]) -> dict[Field, Field]:
    """Each logged target with its reading: that of the same name, or else the one that stays nearest."""
    numbers, found = [each for each in fields if not each.values and len(sample.known(each))], {}
    is_set = {each: sample.holds_and_jumps(each) and not each.is_like(ACTION_WORDS) for each in numbers}
    for target in (each for each in numbers if is_set[each] or each.is_like(TARGET_WORDS)):
        is_named, spread = target.is_like(TARGET_WORDS), sample.known(target).std()
        readings = [f for f in numbers if not (f.is_like(TARGET_WORDS) or units_differ(f.unit, target.unit))]
        namesakes = [each for each in readings if is_named and _are_namesakes(target, each)]
        misses = {
            each: np.abs(sample[each] - sample[target])
            for each in readings
            if not each.is_like(f"{ACTION_WORDS}|{WEATHER_WORDS}") and (is_named or not is_set[each])
        }
        # The lower quartile, since the unit may be off for most of the day.
        near = {each: np.nanquantile(miss, 0.25) for each, miss in misses.items() if not np.isnan(miss).all()}
        if nearest := min(namesakes or near, key=lambda each: near.get(each, np.inf), default=None):
            within = max(spread, sample.known(nearest).std() * (not spread)) if is_named else 0.3 * spread
            if namesakes or near[nearest] < within:
                found[target] = nearest
    sure = [measure for target, measure in found.items() if _are_namesakes(target, measure)]
    return {t: m for t, m in found.items() if t not in sure and (m not in sure or _are_namesakes(t, m))}


def _are_namesakes(target: Field, reading: Field) -> bool:
    """As `DAT-SP` and `DA-T` are, or `TIC101.SP` and `TIC101.PV`."""
    stems = [
        {re.sub(rf"\b({TARGET_WORDS}|pv|actual|measured)\b| ", "", words_of(name)) for name in each.names}
        for each in (target, reading)
    ]
    return bool(stems[0] & stems[1] - {""})


def _guess_actions(
    sample: LogSample, selection: Selection, pairs: dict[Field, Field], row_s: float
) -> dict[Field, str]:
    """An action moves other signals and is not moved by them, and it shows the marks of being set."""
    numbers = [each for each in selection.signals if not each.values and each.why_useless() is None]
    shares = sample.influence(numbers[:MOST_FIELDS]) if numbers else np.zeros((1, 1, 1))
    moves, is_moved = shares.max(axis=2), shares.max(axis=1)
    by_chance = 0.003 + 10 * np.log(len(shares[0]) + 1) / len(sample.table)
    leads = dict(zip(numbers, ((moves - is_moved) / (moves + is_moved + by_chance)).max(axis=0).tolist(), strict=False))
    logged = [(target, measure) for target, measure in pairs.items() if target in selection.signals][:CROWDED]
    signs = {}
    for each in (each for each in numbers if each not in (*selection.named, *pairs.values())):
        ends = [end for end in each.range if np.mean(sample.known(each) == end) > 0.003]
        moving = sample.where(sample.moves(sample[each], 3) != 0) if len(numbers) <= CROWDED else None
        fits = (moving and fit_pid(moving, each, measure, aim, row_s) for aim, measure in logged if each is not aim)
        signs[each] = {
            "other signals follow it": leads.get(each, 0.0),
            "it holds and jumps": 0.5 * sample.holds_and_jumps(each),
            "it rests at round limits": 0.25 * len(ends) * all(end == rounded(end, 2) for end in each.range),
            "its name": 1.0 * each.is_like(ACTION_WORDS),
            "a PID explains it": 2.0 * any(fit and fit.fits for fit in fits),
        }
    scores = {each: sum(found.values()) for each, found in signs.items()}
    if any(score >= CONVINCING for each, score in scores.items() if each not in pairs):  # a setpoint is the last resort
        scores = {each: score for each, score in scores.items() if each not in pairs}
    ranked = sorted(scores, key=scores.__getitem__, reverse=True)
    chosen = [each for each in scores if scores[each] >= max(CONVINCING, 0.6 * scores[ranked[0]])]
    chosen = ranked[:1] if len(chosen) == len(selection.signals) else chosen
    is_one_of_many = len(chosen) > 2 or len(pairs) > 2 * len(chosen)
    if not chosen or (is_one_of_many and not all(each.is_like("action|u|x?mv") for each in chosen)):
        fault = "These logs show several loops" if chosen else "No column looks much like an action"
        named = [each for each in ranked if each.is_like(ACTION_WORDS)]
        candidates = listed((each.name for each in dict.fromkeys([*chosen, *named]) or ranked), most=20)
        constant = [name for name, reason in selection.left_out.items() if reason == "constant"]
        raise BumplessError(
            f"{fault}. Say what the controller sets with --action. The likeliest: {candidates}."
            + f" Never changed: {listed(constant)}." * bool(constant)
        )
    return {each: ", ".join(reason for reason, weight in signs[each].items() if weight > 0.3) for each in chosen}


def _stated(status: Field, condition: dict[str, Any]) -> dict[str, Any]:
    """A condition of --active-when, with the values spelt as the logs have them."""
    if ("is" in condition) != bool(status.values):
        form = f"=VALUE, one of {listed(status.values)}" if status.values else ">NUMBER"
        raise BumplessError(f"--active-when: write {status.name}{form}")
    values = [status.as_logged.shown(status.as_logged.position(value)) for value in condition.get("is", ())]
    if None in values:
        raise BumplessError(f"--active-when: `{status.name}` is only ever {listed(status.values or ())}")
    return {"is": values[0] if len(values) == 1 else values} if values else condition


def _holds(sample: LogSample, when: dict[Field, Any]) -> Flags:
    conditions = {each.name: Condition.model_validate(condition) for each, condition in when.items()}
    for each in when:
        if each.values:
            conditions[each.name].bind(each.name, each.as_logged)
    holds, _ = may_hold(np, conditions, {each.name: sample[each] for each in when})
    return np.broadcast_to(holds, len(sample.table))


def _commonest(sample: LogSample, field: Field) -> tuple[float, float]:
    """A value, and its share of the time."""
    values, counts = np.unique(sample.known(field), return_counts=True)
    return (float(values[counts.argmax()]), counts.max() / counts.sum()) if len(values) else (np.nan, 0.0)


def _guess_active_when(sample: LogSample, fields: Sequence[Field], action: Field) -> dict[Field, Line]:
    """The status under some of whose values the action moves far less often than under the others.

    Failing that, a fan's speed or the like that rests at its lowest meanwhile, and that the action does not drive.
    """
    moves, found = sample.moves(sample[action]), []
    overall = np.mean(np.nan_to_num(moves) != 0)

    def moving(points: Flags) -> float:
        return float(np.mean(moves[points] != 0)) if points.sum() >= 10 else np.nan

    for status in (each for each in fields if each.values or each.is_like(f"{STATUS_WORDS}|{RUNNING_WORDS}")):
        values, is_like = status.values or [], bool(status.values) and status.is_like(STATUS_WORDS)
        lowest = rounded(status.range[0] + np.ptp(status.range) / 10, 3) if not values else np.nan
        level = sample[status] if values else np.heaviside(sample[status] - lowest, 0)
        steady = ~np.isnan(moves) & (sample.moves(level) == 0)
        shares = np.array([moving(steady & (level == at)) for at in range(len(values) or 2)])
        off = np.flatnonzero(shares < np.nanmax(shares, initial=0) * (0.35 if is_like else 0.08)).tolist()
        is_off, on = np.isin(level, off), [value for at, value in enumerate(values) if at not in off]
        contrast = moving(steady & ~is_off) - moving(steady & is_off)
        missed = contrast * min(np.count_nonzero(steady & each) for each in (is_off, ~is_off))  # too few may be chance
        if not missed > (8 if is_like else 20):
            continue
        if values:
            is_sound = not is_like or status.is_like(STOPPED_WORDS) or status.as_logged.position("on") not in off
        else:
            is_sound = off == [0] and _switches_by_itself(sample, status, action, lowest)
        own, actions = (set(words_of(each.file_name or each.name, "a-z").split()) for each in (status, action))
        score = contrast / overall + 0.05 * (2 * len(own & actions) + status.is_like("status|s$|proof") + is_like)
        why = f"`{action.name}` stands still for the other {is_off[~np.isnan(moves)].mean():.0%} of the time"
        why += "; can this come true while the action is idle?"
        condition = {"is": on[0] if len(on) == 1 else on} if values else {"above": lowest}
        found += [((bool(values), score), status, guess(condition, why))] * is_sound
    return {status: line for _, status, line in sorted(found, key=lambda each: each[0])[-1:]}


def _switches_by_itself(sample: LogSample, status: Field, action: Field, lowest: float) -> bool:
    """It leaps from rest. One that the action drives would never leave it, once the action is idle."""
    numbers, running = sample[status], sample.where(sample[status] > lowest)
    leaps = 10 * np.count_nonzero(np.abs(numbers - lowest) < (lowest - status.range[0]) / 2) < np.sum(numbers < lowest)
    goes_along = correlation(running[action], running[status]) > 0.8 and not action.is_like(COIL_WORDS)
    return bool(leaps) and not goes_along and running.move_together(action, status) < 0.3


def _goals(
    sample: LogSample,
    running: LogSample,
    selection: Selection,
    actions: list[Field],
    pairs: dict[Field, Field],
    row_s: float,
) -> list[TrackedReading]:
    """What the user tracks. Else the logged targets that the actions serve, or a constant that a PID aims at."""

    def goal(measure: Field, target: Field | None) -> TrackedReading:
        logged, asked = target if target in selection.signals else None, selection.tracked.get(measure)
        fits = {each: fit for each in actions if (fit := fit_pid(running, each, measure, logged, row_s))}
        action = max(fits, key=lambda each: fits[each].explained, default=None)
        pid = fits[action] if action else None
        if logged:
            used = running.known(logged) if len(running.known(logged)) else logged.range  # not a night's setback
            ends = asked or _around(float(min(used)), float(max(used)))
            return TrackedReading(measure, logged.name, ends, logged, True, action, pid)
        name = f"{measure.name[:110]}_target"
        while any(log.signals.find(name) for log in selection.logs):  # a column of that name is something else
            name += "_"
        if pid and pid.fits and pid.target is not None:
            return TrackedReading(measure, name, asked or (rounded(pid.target, 4),) * 2, None, True, action, pid)
        seen = target.range if target else np.quantile(running.known(measure), [0.05, 0.95]).tolist()
        return TrackedReading(measure, name, asked or _around(*seen), None, target is not None)

    def serves(action: Field, target: Field) -> float:
        """A start-up moves many readings at once, and a tight loop hardly moves its own: each view needs the other."""
        together = sample.move_together(action, pairs[target]) + 2 * settled.move_together(action, pairs[target])
        return together * (1 if _are_namesakes(target, pairs[target]) else 0.5)

    ends = np.isnan(running.moves(running.times, 3) + np.roll(running.moves(running.times, 3), -3))
    settled = running.where(~ends)
    scores = {target: max(serves(action, target) for action in actions) for target in pairs}
    ranked = sorted(pairs, key=scores.__getitem__, reverse=True)
    if selection.tracked:
        goals = [goal(each, next((t for t in ranked if pairs[t] is each), None)) for each in selection.tracked]
        if selection.reward and (drawn := [each.measure.name for each in goals if not each.logged]):
            raise BumplessError(
                f"--track {drawn[0]}: the logs hold no target for it, and a logged reward cannot follow one that is "
                "drawn. Give --track or --reward, not both."
            )
        return goals
    if pairs:
        best = {pairs[target]: target for target in reversed(ranked)}
        goals = [goal(measure, target) for target in ranked[:CROWDED] if best[measure := pairs[target]] is target]
        goals.sort(key=lambda each: not each.is_explained)
        last, *rivals = [each.measure for each in goals[min(len(actions), len(goals)) - 1 :]]
        if rivals and not goals[len(actions) - 1].is_explained and scores[best[rivals[0]]] > 0.8 * scores[best[last]]:
            raise BumplessError(f"Is `{last.name}` controlled, or `{rivals[0].name}`? Say which with --track.")
        return [each for each in goals[: len(actions)] if each.logged or not selection.reward]
    readings = [each for each in selection.signals if not each.values and each not in (*actions, *selection.named)]
    readings.sort(key=lambda each: sample.move_together(actions[0], each), reverse=True)
    explained = [each for measure in readings[:CROWDED] if (each := goal(measure, None)).pid]
    return [] if selection.reward else sorted(explained, key=lambda each: -(each.pid.explained if each.pid else 0))[:1]


def _around(low: float, high: float) -> Range:
    return (low, high) if low == high else outward(low, high)


def _keep_to_the_loop(
    running: LogSample,
    selection: Selection,
    core: Sequence[Field | None],
    actions: list[Field],
    goals: list[TrackedReading],
) -> None:
    others = [each for each in selection.signals if each not in core]
    is_crowded = bool(goals) and len(selection.signals) > CROWDED
    for each in others:
        if each.why_useless() or len(np.unique(running.known(each))) < 2:
            selection.leave_out(each, each.why_useless() or "constant while the unit runs")
        elif is_crowded and (each.values or each.is_like(f"{ACTION_WORDS}|{TARGET_WORDS}")):
            selection.leave_out(each, "of another loop")

    def bearing(each: Field) -> float:
        loop = (*actions, *(goal.measure for goal in goals))
        likeness = max(abs(correlation(running[each], running[other])) for other in loop)
        return likeness + 2 * each.is_like(f"{WEATHER_WORDS}|{UPSTREAM_WORDS}")

    if is_crowded:
        for each in sorted((each for each in others if each in selection.signals), key=bearing)[:-MOST_CONTEXT]:
            selection.leave_out(each, "it has less to do with this loop")


def _guess_disturbances(
    running: LogSample, others: list[Field], actions: list[Field], goals: list[TrackedReading]
) -> dict[Field, str]:
    """To be safe, only on a name, or where it moves a tracked reading and nothing in the loop moves it."""
    loop, found = [*actions, *(goal.measure for goal in goals)], {}
    for each in others[:MOST_FIELDS]:
        shares = running.influence([each, *loop]).max(axis=0)
        moves, is_moved = shares[0, 1:].max(), shares[1:, 0].max()
        by_chance = 0.002 + 10 / len(running.table)
        is_before = each.is_like(BEFORE_A_COIL_WORDS) and all(action.is_like(COIL_WORDS) for action in actions)
        if each.is_like(WEATHER_WORDS) or is_before or (each.is_like(UPSTREAM_WORDS) and is_moved < 0.02 + by_chance):
            found[each] = "by its name, no action moves it"
        elif goals and is_moved < by_chance < moves / 2:
            found[each] = "it moves the loop, and no action seems to move it"
    return found


def _period(
    running: LogSample, selection: Selection, readings: list[Field], actions: list[Field], goals: list[TrackedReading]
) -> tuple[float, Line]:
    """The longest round period that loses little of the logs. In a shorter one, noise hides an action's effect."""
    if (interval_s := running.interval_s) is None:
        return 1.0, guess(1, "the logs have no clock; give the time between two rows with --period")
    # A regulated reading is judged by its error, which is far smaller than the range of its targets.
    errors = [running[goal.measure] - (running[goal.logged] if goal.logged else 0) for goal in goals]
    watched = [(running[goal.measure], error) for goal, error in zip(goals, errors, strict=True)]
    watched = watched or [(running[each], running[each]) for each in readings]
    pids = [goal.pid for goal in goals if goal.pid and goal.pid.fits]
    longest_s = min((pid.kp / pid.ki / 10 for pid in pids if pid.ki), default=np.inf)  # of the integral time
    if selection.reward or any(each.is_decision_log or not each.clock.in_seconds for each in selection.logs):
        longest_s = 0  # a logged reward or decision belongs to its own row

    def move(values: Any, scale: Any, rows: float, noise: float) -> float:
        """How far it goes in so many rows, as a share of the spread. Its noise is what it does from row to row."""
        squares = [np.nan_to_num(np.square(running.moves(values, lag))).mean() for lag in (round(rows), 1)]
        return float(np.sqrt(max(squares[0] - noise * squares[1], 0)) / (np.nanstd(scale) or np.inf))

    period_s = interval_s
    for longer_s in (each for each in ROUND_PERIODS_S if 2 * interval_s <= each <= longest_s):
        rows = longer_s / interval_s
        if rows < 3 and abs(rows - round(rows)) > 0.01:
            continue
        if (
            len(running.table) / rows < FEWEST_STEPS
            or np.bincount(running.stretch).mean() < 20 * rows
            or any(move(values, scale, rows, noise=1) > MOST_MOVE for values, scale in watched)
            or any(move(running[each], running[each], rows, noise=0) > MOST_ACTION_MOVE for each in actions)
        ):
            break
        period_s = float(longer_s)
    up_to = "up to " if len(selection.logs) > 1 else ""
    why = ", and little changes in this time" if period_s > interval_s else ""
    return period_s, guess(period_s, f"rows are {up_to}{interval_s:g} s apart{why}")
