"""The guesses that come before any episode is cut: the parts that fields play, and the period."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bumpless.errors import BumplessError, listed
from bumpless.plant.draft import Line, guess
from bumpless.trainer.logs.drafting.fields import Field
from bumpless.trainer.logs.drafting.glance import Glance, glance_at
from bumpless.trainer.logs.drafting.hints import Hints
from bumpless.trainer.logs.drafting.period import longer_period
from bumpless.trainer.logs.drafting.roles import (
    CONVINCING,
    choose_actions,
    find_targets,
    holds_and_jumps,
    weigh_as_actions,
)
from bumpless.trainer.logs.drafting.rounding import outward
from bumpless.trainer.logs.drafting.selection import Selection


class Goal(NamedTuple):
    """A reading that is to follow a target."""

    measure: Field
    target: str
    range: tuple[float, float]
    logged: Field | None


@dataclass(frozen=True)
class Outline:
    glance: Glance
    readings: list[Field]
    actions: dict[Field, str]  # with why each was guessed, if it was
    goals: list[Goal]
    period_s: float
    period: Line


def outline_of(selection: Selection, hints: Hints, warnings: list[str]) -> Outline:
    _check_enough(selection)
    glance = glance_at(selection.sheets, list(selection.signals))
    for each in list(selection.signals):
        if np.isnan(glance[each]).mean() > 0.5:
            if each in (*selection.actions, *selection.tracked):
                raise BumplessError(f"`{each.name}` has no good value for most of the time")
            selection.leave_out(each, "mostly missing")
    _check_enough(selection)

    targets = find_targets(glance, [each for each in selection.signals if each not in selection.actions])
    actions = dict.fromkeys(selection.actions, "") or _guess_actions(glance, selection, list(targets), warnings)
    readings = [each for each in selection.signals if each not in actions]
    targets = {target: measure for target, measure in targets.items() if {target, measure} <= set(readings)}
    asked = {each: hint.range for each, hint in zip(selection.tracked, hints.track, strict=True)}
    if not (asked or selection.reward or hints.reward):
        asked = dict.fromkeys(targets.values())
    goals = [_goal(glance, selection, measure, span, targets) for measure, span in asked.items()]

    moving = [each for each in readings if not (each.values or each in targets or holds_and_jumps(glance, each))]
    period_s, period = _period(glance, selection, hints, moving, list(actions))
    return Outline(glance, readings, actions, goals, period_s, period)


def _check_enough(selection: Selection) -> None:
    if len(selection.signals) < 2 or selection.signals == selection.actions:
        found = listed(each.name for each in selection.signals)
        left_out = listed((f"{name} ({reason})" for name, reason in selection.left_out.items()), most=30)
        raise BumplessError(f"A plant needs a reading and an action. Found: {found}. Left out: {left_out}.")


def _guess_actions(glance: Glance, selection: Selection, targets: list[Field], warnings: list[str]) -> dict[Field, str]:
    evidence = weigh_as_actions(glance, selection.signals)
    evidence = {each: found for each, found in evidence.items() if each not in selection.tracked}
    if not evidence:
        raise BumplessError("No column of numbers is left to be the action. Name it with --action.")
    chosen = choose_actions(evidence, targets)
    if len(chosen) == len(selection.signals):
        chosen = [max(chosen, key=lambda each: evidence[each].score)]
    if evidence[chosen[0]].score < CONVINCING:
        warnings.append(
            f"No column looks much like an action. `{chosen[0].name}` comes nearest; say which with --action."
        )
        if constant := [name for name, reason in selection.left_out.items() if reason == "constant"]:
            warnings.append(
                f"Never changed: {listed(constant)}. If one is the action, the logs cannot show its effect."
            )
    return {each: ", ".join(evidence[each].reasons) or "for want of a better" for each in chosen}


def _goal(
    glance: Glance, selection: Selection, measure: Field, asked: tuple[float, float] | None, targets: dict[Field, Field]
) -> Goal:
    if logged := next((target for target, follower in targets.items() if follower is measure), None):
        return Goal(measure, logged.name, asked or outward(*logged.range), logged)
    if selection.reward:
        raise BumplessError(
            f"--track {measure.name}: the logs hold no target for it, and a logged reward cannot follow one that is "
            "drawn. Give --track or --reward, not both."
        )
    name = f"{measure.name[:110]}_target"
    while any(sheet.signals.find(name) for sheet in selection.sheets):  # a column of that name is something else
        name += "_"
    return Goal(measure, name, asked or outward(*np.quantile(glance.known(measure), [0.05, 0.95]).tolist()), None)


def _period(
    glance: Glance, selection: Selection, hints: Hints, readings: list[Field], actions: list[Field]
) -> tuple[float, Line]:
    if hints.period_s:
        return hints.period_s, Line(hints.period_s)
    if glance.interval_s is None:
        return 1.0, guess(1, "the logs have no clock; give the time between two rows with --period")
    period_s = glance.interval_s
    # A logged reward or decision belongs to its own row.
    if not selection.reward and all(each.clock.in_seconds and not each.is_decision_log for each in selection.sheets):
        period_s = longer_period(glance, period_s, readings, actions)
    up_to = "up to " if len(selection.sheets) > 1 else ""
    why = ", and little changes in this time" if period_s > glance.interval_s else ""
    return period_s, guess(period_s, f"rows are {up_to}{glance.interval_s:g} s apart{why}")
