"""What became of every row of the logs."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import SupportsInt

from bumpless.errors import listed


@dataclass
class Account:
    rows: int = 0
    dropped: Counter[str] = field(default_factory=Counter)  # rows, by the reason
    gaps: int = 0
    bad_cells: Counter[str] = field(default_factory=Counter)  # text, or out of range; by signal
    _files_by_note: dict[str, list[str]] = field(default_factory=dict)

    @property
    def used(self) -> int:
        return self.rows - self.dropped.total()

    @property
    def notes(self) -> list[str]:
        return [f"{listed(files, most=3)}: {note}" for note, files in self._files_by_note.items()]

    def drop(self, count: SupportsInt, reason: str) -> None:
        if int(count):
            self.dropped[reason] += int(count)

    def note(self, note: str, file: str) -> None:
        self._files_by_note.setdefault(note, []).append(Path(file).name)

    def lines(self) -> list[str]:
        lines = [f"{self.rows:,} rows read, {self.used:,} used."]
        lines += [f"  {count:,} dropped: {reason}" for reason, count in self.dropped.most_common()]
        if self.gaps:
            lines.append(f"Gaps in time: {self.gaps:,}. Each ends an episode.")
        if self.bad_cells:
            cells = listed(f"{count:,} of {name}" for name, count in self.bad_cells.most_common())
            lines.append(f"Cells that are text or outside the plant's range, and so were not used: {cells}.")
        return lines + self.notes

    def report(self) -> dict[str, object]:
        counts = {"rows": self.rows, "used": self.used, "dropped": dict(self.dropped), "gaps": self.gaps}
        return {**counts, "bad_cells": dict(self.bad_cells), "notes": self.notes}
