"""The `logs` key of a training config."""

import glob
import math
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from bumpless.errors import BumplessError, listed
from bumpless.plant.limits import Limits, Number, Positive
from bumpless.yamlfile import Section

FUNCTION_NAME = r"^[\w.]+:\w+$"

Weight = Annotated[Number, Field(ge=0)]
Names = Annotated[list[str], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]


def check_among(names: Iterable[str], known: Collection[str], kind: str, key: str) -> None:
    for name in names:
        if name not in known:
            raise BumplessError(f"logs.{key}: there is no {kind} `{name}`; there are: {listed(known)}")


class Tracking(Section):
    target: Number | str
    weight: Weight = 1
    squared: bool = False


class Penalty(Section):
    """Costs `weight` for each unit that a reading is above `above` or below `below`."""

    above: Number | None = None
    below: Number | None = None
    weight: Weight = 1

    @model_validator(mode="after")
    def _leaves_room(self) -> Self:
        if self.above is None and self.below is None:
            raise ValueError("needs `above`, `below` or both")
        if self.above is not None and self.below is not None and self.below > self.above:
            raise ValueError(f"every value is above {self.above:g} or below {self.below:g}")
        return self

    @property
    def allowed(self) -> tuple[float, float]:
        return -math.inf if self.below is None else self.below, math.inf if self.above is None else self.above


class Reward(Section):
    """A column, the user's function, or the sum of some costs."""

    column: str | None = None
    function: Annotated[str, Field(pattern=FUNCTION_NAME)] | None = None
    tracking: dict[str, Tracking] = Field(default_factory=dict)
    effort: dict[str, Weight] = Field(default_factory=dict)
    moves: dict[str, Weight] = Field(default_factory=dict)
    limits: dict[str, Penalty] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        terms = self.tracking or self.effort or self.moves or self.limits
        if sum(map(bool, (self.column, self.function, terms))) != 1:
            raise ValueError("needs a `column`, or a `function`, or some of `tracking`, `effort`, `moves` and `limits`")
        return self


class Target(Section):
    """A signal that says where `measure` should be. Training draws it between `min` and `max`."""

    measure: str
    min: Number
    max: Number

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.min > self.max:
            raise ValueError(f"min {self.min:g} is above max {self.max:g}")
        return self


class Source(Section):
    """A file, a pattern with `*`, or the URL of a service."""

    path: str = Field(min_length=1)
    columns: dict[str, str] = Field(default_factory=dict)  # for these files alone
    transposed: bool = False

    @model_validator(mode="before")
    @classmethod
    def _path_alone(cls, value: Any) -> Any:
        return {"path": value} if isinstance(value, str) else value

    @property
    def is_service(self) -> bool:
        return self.path.startswith(("http://", "https://"))


class LogsSection(Section):
    files: list[Source] = Field(min_length=1)
    time: Names = Field(default_factory=list)
    device: Names = Field(default_factory=list)
    terminal: Names = Field(default_factory=list)
    columns: dict[str, Names] = Field(default_factory=dict)  # other names of a signal or an action
    tag: str | None = None
    value: str | None = None
    time_unit_s: Positive | None = None
    day_first: bool | None = None
    on_change: bool | None = None
    max_gap_s: Positive | None = None
    targets: dict[str, Target] = Field(default_factory=dict)
    reward: Reward | None = None
    folder: Path = Field(default=Path(), exclude=True)  # what the paths are relative to

    @model_validator(mode="before")
    @classmethod
    def _files_alone(cls, value: Any) -> Any:
        if isinstance(value, str | list):
            value = {"files": value}
        if isinstance(value, dict) and isinstance(value.get("files"), str):
            return {**value, "files": [value["files"]]}
        return value

    @model_validator(mode="after")
    def _tag_and_value(self) -> Self:
        if (self.tag is None) != (self.value is None):
            raise ValueError("`tag` and `value` go together")
        return self

    @property
    def reward_column(self) -> str:
        return self.reward.column if self.reward and self.reward.column else "reward"

    def check_names(self, plant: Limits) -> None:
        known = [*plant.signals, *plant.actions, self.reward_column]
        named = [*self.columns, *(name for source in self.files for name in source.columns)]
        if name := next((name for name in named if name not in known), None):
            raise BumplessError(f"logs: `columns` names `{name}`, which is none of the plant's: {listed(known)}")

    def relative_to(self, folder: Path) -> "LogsSection":
        return self.model_copy(update={"folder": folder / self.folder})

    def sources(self) -> list[Source]:
        """One for each file or service. Where two entries name the same file, the later says how to read it."""
        found: dict[object, Source] = {}
        for source in self.files:
            if source.is_service:
                found[source.path] = source
            else:
                found |= {path.resolve(): source.model_copy(update={"path": str(path)}) for path in self._paths(source)}
        return list(found.values())

    def _paths(self, source: Source) -> list[Path]:
        """A file's own name comes before any pattern that it may look like."""
        pattern = Path(source.path).expanduser()
        if (path := self.folder / pattern).exists():
            return [path]
        if not (matches := glob.glob(str(pattern), root_dir=self.folder, recursive=True)):  # noqa: PTH207
            raise BumplessError(f"logs: no file matches {path}")
        return [self.folder / each for each in sorted(matches)]
