"""What the user says about the logs. Each hint replaces a guess."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from bumpless.errors import BumplessError
from bumpless.tables.read import NUMBER


class Tracked(NamedTuple):
    column: str
    range: tuple[float, float] | None

    @classmethod
    def parse(cls, text: str) -> "Tracked":
        """`COLUMN` or `COLUMN:LOW:HIGH`."""
        if not (match := re.fullmatch(f"(.+):({NUMBER}):({NUMBER})", text)):
            return cls(text, None)
        try:
            low, high = float(match[2]), float(match[3])
        except ValueError:
            raise BumplessError(f"--track {text}: write numbers like -1234.5") from None
        if not low <= high:
            raise BumplessError(f"--track {text}: the low end is above the high end")
        return cls(match[1], (low, high))


@dataclass(frozen=True)
class Hints:
    plant: str
    period_s: float | None = None
    action: Sequence[str] = ()
    track: Sequence[Tracked] = ()
    ignore: Sequence[str] = ()
    time: Sequence[str] = ()
    device: Sequence[str] = ()
    reward: str | None = None
    terminal: str | None = None
    day_first: bool | None = None
