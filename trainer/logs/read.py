"""From the files that a config names to log tables, in which time, devices and signals are told apart."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bumpless.arrays import Indices
from bumpless.errors import BumplessError, listed
from bumpless.plant import Limits
from bumpless.tables import Column, Table, read_table
from bumpless.tables.read import NoRowsError
from bumpless.tables.table import Words
from bumpless.trainer.logs import layout
from bumpless.trainer.logs.decision_log import is_export, read_export, read_service
from bumpless.trainer.logs.layout import UNIT_NAME, VALUE_NAME, DeviceLabels
from bumpless.trainer.logs.section import LogSource, LogsSection
from bumpless.trainer.logs.time import (
    Clock,
    is_newest_first,
    read_clock,
    split_by_clock,
    through_clock_changes,
    time_columns,
)

DATED_NAME = re.compile(r"(?<=\w)[-_ ]+20\d\d[-_]?[01]\d[-_\dT]*$")  # the end of `temp_2024-01`


class LogFile(NamedTuple):
    table: Table
    source: LogSource
    is_decision_log: bool = False


@dataclass(frozen=True, eq=False)
class LogTable:
    """One file, or several that are joined by time."""

    sources: Sequence[LogSource]  # with every guess filled in
    clock: Clock
    devices: DeviceLabels
    signals: Table  # a column for each signal
    rows_of: Mapping[Column, Indices] = field(default_factory=dict)  # where it stands, unless on every row
    needs_sorting: bool = False  # one signal's whole history comes before the next's
    is_joined: bool = False
    is_decision_log: bool = False

    @property
    def name(self) -> str:
        return str(self.signals.path)

    @property
    def rows(self) -> int:
        return len(self.clock.times)


def open_files(section: LogsSection, plant: Limits | None, empty: list[str] | None = None) -> Iterator[LogFile]:
    """A file with no rows is an error, unless there is a list `empty` to note it in."""
    for source in section.sources():
        path = Path(source.path)
        if source.is_service or is_export(path):
            table = read_service(source.path, plant) if source.is_service and plant else read_export(path, plant)
            # What the config says of the user's own files does not apply.
            keys = source.model_dump(include={"path", "columns", "max_gap_s"})
            yield LogFile(
                table, LogSource(time=["time"], time_unit_s=1, device=["device"], on_change=False, **keys), True
            )
            continue
        try:
            table = read_table(path, day_first=source.day_first, timezone=source.timezone, sheet=source.sheet)
        except NoRowsError:
            if empty is None:
                raise
            empty.append(source.path)
        else:
            yield LogFile(table.transposed() if source.transposed else table, source)


def log_table(files: Sequence[LogFile], wanted: Sequence[str], guess: bool) -> LogTable:
    """Several files are joined. `wanted` names signals, which are then taken for nothing else."""
    zone = next((c.dates.zone for file in files for c in file.table.columns if c.dates and c.dates.zone), None)
    sources, parts = [], []
    for table, source, is_decision_log in files:
        for name in () if guess else (*source.time, *source.device, *source.quality, *filter(None, [source.tag])):
            if not table.find_all(name):
                raise BumplessError(f"{table.path} has no column {name!r}, which `logs` names: {listed(table.names)}")
        if guess and zone and not source.timezone:
            source = source.model_copy(update={"timezone": zone})
        known = table.names[2:] if is_decision_log else wanted
        signals = [column for name in known for column in table.find_all(name)]
        tables = split_by_clock(
            table, time_columns(table, source, signals, guess), any(map(table.find_all, source.time))
        )
        own = [_read(each, source, signals, guess, len(files) > 1 or len(tables) > 1) for each in tables]
        if len(own) > 1:
            own = [_named(each, each.clock.columns[0].label) for each in own]
        elif len(files) > 1 or source.point:
            own = [_named(own[0], source.point or point_name(source), always=bool(source.point))]
        layouts = [each.sources[0] for each in own]
        times = list(dict.fromkeys(name for each in layouts for name in each.time))
        quality = {name: good for each in layouts for name, good in each.quality.items()}
        sources.append(layouts[0].model_copy(update={"time": times, "quality": quality}))
        parts += own
    _check_zones(parts)
    log = parts[0] if len(parts) == 1 else _joined(parts)
    skipped = sum((Counter(file.table.skipped) for file in files), Counter[str]())
    signals_left = replace(log.signals, skipped=skipped)
    return replace(log, sources=sources, signals=signals_left, is_decision_log=files[0].is_decision_log)


def point_name(source: LogSource) -> str:
    """For the one signal of a file whose header says no more than `Value`."""
    return source.sheet or DATED_NAME.sub("", Path(source.path).stem)


def _read(table: Table, source: LogSource, signals: Sequence[Column], guess: bool, is_part: bool) -> LogTable:
    """Of a table with one clock. Whatever is guessed goes into the source that the result holds."""
    signals = [each for each in signals if each in table.columns]
    clock = read_clock(table, time_columns(table, source, signals, guess), source, guess)
    named = [column for name in source.device if (column := table.find(name))]
    rest = [each for each in table.columns if not each.is_time and each not in (*clock.columns, *named, *signals)]

    tags = layout.find_tags(rest) if guess and not signals else None
    if source.tag and source.value and table.find(source.tag):
        tags = table.column(source.tag), table.column(source.value)
    quality = {name: good for name, good in source.quality.items() if table.find_all(name)}
    if guess:
        quality |= layout.find_quality(table, rest, quality, tags is not None)
    judges = [column for name in quality for column in table.find_all(name)]
    has_one_value = tags or any(VALUE_NAME.fullmatch(each.label) for each in rest)
    unit = layout.named_like(UNIT_NAME, rest) if has_one_value else None
    rest = [each for each in rest if each not in (*(tags or ()), *judges, unit)]
    if guess and not named and (signals or tags or len(rest) > 1):  # a lone column is the signal
        others = [each for each in rest if not VALUE_NAME.fullmatch(each.label)]
        named = layout.find_devices(others, signals, clock.times, tags[0] if tags else None)
    devices = DeviceLabels.of(named, len(table))

    values = [each for each in table.columns if each in signals or (each in rest and each not in named)]
    columns = layout.with_bad_marked(table, tags[1:] if tags else values, quality)
    rows_of = layout.split_by_tag(tags[0], columns[0], unit) if tags else {}
    series = devices.of_row.astype(np.int64) + 1
    for number, rows in enumerate(rows_of.values()):
        series[rows] += number * (len(devices.names) + 1)
    together = sum(np.count_nonzero(np.diff(rows) == 1) for rows in rows_of.values())
    needs_sorting = bool(rows_of and together > 0.95 * (len(table) - len(rows_of) * len(devices.names)))
    clock = through_clock_changes(clock, series, source.timezone, needs_sorting or is_part)

    keys: dict[str, object] = {"time": [each.name for each in clock.columns], "device": [each.name for each in named]}
    keys |= {"tag": tags and tags[0].name, "value": tags and tags[1].name, "quality": quality}
    source = source.model_copy(update={"day_first": None, "time_unit_s": None} | keys | clock.keys)
    return LogTable([source], clock, devices, replace(table, columns=tuple(rows_of or columns)), rows_of, needs_sorting)


def _named(log: LogTable, name: str, *, always: bool = False) -> LogTable:
    """Gives the name to the table's one signal, unless the header has a better one."""
    columns = log.signals.columns
    found = list(filter(is_nameless, columns)) or [each for each in columns if always]
    found = [each for each in found if len(found) == 1 or not np.isnan(each.numbers).all()]
    if log.rows_of or len(found) != 1:
        return log
    point = replace(found[0], name=name, stated_unit=found[0].unit)
    return replace(log, signals=replace(log.signals, columns=tuple(point if c is found[0] else c for c in columns)))


