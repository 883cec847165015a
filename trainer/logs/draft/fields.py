"""Which files and fields take part, and the parts that the user's options or names alone give away."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from bumpless.errors import BumplessError, listed
from bumpless.plant.draft import Range
from bumpless.tables.header import NUMBER
from bumpless.tables.table import LABEL_NAME, TARGET_WORDS, units_differ, words_of
from bumpless.trainer.logs.decision_log import ACTION, LOCAL
from bumpless.trainer.logs.draft.matching import Field, name_key
from bumpless.trainer.logs.read import LogTable
from bumpless.trainer.logs.section import BASELINE, FUNCTION_NAME

LOCAL_NAME = re.compile(r"(is.?|in.?)?(local|hand)(.?(mode|control))?", re.IGNORECASE)
REWARD_NAME = re.compile(r"rewards?", re.IGNORECASE)
TERMINAL_NAME = re.compile(r"(is.?)?(done|terminals?|terminated)", re.IGNORECASE)
BOOKKEEPING_NAME = re.compile(r"truncated|timeouts?|next[_. ].*", re.IGNORECASE)


@dataclass(frozen=True)
class Hints:
    """What the user says about the logs. Each hint replaces a guess."""

    plant: str
    layout: Mapping[str, Any] = field(default_factory=dict)  # keys of `logs`, which go into the draft as they are
    period_s: float | None = None
    action: Sequence[str] = ()
    track: Sequence[str] = ()  # each COLUMN or COLUMN:LOW:HIGH
    disturbance: Sequence[str] = ()
    active_when: Sequence[str] = ()  # each COLUMN=VALUE, COLUMN>NUMBER or COLUMN<NUMBER
    ignore: Sequence[str] = ()
    reward: str | None = None
    terminal: str | None = None

    @property
    def tracked(self) -> dict[str, Range | None]:
        found: dict[str, Range | None] = {}
        for text in self.track:
            match = re.fullmatch(f"(.+):({NUMBER}):({NUMBER})", text)
            ends = match and (_number(match[2], f"--track {text}"), _number(match[3], f"--track {text}"))
            if ends and ends[0] > ends[1]:
                raise BumplessError(f"--track {text}: the low end is above the high end")
            found[match[1] if match else text] = ends
        return found

    @property
    def conditions(self) -> dict[str, dict[str, Any]]:
        """Of `active_when`, by column."""
        found: dict[str, dict[str, Any]] = {}
        for text in self.active_when:
            if not (match := re.fullmatch(r"(.+?)\s*([=<>])\s*([^=<>]+)", text)):
                raise BumplessError(f"--active-when {text}: write COLUMN=VALUE, COLUMN>NUMBER or COLUMN<NUMBER")
            condition = found.setdefault(match[1], {})
            if match[2] == "=":
                condition.setdefault("is", []).append(match[3])
            else:
                condition["above" if match[2] == ">" else "below"] = _number(match[3], f"--active-when {text}")
        return found


def _number(text: str, place: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise BumplessError(f"{place}: write numbers like -1234.5") from None


@dataclass
class Selection:
    logs: list[LogTable]
    signals: list[Field]  # readings and actions, not yet told apart
    actions: list[Field]  # these four are what the user named
    tracked: dict[Field, Range | None]
    disturbances: list[Field]
    active_when: dict[Field, dict[str, Any]]
    reward: Field | None
    terminal: Field | None
    local: Field | None
    left_out: dict[str, str] = field(default_factory=dict)  # with the reason
    lost: list[str] = field(default_factory=list)  # those of them that should have been of use

    @property
    def named(self) -> list[Field]:
        return [*self.actions, *self.tracked, *self.disturbances, *self.active_when]

    def leave_out(self, signal: Field, reason: str, is_loss: bool = False) -> None:
        self.signals.remove(signal)
        self.lost += [signal.name] * is_loss
        self.left_out[signal.name] = reason


def select(logs: Sequence[LogTable], fields: Sequence[Field], hints: Hints, warnings: list[str]) -> Selection:
    def named(name: str, flag: str) -> Field:
        """`clg_o` will do for `S-7_CLG-O`, if nothing else fits."""
        found = (
            [each for each in fields if each.name == name]
            or [each for each in fields if name.strip().casefold() in map(str.casefold, each.names)]
            or [each for each in fields if name_key(name) in map(name_key, each.names)]
            or [each for each in fields if any(words_of(n).endswith(f" {words_of(name)}") for n in each.names)]
            or [each for each in fields if any(f" {words_of(name)} " in f" {words_of(n)} " for n in each.names)]
        )
        if len(found) != 1:
            fault = "it could be several" if found else "no such signal. There are"
            raise BumplessError(f"{flag} {name}: {fault}: {listed((each.name for each in found or fields), 60)}")
        return found[0]

    ignored = [named(name, "--ignore") for name in hints.ignore]
    actions = list(dict.fromkeys(named(name, "--action") for name in hints.action))
    tracked = {named(name, "--track"): ends for name, ends in hints.tracked.items()}
    disturbances = list(dict.fromkeys(named(name, "--disturbance") for name in hints.disturbance))
    active_when = {named(name, "--active-when"): condition for name, condition in hints.conditions.items()}
    asked = [*ignored, *actions, *tracked, *dict.fromkeys([*disturbances, *active_when])]
    if twice := [each.name for each in fields if asked.count(each) > 1]:
        raise BumplessError(f"{listed(twice)}: named by options that contradict each other")

    def like(pattern: re.Pattern[str]) -> Field | None:
        usable = (each for each in fields if each not in asked and each.why_useless() in (None, "constant"))
        return next((each for each in usable if pattern.fullmatch(each.name)), None)

    is_function = re.fullmatch(FUNCTION_NAME, hints.reward or "") and all(hints.reward not in f.names for f in fields)
    reward = named(hints.reward, "--reward") if hints.reward and not is_function else None
    logged_reward = reward or like(REWARD_NAME)
    terminal = named(hints.terminal, "--terminal") if hints.terminal else like(TERMINAL_NAME)
    if taken := [each.name for each in (*actions, *tracked) if each in (reward, terminal)]:
        raise BumplessError(f"{listed(taken)}: the column of --reward or --terminal cannot be an action or be tracked")
    if not (hints.reward or tracked):
        reward = logged_reward
    local = local if (local := like(LOCAL_NAME)) and local.values and local.range == (0, 1) else None
    extras = [f for f in fields if f.name in (LOCAL, "baseline") or f.name.startswith(BASELINE)]  # training finds these
    signals = [each for each in fields if each not in (logged_reward, terminal, local, *extras)]
    if not actions:
        actions = [each for each in signals if each not in ignored and _is_logged_as_action(each)]

    numbers = [*actions, *tracked, *filter(None, [reward])]
    needed = [*numbers, *disturbances, *active_when]
    kept = [log for log in logs if _fits(log, [each for each in signals if each not in ignored], needed, warnings)]
    if not kept:
        raise BumplessError("\n".join(["No file can be used.", *warnings]))
    for each in fields:
        each.columns = {log: column for log, column in each.columns.items() if log in kept}
    for each in numbers:
        each.is_number = True
        if (each.is_text and each is not reward) or each.why_useless() not in (None, "constant"):
            kind = "is a status" if each.is_text else "holds no numbers"
            raise BumplessError(f"`{each.name}` {kind}, and an action, a tracked reading or a reward is a number")
    signals = [each for each in signals if each.columns]
    local = local if local and len(local.columns) == len(kept) else None
    selection = Selection(kept, signals.copy(), actions, tracked, disturbances, active_when, reward, terminal, local)
    for each in signals:
        reason = "--ignore" if each in ignored else _why_no_signal(each, len(kept))
        if reason and each in (*disturbances, *active_when):
            raise BumplessError(f"`{each.name}` cannot serve as a signal: {reason}")
        if reason and each not in needed and not (reason == "constant" and each.is_like(TARGET_WORDS)):
            selection.leave_out(each, reason, any(column.unreadable == reason for column in each.columns.values()))
    return selection


def _is_logged_as_action(signal: Field) -> bool:
    return any(log.is_decision_log and column.name.startswith(ACTION) for log, column in signal.columns.items())


def _fits(log: LogTable, signals: Sequence[Field], needed: Sequence[Field], warnings: list[str]) -> bool:
    """A file that lacks a column costs that column. One that lacks most of them is left out instead."""
    usual = _usual(signals)
    absent = [each.name for each in usual if log not in each.columns]
    lacking = [each.name for each in needed if log not in each.columns]
    if not lacking and 2 * len(absent) > len(usual):
        lacking = absent
    other_units = [
        f"{each.name} in {each.columns[log].unit}, not {each.unit}"
        for each in signals
        if log in each.columns and units_differ(each.columns[log].unit, each.unit)
    ]
    if lacking:
        warnings.append(f"{log.name} is left out: no column of it could be taken for {listed(lacking)}.")
    elif other_units:
        warnings.append(f"{log.name} is left out: it has {listed(other_units)}.")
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
    if re.fullmatch("(?i)tz|time.?zone|utc.?offset|(is.?)?dst", signal.name):
        return "a time zone"
    if len(signal.columns) < files:
        return f"in {len(signal.columns)} of {files} files"
    unreadable = next((column.unreadable for column in signal.columns.values() if column.unreadable), None)
    return (None if signal.values else unreadable) or signal.why_useless()
