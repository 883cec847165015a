"""A table in memory, with its columns found by name."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bumpless.arrays import Floats
from bumpless.errors import BumplessError, listed


@dataclass(frozen=True, eq=False)
class Column:
    name: str
    numbers: Floats  # NaN wherever the cell is not a finite number
    is_time: bool = False
    text: Sequence[str] = ()  # the cells as written, kept for a time column
    text_example: str | None = None  # the first cell that is neither empty nor a number
    unreadable: str | None = None  # why the numbers cannot be trusted


@dataclass(frozen=True, eq=False)
class Table:
    path: Path
    columns: tuple[Column, ...]
    has_header: bool

    def __len__(self) -> int:
        return len(self.columns[0].numbers)

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    def column(self, name: str) -> Column:
        """The column of that name, whatever its case and the space around it. An exact match comes first."""
        alike = [column for column in self.columns if column.name.casefold() == name.strip().casefold()]
        found = [column for column in alike if column.name == name.strip()] or alike
        if not found:
            hint = "" if self.has_header else " The file has no header row: add one."
            raise BumplessError(f"{self.path} has no column {name!r}. Its columns: {listed(self.names, 60)}.{hint}")
        if len(found) > 1:
            raise BumplessError(f"{self.path} has {len(found)} columns named {name!r}. Rename all but one.")
        return found[0]

    def numbers(self, names: Sequence[str]) -> Floats:
        """The named columns as (rows, names), with NaN for a cell that is empty or text."""
        columns = [self.column(name) for name in names]
        for column in columns:
            if column.unreadable:
                raise BumplessError(f"{self.path}, column {column.name!r}: {column.unreadable}")
        return np.column_stack([column.numbers for column in columns])

    def transposed(self) -> "Table":
        """For a file with no header that holds one signal on each line."""
        lines = self.numbers(self.names)
        return Table(self.path, tuple(Column(unnamed(i), line) for i, line in enumerate(lines)), has_header=False)


def unnamed(position: int) -> str:
    return f"column{position + 1}"