def is_nameless(column: Column) -> bool:
    return bool(VALUE_NAME.fullmatch(column.label) or re.fullmatch(r"column\d+", column.name))


def _check_zones(parts: Sequence[LogTable]) -> None:
    dated = [
        (each, each.clock.is_local[~np.isnan(each.clock.times)]) for each in parts if each.clock.is_local is not None
    ]
    local = [each.name for each, is_local in dated if is_local.any() and not each.sources[0].timezone]
    if local and (zoned := [each.name for each, is_local in dated if not is_local.all()]):
        raise BumplessError(
            f"Times in {zoned[0]} name their zone, and some in {local[0]} do not. "
            "Say where those were written with --timezone, or `logs.timezone`."
        )


def _joined(parts: Sequence[LogTable]) -> LogTable:
    """One after another. Sorting by time then brings together what belongs to each moment."""
    devices: dict[str, int] = {}
    pieces: dict[str, list[tuple[Column, Indices]]] = defaultdict(list)
    times, of_row, start = [], [], 0
    for part in parts:
        clock, columns = part.clock, part.signals.columns
        if not clock.in_seconds or (clock.is_local is None) != (parts[0].clock.is_local is None):
            raise BumplessError(f"{part.name} cannot be joined to {parts[0].name}: they have no clock in common")
        is_row = ~np.isnan(clock.times) | np.any([True] if part.rows_of else [each.written for each in columns], axis=0)
        rows = np.flatnonzero(is_row)  # a short column is padded with empty cells
        rows = rows[::-1] if is_newest_first(np.diff(clock.times[rows])) else rows
        place = np.full(part.rows, -1)
        place[rows] = start + np.arange(len(rows))
        for column in columns:
            pieces[column.label.casefold()].append((column, place[part.rows_of.get(column, slice(None))]))
        numbers = [devices.setdefault(name, len(devices)) for name in part.devices.names]
        times.append(clock.times[rows])
        of_row.append(np.array([*numbers, -1])[part.devices.of_row[rows]])
        start += len(rows)
    if "" in devices and len(devices) > 1:
        raise BumplessError(f"Only some of the files to join name their devices: {listed(sorted(devices)[1:])}")

    rows_of = {_end_to_end([c for c, _ in same]): np.concatenate([at for _, at in same]) for same in pieces.values()}
    clock = replace(
        parts[0].clock,
        times=np.concatenate(times),
        notes=list(dict.fromkeys(note for each in parts for note in each.clock.notes)),
        breaks=[time for each in parts for time in each.clock.breaks],
        set_aside=sum(each.clock.set_aside for each in parts),
    )
    paths = list(dict.fromkeys(each.signals.path for each in parts))
    name = paths[0] if len(paths) == 1 else paths[0].with_name(f"{paths[0].name} and {len(paths) - 1} more")
    signals = Table(name, tuple(rows_of), has_header=True)
    return LogTable([], clock, DeviceLabels(list(devices), np.concatenate(of_row)), signals, rows_of, True, True)


def _end_to_end(columns: Sequence[Column]) -> Column:
    """The same signal in several files, such as one for each month."""
    first, distinct, index = columns[0], list[str](), []
    if len(columns) == 1:
        return first
    for column in columns:
        if units_differ(column.unit, first.unit):
            raise BumplessError(f"`{first.label}` is in {first.unit} in one file, and in {column.unit} in another")
        words = column.words or Words((), np.full(len(column.numbers), -1, np.int32))
        index.append(np.where(words.index < 0, -1, words.index + len(distinct)))
        distinct += words.distinct
    numbers, fault = np.concatenate([c.numbers for c in columns]), max(each.unreadable or "" for each in columns)
    return replace(first, numbers=numbers, words=Words(distinct, np.concatenate(index)), unreadable=fault or None)


def units_differ(one: str, other: str) -> bool:
    """`degC` and `°C` do not."""
    spellings = {re.sub(r"deg(rees?)?|[^a-z0-9/%]", "", unit.casefold().replace("³", "3")) for unit in (one, other)}
    return len(spellings - {""}) > 1
