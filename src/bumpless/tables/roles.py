"""Which columns of a log are signals, and which way its time runs."""

import re

import numpy as np

from bumpless.tables.table import Column, Table

LABEL_NAME = re.compile(
    r"(is.?)?(anomaly|anomalous|change.?point|label|fault|faulty|attack|outlier|class)(.?(label|flag|number|id))?",
    re.IGNORECASE,
)
GROUP_NAME = re.compile(r"(device|episode|run)(.?(id|number))?", re.IGNORECASE)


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


def is_newest_first(table: Table) -> bool:
    for column in table.columns:
        if not column.is_time:
            continue
        times = column.dates.seconds if column.dates else column.numbers
        if times[0] > times[-1] and (times[:-1] >= times[1:]).all():
            return True
    return False
