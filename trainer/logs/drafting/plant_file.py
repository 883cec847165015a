"""The drafted plant.yaml: ranges, bounds and rate limits as the logs show them, and a fallback."""

from collections.abc import Sequence

import numpy as np

from bumpless.plant.draft import Line, draft_text, guess
from bumpless.trainer.logs.drafting.fields import Field
from bumpless.trainer.logs.drafting.outline import Outline
from bumpless.trainer.logs.drafting.rounding import outward, rounded
from bumpless.trainer.logs.drafting.tuning import fit_response
from bumpless.trainer.logs.episodes import Episode

HEADING = ["Drafted from logs. Confirm each GUESS before this controls anything real."]
ENDING = ["GUESS: no interlocks. Logs do not show what must never happen, so add them, and `expect` rules."]
ROOM = 0.5  # beyond the readings seen, as a share of their range: the monitor minds what is merely unusual
UNLIMITED = 0.95  # of its range in one period


def plant_text(name: str, outline: Outline, episodes: Sequence[Episode], warnings: list[str]) -> str:
    """With no episodes yet, it has no rate limits and no tuned fallback."""
    actions = {each.name: _action(outline, each, episodes) for each in outline.actions}
    fallback = {
        each.name: guess({"constant": _safe(outline, each)}, "write `external` to fall back on your own controller")
        for each in outline.actions
    }
    if episodes:
        fallback |= _controllers(outline, episodes, warnings)
    document = {"plant": name, "period_s": outline.period, "state": _state(outline), "action": actions}
    return draft_text(HEADING, {**document, "fallback": fallback}, ENDING)


def _with_unit(field: Field, entries: dict[str, object]) -> dict[str, object]:
    return {"unit": field.unit, **entries} if field.unit else entries


def _state(outline: Outline) -> dict[str, Line]:
    state = {}
    for each in outline.readings:
        if each.values:
            state[each.name] = guess({"values": each.values}, "those seen; any other is a bad reading")
        else:
            seen = "seen from {:.6g} to {:.6g}; a reading outside the range is bad".format(*each.range)
            state[each.name] = guess(_with_unit(each, _range(outline, each)), seen)
    for goal in outline.goals:
        if not goal.logged:
            entries = _with_unit(goal.measure, _range(outline, goal.measure))
            state[goal.target] = Line(entries, f"where {goal.measure.name} should be; callers send it")
    return state


def _range(outline: Outline, field: Field) -> dict[str, object]:
    ends = [
        *field.range,
        *(end for goal in outline.goals if field in (goal.measure, goal.logged) for end in goal.range),
    ]
    low, high = min(ends), max(ends)
    room = ROOM * (high - low or abs(high) or 1)
    # A sensor that has read 0 may read a little less.
    low, high = outward(max(low - room, 0) if low > room / 5 else low - room, high + room)
    return {"min": low, "max": high}


def _bounds(field: Field) -> tuple[float, float]:
    low, high = field.range
    return outward(low, high, digits=3) if low < high else (min(low, 0), max(high, 0) if high else 1)


def _safe(outline: Outline, field: Field) -> float:
    low, high = _bounds(field)
    return 0.0 if low <= 0 <= high else float(np.clip(rounded(np.median(outline.glance.known(field)), 4), low, high))


def _action(outline: Outline, field: Field, episodes: Sequence[Episode]) -> Line:
    (low, high), column = _bounds(field), list(outline.actions).index(field)
    entries = _with_unit(field, {"min": low, "max": high, "safe": _safe(outline, field)})
    rows = max(round(outline.period_s / (outline.glance.interval_s or outline.period_s)), 1)
    moves = [outline.glance.changes(field, rows), *(np.diff(each.actions[:, column]) for each in episodes)]
    largest = float(np.abs(np.concatenate(moves)).max(initial=0))
    limits = "bounds as operated, and no rate limit was seen"
    if episodes and 0 < largest < UNLIMITED * (high - low):
        entries["max_step"], limits = outward(0, largest)[1], "bounds and rate limit as operated"
    why = f"an action ({reasons}); " if (reasons := outline.actions[field]) else ""
    return guess(entries, f"{why}{limits}; is `safe` safe?")


def _controllers(outline: Outline, episodes: Sequence[Episode], warnings: list[str]) -> dict[str, Line]:
    """For each tracked reading, a PI on the free action that moves it most."""
    actions, controllers = list(outline.actions), {}
    spreads = np.array([outline.glance.known(each).std() for each in actions])
    for goal in outline.goals:
        response = fit_response(episodes, outline.readings.index(goal.measure))
        effects = np.abs(response.gains * spreads) if response else np.zeros(len(actions))
        free = effects * [each.name not in controllers for each in actions]
        if response is None or free.max() <= effects.max() / 5:
            warnings.append(
                f"The logs show no free action that moves `{goal.measure.name}`, so no PI was tuned for it."
            )
            continue
        action, period_s = int(free.argmax()), outline.period_s
        kp, ki = (rounded(gain, 3) for gain in response.pi(action, period_s))
        lag_s, delay_s = rounded(response.lag * period_s, 2), response.delay * period_s
        model = f"gain {response.gains[action]:.3g}, lag {lag_s:g} s, delay {delay_s:g} s"
        gains = {"measure": goal.measure.name, "target": goal.target, "kp": kp, "ki": ki}
        controllers[actions[action].name] = guess({"pid": gains}, f"tuned for a fitted model: {model}")
    return controllers
