"""From DuckDB's table `cells` to columns of numbers, words and dates. A few columns at a time, to spare memory."""

import re
import unicodedata
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, NamedTuple

import duckdb
import numpy as np
from numpy.typing import NDArray

from bumpless.errors import listed
from bumpless.plant.limits import SWITCHES
from bumpless.tables.dates import CLOCK, DATE_OR_TIME, OTHER_CLOCKS, read_dates
from bumpless.tables.table import Column, Dates, Words, looks_like_time, unnamed

# By the decimal mark: a number that has it, and one whose thousands are grouped by the other mark.
DECIMAL = {".": r"[-+]?[\d,]*\.\d+([eE][-+]?\d+)?", ",": r"[-+]?[\d.]*,\d+([eE][-+]?\d+)?"}
GROUPED = {".": r"[-+]?[1-9]\d{0,2}(,\d\d)*(,\d{3})+(\.\d*)?", ",": r"[-+]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?"}
OTHER_MARK = {".": ",", ",": "."}
SPACES = " '\u2019\ufffd"  # between thousands. The last is all that is left of a space in another encoding.
QUANTITY = re.compile(
    rf"(?P<currency>[$€£¥])?\s?(?P<number>[-+\u2212]?(?:\d{{1,3}}(?:[{SPACES}]\d{{3}})+|\d+)(?:[.,]\d+)*(?:[eE][-+]?\d+)?)"
    r"(?P<space>\s?)(?:[(\[]?(?P<unit>(?:[^\W\d_]|[%°‰$€£¥\ufffd\"]|(?<=[ (\[])1/)"
    r"[\w%°/^·.\ufffd ]{0,15}?)[)\]]?)?"
    r"(?: \{ok\}.*)?"  # Niagara's mark for good
)
FEW_LABELS = 20  # so many different cells such as `1A` or `2 High` may be names
NUMBER_TYPES = re.compile(r"U?(TINY|SMALL|BIG|HUGE)?INT(EGER)?|DOUBLE|DECIMAL.*")
HEAD_ROWS = 200
CELLS_AT_ONCE = 100_000
DATE = re.compile(DATE_OR_TIME)

Database = duckdb.DuckDBPyConnection


class Heading(NamedTuple):
    name: str = ""
    unit: str = ""


