"""From files to a draft, which is then tried on the same logs."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

import numpy as np

from bumpless.errors import BumplessError, listed
from bumpless.plant import PLANT_FILE, Plant, parse_plant
from bumpless.tables.quality import QUALITY_NAME, may_be_marks
from bumpless.tables.read import sheets_with_data
from bumpless.tables.table import Dates
from bumpless.trainer.logs.draft.controller import BARELY, free_shares
from bumpless.trainer.logs.draft.fields import Hints, select
from bumpless.trainer.logs.draft.files import PAGE_FILE, TRAIN_FILE, page_text, plant_text, train_text
from bumpless.trainer.logs.draft.loop import DraftedLoop, find_loop
from bumpless.trainer.logs.draft.matching import match_columns, name_key
from bumpless.trainer.logs.episodes import LoadReport, Logs
from bumpless.trainer.logs.guess import guessed_table, point_name
from bumpless.trainer.logs.load import load_logs
from bumpless.trainer.logs.read import BESIDE_A_VALUE, LogFile, LogTable, is_nameless, open_files, varying
from bumpless.trainer.logs.section import LogsSection
from bumpless.yamlfile import parse_yaml, validate

DRAFTED_PLANT, DRAFTED_TRAIN = f"the drafted {PLANT_FILE}", f"the drafted {TRAIN_FILE}"  # as errors name them
STATISTIC = re.compile(r"(?i)(?<![a-z])(avg|average|mean|median|min(imum)?|max(imum)?|sum|hourly|daily|of)(?![a-z])")


@dataclass(frozen=True)
class Draft:
    files: dict[str, str]  # the text of each, by name
    plant: Plant
    logs: Logs
    left_out: dict[str, str]  # columns, with the reason
    summary: list[str]
    warnings: list[str]


def draft_from_logs(paths: Sequence[Path], hints: Hints, out: Path) -> Draft:
    warnings: list[str] = []
    wanted = [*hints.action, *hints.tracked, *hints.disturbance, *hints.conditions]
    wanted += [name for name in hints.ignore if QUALITY_NAME.fullmatch(name)]  # so that nothing is asked of it
    alone = _without_summaries(_read(paths, hints, wanted, warnings), warnings)
    to_join = _files_to_join(alone)
    logs = [guessed_table(to_join, wanted)] if to_join else alone
    fields = match_columns(logs, warnings)
    held = [[f.source.point] if f.source.point else own for f, own in zip(to_join, _signals(alone), strict=False)]
    for each in fields:
        own = (point_name(file.source) for file, names in zip(to_join, held, strict=True) if names == [each.name])
        each.file_name = next(own, "")
    selection = select(logs, fields, hints, warnings)
    try:
        loop = find_loop(selection, hints.period_s)
    except BumplessError as error:  # the cause may lie in how the files were read
        notes = [note for log in logs for own in (log.notes, *(f.notes for f in log.files)) for note in own]
        raise BumplessError("\n".join([str(error), *dict.fromkeys(notes)])) from None

    files = [(log, file) for log in selection.logs for file in log.files]
    if to_join:  # training need not read the files of which nothing is used
        kept = [*selection.signals, selection.reward, selection.terminal, selection.local]
        labels = {name_key(column.label) for each in kept if each for column in each.columns.values()}
        labels |= set(map(name_key, logs[0].source.quality))
        files = [each for each, names in zip(files, held, strict=True) if labels & set(map(name_key, names))]
    train = train_text(hints, selection, loop, [(log, file.source) for log, file in files], out)

    # The draft is read as `train` will read it.
    section = validate(LogsSection, parse_yaml(train, DRAFTED_TRAIN)["logs"], DRAFTED_TRAIN)
    opened = [
        file if file.is_decision_log else LogFile(file.table, section.completed(entry))
        for (_, file), entry in zip(files, section.files, strict=True)
    ]
    guesses = LoadReport()
    for note, path in ((note, file.source.path) for _, file in files for note in file.notes):
        guesses.note(note, path)
    warnings += guesses.notes
    untuned = parse_plant(plant_text(hints, selection, loop, [], warnings), DRAFTED_PLANT)
    loaded = load_logs(section, untuned, opened=opened)

    text = plant_text(hints, selection, loop, loaded.episodes, warnings)
    plant = parse_plant(text, DRAFTED_PLANT)
    warnings += _unexcited(loop, loaded)
    if section.reward_for(plant) is None:
        warnings.append("There is no reward, so training can only copy the logs. See --track and --reward.")
    summary = _summary(plant, loop, loaded, selection.left_out)
    texts = {PLANT_FILE: text, TRAIN_FILE: train}
    page = page_text(loop, selection, plant.plant, summary=summary, warnings=warnings, files=texts)
    return Draft(texts | {PAGE_FILE: page}, plant, loaded, selection.left_out, summary, warnings)


def _read(paths: Sequence[Path], hints: Hints, wanted: list[str], warnings: list[str]) -> list[LogTable]:
    """Each file by itself."""
    sheets = {path: names if len(names := sheets_with_data(path)) > 1 else [None] for path in paths}
    entries = [{"path": str(path), "sheet": sheet} for path in paths for sheet in sheets[path]]
    found, empty = [], list[str]()
    section = validate(LogsSection, {"files": entries, **hints.layout}, "the options")
    for file in _with_one_order_of_dates(list(open_files(section, None, empty))):
        if _lies_on_its_side(log := guessed_table([file], wanted)):
            log = guessed_table([file._replace(table=file.table.transposed()).saying(transposed=True)], wanted)
        found.append(log)
    if not found:
        raise BumplessError(f"{listed(empty)}: there are no rows of data")
    warnings += [f"{path} has no rows, and is left out." for path in empty]
    return found


def _with_one_order_of_dates(files: list[LogFile]) -> Iterator[LogFile]:
    """A short file may leave the order of day and month open. It follows those that do not, or else the longest."""

    def dates(file: LogFile) -> list[Dates]:
        return [each.dates for each in file.table.columns if each.dates and each.dates.day_first is not None]

    ranked = [(not each.doubt, len(file.table), each.day_first) for file in files for each in dates(file)]
    for file in files:
        if any(each.doubt and each.day_first != max(ranked)[2] for each in dates(file)):
            yield from open_files(LogsSection(files=[file.source], day_first=max(ranked)[2]), None)
        else:
            yield file


def _lies_on_its_side(log: LogTable) -> bool:
    """With no header, more columns than rows, and each number nearer to the next on its line than to the one below."""
    table = log.signals
    if table.has_header or not 1 < log.rows < len(table.columns) or any(each.words for each in table.columns):
        return False
    numbers = np.nan_to_num(table.numbers(table.names))
    return bool(np.abs(np.diff(numbers, axis=1)).mean() < np.abs(np.diff(numbers, axis=0)).mean() / 2)


def _signals(alone: Sequence[LogTable]) -> list[list[str]]:
    """Of each file. A `Value`, or a name that the others lack, is its one signal, whatever stands beside it."""
    whole = [varying(log.signals.columns) for log in alone]
    rests = [[c for c in each if not (BESIDE_A_VALUE.fullmatch(c.name) or may_be_marks(c))] for each in whole]
    differ = all(len(each) == 1 for each in rests) and len({each[0].label for each in rests}) > 1
    return [
        [each.label for each in (rest if len(rest) == 1 and (differ or is_nameless(rest[0])) else columns)]
        for columns, rest in zip(whole, rests, strict=True)
    ]


def _without_summaries(alone: list[LogTable], warnings: list[str]) -> list[LogTable]:
    """A sheet of hourly means beside the data would count twice, and set the period."""
    if len(timed := [log for log in alone if log.clock.in_seconds]) < 2:
        return alone
    names = {log: {name_key(STATISTIC.sub("", each)) for each in _signals([log])[0]} for log in timed}
    times = {log: np.unique(log.clock.times[~np.isnan(log.clock.times)]) for log in timed}
    apart = {log: np.median(np.diff(each)) for log, each in times.items() if len(each) > 1}
    for log, own in ((log, times[log]) for log in apart):
        finer = [each for each in apart if 2.5 * apart[each] < apart[log] and len(names[each]) > 1]
        finer = [each for each in finer if 2 * len(names[each] & names[log]) > len(names[log])]
        finer = [each for each in finer if each.name == log.name or log.clock.is_local is not None]  # one clock
        if sum(np.ptp(np.searchsorted(times[each], [own[0], own[-1] + apart[log]])) for each in finer) > len(own):
            alone = [each for each in alone if each is not log]
            warnings.append(
                f"{log.source.sheet or log.name} is left out as a summary: it has the same signals for the same time, "
                f"but only every {apart[log]:g} s. If it is of another device, add it to `logs.files`."
            )
    return alone


def _files_to_join(alone: Sequence[LogTable]) -> list[LogFile]:
    """All of them, if they hold different signals of the same time. A point with no name gets that of its file."""
    if len(alone) < 2 or any(log.is_decision_log or not log.clock.in_seconds for log in alone):
        return []
    names = [frozenset(map(name_key, each)) for each in _signals(alone)]
    spans = [(np.nanmin(log.clock.times), np.nanmax(log.clock.times)) for log in alone]
    pairs = combinations(range(len(alone)), 2)
    shared_s = {(a, b): min(spans[a][1], spans[b][1]) - max(spans[a][0], spans[b][0]) for a, b in pairs}
    at_once = [pair for pair, seconds in shared_s.items() if seconds > 0]
    # Files of one time that are all headed `mean` are different points. Two exports of one point overlap a little.
    alike = [(a, b) for a, b in at_once if names[a] == names[b] and 2 * shared_s[a, b] > np.ptp(spans[a])]
    files, points = [log.files[0] for log in alone], [point_name(log.source) for log in alone]
    if len(set(points)) == 1:
        points = [Path(log.source.path).absolute().parent.name for log in alone]
    for at, log in enumerate(alone):
        is_unnamed = any(at in pair for pair in alike) or any(map(is_nameless, log.signals.columns))
        if is_unnamed and len(names[at]) == 1 and not log.rows_of:
            names[at], files[at] = frozenset([name_key(points[at])]), files[at].saying(point=points[at])
    if any(a & b for a, b in combinations(set(names), 2)):
        return []
    if max(map(len, names)) == 1 and not at_once and len(set(names)) > 1:
        paths = listed(log.name for log in alone)
        raise BumplessError(f"Each file holds one signal, but no two are of the same time: {paths}")
    # Runs that each count their own seconds are no more than alike, unless one is no log by itself.
    share_a_clock = min(map(len, names)) == 1 or all(log.clock.is_local is not None for log in alone)
    differ = any(names[a] != names[b] for a, b in at_once)
    return files if max(map(len, names)) == 1 or (share_a_clock and differ) else []


def _unexcited(loop: DraftedLoop, logs: Logs) -> list[str]:
    """Changes of the target show an action's effect, even where a rule settles the action."""
    if any(goal.logged and goal.logged.range[0] < goal.logged.range[1] for goal in loop.goals):
        return []
    return [
        f"`{action.name}` barely varies given the state: a simple rule explains {1 - share:.0%} of what it does. "
        "Such a log may not show the action's effect. Record some steps in it, or in its target."
        for action, share in zip(loop.actions, free_shares(logs.episodes, range(len(loop.readings))), strict=True)
        if share < BARELY
    ]


def _summary(plant: Plant, loop: DraftedLoop, logs: Logs, left_out: dict[str, str]) -> list[str]:
    lines = [*logs.account.lines(), f"{len(logs.episodes):,} episodes, {logs.steps:,} steps of {plant.period_s:g} s."]
    lines += [f"State: {listed(plant.signals, most=30)}", f"Actions: {listed(plant.actions, most=30)}"]
    parts = {
        "Tracks": [f"{goal.measure.name} to {goal.target}" for goal in loop.goals],
        "Disturbances": [each.name for each in loop.disturbances],
        "Active by": [each.name for each in loop.active_when],
        "Left out": [f"{name} ({reason})" for name, reason in left_out.items()],
    }
    return lines + [f"{title}: {listed(names)}" for title, names in parts.items() if names]
