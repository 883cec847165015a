"""The values of a categorical signal. People and callers use their names; arrays hold their positions."""

import math
import unicodedata
from collections.abc import Sequence

MAX_VALUES = 100
SWITCHES = {"true": 1.0, "on": 1.0, "false": 0.0, "off": 0.0}


def meaning(written: object) -> str | float | None:
    """What all spellings of a value share: `Eco` and `eco `, `2` and `2.0`, `on` and `true`."""
    if not isinstance(written, str | int | float):
        return None
    text = unicodedata.normalize("NFC", str(written)).strip().casefold()
    try:
        number = float(text)
    except ValueError:
        return SWITCHES.get(text, text)
    return number if abs(number) < 2**53 else text


class Positions:
    def __init__(self, values: Sequence[str]) -> None:
        self._by_meaning = {meaning(value): float(position) for position, value in enumerate(values)}

    def __len__(self) -> int:
        return len(self._by_meaning)

    def __call__(self, written: object) -> float:
        """NaN for anything that is none of the values."""
        return self._by_meaning.get(meaning(written), math.nan)
