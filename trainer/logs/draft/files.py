"""The drafted files: plant.yaml, train.yaml, and a page of the data to check them against."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bumpless.errors import listed
from bumpless.plant import PLANT_FILE
from bumpless.plant.draft import Line, Range, draft_text, guess
from bumpless.report import COLOURS, LEGEND, new_figure, plain, render
from bumpless.tables.dates import utc_offsets
from bumpless.trainer.logs.draft.controller import fit_response
from bumpless.trainer.logs.draft.fields import Hints, Selection
from bumpless.trainer.logs.draft.loop import PERCENT_WORDS, DraftedLoop, TrackedReading
from bumpless.trainer.logs.draft.matching import Field
from bumpless.trainer.logs.draft.sample import outward, rounded
from bumpless.trainer.logs.episodes import Episode
from bumpless.trainer.logs.read import LogTable
from bumpless.trainer.logs.sampling import longest_silence
from bumpless.trainer.logs.section import Layout, LogSource

TRAIN_FILE, PAGE_FILE = "train.yaml", "data.html"
ROOM = 0.5  # beyond the readings seen, as a share of their range: the monitor minds what is merely unusual
MOST_ROOM = 5.0  # for a reading that a PID holds
UNLIMITED = 0.95  # of its range in one period
MOST_PLOTS, MOST_PLOTTED = 16, 10_000
EXAMPLE = [
    "Rewards that may stand under `logs`, in place of the plant file's:",
    "  reward: {column: profit}",
    "  reward: {function: my_module:my_reward}",
    "  reward:",
    "    tracking: {READING: {target: 50}}",
    "    effort: {ACTION: 0.01}",
    "    moves: {ACTION: 0.01}",
    "    limits: {READING: {above: 70, weight: 10}}",
]
MEANINGS = {  # of the keys of a layout, and none where another's says it all
    "time": "when each row was written",
    "time_unit_s": "the seconds in one unit of the time",
    "time_format": "what the numbers of the time mean",
    "day_first": "the order of day and month",
    "timezone": "from the abbreviations in the times",
    "device": "tells devices apart",
    "tag": "each row holds one value of one tag",
    "quality": 'only values with these marks are used; "" stands for no mark',
    "on_change": "stored only when they change, and held in between",
    "max_gap_s": "a longer silence ends an episode",
}


def plant_text(
    hints: Hints, selection: Selection, loop: DraftedLoop, episodes: Sequence[Episode], warnings: list[str]
) -> str:
    """With no episodes yet, it has no rate limits and no controller."""
    document: dict[str, object] = {"plant": hints.plant, "period_s": loop.period, "state": _state(loop)}
    if loop.active_when:
        document["active_when"] = {each.name: line for each, line in loop.active_when.items()}
    document["action"] = {each.name: _action(loop, each, episodes) for each in loop.actions}
    advice = "write `external` to fall back on your own controller"
    constants = {each.name: guess({"constant": _safe(loop, each)}, advice) for each in loop.actions}
    document["fallback"] = constants | (_controllers(loop, episodes, warnings) if episodes else {})
    if loop.goals and not (hints.reward or selection.reward):
        terms: dict[str, dict[str, object]] = {goal.measure.name: {"target": goal.target} for goal in loop.goals}
        for goal in loop.goals if len(terms) > 1 else ():  # so that readings in different units count alike
            terms[goal.measure.name]["weight"] = rounded(1 / (float(loop.sample.known(goal.measure).std()) or 1), 2)
        document["reward"] = {"tracking": guess(terms, "costs the distance from the target, and nothing else")}
    heading = "Drafted from logs. Confirm each GUESS before this controls anything real."
    ending = "GUESS: no interlocks. Logs do not show what must never happen, so add them, and `expect` rules."
    return draft_text([heading], document, [ending])


def _with_unit(field: Field, entries: dict[str, object]) -> dict[str, object]:
    return {"unit": field.unit, **entries} if field.unit else entries


def _state(loop: DraftedLoop) -> dict[str, Line]:
    state, measures = {}, {goal.logged: goal.measure for goal in loop.goals}
    for each in loop.readings:
        entries: dict[str, object] = {"values": each.values}
        notes = ["those seen; any other is a bad reading"]
        if not each.values:
            entries = _with_unit(each, _range(loop, measures.get(each, each), _proportional_band(loop, each)))
            notes = ["seen from {:.6g} to {:.6g}; a reading outside the range is bad".format(*each.range)]
        if each in measures:
            entries["role"], notes = "target", [f"the target of {measures[each].name}", *notes]
        elif each in loop.disturbances:
            entries["role"], notes = "disturbance", [loop.disturbances[each], *notes]
        state[each.name] = guess(entries, "; ".join(filter(None, notes)))
    for goal in loop.goals:
        if not goal.logged:
            entries = _with_unit(goal.measure, {**_range(loop, goal.measure), "role": "target"})
            state[goal.target] = Line(entries, f"where {goal.measure.name} should be; callers send it")
    return state


def _proportional_band(loop: DraftedLoop, field: Field) -> float:
    """The error that takes the logged PID across its action's range; 0 for a reading that none holds."""
    bands = (
        float(np.ptp(_bounds(goal.action))) / abs(goal.pid.kp)
        for goal in loop.goals
        if goal.measure is field and goal.action and goal.pid and goal.pid.fits and goal.pid.kp
    )
    return max(bands, default=0.0)


