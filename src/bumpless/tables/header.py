"""Finds the header among the first rows of a table.

DuckDB takes a padded title, or a row of group names, for the header, and a row of units for data.
Here the header is the row with the most different names that stands above the values.
"""

import re
from collections.abc import Sequence
from itertools import takewhile

from bumpless.tables.cells import DATE, Heading
from bumpless.tables.dates import DATE_OR_TIME
from bumpless.tables.table import TIME_NAME, VALUE_NAME

NUMBER = r"[-+]?[.,]?\d[\d.,]*(?:[eE][-+]?\d+)?"
VALUE = re.compile(f"{NUMBER}|{DATE_OR_TIME}")

Row = Sequence[str]


def find_header(rows: Sequence[Row]) -> tuple[list[Heading], int]:
    """The column names, if there are any, and the place of the first row of data."""
    top = [cell for cell in rows[0] if cell] if rows else []
    numbered_by_pandas = len(top) > 2 and top == [str(i) for i in range(len(top))]
    numbered_tags = len(top) > 2 and TIME_NAME.fullmatch(top[0]) and _count_values(top) == len(top) - 1
    if numbered_by_pandas or numbered_tags:
        return list(map(Heading, rows[0])), 1

    lower = list(zip(*rows[len(rows) // 2 :], strict=True))
    of_values = [at for at, cells in enumerate(lower) if 0 < 2 * _count_values(cells) >= sum(map(bool, cells))]
    width = sum(map(any, lower))

    def is_data(row: Row) -> bool:
        return 2 * _count_values([row[at] for at in of_values]) > len(of_values) and 2 * sum(map(bool, row)) > width

    start = next((at for at, row in enumerate(rows) if is_data(row)), len(rows))
    names = [{cell for cell in row if cell and not VALUE.fullmatch(cell)} for row in rows[:start]]
    scores = [min(len(each), width) + 1.5 * (len(each) > 1 and any(map(TIME_NAME.fullmatch, each))) for each in names]
    if not names or _count_values(rows[place := scores.index(max(scores))]) >= len(names[place]):
        return [], 0
    for below in range(max(place, 1), min(place + 2, start)):
        if sum(bool(VALUE_NAME.fullmatch(cell)) for cell in rows[below]) > 1 and len(names[below - 1]) > 1:
            return _under_groups(rows[below - 1], rows[below]), below + 1

    more = list(takewhile(lambda row: not _count_values(row), rows[place + 1 : start])) if start < len(rows) else []
    units = next((row for row in more if len(more) == 1 or re.match("(?i)unit", row[0])), [""] * len(lower))
    header = [Heading(a.removeprefix("# "), b.strip("[]()")) for a, b in zip(rows[place], units, strict=True)]
    over_times = [at for at in of_values if header[at].name and not header[at + 1].name and any(lower[at + 1])]
    if len(over_times) > 1 and all(any(map(DATE.fullmatch, lower[at])) for at in over_times):
        for at in over_times:  # as PI DataLink has it: a name over each pair of columns
            header[at : at + 2] = Heading(f"{header[at].name} time"), header[at]
    return header, place + 1 + len(more)


def _under_groups(groups: Row, names: Row) -> list[Heading]:
    """Where `Time, Value` stands under each signal's name."""
    header, group = [], ""
    for above, name in zip(groups, names, strict=True):
        group = above or group
        header.append(Heading(group if VALUE_NAME.fullmatch(name) else name and f"{group} {name}".strip()))
    return header


def _count_values(row: Row) -> int:
    return sum(VALUE.fullmatch(cell) is not None for cell in row)
