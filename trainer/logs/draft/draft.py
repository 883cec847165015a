"""From files to a draft, which is then tried on the same logs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path

import numpy as np

from bumpless.errors import BumplessError, listed
from bumpless.plant import PLANT_FILE, Plant, parse_plant
from bumpless.tables import Column
from bumpless.tables.read import sheets_with_data
from bumpless.tables.table import Dates
from bumpless.trainer.logs.draft.controller import BARELY, free_shares
from bumpless.trainer.logs.draft.fields import Hints, select
from bumpless.trainer.logs.draft.files import PAGE_FILE, TRAIN_FILE, page_text, plant_text, train_text
from bumpless.trainer.logs.draft.loop import DraftedLoop, find_loop
from bumpless.trainer.logs.draft.matching import match_columns, name_key
from bumpless.trainer.logs.episodes import Logs
from bumpless.trainer.logs.load import Loader, uses
from bumpless.trainer.logs.read import LogFile, LogTable, is_nameless, log_table, open_files, point_name
from bumpless.trainer.logs.section import LogsSection
from bumpless.yamlfile import parse_yaml, validate

DRAFTED_PLANT, DRAFTED_TRAIN = f"the drafted {PLANT_FILE}", f"the drafted {TRAIN_FILE}"  # as errors name them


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
    alone = _read(paths, hints, wanted, warnings)
    to_join = _files_to_join(alone)
    logs = [log_table(to_join, wanted, guess=True)] if to_join else [log for _, log in alone]
    fields = match_columns(logs, warnings)
    held = [
        [file.source.point] if file.source.point else _signals(log)
        for file, (_, log) in zip(to_join, alone, strict=False)
    ]
    for each in fields:
        own = (point_name(file.source) for file, names in zip(to_join, held, strict=True) if names == [each.name])
        each.file_name = next(own, "")
    selection = select(logs, fields, hints, warnings)
    loop = find_loop(selection, hints.period_s)

    sources = [(log, source) for log in selection.logs for source in log.sources]
    if to_join:  # training need not read the files of which nothing is used
        kept = [*selection.signals, selection.reward, selection.terminal, selection.local]
        labels = {name_key(column.label) for each in kept if each for column in each.columns.values()}
        used = [at for at, names in enumerate(held) if labels & set(map(name_key, names))]
        sources, to_join = [sources[at] for at in used], [to_join[at] for at in used]
    train = train_text(hints, selection, loop, sources, out)
    section = validate(LogsSection, parse_yaml(train, DRAFTED_TRAIN)["logs"], DRAFTED_TRAIN)
    untuned = parse_plant(plant_text(hints, selection, loop, [], warnings), DRAFTED_PLANT)

    loader, drafted = Loader(section, untuned), [section.completed(entry) for entry in section.files]
    if to_join:
        files = [file._replace(source=source) for file, source in zip(to_join, drafted, strict=True)]
        loader.add(log_table(files, untuned.signals + untuned.actions, guess=False))
    for log, source in () if to_join else zip(selection.logs, drafted, strict=True):
        loader.add(log if log.is_decision_log else replace(log, sources=[source]))
    loaded = loader.finish()

    text = plant_text(hints, selection, loop, loaded.episodes, warnings)
    plant = parse_plant(text, DRAFTED_PLANT)
    warnings += _unexcited(loop, loaded)
    if section.reward_for(plant) is None:
        warnings.append("There is no reward, so training can only copy the logs. See --track and --reward.")
    summary = _summary(plant, loop, loaded, selection.left_out)
    page = page_text(
        loop, selection, f"The logs of {plant.plant}", {"summary": summary, "warnings": warnings, "plant": text}
    )
    texts = {PLANT_FILE: text, TRAIN_FILE: train, PAGE_FILE: page}
    return Draft(texts, plant, loaded, selection.left_out, summary, warnings)


def _read(
    paths: Sequence[Path], hints: Hints, wanted: list[str], warnings: list[str]
) -> list[tuple[LogFile, LogTable]]:
    """Each file by itself."""
    entries = [{"path": str(path), "sheet": sheet} for path in paths for sheet in _sheets(path)]
    found, empty = [], list[str]()
    section = validate(LogsSection, {"files": entries, **hints.layout}, "the options")
    for file in _with_one_order_of_dates(list(open_files(section, None, empty))):
        log = log_table([file], wanted, guess=True)
        if _lies_on_its_side(log):
            turned = LogFile(file.table.transposed(), file.source.model_copy(update={"transposed": True}))
            found.append((turned, log_table([turned], wanted, guess=True)))
        else:
            found.append((file, log))
    if not found:
        raise BumplessError(f"{listed(empty)}: there are no rows of data")
    warnings += [f"{path} has no rows, and is left out." for path in empty]
    for key, flag in (("time", "--time"), ("device", "--device"), ("quality", "--good")):
        for name in hints.layout.get(key, ()):
            if not any(uses(log, key, name) for _, log in found):
                raise BumplessError(f"{flag} {name}: no file has such a column, or it cannot serve")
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


def _sheets(path: Path) -> Sequence[str | None]:
    return sheets if len(sheets := sheets_with_data(path)) > 1 else [None]


def _lies_on_its_side(log: LogTable) -> bool:
    """With no header, more columns than rows, and each number nearer to the next on its line than to the one below."""
    table = log.signals
    if table.has_header or not 1 < log.rows < len(table.columns) or any(each.words for each in table.columns):
        return False
    numbers = np.nan_to_num(table.numbers(table.names))
    return bool(np.abs(np.diff(numbers, axis=1)).mean() < np.abs(np.diff(numbers, axis=0)).mean() / 2)


def _varying(log: LogTable) -> list[Column]:
    """Not a site's name or the like, which every file may repeat."""
    columns = log.signals.columns
    return [each for each in columns if not (each.text_example and len(each.distinct()[0]) == 1)] or list(columns)


def _signals(log: LogTable) -> list[str]:
    return [each.label for each in _varying(log)]


def _files_to_join(alone: Sequence[tuple[LogFile, LogTable]]) -> list[LogFile]:
    """All of them, if they hold different signals of the same time. A point with no name gets that of its file."""
    if len(alone) < 2 or any(log.is_decision_log or not log.clock.in_seconds for _, log in alone):
        return []
    names = [frozenset(map(name_key, _signals(log))) for _, log in alone]
    spans = [(np.nanmin(log.clock.times), np.nanmax(log.clock.times)) for _, log in alone]
    at_once = [
        (a, b)
        for a, b in combinations(range(len(alone)), 2)
        if max(spans[a][0], spans[b][0]) < min(spans[a][1], spans[b][1])
    ]
    alike = {each for a, b in at_once if names[a] == names[b] and len(names[a]) == 1 for each in (a, b)}
    files = []
    for at, (file, log) in enumerate(alone):
        if not log.rows_of and (at in alike or sum(map(is_nameless, log.signals.columns)) == 1 == len(names[at])):
            names[at] = frozenset([name_key(point := point_name(file.source))])
            files.append(file._replace(source=file.source.model_copy(update={"point": point})))
        else:
            files.append(file)
    if any(a & b for a, b in combinations(set(names), 2)):
        return []
    if max(map(len, names)) == 1 and not at_once and len(set(names)) > 1:
        raise BumplessError(
            f"Each file holds one signal, but no two are of the same time: {listed(log.name for _, log in alone)}"
        )
    are_dated = all(log.clock.is_local is not None for _, log in alone)
    return files if max(map(len, names)) == 1 or (are_dated and any(names[a] != names[b] for a, b in at_once)) else []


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
