"""From files to a draft, which is then tried on the same logs."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bumpless.errors import BumplessError
from bumpless.plant import PLANT_FILE, Plant, parse_plant
from bumpless.trainer.logs.channels import Finder
from bumpless.trainer.logs.drafting.excitation import BARELY, free_shares
from bumpless.trainer.logs.drafting.hints import Hints
from bumpless.trainer.logs.drafting.matching import match_columns
from bumpless.trainer.logs.drafting.outline import outline_of
from bumpless.trainer.logs.drafting.plant_file import plant_text
from bumpless.trainer.logs.drafting.selection import select
from bumpless.trainer.logs.drafting.train_file import TRAIN_FILE, train_text
from bumpless.trainer.logs.episodes import Logs
from bumpless.trainer.logs.loading import Loader
from bumpless.trainer.logs.section import LogsSection, Source
from bumpless.trainer.logs.sheet import Sheet
from bumpless.trainer.logs.sources import read_sheet
from bumpless.yamlfile import parse_yaml, validate

DRAFTED_PLANT, DRAFTED_TRAIN = f"the drafted {PLANT_FILE}", f"the drafted {TRAIN_FILE}"  # as errors name them


@dataclass(frozen=True)
class Draft:
    files: dict[str, str]  # the text of each, by name
    plant: Plant
    logs: Logs
    left_out: dict[str, str]  # columns, with the reason
    warnings: list[str]


def draft_from_logs(paths: Sequence[Path], hints: Hints, out: Path) -> Draft:
    warnings: list[str] = []
    sheets, transposed = _read(paths, hints)
    selection = select(sheets, match_columns(sheets, warnings), hints, warnings)
    outline = outline_of(selection, hints, warnings)

    train = train_text(selection, outline, hints, transposed, out)
    section = validate(LogsSection, parse_yaml(train, DRAFTED_TRAIN)["logs"], DRAFTED_TRAIN)
    untuned = parse_plant(plant_text(hints.plant, outline, [], warnings), DRAFTED_PLANT)
    loader = Loader(section, untuned)
    for sheet, source in zip(selection.sheets, section.files, strict=True):
        loader.add(sheet, Finder(section, source, untuned))
    logs = loader.finish()

    plant = plant_text(hints.plant, outline, logs.episodes, warnings)
    shares = free_shares(logs.episodes, range(len(outline.readings)))
    for action, share in zip(untuned.actions, shares.tolist(), strict=True):
        if share < BARELY:
            warnings.append(
                f"`{action}` barely varies given the state: a simple rule explains {1 - share:.0%} of what it does. "
                "Such a log cannot show the action's effect. Record some steps or noise in it."
            )
    if section.reward is None:
        warnings.append("There is no reward, so training can only copy the logs. See --track and --reward.")
    files = {PLANT_FILE: plant, TRAIN_FILE: train}
    return Draft(files, parse_plant(plant, DRAFTED_PLANT), logs, selection.left_out, warnings)


def _read(paths: Sequence[Path], hints: Hints) -> tuple[list[Sheet], list[Sheet]]:
    """Every file's sheet, and those among them that hold a signal on each line."""
    sources = [Source(path=str(path)) for path in paths]
    section = LogsSection(files=sources, time=list(hints.time), device=list(hints.device), day_first=hints.day_first)
    wanted = [*hints.action, *(each.column for each in hints.track)]
    sheets, transposed = [], []
    for source in section.sources():
        sheet = read_sheet(section, source, None, wanted)
        if _lies_on_its_side(sheet):
            sheet = read_sheet(section, source.model_copy(update={"transposed": True}), None, wanted)
            transposed.append(sheet)
        sheets.append(sheet)
    for flag, names in (("--time", hints.time), ("--device", hints.device)):
        for name in names:
            if not any(sheet.uses(name) for sheet in sheets):
                raise BumplessError(f"{flag} {name}: no file has such a column, or it cannot serve")
    return sheets, transposed


def _lies_on_its_side(sheet: Sheet) -> bool:
    """With no header, more columns than rows, and each number nearer to the next on its line than to the one below."""
    table = sheet.signals
    if table.has_header or not 1 < sheet.rows < len(table.columns) or any(each.words for each in table.columns):
        return False
    numbers = np.nan_to_num(table.numbers(table.names))
    return bool(np.abs(np.diff(numbers, axis=1)).mean() < np.abs(np.diff(numbers, axis=0)).mean() / 2)
