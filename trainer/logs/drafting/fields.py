"""A field is one signal of the logs, with its column in each file."""

import re
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from bumpless.arrays import Floats
from bumpless.plant import Signal
from bumpless.plant.categories import MAX_VALUES, SWITCHES, meaning
from bumpless.tables import Column
from bumpless.trainer.logs.sheet import Sheet

NO_VALUE = re.compile(r"bad.*|n/?a|nan|null|none|[-+]?inf|error|unknown|#.*|[-?]+", re.IGNORECASE)
SAMPLE_ROWS = 100_000
GLITCH = 5  # times the width of the bulk, beyond it: a logger's -9999


@dataclass(eq=False)
class Field:
    name: str
    columns: dict[Sheet, Column] = field(default_factory=dict)
    doubts: dict[Sheet, str] = field(default_factory=dict)  # where the column was found by a guess

    @property
    def unit(self) -> str:
        return next((column.unit for column in self.columns.values() if column.unit), "")

    def is_called(self, name: str) -> bool:
        names = [self.name, *(each for column in self.columns.values() for each in (column.name, column.label))]
        return name.strip().casefold() in map(str.casefold, names)

    @cached_property
    def is_text(self) -> bool:
        columns = self.columns.values()
        return sum(map(_count_words, columns)) > sum(np.count_nonzero(~np.isnan(each.numbers)) for each in columns) / 9

    @cached_property
    def values(self) -> list[str] | None:
        """Its few different cells, if it is categorical."""
        if not self.is_text:
            return None
        cells = {meaning(cell): cell for column in self.columns.values() for cell in column.distinct()[0]}
        values = sorted(cell for cell in cells.values() if not NO_VALUE.fullmatch(cell))
        is_fit = len(values) <= MAX_VALUES and all(len(value) <= 128 and value.isprintable() for value in values)
        return values if is_fit else None

    @cached_property
    def range(self) -> tuple[float, float]:
        """From the least number to the greatest, without glitches."""
        low, high = np.quantile(np.concatenate([sample_of(each) for each in self.columns.values()]), [0.02, 0.98])
        reach = GLITCH * (high - low) or np.inf
        numbers = [each.numbers for each in self.columns.values()]
        return (
            float(min(each.min(where=each >= low - reach, initial=np.inf) for each in numbers)),
            float(max(each.max(where=each <= high + reach, initial=-np.inf) for each in numbers)),
        )

    def why_useless(self) -> str | None:
        if self.values is not None:
            return None if len(self.values) > 1 else "constant"
        if not any(len(sample_of(column)) for column in self.columns.values()):
            return "free text" if any(column.text_example for column in self.columns.values()) else "empty"
        return "constant" if self.range[0] == self.range[1] else None

    @property
    def as_logged(self) -> Signal:
        return Signal(values=tuple(self.values)) if self.values else Signal(min=self.range[0], max=self.range[1])


def sample_of(column: Column) -> Floats:
    numbers = column.numbers[~np.isnan(column.numbers)]
    return numbers[:: len(numbers) // SAMPLE_ROWS + 1]


def _count_words(column: Column) -> int:
    """Cells of text that stand for a value, and not for the lack of one."""
    if column.words is None or column.unreadable:
        return 0
    counts = [not NO_VALUE.fullmatch(word) and word.casefold() not in SWITCHES for word in column.words.distinct]
    return int(np.count_nonzero(np.array([*counts, False])[column.words.index]))
