"""Which device each row of a log belongs to."""

import re
from collections.abc import Sequence
from itertools import chain, combinations
from typing import NamedTuple

import numpy as np

from bumpless.arrays import Floats, Indices
from bumpless.tables import Column
from bumpless.tables.roles import GROUP_NAME

LIKELY_NAME = re.compile(
    r"(unit|machine|asset|batch|store|sku|product|site|line|serial).?(id|number|no)?|.*[_ ]id", re.I
)
SAMPLE_ROWS = 200_000
MOST_CANDIDATES = 8


class Devices(NamedTuple):
    columns: Sequence[Column]
    names: Sequence[str]
    index: Indices  # for each row; -1 where it names none

    @classmethod
    def of(cls, columns: Sequence[Column], rows: int) -> "Devices":
        """Several columns, such as a store and a product, name a device together."""
        if not columns:
            return cls([], [""], np.broadcast_to(np.int64(0), rows))
        names, first = columns[0].distinct()
        index = first.astype(np.int64)
        for column in columns[1:]:
            cells, which = column.distinct()
            known, count = (index >= 0) & (which >= 0), len(cells)
            pairs, index[known] = np.unique((index * count + which)[known], return_inverse=True)
            index[~known] = -1
            names = [f"{names[pair // count]}/{cells[pair % count]}" for pair in pairs.tolist()]
        return cls(columns, names, index)


def find_devices(columns: Sequence[Column], times: Floats, tag: Column | None) -> list[Column]:
    """Those named like a device or an episode, and the fewest more that tell rows of the same time apart."""
    found = [column for column in columns if GROUP_NAME.fullmatch(column.name) and column.written.any()]
    rows = _around_some_times(times)
    cells = {each: each.take(rows).distinct()[1] for each in columns if each in found or _may_name_devices(each)}
    known = [times[rows], *(cells[column] for column in found), *([tag.take(rows).distinct()[1]] if tag else [])]

    def clashes(more: Sequence[Column]) -> float:
        keys = np.column_stack([*known, *(cells[column] for column in more)])
        return 1 - len(np.unique(keys, axis=0)) / len(rows)

    # Names come before numbers, and few different values before many.
    others = [column for column in cells if column not in found and cells[column].max() < len(rows) / 3]
    others.sort(key=lambda each: (not LIKELY_NAME.fullmatch(each.name), each.words is None, cells[each].max()))
    others = others[:MOST_CANDIDATES]
    if not len(rows) or clashes([]) < 0.2:
        return found + [each for each in others if LIKELY_NAME.fullmatch(each.name) and _comes_in_blocks(each)]
    choices = chain.from_iterable(combinations(others, count) for count in (1, 2))
    return found + list(next((choice for choice in choices if clashes(choice) < 0.01), ()))


def _around_some_times(times: Floats) -> Indices:
    """All the rows of the earliest times, however the file is ordered."""
    known = np.flatnonzero(~np.isnan(times))
    if len(known) <= SAMPLE_ROWS:
        return known
    return np.flatnonzero(times <= np.partition(times[known], SAMPLE_ROWS)[SAMPLE_ROWS])


def _may_name_devices(column: Column) -> bool:
    head = column.numbers[:SAMPLE_ROWS]
    is_whole = not np.nanmax(head % 1, initial=0)
    return is_whole and (column.words is not None or not np.isnan(head).all())


def _comes_in_blocks(column: Column) -> bool:
    """One device after another, each once."""
    names, index = column.distinct()
    return 1 < len(names) == np.count_nonzero(np.diff(index)) + 1 < len(index) / 3
