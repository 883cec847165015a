"""Which files and fields take part, and the parts that names alone give away."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from bumpless.errors import BumplessError, listed
from bumpless.tables.table import LABEL_NAME
from bumpless.trainer.logs.channels import units_differ
from bumpless.trainer.logs.drafting.fields import Field
from bumpless.trainer.logs.drafting.hints import Hints
from bumpless.trainer.logs.section import FUNCTION_NAME
from bumpless.trainer.logs.sheet import ACTION, Sheet

REWARD_NAME = re.compile(r"rewards?", re.IGNORECASE)
TERMINAL_NAME = re.compile(r"(is.?)?(done|terminals?|terminated)", re.IGNORECASE)
BOOKKEEPING_NAME = re.compile(r"truncated|timeouts?|next[_. ].*", re.IGNORECASE)


@dataclass
class Selection:
    sheets: list[Sheet]
    signals: list[Field]  # readings and actions, not yet told apart
    actions: list[Field]  # those that are known to be
    tracked: list[Field]
    reward: Field | None
    terminal: Field | None
    left_out: dict[str, str] = field(default_factory=dict)  # with the reason

    def leave_out(self, signal: Field, reason: str) -> None:
        self.signals.remove(signal)
        self.left_out[signal.name] = reason


def select(sheets: Sequence[Sheet], fields: Sequence[Field], hints: Hints, warnings: list[str]) -> Selection:
    def named(name: str, flag: str) -> Field:
        exact = [each for each in fields if each.name == name]
        if not (found := exact or [each for each in fields if each.is_called(name)]):
            raise BumplessError(f"{flag} {name}: no such signal. There are: {listed((f.name for f in fields), 60)}")
        return found[0]

    ignored = [named(name, "--ignore") for name in hints.ignore]
    actions = list(dict.fromkeys(named(name, "--action") for name in hints.action))
    tracked = [named(each.column, "--track") for each in hints.track]
    asked = [*ignored, *actions, *tracked]
    if twice := [each.name for each in fields if asked.count(each) > 1]:
        raise BumplessError(f"{listed(twice)}: named more than once among --action, --track and --ignore")

    def like(pattern: re.Pattern[str]) -> Field | None:
        usable = (each for each in fields if each not in asked and each.why_useless() in (None, "constant"))
        return next((each for each in usable if pattern.fullmatch(each.name)), None)

    reward = named(hints.reward, "--reward") if hints.reward and not _is_function(hints.reward, fields) else None
    logged_reward = reward or like(REWARD_NAME)
    terminal = named(hints.terminal, "--terminal") if hints.terminal else like(TERMINAL_NAME)
    if taken := [each.name for each in (*actions, *tracked) if each in (reward, terminal)]:
        raise BumplessError(f"{listed(taken)}: the column of --reward or --terminal cannot be an action or be tracked")
    if not (hints.reward or tracked):
        reward = logged_reward
    signals = [each for each in fields if each not in (logged_reward, terminal)]
    if not actions:
        actions = [each for each in signals if each not in ignored and _is_logged_as_action(each)]

    needed = [*actions, *tracked, *filter(None, [reward])]
    kept = [sheet for sheet in sheets if _fits(sheet, [f for f in signals if f not in ignored], needed, warnings)]
    if not kept:
        raise BumplessError("\n".join(["No file can be used.", *warnings]))
    for each in fields:
        each.columns = {sheet: column for sheet, column in each.columns.items() if sheet in kept}
    selection = Selection(kept, [each for each in signals if each.columns], actions, tracked, reward, terminal)
    for each in needed:
        if each.is_text or each.why_useless() not in (None, "constant"):
            raise BumplessError(f"`{each.name}` does not hold numbers, as an action, a target or a reward must")
    for each in [each for each in selection.signals if each not in needed]:
        if reason := "--ignore" if each in ignored else _why_no_signal(each, len(kept)):
            selection.leave_out(each, reason)
    return selection


def _is_function(reward: str, fields: Sequence[Field]) -> bool:
    return bool(re.fullmatch(FUNCTION_NAME, reward)) and not any(each.is_called(reward) for each in fields)


def _is_logged_as_action(signal: Field) -> bool:
    return any(sheet.is_decision_log and column.name.startswith(ACTION) for sheet, column in signal.columns.items())


def _fits(sheet: Sheet, signals: Sequence[Field], needed: Sequence[Field], warnings: list[str]) -> bool:
    """A file that lacks a column costs that column. One that lacks most of them is left out instead."""
    usual = _usual(signals)
    absent = [each.name for each in usual if sheet not in each.columns]
    lacking = [each.name for each in needed if sheet not in each.columns]
    if not lacking and 2 * len(absent) > len(usual):
        lacking = absent
    other_units = [
        f"{each.name} in {each.columns[sheet].unit}, not {each.unit}"
        for each in signals
        if sheet in each.columns and units_differ(each.columns[sheet].unit, each.unit)
    ]
    if lacking:
        warnings.append(f"{sheet.name} is left out: no column of it could be taken for {listed(lacking)}.")
    elif other_units:
        warnings.append(f"{sheet.name} is left out: it has {listed(other_units)}.")
    return not (lacking or other_units)


def _usual(signals: Sequence[Field]) -> list[Field]:
    """Those of the file that gave the names, which most other files have too."""
    if not signals:
        return []
    first_file, most_files = next(iter(signals[0].columns)), max(len(each.columns) for each in signals)
    common = [each for each in signals if len(each.columns) == most_files or 2 * len(each.columns) > most_files + 1]
    return [each for each in common if first_file in each.columns]


def _why_no_signal(signal: Field, files: int) -> str | None:
    if LABEL_NAME.fullmatch(signal.name):
        return "a label"
    if BOOKKEEPING_NAME.fullmatch(signal.name):
        return "not known at the time of a decision"
    if len(signal.columns) < files:
        return f"in {len(signal.columns)} of {files} files"
    unreadable = next((column.unreadable for column in signal.columns.values() if column.unreadable), None)
    return (None if signal.values else unreadable) or signal.why_useless()
