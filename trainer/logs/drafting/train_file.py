"""The drafted train.yaml: where the logs are, how to read them, and the reward."""

import os
from collections.abc import Sequence
from pathlib import Path

from bumpless.errors import listed
from bumpless.plant import PLANT_FILE
from bumpless.plant.draft import Line, draft_text, guess
from bumpless.trainer.logs.drafting.fields import Field
from bumpless.trainer.logs.drafting.hints import Hints
from bumpless.trainer.logs.drafting.outline import Outline
from bumpless.trainer.logs.drafting.rounding import rounded
from bumpless.trainer.logs.drafting.selection import Selection
from bumpless.trainer.logs.sheet import Sheet

TRAIN_FILE = "train.yaml"
HEADING = ["Drafted from logs. Confirm each GUESS. Paths are relative to this file."]
EXAMPLE = [
    "Rewards that may stand under `logs`:",
    "  reward: {column: profit}",
    "  reward: {function: my_module:my_reward}",
    "  reward:",
    "    tracking: {READING: {target: 50}}",
    "    effort: {ACTION: 0.01}",
    "    moves: {ACTION: 0.01}",
    "    limits: {READING: {above: 70, weight: 10}}",
]


def train_text(selection: Selection, outline: Outline, hints: Hints, transposed: Sequence[Sheet], out: Path) -> str:
    fields = [*outline.readings, *outline.actions, *filter(None, [selection.reward])]
    aliases, own = _other_names(fields, selection.sheets)
    logs: dict[str, object] = {
        "files": [_file(sheet, own[sheet], sheet in transposed, out) for sheet in selection.sheets],
        **_layout(selection, hints),
    }
    if aliases:
        logs["columns"] = aliases
    if outline.goals and not selection.reward:
        logs["targets"] = {
            goal.target: guess(
                {"measure": goal.measure.name, "min": goal.range[0], "max": goal.range[1]},
                "the logs hold this target; training draws more from this range"
                if goal.logged
                else "training draws it from this range",
            )
            for goal in outline.goals
        }
    document: dict[str, object] = {"plant": PLANT_FILE, "logs": logs}
    if reward := _reward(selection, outline, hints):
        logs["reward"] = reward
    else:
        document["algo"] = Line("bc", "with no reward, a policy can only copy the logs")
    left_out = [f"Left out: {name} ({reason})" for name, reason in selection.left_out.items()]
    return draft_text(HEADING, document, [*left_out, *EXAMPLE])


def _file(sheet: Sheet, own: dict[Field, str], transposed: bool, out: Path) -> Line:
    path, folder = sheet.signals.path.resolve(), out.resolve()
    is_near = Path(os.path.commonpath([path, folder])) != Path(path.anchor)
    entry: dict[str, object] = {"path": os.path.relpath(path, folder) if is_near else str(path)}
    notes = []
    if transposed:
        entry["transposed"] = True
        notes.append("each line is one signal")
    if own:
        entry["columns"] = {field.name: name for field, name in own.items()}
        notes += [f"columns matched by their {how}" for how in {each.doubts.get(sheet) for each in own} if how]
    return guess(entry, "; ".join(notes)) if notes else Line(entry if own else entry["path"])


def _layout(selection: Selection, hints: Hints) -> dict[str, object]:
    sheets = [sheet for sheet in selection.sheets if not sheet.is_decision_log]
    terminal = selection.terminal.columns.values() if selection.terminal else ()
    found = {
        "time": ([each for sheet in sheets for each in sheet.clock.columns], hints.time, "when each row was written"),
        "device": ([each for sheet in sheets for each in sheet.devices.columns], hints.device, "tells devices apart"),
        "terminal": (terminal, hints.terminal, "set where the process itself ended"),
    }
    layout: dict[str, object] = {}
    for key, (columns, given, note) in found.items():
        if names := list(dict.fromkeys(column.name for column in columns)):
            layout[key] = Line(names) if given else guess(names, note)
    if tagged := next((sheet.tagged for sheet in sheets if sheet.tagged), None):
        layout |= {"tag": guess(tagged.tag.name, "each row holds one value of one tag"), "value": tagged.value.name}
    return layout if hints.day_first is None else {**layout, "day_first": hints.day_first}


def _other_names(
    fields: Sequence[Field], sheets: Sequence[Sheet]
) -> tuple[dict[str, Line], dict[Sheet, dict[Field, str]]]:
    """Names that hold for every file, and those that must be said of one file alone."""
    aliases: dict[str, Line] = {}
    own: dict[Sheet, dict[Field, str]] = {sheet: {} for sheet in sheets}
    for field in fields:
        names = []
        for sheet, column in field.columns.items():
            by_own_name = sheet.signals.find(field.name)
            if by_own_name is column or (sheet.is_decision_log and sheet not in field.doubts):
                continue
            means_one_thing = all(each.signals.find(column.name) in (None, field.columns[each]) for each in sheets)
            if sheet.signals.has_header and by_own_name is None and means_one_thing:
                names.append(column.name)
            else:
                own[sheet][field] = column.name
        if names := list(dict.fromkeys(names)):
            doubts = {how for sheet, how in field.doubts.items() if sheet in own and field not in own[sheet]}
            aliases[field.name] = guess(names, f"matched by {listed(sorted(doubts))}") if doubts else Line(names)
    return aliases, own


def _reward(selection: Selection, outline: Outline, hints: Hints) -> object:
    if selection.reward:
        column = {"column": selection.reward.name}
        return Line(column) if hints.reward else guess(column, "earned by the action of the same row; more is better")
    if hints.reward:
        return Line({"function": hints.reward})
    terms: dict[str, dict[str, object]] = {goal.measure.name: {"target": goal.target} for goal in outline.goals}
    if len(terms) > 1:  # so that readings in different units count alike
        for goal in outline.goals:
            terms[goal.measure.name]["weight"] = rounded(1 / (float(outline.glance.known(goal.measure).std()) or 1), 2)
    return terms and {"tracking": guess(terms, "costs the distance from the target, and nothing else")}