@dataclass
class Cells:
    database: Database
    header: Sequence[Heading]
    decimal_mark: str | None  # of a column that does not settle its own
    day_first: bool | None
    timezone: str | None
    times_as_written: bool

    def columns(self) -> Iterator[Column]:
        for place, column in enumerate(self._unnamed_columns()):
            name, unit = self._heading(place)
            if not name and column.text_example is None and not column.written.any():
                continue  # left by a separator at the end of each line
            is_time = looks_like_time(column, name, is_first=place == 0)
            written = self._fetch(f"coalesce(c{place}::varchar, '')") if is_time and self.times_as_written else ()
            name, unit = unicodedata.normalize("NFC", name) or unnamed(place), column.stated_unit or unit
            yield replace(column, name=name, stated_unit=unit, is_time=is_time, as_written=list(written))

    def _heading(self, place: int) -> Heading:
        return self.header[place] if place < len(self.header) else Heading()

    def _unnamed_columns(self) -> Iterator[Column]:
        cells = self.database.sql("from cells")
        rows = cells.select("columns(*)::varchar").limit(HEAD_ROWS).fetchall()
        heads = [list(filter(None, head)) for head in zip(*rows, strict=True)]
        forms = [
            (str(kind), _are_dates(head), _decimal_mark(head) or self.decimal_mark)
            for kind, head in zip(cells.types, heads, strict=False)
        ]
        at_once = max(CELLS_AT_ONCE // max(len(cells), 1), 1)
        for (kind, are_dates, mark), alike in groupby(range(len(forms)), key=forms.__getitem__):
            places = list(alike)
            if are_dates:
                yield from (self._dates(place, kind, heads[place]) for place in places)
            else:
                for start in range(0, len(places), at_once):
                    yield from self._values([f"c{place}" for place in places[start : start + at_once]], kind, mark)

    def _fetch(self, expression: str, source: str = "cells") -> NDArray[Any]:
        return np.asarray(self.database.sql(f"select {expression} as found from {source}").fetchnumpy()["found"])

    def _encoded(self, text: str, source: str, among: str) -> tuple[list[str], NDArray[np.int32]]:
        """The different texts `among` some rows, and for each row of the source which of them it has, or -1."""
        self.database.execute(f"create or replace type words as enum (select distinct {text} from {among} order by 1)")
        distinct = list(self._fetch("unnest(enum_range(null::words))", "(select 1)"))
        return distinct, self._fetch(f"coalesce(enum_code(try_cast({text} as words))::int, -1)", source)

    def _dates(self, place: int, kind: str, head: Sequence[str]) -> Column:
        cell, fault = f"c{place}::varchar", None
        if kind.startswith(("TIMESTAMP", "DATE")):
            seconds = self._fetch(f"coalesce(epoch_us(c{place}::timestamptz) / 1e6, 'nan')")
            dates = Dates(seconds, True, np.broadcast_to("ZONE" not in kind, len(seconds)))
        else:
            for form, usual in OTHER_CLOCKS.items():
                if any(re.search(form, each) for each in head):
                    cell = f"regexp_replace({cell}, '{form}', '{usual}')"
            clock = self._fetch(f"coalesce(epoch(try_cast(regexp_extract({cell}, '{CLOCK}') as interval)), 'nan')")
            rests = self._encoded(f"regexp_replace({cell}, '{CLOCK}', '@')", "cells", f"cells where c{place} notnull")
            dates, fault = read_dates(self._heading(place).name, clock, *rests, self.day_first, self.timezone)
        no_numbers = np.broadcast_to(np.nan, len(dates.seconds))
        return Column("", no_numbers, dates=dates, text_example=head[0], unreadable=fault)

    def _values(self, names: Sequence[str], kind: str, mark: str | None) -> Iterator[Column]:
        """Small columns share their queries, which cost as much to plan as to run."""
        cells = _cell_by_cell(names)
        number = "cell::double" if NUMBER_TYPES.fullmatch(kind) else _as_number("cell::varchar", mark)
        source = f"(select cell, {number} as n from {cells})"
        is_text = "cell is not null and not coalesce(isfinite(n), false)"
        numbers, words = self._fetch(f"if({is_text}, 'inf', coalesce(n, 'nan'))", source), None
        if (np.abs(numbers) >= 2**53).any():
            is_long = r"abs(n) >= 2**53 and regexp_full_match(cell::varchar, '\d+')"  # floats would merge such ids
            word, texts = "cell::varchar", f"{source} where ({is_text}) or ({is_long})"
            numbers[np.isinf(numbers)] = np.nan
            [(count, different, example)] = self.database.sql(
                f"select count(*), approx_count_distinct({word}), min({word}) from {texts}"
            ).fetchall()
            if count > CELLS_AT_ONCE and different > max(CELLS_AT_ONCE, count / 2) and not _quantity(example):
                yield Column("", numbers, text_example=example, unreadable=_unreadable([example]))  # free text
                return
            words = Words(*self._encoded(word, cells, texts), mark)
        together = Column("", numbers, words=words)
        for place in range(len(names)):
            yield read_words(together.take(np.arange(place, len(numbers), len(names))) if len(names) > 1 else together)


def _cell_by_cell(names: Sequence[str]) -> str:
    """SQL for these columns as one, row by row."""
    cell = f"unnest([{', '.join(names)}])" if len(names) > 1 else names[0]
    return f"(select {cell} as cell from cells)"


def _are_dates(cells: Sequence[str]) -> bool:
    return 2 * sum(bool(DATE.fullmatch(cell) and not re.fullmatch(GROUPED[","], cell)) for cell in cells) > len(cells)


def read_words(column: Column) -> Column:
    """Gives numbers to the words that stand for one: `on` and `false`, `20.5 °C`, `1 540,5`."""
    if (words := column.words) is None:
        return replace(column, unreadable=None)
    quantities, units = _quantities(column, words)
    mark = words.decimal_mark or _decimal_mark(quantities.values())
    known = {} if len(units) > 1 else {word: _number(text, mark) for word, text in quantities.items()}
    values = [known.get(word, SWITCHES.get(word.casefold(), np.nan)) for word in words.distinct]
    left = [word for word, value in zip(words.distinct, values, strict=True) if np.isnan(value)]
    numbers = np.fmax(column.numbers, np.array([*values, np.nan])[words.index])
    column = replace(
        column,
        numbers=np.broadcast_to(np.nan, len(numbers)) if np.isnan(numbers).all() else numbers,
        text_example=next(iter(left), None),
        unreadable=_unreadable(left, quantities),
    )
    return in_units(column, units)


def in_units(column: Column, units: Sequence[str]) -> Column:
    if len(units) > 1:
        return replace(column, unreadable=f"its cells are in several units: {listed(units)}. Convert them to one.")
    return replace(column, stated_unit=units[0]) if units else column


def _quantity(word: str) -> re.Match[str] | None:
    return None if word.isascii() and word.isdigit() else QUANTITY.fullmatch(unicodedata.normalize("NFKC", word))


def _quantities(column: Column, words: Words) -> tuple[dict[str, str], list[str]]:
    """The number in each word that is a quantity, and their units. A word is a unit only if most cells have one."""
    found = {word: match for word in words.distinct if (match := _quantity(word))}
    units = {word: unit for word, match in found.items() if (unit := match["unit"] or match["currency"])}
    cells = np.count_nonzero(np.array([*(word in units for word in words.distinct), False])[words.index])
    is_one_unit = len(set(units.values())) == 1 and all(found[w]["space"] or not u.isalpha() for w, u in units.items())
    are_measured = len(units) > FEW_LABELS or any(re.search("[.,]", found[word]["number"]) for word in units)
    are_symbols = all(re.match("[°%]", unit) for unit in units.values())
    if (are_symbols or 2 * cells > column.written.sum()) and (is_one_unit or are_measured):
        return {word: match["number"] for word, match in found.items()}, sorted(set(units.values()))
    return {word: match["number"] for word, match in found.items() if word not in units}, []


def _number(text: str, mark: str | None) -> float:
    text = re.sub(f"[{SPACES}]", "", text).replace("\N{MINUS SIGN}", "-")
    if mark and re.fullmatch(GROUPED[mark], text):
        text = text.replace(OTHER_MARK[mark], "")
    try:
        number = float(text.translate(str.maketrans(",.", ".,")) if mark == "," else text)
    except ValueError:
        return np.nan
    return number if np.isfinite(number) else np.nan


def _unreadable(words: Sequence[str], quantities: Container[str] = ()) -> str | None:
    """A cell such as `(1.5)` or `1.5-` is a value, and must not pass for a gap."""
    for word in words:
        is_decorated = re.fullmatch(r"[^#]*\d.*", word) and not word.isdigit() and not any(map(str.isalpha, word))
        if is_decorated or word in quantities:
            return f"{word!r} cannot be read as a number. Write numbers like -1234.5."
    return None


def _decimal_mark(cells: Iterable[str]) -> str | None:
    """None when no cell settles it, as `1,234` does not, or when they disagree."""
    numbers = [re.sub(f"[{SPACES}]", "", match["number"]) for cell in set(cells) if (match := _quantity(cell))]
    marks = [
        mark
        for mark, other in OTHER_MARK.items()
        if any(re.fullmatch(DECIMAL[mark], each) and not re.fullmatch(GROUPED[other], each) for each in numbers)
    ]
    return marks[0] if len(marks) == 1 else None


def find_decimal_mark(database: Database) -> str | None:
    """That of the first cell in the file that settles it."""
    bare = r"regexp_replace(cell, '^[$€£¥]|[\pL%°$€£¥ \x{a0}\x{fffd}][^,.]*$', '', 'g')"
    fits = [f"({bare} ~ '{DECIMAL[mark]}' and {bare} !~ '{GROUPED[other]}')" for mark, other in OTHER_MARK.items()]
    query = (
        f"select if({fits[0]}, '.', ',') from {_cell_by_cell(database.table('cells').columns)} "
        f"where (contains(cell, '.') or contains(cell, ',')) and ({fits[0]} or {fits[1]}) limit 1"
    )
    return next((str(mark) for (mark,) in database.sql(query).fetchall()), None)


def _as_number(cell: str, mark: str | None) -> str:
    """SQL for the number in `cell`, or null. The usual spelling is tried first, since it needs no pattern."""
    usual, text = cell, f"replace({cell}, '\N{MINUS SIGN}', '-')"
    if mark:
        text = f"if(regexp_full_match({text}, '{GROUPED[mark]}'), replace({text}, '{OTHER_MARK[mark]}', ''), {text})"
    if mark == ",":
        usual, text = f"if(contains({cell}, '.'), null, replace({cell}, ',', '.'))", f"replace({text}, ',', '.')"
    return f"coalesce(try_cast({usual} as double), if({cell} between 'A' and '{{', null, try_cast({text} as double)))"
