"""A table in memory: its columns, how they are found by name, and which of them are signals."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from bumpless.arrays import Flags, Floats, Indices
from bumpless.errors import BumplessError, listed
from bumpless.plant import Signal

WITH_UNIT = re.compile(r"(?P<label>.*?\S)\s*[(\[](?!\d+[)\]])(?P<unit>[^()\[\]]{1,24})[)\]]")  # not `XMEAS(7)`
TIME_WORDS = "date.?time|time.?stamp|t.stamp|time|ts|epoch|zeit|zeitstempel|horodatage"
TIME_NAME = re.compile(
    rf"_?({TIME_WORDS}|date|elapsed|seconds|unix.?time)([ _](s|sec|[mun]s|min|h|utc|local))? ?([(\[].*)?", re.I
)
# As in `valve time`, `valveTime` and `t2`.
TIME_WORD = re.compile(rf"(^|[ _.-]|(?-i:(?<=[a-z])(?=Time)))({TIME_WORDS}|(?-i:t))($|[ _.\d-]+)", re.IGNORECASE)
VALUE_NAME = re.compile(
    r"(tag|var|present|object|real|float)?[ _]?val(ue)?|reading|(mess)?wert|valeur|valore?|waarde|log.?datum", re.I
)
TARGET_WORDS = "target|set ?(point|pt)|sp|spt|stpt|sv|ref|reference|desired|soll(wert)?"
COUNTER_NAMES = ("", "t", "step", "sample", "index", "row", "record", "id")
LABEL_NAME = re.compile(
    r"(is.?)?(anomaly|anomalous|change.?point|label|fault|faulty|attack|outlier|class)(.?(label|flag|number|id))?",
    re.IGNORECASE,
)
GROUP_NAME = re.compile(r"(device|episode|run)(.?(id|number))?", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class Words:
    """The cells of a column that are text."""

    distinct: Sequence[str]
    index: NDArray[np.int32]  # for each row: which of them, or -1
    decimal_mark: str | None = None  # of the file


@dataclass(frozen=True, eq=False)
class Dates:
    seconds: Floats  # since 1970, or since midnight; NaN where a cell is no date
    has_day: bool
    is_local: Flags  # the cell names no zone, so `seconds` are those of the clock on the wall
    zone: str | None = None  # the place that the cells' abbreviations point to
    day_first: bool | None = None  # None where the spelling leaves no choice
    doubt: str | None = None  # set if the other order of day and month would fit too
    is_zone_shared: bool = False  # other places use the same abbreviation


@dataclass(frozen=True, eq=False)
class Column:
    name: str
    numbers: Floats  # NaN wherever the cell is not a finite number
    is_time: bool = False
    words: Words | None = None  # None also for free text, of which nearly every cell is new
    dates: Dates | None = None
    stated_unit: str = ""  # in a row under the header, or in the cells
    as_written: Sequence[str] = ()  # of a time column, if asked for
    text_example: str | None = None  # a cell that is neither empty nor a number
    unreadable: str | None = None  # why the numbers cannot be trusted

    @property
    def label(self) -> str:
        """The name without its unit."""
        return match["label"] if (match := WITH_UNIT.fullmatch(self.name)) else self.name

    @property
    def stem(self) -> str:
        """What `Time`, `Time.1` and `Time 2 (s)` share."""
        return re.sub(r"[\W\d_]", "", self.label)

    @property
    def unit(self) -> str:
        return match["unit"].strip() if (match := WITH_UNIT.fullmatch(self.name)) else self.stated_unit

    @property
    def written(self) -> Flags:
        """The cells that hold something."""
        return ~np.isnan(self.numbers) | (self.texts.index >= 0)

    @property
    def has_fractions(self) -> bool:
        """As a measurement has, and a code or a name has not. Judged by its first rows."""
        return bool(np.nanmax(self.numbers[:200_000] % 1, initial=0))

    @property
    def moments(self) -> Floats:
        """Its dates in seconds, or else its numbers."""
        return self.dates.seconds if self.dates else self.numbers

    @property
    def texts(self) -> Words:
        """Its `words`, or none in any row."""
        return self.words or Words((), np.broadcast_to(np.int32(-1), len(self.numbers)))

    def distinct(self, *, as_spelt: bool = False) -> tuple[list[str], Indices]:
        """Every different cell, numbers too, and which of them each row holds: -1 for an empty one."""
        spellings = [each if as_spelt else unicodedata.normalize("NFC", each) for each in self.texts.distinct]
        words = {word: place for place, word in enumerate(dict.fromkeys(spellings))}
        index = np.array([*map(words.get, spellings), -1])[self.texts.index]
        numbers = np.unique(self.numbers[is_number := ~np.isnan(self.numbers) & (index < 0)])
        index[is_number] = len(words) + np.searchsorted(numbers, self.numbers[is_number])
        return [*words, *(repr(number).removesuffix(".0") for number in numbers.tolist())], index

    def take(self, rows: Indices) -> "Column":
        """The numbers and words of these rows."""
        words = None
        if self.words and ((index := self.words.index[rows]) >= 0).any():
            used = np.unique(index[index >= 0])
            renumbered = np.where(index < 0, -1, np.searchsorted(used, index)).astype(np.int32)
            words = replace(self.words, distinct=[self.words.distinct[each] for each in used], index=renumbered)
        example = words.distinct[0] if words else None
        return replace(self, numbers=self.numbers[rows], words=words, dates=None, text_example=example)


@dataclass(frozen=True, eq=False)
class Table:
    path: Path
    columns: tuple[Column, ...]
    has_header: bool
    skipped: Mapping[str, int] = field(default_factory=dict)  # rows that are no data, by the reason

    def __len__(self) -> int:
        return len(self.columns[0].numbers)

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    def find_all(self, name: str) -> list[Column]:
        """The columns of that name, whatever its case, its unit and the space around it. Exact matches come first."""
        name = unicodedata.normalize("NFC", name.strip())
        return (
            [column for column in self.columns if column.name == name]
            or [column for column in self.columns if column.label == name]
            or [column for column in self.columns if column.name.casefold() == name.casefold()]
            or [column for column in self.columns if column.label.casefold() == name.casefold()]
        )

    def named(self, names: Iterable[str]) -> list[Column]:
        """Those of them that it has."""
        return list(dict.fromkeys(column for name in names for column in self.find_all(name)))

    def find(self, name: str) -> Column | None:
        found = self.find_all(name)
        if len(found) > 1:
            raise BumplessError(f"{self.path} has {len(found)} columns named {name!r}. Rename all but one.")
        return found[0] if found else None

    def column(self, name: str) -> Column:
        if (found := self.find(name)) is None:
            hint = "" if self.has_header else " The file has no header row: add one."
            raise BumplessError(f"{self.path} has no column {name!r}. Its columns: {listed(self.names, 60)}.{hint}")
        return found

    def values(self, column: Column, signal: Signal | None = None) -> Floats:
        """Its numbers, or for a categorical signal the positions of its values. NaN for any other cell."""
        if signal and signal.values:
            cells, index = column.distinct(as_spelt=True)
            return np.array([*map(signal.position, cells), np.nan])[index]
        if column.unreadable:
            raise BumplessError(f"{self.path}, column {column.name!r}: {column.unreadable}")
        return column.numbers

    def numbers(self, names: Sequence[str]) -> Floats:
        """The named columns as (rows, names), with NaN for a cell that is empty or text."""
        return np.column_stack([self.values(self.column(name)) for name in names])

    def check_unit(self, column: Column, name: str, unit: str, or_else: str = "") -> None:
        if units_differ(column.unit, unit):
            raise BumplessError(
                f"{self.path}: {column.name!r} is in {column.unit}, and the plant's `{name}` in {unit}. "
                f"Convert it. If the two are the same, spell them alike{or_else}."
            )

    def readings(self, signals: Mapping[str, Signal]) -> Floats:
        """The states of a plant, as (rows, signals)."""
        found = []
        for name, signal in signals.items():
            self.check_unit(column := self.column(name), name, signal.unit)
            found.append(self.values(column, signal))
            if column.written.any() and np.isnan(found[-1]).all():
                held, wanted = listed(column.distinct()[0], most=4), listed(signal.values or ["numbers"])
                raise BumplessError(f"{self.path}: {column.name!r} holds {held}, and the plant takes {wanted}.")
        return np.column_stack(found)

    def transposed(self) -> "Table":
        """For a file with no header that holds one signal on each line."""
        lines = self.numbers(self.names)
        return Table(self.path, tuple(Column(unnamed(i), line) for i, line in enumerate(lines)), has_header=False)


def units_differ(one: str, other: str) -> bool:
    """`degC` and `°C` do not."""
    spellings = {re.sub(r"deg(rees?)?|[^a-z0-9/%]", "", unit.casefold().replace("³", "3")) for unit in (one, other)}
    return len(spellings - {""}) > 1


def unnamed(position: int) -> str:
    return f"column{position + 1}"


def words_of(name: str, letters: str = "a-z0-9") -> str:
    """`DuctStatic_SP` is `duct static sp`."""
    return re.sub(f"[^{letters}]+", " ", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()).strip()


def looks_like_time(column: Column, name: str, *, is_first: bool) -> bool:
    if column.dates or TIME_NAME.fullmatch(name):
        return True
    if TIME_WORD.search(name) and (head := column.numbers[:10]).min() > 1e9 and (np.log10(head) % 3 < 0.35).all():
        return True  # since 1970, in any unit
    return (is_first or name.casefold() in COUNTER_NAMES) and ticks(column.numbers)


def why_not_a_signal(column: Column, fewest_numbers: int) -> str | None:
    """A few words for the user, or None for a signal."""
    if column.is_time:
        return "time"
    if LABEL_NAME.fullmatch(column.name):
        return "label"
    if GROUP_NAME.fullmatch(column.name):
        return "identifier"
    numbers = np.isfinite(column.numbers).sum()
    if numbers < min(fewest_numbers, len(column.numbers) / 2) and not column.unreadable:
        return "too few numbers" if numbers else "no numbers"
    return None


def oldest_first(table: Table) -> slice:
    """Puts one device's rows in time order, and back again."""
    for column in table.columns:
        if GROUP_NAME.fullmatch(column.name) and _takes_turns(column):
            raise BumplessError(f"{table.path} mixes several of {column.name!r}, row by row. Keep the rows of one.")
    for times in (column.moments for column in table.columns if column.is_time):
        if times[0] > times[-1] and (times[:-1] >= times[1:]).all():
            return slice(None, None, -1)
    return slice(None)


def _takes_turns(column: Column) -> bool:
    """As against holding one value, or one after another for long stretches."""
    return int(np.count_nonzero(np.diff(column.distinct()[1]))) > max(len(column.numbers) / 4, 2)


def ticks(numbers: Floats) -> bool:
    """Whether the column rises in even steps, as a clock or a row number does."""
    steps = np.diff(numbers[~np.isnan(numbers)])
    if len(steps) < 10 or not (steps > 0).all():
        return False
    return bool(np.mean(np.abs(steps / np.median(steps) - 1) < 0.25) > 0.9)