def _range(loop: DraftedLoop, field: Field, upset: float = 0.0) -> dict[str, object]:
    """For a reading or its target. It leaves room for an `upset`, since out of range a reading blinds its PID."""
    goals = [goal for goal in loop.goals if goal.measure is field]
    fields = [field, *(goal.logged for goal in goals if goal.logged)]
    ends = [*(end for each in fields for end in each.range), *(end for goal in goals for end in goal.range)]
    low, high = min(ends), max(ends)
    seen = high - low or abs(high) or 1
    room = min(max(upset, ROOM * seen), MOST_ROOM * seen)
    # A sensor that has read 0 may read a little less.
    least, most = outward(max(low - room, 0) if low > ROOM * seen / 5 else low - room, high + room)
    wild = np.concatenate([each.wild for each in fields])  # which the room must not take in
    least = max(least, rounded(0.9 * wild[wild < low].max(initial=-np.inf) + 0.1 * low, 6))
    most = min(most, rounded(0.9 * wild[wild > high].min(initial=np.inf) + 0.1 * high, 6))
    return {"min": least, "max": most}


def _bounds(field: Field) -> Range:
    low, high = field.range
    is_percent = field.unit.startswith("%") or (not field.unit and field.is_like(PERCENT_WORDS) and high > 20)
    if is_percent and low >= -2 and high <= 102:
        return 0.0, 100.0
    if not field.unit and field.is_like(PERCENT_WORDS) and low >= 0 and 0.2 < high <= 1:
        return 0.0, 1.0
    return outward(low, high, digits=3) if low < high else (min(low, 0), max(high, 0) if high else 1)


def _safe(loop: DraftedLoop, field: Field) -> float:
    low, high = _bounds(field)
    return 0.0 if low <= 0 <= high else float(np.clip(rounded(np.median(loop.sample.known(field)), 4), low, high))


def _action(loop: DraftedLoop, field: Field, episodes: Sequence[Episode]) -> Line:
    (low, high), column = _bounds(field), list(loop.actions).index(field)
    entries = _with_unit(field, {"min": low, "max": high, "safe": _safe(loop, field)})
    if field in loop.idle:
        entries["idle"] = float(np.clip(loop.idle[field], low, high))
    rows = max(round(loop.period_s / (loop.sample.interval_s or loop.period_s)), 1)
    moves = [loop.sample.changes(field, rows), *(np.diff(each.actions[:, column]) for each in episodes)]
    largest = float(np.abs(np.concatenate(moves)).max(initial=0))
    limits = f"operated from {field.range[0]:g} to {field.range[1]:g}, and no rate limit was seen"
    if episodes and 0 < largest < UNLIMITED * (high - low):
        entries["max_step"], limits = outward(0, largest)[1], limits.replace("no rate limit was seen", "never faster")
    why = f"an action ({reasons}); " if (reasons := loop.actions[field]) else ""
    return guess(entries, f"{why}{limits}; is `safe` safe?")


