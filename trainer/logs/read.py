"""From files to log tables, in which time, devices and signals are told apart just as the config says."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bumpless.arrays import Indices
from bumpless.errors import BumplessError, TooLargeError, listed
from bumpless.plant import Limits
from bumpless.tables import Column, Table, read_table
from bumpless.tables.cells import in_units, read_words
from bumpless.tables.quality import bad_cells, judged_by_name, marked_bad, may_be_marks, with_bad_marked
from bumpless.tables.read import MOST_COLUMNS, NoRowsError
from bumpless.tables.table import VALUE_NAME, Words, units_differ
from bumpless.trainer.logs.decision_log import is_export, read_export, read_service
from bumpless.trainer.logs.section import LogSource, LogsSection
from bumpless.trainer.logs.time import Clock, is_newest_first, read_clock, split_by_clock, through_clock_changes

UNIT_NAME = re.compile(r"(eng.?)?units?(.?abbreviation)?|uom|einheit|unit.", re.IGNORECASE)
UNIT_OF = re.compile(rf"(.+?)[ _.](?:{UNIT_NAME.pattern})", re.IGNORECASE)
BESIDE_A_VALUE = re.compile(  # what historians write of a value, which is no signal
    rf"{UNIT_NAME.pattern}|min(imum)?|max(imum)?|notes?|comments?|trend.?flags|substituted|annotated|marker|millitm"
    r"|excel.?time|(v|int|string|date)value|(value|_?numeric)id|_index|description",
    re.IGNORECASE,
)
LAYOUT_OPTIONS = {"time": "--time", "device": "--device", "quality": "--good"}


class LogFile(NamedTuple):
    table: Table
    source: LogSource
    is_decision_log: bool = False
    notes: Sequence[str] = ()  # on what was guessed

    def saying(self, **keys: Any) -> "LogFile":
        return self._replace(source=self.source.model_copy(update=keys))


class DeviceLabels(NamedTuple):
    names: Sequence[str]
    of_row: Indices  # -1 where it names none

    @classmethod
    def of(cls, columns: Sequence[Column], rows: int) -> "DeviceLabels":
        """Several columns, such as a store and a product, name a device together."""
        if not columns:
            return cls([""], np.broadcast_to(np.int64(0), rows))
        names, index = columns[0].distinct()
        for column in columns[1:]:
            cells, which = column.distinct()
            known, count = (index >= 0) & (which >= 0), len(cells)
            pairs, index[known] = np.unique((index * count + which)[known], return_inverse=True)
            index[~known] = -1
            names = [f"{names[pair // count]}/{cells[pair % count]}" for pair in pairs.tolist()]
        return cls(names, index)


@dataclass(frozen=True, eq=False)
class LogTable:
    """One file, or several that are joined by time."""

    clock: Clock
    devices: DeviceLabels
    signals: Table  # a column for each signal
    rows_of: Mapping[Column, Indices] = field(default_factory=dict)  # where it stands, unless on every row
    needs_sorting: bool = False  # one signal's whole history comes before the next's
    notes: Sequence[str] = ()  # on how it was read
    is_joined: bool = False
    files: Sequence[LogFile] = ()

    @property
    def name(self) -> str:
        return str(self.signals.path)

    @property
    def rows(self) -> int:
        return len(self.clock.times)

    @property
    def source(self) -> LogSource:
        return self.files[0].source

    @property
    def is_decision_log(self) -> bool:
        return self.files[0].is_decision_log


def open_files(section: LogsSection, plant: Limits | None, empty: list[str] | None = None) -> Iterator[LogFile]:
    """A file with no rows is an error, unless there is a list `empty` to note it in."""
    unseen = {key for key in LAYOUT_OPTIONS if getattr(section, key)}
    for source in section.sources():
        path = Path(source.path)
        if source.is_service or is_export(path):
            table = read_service(source.path, plant) if source.is_service and plant else read_export(path, plant)
            # What the config says of the user's own files does not apply.
            keys, unseen = source.model_dump(include={"path", "columns", "max_gap_s"}), set()
            source = LogSource(time=["time"], time_unit_s=1, device=["device"], on_change=False, **keys)
            yield LogFile(table, source, is_decision_log=True)
        else:
            try:
                table = read_table(path, day_first=source.day_first, timezone=source.timezone, sheet=source.sheet)
            except NoRowsError:
                if empty is None:
                    raise
                empty.append(source.path)
                continue
            table = table.transposed() if source.transposed else table
            unseen = {key for key in unseen if not table.named(getattr(section, key))}
            unseen -= {"quality"} if source.tag or source.point else set()  # which may be a tag, or a file
            yield LogFile(table, source)
        del table  # before the next is read
    for key in sorted(unseen):
        names = listed(getattr(section, key))
        raise BumplessError(f"logs.{key} ({LAYOUT_OPTIONS[key]}): no file has a column named {names}")


def log_table(files: Sequence[LogFile], wanted: Sequence[str]) -> LogTable:
    """Several files are joined. `wanted` names signals, which may serve the layout too."""
    parts, zoned, local = [], "", ""
    for table, source, *_ in files:
        for name in (*source.time, *source.device, *filter(None, [source.tag])):
            if not table.find_all(name):
                raise BumplessError(f"{table.path} has no column {name!r}, which `logs` names: {listed(table.names)}")
        tables = split_by_clock(table, table.named(source.time), table.named(wanted))
        parts += [_read(each, source, wanted, len(files) * len(tables) > 1, len(tables) > 1) for each in tables]
    for part in (each for each in parts if each.clock.is_local is not None):
        is_local = np.asarray(part.clock.is_local)[~np.isnan(part.clock.times)]
        local, zoned = local or part.name * bool(is_local.any()), zoned or part.name * (not is_local.all())
    if local and zoned:
        raise BumplessError(
            f"Times in {zoned} name their zone, and some in {local} do not. "
            "Say where those were written with --timezone, or `logs.timezone`."
        )
    return with_marks_applied(parts[0] if len(parts) == 1 else _joined(parts), files)


def _read(table: Table, source: LogSource, wanted: Sequence[str], is_part: bool, is_split: bool) -> LogTable:
    """Of a table with one clock."""
    clock, named, signals = read_clock(table, source), table.named(source.device), table.named(wanted)
    devices, layout = DeviceLabels.of(named, len(table)), [*named, *table.named(source.time)]
    rest = [each for each in table.columns if each in signals or not (each.is_time or each in layout)]
    unit = next((each for each in rest if UNIT_NAME.fullmatch(each.name)), None)
    rows_of, notes = dict[Column, Indices](), list[str]()
    if source.tag and source.value:
        [value] = with_bad_marked(table, [table.column(source.value)], source.quality, notes)
        columns = list(rows_of := _split_by_tag(table.column(source.tag), value, unit))
    else:
        units = {match[1]: each.texts.distinct for each in rest if (match := UNIT_OF.fullmatch(each.name))}
        columns = [in_units(c, units.get(c.label, ())) for c in with_bad_marked(table, rest, source.quality, notes)]
        if point := clock.columns[0].label if is_split else source.point:
            columns = _as_point(columns, point, unit, always=not is_split)

    series = devices.of_row.astype(np.int64) + 1
    for number, rows in enumerate(rows_of.values()):
        series[rows] += number * (len(devices.names) + 1)
    together = sum(np.count_nonzero(np.diff(rows) == 1) for rows in rows_of.values())
    needs_sorting = bool(rows_of and together > 0.95 * (len(table) - len(rows_of) * len(devices.names)))
    clock = through_clock_changes(clock, series, source.timezone, needs_sorting or is_part)
    table = replace(table, columns=tuple(columns))
    return LogTable(clock, devices, table, rows_of, needs_sorting, [*clock.notes, *notes])


def _split_by_tag(tag: Column, value: Column, unit: Column | None) -> dict[Column, Indices]:
    """A column for each tag, with the rows that it came from."""
    names, index = tag.distinct()
    if len(names) > MOST_COLUMNS:
        raise TooLargeError(f"{tag.name!r} holds {len(names):,} tags; the most is {MOST_COLUMNS:,}.")
    order, columns = np.argsort(index, kind="stable"), {}
    _untagged, *groups = np.split(order, np.searchsorted(index[order], np.arange(len(names))))
    for name, rows in sorted(zip(names, groups, strict=True), key=lambda each: each[1][0]):
        column = read_words(replace(value.take(rows), name=name, stated_unit=""))
        columns[in_units(column, unit.take(rows).texts.distinct if unit else ())] = rows
    return columns


def _as_point(columns: list[Column], name: str, unit: Column | None, always: bool) -> list[Column]:
    """Gives the name to the table's one signal. Unless `always`, only where the header has no better one."""
    found = list(filter(is_nameless, columns)) or (varying(columns) if always else [])
    found = [each for each in found if len(found) == 1 or not np.isnan(each.numbers).all()]
    if len(found) != 1:
        return columns
    point = in_units(replace(found[0], name=name, stated_unit=found[0].unit), unit.texts.distinct if unit else ())
    beside = [each for each in columns if BESIDE_A_VALUE.fullmatch(each.name) or may_be_marks(each)]
    return [point, *(each for each in columns if each not in (found[0], *beside))]


