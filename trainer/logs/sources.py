"""From what a config names to a sheet."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from bumpless.plant import Limits
from bumpless.tables import Table, read_table
from bumpless.trainer.logs.decision_log import is_export, read_export, read_service
from bumpless.trainer.logs.section import LogsSection, Source
from bumpless.trainer.logs.sheet import Sheet


def read_sheet(section: LogsSection, source: Source, plant: Limits | None, wanted: Sequence[str]) -> Sheet:
    if source.is_service and plant:
        return _of_decisions(read_service(source.path, plant), section)
    if is_export(path := Path(source.path)):
        return _of_decisions(read_export(path, plant), section)
    table = read_table(path, day_first=section.day_first)
    return Sheet.of(table.transposed() if source.transposed else table, section, wanted)


def _of_decisions(table: Table, section: LogsSection) -> Sheet:
    """What the config says of the user's own files does not apply to these."""
    own = LogsSection(files=section.files, time=["time"], device=["device"], on_change=False)
    return replace(Sheet.of(table, own, table.names[2:]), is_decision_log=True)