def _controllers(loop: DraftedLoop, episodes: Sequence[Episode], warnings: list[str]) -> dict[str, Line]:
    """The PIDs that the logs show. For any other tracked reading, a PI on the free action that moves it most."""
    found: dict[str, Line] = {}
    for goal in sorted(loop.goals, key=lambda each: not each.is_explained):
        aim = {"measure": goal.measure.name, "target": goal.target}
        if (pid := goal.pid) and pid.fits and goal.action and goal.action.name not in found:
            gains = {key: rounded(gain, 3) for key in ("kp", "ki", "kd") if (gain := getattr(pid, key))}
            bias = float(np.clip(rounded(pid.bias, 3), *_bounds(goal.action)))
            why = f"your controller, as fitted to the logs: it explains {pid.explained:.1%} of the action's moves"
            found[goal.action.name] = guess({"pid": {**aim, **gains, "bias": bias}}, why)
        elif tuned := _tuned(loop, goal, episodes, [each.name not in found for each in loop.actions]):
            found[tuned[0].name] = guess({"pid": {**aim, **tuned[1]}}, f"tuned for a fitted model: {tuned[2]}")
        elif goal.is_followed and (free := [each.name for each in loop.actions if each.name not in found]):
            best = f" The best explains {pid.explained:.0%} of its moves." if pid else ""
            best = best if goal.logged else " Its target is missing for much of the time, so export more of that."
            name = goal.action.name if goal.action and goal.action.name in free else free[0]
            found[name] = guess("external", "your own controller, whose output callers send as `baseline`")
            warnings.append(
                f"A controller holds `{goal.measure.name}`, but no PID explains `{name}`.{best} "
                "The fallback is `external`. If you know the gains, write them there."
            )
        else:
            warnings.append(f"The logs show no free action that moves `{goal.measure.name}`, so no PI was tuned.")
    return found


def _tuned(
    loop: DraftedLoop, goal: TrackedReading, episodes: Sequence[Episode], is_free: list[bool]
) -> tuple[Field, dict[str, float], str] | None:
    actions, period_s = list(loop.actions), loop.period_s
    if not (response := fit_response(episodes, loop.readings.index(goal.measure))):
        return None
    effects = np.abs(response.gains * [loop.sample.known(each).std() for each in actions])
    action = int((effects * is_free).argmax())
    if not is_free[action] or effects[action] <= effects.max() / 5:
        return None
    kp, ki = (rounded(gain, 3) for gain in response.pi(action, period_s))
    # Under feedback such a model may be the controller's inverse, so the controller must be seen to agree.
    if goal.is_followed and not (goal.pid and goal.pid.explained > 0.1 and goal.pid.kp * kp > 0):
        return None
    lag_s, delay_s = rounded(response.lag * period_s, 2), response.delay * period_s
    model = f"gain {response.gains[action]:.3g}, lag {lag_s:g} s, delay {delay_s:g} s"
    return actions[action], {"kp": kp, "ki": ki}, model