def is_nameless(column: Column) -> bool:
    return bool(VALUE_NAME.fullmatch(column.label) or re.fullmatch(r"column\d+", column.name))


def varying(columns: Sequence[Column]) -> list[Column]:
    """Not a site's name or the like, which every file may repeat."""
    return [each for each in columns if not (each.text_example and len(each.distinct()[0]) == 1)] or list(columns)


def with_marks_applied(log: LogTable, files: Sequence[LogFile]) -> LogTable:
    """Marks of quality that are a tag or a file of their own hold until the next."""
    rows_of, columns = dict(log.rows_of), list(log.signals.columns)
    for name, good in {name: good for each in files for name, good in each.source.quality.items()}.items():
        if not (judge := log.signals.find(name) if rows_of else None):
            if not any(each.table.find_all(name) for each in files):
                raise BumplessError(f"{log.name} has no column {name!r}, which `logs.quality` names")
            continue
        moments = log.devices.of_row + 1j * np.nan_to_num(log.clock.times)  # which sort by device, and then by time
        order = np.argsort(marked := moments[rows_of.pop(judge)], kind="stable")
        is_bad = np.append(False, bad_cells(judge, good)[order])
        for column in judged_by_name(log.signals, judge):
            bad = is_bad[np.searchsorted(marked[order], moments[rows_of[column]], side="right")]
            rows_of[marked_bad(column, bad)] = rows_of.pop(column)
        columns = list(rows_of)
    skipped = sum((Counter(file.table.skipped) for file in files), Counter[str]())
    signals = replace(log.signals, columns=tuple(columns), skipped=skipped)
    return replace(log, signals=signals, rows_of=rows_of, files=files)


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
    breaks, set_aside = [at for each in parts for at in each.clock.breaks], sum(each.clock.set_aside for each in parts)
    clock = replace(parts[0].clock, times=np.concatenate(times), breaks=breaks, set_aside=set_aside)
    paths = list(dict.fromkeys(each.signals.path for each in parts))
    name = paths[0] if len(paths) == 1 else paths[0].with_name(f"{paths[0].name} and {len(paths) - 1} more")
    signals, notes = Table(name, tuple(rows_of), has_header=True), [note for each in parts for note in each.notes]
    return LogTable(clock, DeviceLabels(list(devices), np.concatenate(of_row)), signals, rows_of, True, notes, True)


def _end_to_end(columns: Sequence[Column]) -> Column:
    """The same signal in several files, such as one for each month."""
    first, distinct, index = columns[0], list[str](), []
    if len(columns) == 1:
        return first
    for column in columns:
        if units_differ(column.unit, first.unit):
            raise BumplessError(f"`{first.label}` is in {first.unit} in one file, and in {column.unit} in another")
        index.append(np.where(column.texts.index < 0, -1, column.texts.index + len(distinct)))
        distinct += column.texts.distinct
    numbers, fault = np.concatenate([c.numbers for c in columns]), max(each.unreadable or "" for each in columns)
    return replace(first, numbers=numbers, words=Words(distinct, np.concatenate(index)), unreadable=fault or None)
