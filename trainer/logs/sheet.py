"""One log, with its time, its devices and its signals told apart."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from bumpless.arrays import Indices
from bumpless.tables import Column, Table
from bumpless.trainer.logs.clock import Clock, find_clock
from bumpless.trainer.logs.devices import Devices, find_devices
from bumpless.trainer.logs.section import LogsSection
from bumpless.trainer.logs.tags import Tagged, find_tags

STATE, ACTION = "state.", "action."  # how the decision log heads its columns


@dataclass(frozen=True, eq=False)
class Sheet:
    rows: int
    clock: Clock
    devices: Devices
    signals: Table  # every other column; in a long table, a column for each tag
    tagged: Tagged | None
    rows_of: Mapping[Column, Indices]  # in a long table, where each tag's values stood
    on_change: bool | None  # whether values are stored only when they change, if that is known
    is_decision_log: bool = False

    @classmethod
    def of(cls, table: Table, section: LogsSection, wanted: Sequence[str] = ()) -> "Sheet":
        """`wanted` names signals, which are then taken for nothing else."""
        signals = [column for name in wanted if (column := table.find(name))]
        free = replace(table, columns=tuple(each for each in table.columns if each not in signals) or table.columns)
        clock = find_clock(table if any(map(table.find, section.time)) else free, section.time, section.time_unit_s)
        named = [column for name in section.device if (column := table.find(name))]
        rest = [each for each in free.columns if not each.is_time and each not in (*clock.columns, *named)]

        tagged = None if signals else find_tags(rest)
        if section.tag and section.value and table.find(section.tag):
            tag, value = table.column(section.tag), table.column(section.value)
            tagged = tagged._replace(tag=tag, value=value) if tagged else Tagged(tag, value, None, None)
        rest = [each for each in rest if each not in (tagged or ())]
        devices = Devices.of(
            named or find_devices(rest, signals, clock.times, tagged.tag if tagged else None), len(table)
        )

        rows_of = tagged.split() if tagged else {}
        columns = rows_of or [each for each in table.columns if each in rest or each in signals]
        left = replace(table, columns=tuple(each for each in columns if each in signals or each not in devices.columns))
        return cls(len(table), clock, devices, left, tagged, rows_of, section.on_change)

    def uses(self, name: str) -> bool:
        """Whether a column of that name is its clock, or names its devices."""
        columns = (*self.clock.columns, *self.devices.columns)
        return any(name.strip().casefold() in (each.name.casefold(), each.label.casefold()) for each in columns)

    @property
    def name(self) -> str:
        return str(self.signals.path)
