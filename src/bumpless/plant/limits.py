"""The part of a plant file that the envelope needs. The client fetches just this."""

import math
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    StringConstraints,
    Tag,
    field_validator,
    model_validator,
)

from bumpless.errors import listed
from bumpless.yamlfile import ContradictionError, Section

MAX_SIGNALS = 2000
MAX_ACTIONS = 500
MAX_VALUES = 100  # of a categorical signal
DEFAULT_TOLERANCE = 0.02  # of an action's range
LARGEST = 3e38  # policies compute in float32
SWITCHES = {"true": 1.0, "on": 1.0, "false": 0.0, "off": 0.0}


def meaning(written: object) -> str | float | None:
    """What all spellings of a value share: `Eco` and `eco `, `2` and `2.0`, `on` and `true`, an accent's two forms."""
    return _folded(unicodedata.normalize("NFC", written) if isinstance(written, str) else written)


def _folded(written: object) -> str | float | None:
    if not isinstance(written, str | int | float):
        return None
    text = str(written).strip().casefold()
    try:
        number = float(text)
    except ValueError:
        return SWITCHES.get(text, text)
    return number if abs(number) < 2**53 else text


class Positions:
    """The values of a categorical signal. People and callers use their names; arrays hold their positions."""

    def __init__(self, values: Sequence[str]) -> None:
        # A plant file may list both forms of an accent, and a policy then knows them as two values.
        self._known = {key(value): float(at) for key in (meaning, _folded) for at, value in enumerate(values)}

    def __call__(self, written: object) -> float:
        """NaN for anything that is none of the values."""
        found = self._known.get(_folded(written))
        return self._known.get(meaning(written), math.nan) if found is None else found


