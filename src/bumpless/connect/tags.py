"""From what a device holds to the plant's units, and back."""

import math
import sys
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from bumpless.connect.config import TagConfig
from bumpless.errors import listed
from bumpless.plant import Action
from bumpless.plant.limits import meaning

WHOLE = {
    "bool": (0, 1),
    **{f"int{bits}": (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": (0, 2**bits - 1) for bits in (8, 16, 32, 64)},
}
RANGES: dict[str | None, tuple[float, float]] = {
    **dict(WHOLE.items()),
    "float32": (-3.4e38, 3.4e38),
    "float64": (-sys.float_info.max, sys.float_info.max),
}
ROUNDING = 1e-6  # of one count
LAST_BEAT = 32767  # so that any PLC's INT holds it


class Sample(NamedTuple):
    value: Any = None
    problem: str | None = None  # why it is not to be used
    time: float | None = None  # its timestamp, in epoch seconds
    age_s: float | None = None  # of a value that was sent to us, and so is not confirmed by reading it


class Address(NamedTuple):
    place: Any  # in the driver's own terms
    cells: frozenset[Hashable]  # what it takes up: tags overlap if they share one
    type: str | None


@dataclass(eq=False)
class Tag:
    key: tuple[str, ...]  # in its device's section, such as ("read", "supply")
    config: TagConfig
    place: Any
    cells: frozenset[Hashable]
    type: str | None  # None until a driver has learnt it from the device

    def __str__(self) -> str:
        return f"{'.'.join(self.key)} ({self.config.address})"

    @property
    def is_written(self) -> bool:
        return self.key[0] in ("write", "heartbeat")

    @cached_property
    def _codes(self) -> dict[Any, str]:
        return {meaning(code): name for code, name in (self.config.values or {}).items()}

    def decode(self, raw: Any) -> float | str:
        """A finite number, or text. Anything else is a ValueError."""
        config = self.config
        if config.values:
            if meaning(raw) not in self._codes:
                raise ValueError(f"{raw!r:.40} is none of its `values`: {listed(config.values)}")
            raw = self._codes[meaning(raw)]
        value = float(raw) if isinstance(raw, int | float) and abs(raw) < 1e300 else meaning(raw)
        if value is None:
            raise ValueError(f"{raw!r:.40} is no number or text")
        if isinstance(value, str):
            return value
        if self.type == "float32":
            value = float(f"{value:.7g}")
        if config.scale != 1 or config.offset:
            value = float(f"{value * config.scale + config.offset:.12g}")  # 3 tenths are not above a max of 0.3
        return value

    def encode(self, value: float, action: Action) -> float:
        """The nearest that the device can hold inside the action's bounds. `check_fits` comes first."""
        if self.type not in WHOLE:
            return self._raw(min(max(value, action.min), action.max))
        low, high = self._counts(action)
        return min(max(math.floor(self._raw(value) + 0.5), low), high)

    def check_fits(self, action: Action) -> None:
        """A ValueError unless the tag can hold all of the action's range, and finely enough."""
        lowest, highest = RANGES[self.type or "float64"]
        slack = 0.5 if self.type in WHOLE else 0
        for bound in (action.min, action.max):
            if not lowest - slack < self._raw(bound) < highest + slack:
                raise ValueError(
                    f"the action's bound {bound:g} would be written as {self._raw(bound):g}, "
                    f"and {self.type} holds {lowest:g} to {highest:g}; change `type`, `scale` or `offset`"
                )
        if self.type not in WHOLE:
            return
        count, step = abs(self.config.scale), action.resolution
        if step and _is_whole(step / count) and _is_whole(self.config.offset / count):
            return
        if count > min(0.02 * (action.max - action.min), action.max_step or math.inf):
            raise ValueError(
                f"{self.type} moves in steps of {count:g}, too coarse for the action; "
                "give the tag a finer `scale`, or the action that `resolution`"
            )

    def next_beat(self, last: float) -> int:
        """A counter skips 0, which says that the connector has ended. A single bit toggles."""
        if self.type == "bool":
            return int(not last)
        return int(last) % int(min(LAST_BEAT, RANGES[self.type or "int16"][1])) + 1

    def _raw(self, value: float) -> float:
        return (value - self.config.offset) / self.config.scale

    def _counts(self, action: Action) -> tuple[int, int]:
        low, high = sorted(map(self._raw, (action.min, action.max)))
        return math.ceil(low - ROUNDING), math.floor(high + ROUNDING)


def _is_whole(number: float) -> bool:
    return abs(number - round(number)) < ROUNDING


class TagError(Exception):
    """The device answered, and refused these tags."""

    def __init__(self, problems: Mapping[Tag, str]) -> None:
        super().__init__(problems)
        self.problems = problems