def train_text(
    hints: Hints, selection: Selection, loop: DraftedLoop, sources: Sequence[tuple[LogTable, LogSource]], out: Path
) -> str:
    """`sources` are the files that are used, each with the log that it is part of."""
    fields = [*loop.readings, *loop.actions, *filter(None, [selection.reward])]
    aliases, own = _other_names(fields, selection.logs)
    layouts = [{} if log.is_decision_log else source.stated | _sampling(loop, log) for log, source in sources]
    first, *rest = [layout for layout in layouts if layout] or [{}]
    shared = {k: first[k] for k in Layout.model_fields if k in first and all(r.get(k) == first[k] for r in rest)}

    logs: dict[str, Any] = {
        "files": [
            _file(log, source, own[log], {key: each for key, each in layout.items() if key not in shared}, hints, out)
            for (log, source), layout in zip(sources, layouts, strict=True)
        ],
        "guess": Line(False, "training reads the files just as is said here, or refuses"),
    }
    if len(sources) > len(selection.logs):
        logs["join"] = guess(True, "the files hold different signals of the same time")
    for key, value in shared.items():
        logs[key] = guess(value, MEANINGS[key]) if key in MEANINGS and key not in hints.layout else Line(value)
    for key, column, note in (
        ("terminal", selection.terminal, "" if hints.terminal else "set where the process itself ended"),
        ("local", selection.local, "set while a person had the actuator"),
    ):
        if column and (names := list(dict.fromkeys(each.name for each in column.columns.values()))):
            logs[key] = guess(names, note) if note else Line(names)
    logs |= {key: value for key, value in hints.layout.items() if key not in Layout.model_fields}
    if aliases:
        logs["columns"] = aliases
    if loop.goals and not selection.reward:
        logs["targets"] = {goal.target: _target(goal) for goal in loop.goals}

    document: dict[str, object] = {"plant": PLANT_FILE, "logs": logs}
    if selection.reward:
        column_named, note = {"column": selection.reward.name}, "earned by the action of the same row; more is better"
        logs["reward"] = Line(column_named) if hints.reward else guess(column_named, note)
    elif hints.reward:
        logs["reward"] = Line({"function": hints.reward})
    elif not loop.goals:
        document["algo"] = Line("bc", "with no reward, a policy can only copy the logs")
    left_out = [f"Left out: {name} ({reason})" for name, reason in selection.left_out.items()]
    heading = "Drafted from logs. Confirm each GUESS. Paths are relative to this file."
    return draft_text([heading], document, [*left_out, *EXAMPLE])


def _sampling(loop: DraftedLoop, log: LogTable) -> dict[str, Any]:
    sampling = loop.sample.sampling.get(log, {})
    used = {each: stats for each, stats in sampling.items() if each in (*loop.readings, *loop.actions)}
    held = [each.name for each, stats in used.items() if stats.on_change]
    keys: dict[str, Any] = {"on_change": held if 0 < len(held) < len(used) else bool(held)}
    fastest = max(used.values(), key=lambda stats: stats.count, default=None)
    if fastest and not fastest.on_change and log.clock.in_seconds and fastest.usual < np.inf:
        keys["max_gap_s"] = rounded(longest_silence(fastest, loop.period_s), 2)
    return keys


def _target(goal: TrackedReading) -> Line:
    note = "training draws it from this range"
    if goal.logged:
        note = "the logs hold this target; training draws more from this range"
    elif goal.range[0] == goal.range[1]:
        note = "the logged controller aims at this value"
    return guess({"measure": goal.measure.name, "min": goal.range[0], "max": goal.range[1]}, note)


def _file(
    log: LogTable, source: LogSource, own: dict[Field, str], layout: dict[str, Any], hints: Hints, out: Path
) -> Line:
    path, folder = Path(source.path).resolve(), out.resolve()
    is_near = Path(os.path.commonpath([path, folder])) != Path(path.anchor)
    entry: dict[str, object] = {"path": os.path.relpath(path, folder) if is_near else str(path)}
    entry |= {key: value for key in ("sheet", "point", "transposed") if (value := getattr(source, key))} | layout
    notes = ["each line is one signal"] * source.transposed + ["named after its file"] * bool(source.point)
    if guessed := [key for key in layout if key not in hints.layout]:
        notes.append(listed(guessed))
    if own:
        entry["columns"] = {field.name: name for field, name in own.items()}
        notes += [f"columns matched by their {how}" for how in {each.doubts.get(log) for each in own} if how]
    return guess(entry, "; ".join(notes)) if notes else Line(entry if len(entry) > 1 else entry["path"])


