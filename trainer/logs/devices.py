"""Which device each row of a log belongs to."""

import re
from collections.abc import Sequence
from itertools import chain, combinations
from typing import NamedTuple

import numpy as np

from bumpless.arrays import Floats, Indices
from bumpless.tables import Column
from bumpless.tables.table import GROUP_NAME

LIKELY_NAME = re.compile(
    r"(unit|machine|asset|batch|store|sku|product|site|line|serial).?(id|number|no)?|.*[_ ]id", re.I
)
SAMPLE_ROWS = 200_000
MOST_CANDIDATES = 8


class Devices(NamedTuple):
    columns: Sequence[Column]
    names: Sequence[str]
    of_row: Indices  # -1 where it names none

    @classmethod
    def of(cls, columns: Sequence[Column], rows: int) -> "Devices":
        """Several columns, such as a store and a product, name a device together."""
        if not columns:
            return cls([], [""], np.broadcast_to(np.int64(0), rows))
        names, index = columns[0].distinct()
        for column in columns[1:]:
            cells, which = column.distinct()
            known, count = (index >= 0) & (which >= 0), len(cells)
            pairs, index[known] = np.unique((index * count + which)[known], return_inverse=True)
            index[~known] = -1
            names = [f"{names[pair // count]}/{cells[pair % count]}" for pair in pairs.tolist()]
        return cls(columns, names, index)


def find_devices(
    columns: Sequence[Column], signals: Sequence[Column], times: Floats, tag: Column | None
) -> list[Column]:
    """Those named like a device or an episode, and the fewest more that tell rows of the same time apart."""
    found = [column for column in columns if GROUP_NAME.fullmatch(column.name) and column.written.any()]
    if not len(rows := _earliest(times)):
        return found
    cells = {each: each.take(rows).distinct()[1] for each in columns if each in found or _may_name_devices(each)}
    known: list[Floats | Indices] = [
        times[rows],
        *(cells[column] for column in found),
        *([tag.take(rows).distinct()[1]] if tag else []),
    ]
    together = _sizes(known)
    # Names come before numbers, and few different values before many.
    others = sorted(
        (column for column in cells if column not in found and cells[column].max() > 0),
        key=lambda each: (not LIKELY_NAME.fullmatch(each.name), each.words is None, cells[each].max()),
    )[:MOST_CANDIDATES]

    if len(together) > 0.8 * len(rows):
        measured = [each.numbers[rows] for each in (*signals, *columns) if not _may_name_devices(each)]
        named = [each for each in others if LIKELY_NAME.fullmatch(each.name) and _comes_in_blocks(each)]
        in_turns = [each for each in others if not found and _takes_turns(each, cells[each], measured)]
        return found + (named or in_turns[:1])
    for choice in chain.from_iterable(combinations(others, count) for count in (1, 2)):
        keys = [cells[column] for column in choice]
        # A reading in whole numbers may tell the rows apart too, but it has far more values than they are.
        if len(_sizes(keys)) <= 3 * together.max() and len(_sizes([*known, *keys])) > 0.99 * len(rows):
            return [*found, *choice]
    return found


def _sizes(keys: Sequence[Floats | Indices]) -> Indices:
    """How many rows have each different combination."""
    return np.unique(np.column_stack(keys), axis=0, return_counts=True)[1]


def _earliest(times: Floats) -> Indices:
    """All the rows of the earliest times, however the file is ordered."""
    known = np.flatnonzero(~np.isnan(times))
    if len(known) <= SAMPLE_ROWS:
        return known
    return np.flatnonzero(times <= np.partition(times[known], SAMPLE_ROWS)[SAMPLE_ROWS])


def _may_name_devices(column: Column) -> bool:
    head = column.numbers[:SAMPLE_ROWS]
    return not np.nanmax(head % 1, initial=0) and (column.words is not None or not np.isnan(head).all())


def _comes_in_blocks(column: Column) -> bool:
    """One device after another, each once."""
    names, index = column.distinct()
    return bool(len(names) == np.count_nonzero(np.diff(index)) + 1 < len(index) / 3)


def _takes_turns(column: Column, index: Indices, measured: Sequence[Floats]) -> bool:
    """Devices with clocks of their own: it changes from row to row, and the readings are smoother within each."""
    is_named = bool(LIKELY_NAME.fullmatch(column.name))
    if not (is_named or column.words) or np.mean(np.diff(index) != 0) < 0.3 or index.max() > len(index) / 5:
        return False
    order = np.argsort(index, kind="stable")
    smoother = [np.nansum(np.abs(np.diff(each[order]))) < np.nansum(np.abs(np.diff(each))) / 2 for each in measured]
    return is_named or 2 * sum(smoother) >= len(smoother) > 0
