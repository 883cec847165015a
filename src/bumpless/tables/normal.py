"""A table of normal operation, for a monitor to be fitted on. One false value would widen what counts as normal."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

import numpy as np

from bumpless.errors import listed
from bumpless.plant import Signal
from bumpless.tables.quality import read_marks, with_bad_marked
from bumpless.tables.table import Table
from bumpless.tables.wild import usable_range

Tell = Callable[[str], None]


def without_marked(table: Table, no_marks: Collection[str], tell: Tell) -> Table:
    """Less its marks of quality, and the values that they call bad. No column in `no_marks` is taken for marks."""
    taken = table.named(no_marks)
    others = [each for each in table.columns if not each.is_time]
    found, unclear = read_marks(table, [each for each in others if each not in taken], has_one_value=False)
    for column in unclear:
        tell(f"{table.path}: the marks in {column.name!r} are unclear, so unused: {listed(column.distinct()[0])}.")
    judges = table.named(found)
    values = [each for each in others if each not in judges]
    quality = {name: [*good, ""] for name, good in found.items()}
    marked = dict(zip(values, with_bad_marked(table, values, quality, notes=[]), strict=True))
    if judges:
        changed = listed(each.name for each in values if marked[each] is not each)
        tell(f"{table.path}: marks of quality in {listed(found)}. Signals with bad values set aside: {changed}.")
    return replace(table, columns=tuple(marked.get(each, each) for each in table.columns if each not in judges))


def without_wild(table: Table, signals: Mapping[str, Signal], tell: Tell) -> Table:
    tamed = {}
    for name, signal in signals.items():
        table.check_unit(column := table.column(name), name, signal.unit)
        (low, high), values = usable_range(column, signal), table.values(column, signal)
        if (wild := (values < low) | (values > high)).any():
            tell(f"Set aside, as outside {low:g}..{high:g}: {wild.sum():,} of `{name}`, such as {values[wild][0]:g}.")
            tamed[column] = replace(column, numbers=np.where(wild, np.nan, values))
    return replace(table, columns=tuple(tamed.get(each, each) for each in table.columns))