def _other_names(
    fields: Sequence[Field], logs: Sequence[LogTable]
) -> tuple[dict[str, Line], dict[LogTable, dict[Field, str]]]:
    """Names that hold for every file, and those that must be said of one file alone."""
    aliases: dict[str, Line] = {}
    own: dict[LogTable, dict[Field, str]] = {log: {} for log in logs}
    for field in fields:
        names = []
        for log, column in field.columns.items():
            by_own_name = log.signals.find(field.name)
            if by_own_name is column or (log.is_decision_log and log not in field.doubts):
                continue
            means_one_thing = all(each.signals.find(column.name) in (None, field.columns[each]) for each in logs)
            if log.signals.has_header and by_own_name is None and means_one_thing:
                names.append(column.name)
            else:
                own[log][field] = column.name
        if names := list(dict.fromkeys(names)):
            doubts = {how for log, how in field.doubts.items() if log in own and field not in own[log]}
            aliases[field.name] = guess(names, f"matched by {listed(sorted(doubts))}") if doubts else Line(names)
    return aliases, own


def page_text(loop: DraftedLoop, selection: Selection, plant: str, **shown: object) -> str:
    """Each signal over time, in grey where the unit is idle."""
    sample = loop.sample
    points = np.flatnonzero(~np.isnan(sample[next(iter(loop.actions))]))
    points = points[:: len(points) // MOST_PLOTTED + 1]
    times, is_running = sample.times[points], loop.is_running[points]
    axis, x = "Rows, one file or device after another", points.astype(float)
    if sample.interval_s and (np.diff(times) > 0).all():
        axis, x, log = "Seconds", times, selection.logs[0]
        if log.clock.is_local is not None:
            zone = log.source.timezone
            axis = zone or ("Time, as logged" if log.clock.is_local.all() else "UTC")
            x = ((times + (utc_offsets(times + utc_offsets(times, zone), zone) if zone else 0)) * 1e3).astype("M8[ms]")
    breaks = np.flatnonzero(np.diff(sample.stretch[points])) + 1

    groups = {f"{goal.measure.name}: tracked": [goal.measure, goal.logged] for goal in loop.goals}
    parts = dict.fromkeys(loop.actions, ": an action") | dict.fromkeys(loop.active_when, ": says when the unit runs")
    parts |= dict.fromkeys(loop.disturbances, ": a disturbance")
    drawn = [each for group in groups.values() for each in group]
    groups |= {each.name + parts.get(each, ""): [each] for each in (*parts, *loop.readings) if each not in drawn}
    figures = []
    for heading, (field, *beside) in list(groups.items())[:MOST_PLOTS]:
        assert field
        figure = new_figure(heading, axis, field.unit, height=260, margin_l=110, legend=LEGEND, showlegend=any(beside))
        lines = [("idle", sample[field][points], "#d1d5db")] * (not is_running.all())
        for each, colour in zip(filter(None, (field, *beside)), COLOURS, strict=False):
            lines.append((each.name, np.where(is_running, sample[each][points], np.nan), colour))
        for name, values, colour in lines:
            line = {"color": colour, "width": 1.2, "shape": "hv" if field.values else "linear"}
            broken = np.insert(x, breaks, x[breaks]), np.insert(values, breaks, np.nan)
            figure.add_scatter(x=broken[0], y=broken[1], name=plain(name), mode="lines", line=line)
        if field.values:
            ticks = {"tickvals": list(range(len(field.values))), "ticktext": list(map(plain, field.values))}
            figure.update_yaxes(**ticks, autorange=True if field.values[0] == "0" else "reversed")
        figures.append(figure)
    return render("bumpless.trainer.logs.draft", PAGE_FILE, title=f"The logs of {plant}", figures=figures, **shown)
