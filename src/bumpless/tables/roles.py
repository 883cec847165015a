"""Which columns of a log are time and which are signals, and which way its time runs."""

import re

import numpy as np

from bumpless.arrays import Floats
from bumpless.errors import BumplessError
from bumpless.tables.table import Column, Table

TIME_NAME = re.compile(
    r"(date|time|date.?time|time.?stamp|ts|elapsed|seconds|unix.?time)([ _](s|sec|ms|min|h|utc|local))? ?([(\[].*)?",
    re.IGNORECASE,
)
COUNTER_NAMES = ("", "t", "step", "sample", "index", "row", "id")
LABEL_NAME = re.compile(
    r"(is.?)?(anomaly|anomalous|change.?point|label|fault|faulty|attack|outlier|class)(.?(label|flag|number|id))?",
    re.IGNORECASE,
)
GROUP_NAME = re.compile(r"(device|episode|run)(.?(id|number))?", re.IGNORECASE)


def looks_like_time(column: Column, name: str, *, is_first: bool) -> bool:
    may_count = is_first or name.casefold() in COUNTER_NAMES
    return bool(column.dates or TIME_NAME.fullmatch(name)) or (may_count and _ticks(column.numbers))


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
    for column in table.columns:
        if not column.is_time:
            continue
        times = column.dates.seconds if column.dates else column.numbers
        if times[0] > times[-1] and (times[:-1] >= times[1:]).all():
            return slice(None, None, -1)
    return slice(None)


def _takes_turns(column: Column) -> bool:
    """As against holding one value, or one after another for long stretches."""
    return int(np.count_nonzero(np.diff(column.distinct()[1]))) > max(len(column.numbers) / 4, 2)


def _ticks(numbers: Floats) -> bool:
    """Whether the column rises in even steps, as a clock or a row number does."""
    steps = np.diff(numbers)
    if len(steps) < 10 or not (steps > 0).all():
        return False
    return bool(np.mean(np.abs(steps / np.median(steps) - 1) < 0.25) > 0.9)
