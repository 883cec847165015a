"""From what a config names to sheets, one at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from bumpless.plant import Limits
from bumpless.tables import Table, read_table
from bumpless.trainer.logs.decision_log import is_export, read_export, read_service
from bumpless.trainer.logs.section import LogsSection, Source
from bumpless.trainer.logs.sheet import Sheet


def read_sheets(section: LogsSection, source: Source, plant: Limits | None, wanted: Sequence[str]) -> Iterator[Sheet]:
    if source.is_service and plant:
        yield _of_decisions(read_service(source.path, plant), section)
        return
    for path in section.paths(source):
        if is_export(path):
            yield _of_decisions(read_export(path, plant), section)
        else:
            table = read_table(path, day_first=section.day_first)
            yield Sheet.of(table.transposed() if source.transposed else table, section, wanted)
            del table  # before the next is read


def _of_decisions(table: Table, section: LogsSection) -> Sheet:
    """What the config says of the user's own files does not apply to these."""
    own = LogsSection(files=section.files, time=["time"], device=["device"], on_change=False)
    return replace(Sheet.of(table, own, table.names[2:]), is_decision_log=True)