def _not_a_switch(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("expected a number")
    return value


def _as_text(value: Any) -> Any:
    return str(value).lower() if isinstance(value, int | float) else value


SLUG = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$"
Slug = Annotated[str, StringConstraints(pattern=SLUG)]
NO_CONTROL_CHARACTERS = r"^[^\x00-\x1f\x7f]*$"
Name = Annotated[str, StringConstraints(min_length=1, max_length=128, pattern=NO_CONTROL_CHARACTERS)]
Category = Annotated[Name, BeforeValidator(_as_text)]
Number = Annotated[float, BeforeValidator(_not_a_switch), Field(ge=-LARGEST, le=LARGEST)]
Positive = Annotated[Number, Field(gt=0)]


def optional(default: Any = None) -> Any:
    """A key that is left out of dumps while unused, so that a plant file without it dumps as it always did.

    Runs are resumed by comparing dumps, and callers refuse limits with keys that they do not know.
    """
    return Field(default=default, exclude_if=lambda value: value == default)


def _check_order(low: float | None, high: float | None, message: str, *, may_equal: bool = False) -> None:
    if low is not None and high is not None and (low > high or (low == high and not may_equal)):
        raise ValueError(message.format(f"{low:g}", f"{high:g}"))


def check_known(names: Iterable[str], known: Mapping[str, object], kind: str, *place: str | int) -> None:
    for name in names:
        if name not in known:
            raise ContradictionError(f"there is no {kind} `{name}`; there are: {listed(known)}", *place)


class Frozen(Section):
    """A reading is bad once it has not changed for `for_s`, while `action` moved by `moved`."""

    action: str
    moved: Positive
    for_s: Positive


class Signal(Section):
    unit: str = ""
    min: Number | None = None
    max: Number | None = None
    values: Annotated[tuple[Category, ...], Field(min_length=2, max_length=MAX_VALUES)] | None = None
    max_age_s: Positive | None = None
    impute: bool = False
    impute_for_s: Positive | None = None
    role: Literal["measurement", "target", "disturbance"] = optional("measurement")
    frozen: Frozen | None = optional()

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        _check_order(self.min, self.max, "min {} is above max {}", may_equal=True)
        if self.impute_for_s is not None and not self.impute:
            raise ValueError("`impute_for_s` needs `impute: true`")
        if self.frozen and self.role != "measurement":
            raise ContradictionError(f"no action moves a {self.role}, so it may well stand still", "frozen")
        if self.values and (self.min, self.max) != (None, None):
            raise ContradictionError("a signal with `values` has no `min` or `max`", "values")
        if self.values and len(set(map(_folded, self.values))) < len(self.values):
            raise ContradictionError("two of them are spellings of one value", "values")
        return self

    @cached_property
    def position(self) -> Positions:
        """Gives the number that stands for one of `values` in an array."""
        return Positions(self.values or ())

    def shown(self, number: float) -> str | float | None:
        """A number from an array, as a caller would send it. None if it is no reading."""
        return self.shown_column([number])[0]

    def shown_column(self, numbers: Iterable[float]) -> list[str | float | None]:
        if values := self.values:
            return [values[int(each)] if each in range(len(values)) else None for each in numbers]
        return [each if math.isfinite(each) else None for each in numbers]

    @property
    def range(self) -> tuple[float, float]:
        if self.values:
            return 0.0, len(self.values) - 1.0
        return -LARGEST if self.min is None else self.min, LARGEST if self.max is None else self.max


class Action(Section):
    unit: str = ""
    min: Number
    max: Number
    safe: Number
    max_step: Positive | None = None
    resolution: Annotated[Number, Field(ge=1e-12)] | None = None
    tolerance: Annotated[Number, Field(ge=0)] | None = None
    idle: Number | None = optional()
    max_correction: Positive | None = optional()
    deadband: Annotated[Number, Field(ge=0)] | None = optional()

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        _check_order(self.min, self.max, "min {} is not below max {}")
        _check_order(self.resolution, self.max_step, "resolution {} is above max_step {}", may_equal=True)
        _check_order(self.deadband, self.max - self.min, "deadband {} is not below the whole range, {}")
        if self.resolution and self.max_correction and 2 * self.max_correction < self.resolution:
            raise ContradictionError(f"must be at least half of resolution {self.resolution:g}", "max_correction")
        self._check_reachable(self.safe, "safe")
        if self.idle is not None:
            self._check_reachable(self.idle, "idle")
        return self

    def _check_reachable(self, value: float, key: str) -> None:
        self.check_inside(value, key)
        if self.resolution and Fraction(str(value)) % Fraction(str(self.resolution)):
            raise ContradictionError(f"{value:g} is not a multiple of resolution {self.resolution:g}", key)

    def check_inside(self, value: float, *place: str | int) -> None:
        if not self.min <= value <= self.max:
            raise ContradictionError(f"{value:g} is outside the bounds {self.min:g}..{self.max:g}", *place)

    @property
    def follows_within(self) -> float:
        """How far `applied` may be from the last action and still count as following it."""
        return DEFAULT_TOLERANCE * (self.max - self.min) if self.tolerance is None else self.tolerance


class Condition(Section):
    """Holds where a reading is strictly above `above` and strictly below `below`, or `is` one of some values."""

    model_config = ConfigDict(serialize_by_alias=True)

    above: Number | None = None
    below: Number | None = None
    among: Annotated[list[Category], Field(min_length=1)] | None = Field(default=None, alias="is")
    _positions: tuple[float, ...] = ()

    @field_validator("among", mode="before")
    @classmethod
    def _one_alone(cls, value: Any) -> Any:
        return value if value is None or isinstance(value, list) else [value]

    @model_validator(mode="after")
    def _can_hold(self) -> Self:
        if (self.above is None and self.below is None) == (self.among is None):
            raise ValueError("needs `above`, `below` or both; or else `is`, for a signal with `values`")
        _check_order(self.above, self.below, "nothing is above {} and below {}")
        return self

    def bind(self, name: str, signal: Signal, *place: str | int) -> None:
        """Checks that it can hold of this signal, and learns the positions of the values that it names."""
        (above, below), (low, high) = self.range, signal.range
        if bool(self.among) != bool(signal.values):
            needs = "has `values`, so it takes `is`" if signal.values else "has no `values`, so it takes no `is`"
            raise ContradictionError(f"`{name}` {needs}", *place)
        if unknown := [value for value in self.among or () if math.isnan(signal.position(value))]:
            raise ContradictionError(f"`{name}` is never `{unknown[0]}`, only: {listed(signal.values or ())}", *place)
        if above >= high or below <= low:
            raise ContradictionError(f"can never hold: `{name}` ranges over {low:g}..{high:g}", *place)
        self._positions = tuple(sorted({signal.position(value) for value in self.among or ()}))

    @property
    def positions(self) -> tuple[float, ...]:
        return self._positions

    @property
    def range(self) -> tuple[float, float]:
        return -math.inf if self.above is None else self.above, math.inf if self.below is None else self.below


When = dict[str, Condition]


class FromSignal(Section):
    signal: str


Limit = Annotated[
    Annotated[Number, Tag("[number]")] | Annotated[FromSignal, Tag("[signal]")],
    Discriminator(lambda value: "[signal]" if isinstance(value, dict | FromSignal) else "[number]"),
]


class Span(Section):
    min: Limit | None = None
    max: Limit | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.min is None and self.max is None:
            raise ValueError("needs `min`, `max` or both")
        _check_order(*self.fixed, "min {} is above max {}", may_equal=True)
        return self

    @property
    def fixed(self) -> tuple[float, float]:
        """The ends that are numbers; the others are open."""
        return (
            self.min if isinstance(self.min, float) else -math.inf,
            self.max if isinstance(self.max, float) else math.inf,
        )

    @property
    def signals(self) -> list[str]:
        return [end.signal for end in (self.min, self.max) if isinstance(end, FromSignal)]


class Interlock(Section):
    name: Name
    when: When = Field(default_factory=dict)
    then: dict[str, Span] = Field(min_length=1)


class Limits(Section):
    plant: Slug
    period_s: Positive
    valid_for_s: Positive | None = None
    state: dict[Name, Signal] = Field(min_length=1, max_length=MAX_SIGNALS)
    action: dict[Name, Action] = Field(min_length=1, max_length=MAX_ACTIONS)
    interlocks: list[Interlock] = Field(default_factory=list, max_length=1000)
    active_when: When = optional({})

    @cached_property
    def signals(self) -> tuple[str, ...]:
        return tuple(self.state)

    @cached_property
    def actions(self) -> tuple[str, ...]:
        return tuple(self.action)

    @cached_property
    def categories(self) -> dict[str, tuple[str, ...]]:
        """The values of each categorical signal."""
        return {name: signal.values for name, signal in self.state.items() if signal.values}

    @property
    def ranges(self) -> list[tuple[float, ...]]:
        """The signals' lower ends, and their upper ones."""
        return list(zip(*(signal.range for signal in self.state.values()), strict=True))

    @property
    def bounds(self) -> list[tuple[float, ...]]:
        """The actions' lower bounds, and their upper ones."""
        return list(zip(*((action.min, action.max) for action in self.action.values()), strict=True))

    @property
    def safe(self) -> list[float]:
        return [action.safe for action in self.action.values()]

    def with_role(self, role: str) -> tuple[str, ...]:
        return tuple(name for name, signal in self.state.items() if signal.role == role)

    @cached_property
    def validity_s(self) -> float:
        """How long an answer may be acted on."""
        return self.valid_for_s or float(3 * Fraction(str(self.period_s)))

    @model_validator(mode="after")
    def _limits_agree(self) -> Self:
        _check_order(self.period_s, self.valid_for_s, "period_s {} is above valid_for_s {}", may_equal=True)
        check_distinct([interlock.name for interlock in self.interlocks], "interlocks")
        for index, interlock in enumerate(self.interlocks):
            self.check_when(interlock.when, "interlocks", index, "when")
            self.check_then(interlock.then, "interlocks", index, "then")
        self.check_when(self.active_when, "active_when")
        for name, action in self.action.items():
            if action.idle is not None and not self.active_when:
                raise ContradictionError("needs `active_when`, to say when the unit is idle", "action", name, "idle")
        for name, signal in self.state.items():
            if frozen := signal.frozen:
                check_known([frozen.action], self.action, "action", "state", name, "frozen", "action")
                span = self.action[frozen.action].max - self.action[frozen.action].min
                if frozen.moved > span:
                    message = f"`{frozen.action}` can never move by more than {span:g}"
                    raise ContradictionError(message, "state", name, "frozen", "moved")
        return self

    def check_when(self, when: When, *place: str | int) -> None:
        check_known(when, self.state, "signal", *place)
        for name, condition in when.items():
            condition.bind(name, self.state[name], *place, name)

    def check_numbers(self, names: Iterable[str], *place: str | int) -> None:
        """That these are signals to calculate with."""
        for name in names:
            check_known([name], self.state, "signal", *place)
            if self.state[name].values:
                raise ContradictionError(f"`{name}` has `values`, and a number is needed here", *place)

    def check_then(self, then: Mapping[str, Span], *place: str | int) -> None:
        check_known(then, self.action, "action", *place)
        for name, span in then.items():
            self.check_numbers(span.signals, *place, name)
            (low, high), action = span.fixed, self.action[name]
            if low > action.max or high < action.min:
                raise ContradictionError(f"leaves nothing of the bounds {action.min:g}..{action.max:g}", *place, name)


def check_distinct(names: list[str], section: str) -> None:
    for index, name in enumerate(names):
        if name in names[:index]:
            raise ContradictionError(f"the name `{name}` is used twice", section, index, "name")
