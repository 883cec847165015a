"""The `logs` key of a training config."""

import glob
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from zoneinfo import available_timezones

from pydantic import AfterValidator, BeforeValidator, Field, model_serializer, model_validator

from bumpless.errors import BumplessError, listed
from bumpless.plant import Limits, Plant
from bumpless.plant.limits import Category, Number, Positive, optional
from bumpless.plant.reward import Reward as RewardTerms
from bumpless.plant.reward import Weight as Weight
from bumpless.yamlfile import Section

FUNCTION_NAME = r"^[\w.]+:\w+$"
BASELINE = "baseline."  # before an action's name: what the caller's own controller wanted


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str | int) else value


def _known_zone(name: str) -> str:
    if name not in available_timezones():
        raise ValueError(f"`{name}` is no time zone; they are named like America/Chicago or Europe/Berlin")
    return name


Names = Annotated[list[str], BeforeValidator(_listed)]
Mark = Annotated[Category | Literal[""], Field(union_mode="left_to_right")]


class LoggedReward(RewardTerms):
    """A column, the user's function, or the sum of some costs."""

    column: str | None = None
    function: Annotated[str, Field(pattern=FUNCTION_NAME)] | None = None

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if sum(map(bool, (self.column, self.function, self.has_terms))) != 1:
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


class Layout(Section):
    """How to read a file: all that `init` guesses about it. Said of every file, or of one."""

    time: Names = Field(default_factory=list)
    time_unit_s: Positive | None = None
    time_format: Literal["counter", "spreadsheet", "yyyymmdd"] | None = optional()  # of a column of numbers
    day_first: bool | None = None
    timezone: Annotated[str, AfterValidator(_known_zone)] | None = optional()
    device: Names = Field(default_factory=list)
    tag: str | None = None
    value: str | None = None
    quality: dict[str, Annotated[list[Mark], BeforeValidator(_listed)]] = optional({})  # its marks for good
    on_change: bool | list[str] | None = None
    max_gap_s: Positive | None = None

    @model_validator(mode="after")
    def _tag_and_value(self) -> Self:
        if (self.tag is None) != (self.value is None):
            raise ValueError("`tag` and `value` go together")
        return self

    @property
    def stated(self) -> dict[str, Any]:
        return {key: value for key in Layout.model_fields if (value := getattr(self, key)) not in (None, [], {})}


class LogSource(Layout):
    """A file, a pattern with `*`, or the URL of a service."""

    path: str = Field(min_length=1)
    columns: dict[str, str] = Field(default_factory=dict)  # for these files alone
    transposed: bool = False
    sheet: str | None = optional()
    point: str | None = optional()  # the name of its one signal, in place of the header's

    @model_validator(mode="before")
    @classmethod
    def _path_alone(cls, value: Any) -> Any:
        return {"path": value} if isinstance(value, str) else value

    @model_serializer(mode="wrap")
    def _without_unused_keys(self, dump: Any) -> Any:
        """Runs are resumed by comparing dumps, and those of the first release had none of them."""
        return {key: each for key, each in dump(self).items() if key in self.stated or key not in Layout.model_fields}

    @property
    def is_service(self) -> bool:
        return self.path.startswith(("http://", "https://"))


class LogsSection(Layout):
    files: list[LogSource] = Field(min_length=1)
    guess: bool = optional(True)  # whether what the layout leaves unsaid is guessed, or is not there
    join: bool = optional(False)  # the files hold different signals of the same time
    columns: dict[str, Names] = Field(default_factory=dict)  # other names of a signal or an action
    terminal: Names = Field(default_factory=list)
    local: Names = optional([])  # set while a person has the actuator
    max_dropped: Annotated[Number, Field(ge=0, le=1)] = optional(0.25)
    targets: dict[str, Target] = Field(default_factory=dict)
    reward: LoggedReward | None = None
    folder: Path = Field(default=Path(), exclude=True)  # what the paths are relative to

    @model_validator(mode="before")
    @classmethod
    def _files_alone(cls, value: Any) -> Any:
        if isinstance(value, str | list):
            value = {"files": value}
        if isinstance(value, dict) and isinstance(value.get("files"), str):
            return {**value, "files": [value["files"]]}
        return value

    @property
    def reward_column(self) -> str:
        return self.reward.column if self.reward and self.reward.column else "reward"

    def reward_for(self, plant: Limits) -> LoggedReward | None:
        """Its own, else that of the plant file."""
        if self.reward is None and isinstance(plant, Plant) and plant.reward:
            return LoggedReward(**dict(plant.reward))
        return self.reward

    def check_names(self, plant: Limits) -> None:
        known = [*plant.signals, *plant.actions, self.reward_column, *(BASELINE + name for name in plant.actions)]
        layouts: list[LogsSection | LogSource] = [self, *self.files]
        for each in layouts:
            held = each.on_change if isinstance(each.on_change, list) else []
            for key, names in (("columns", list(each.columns)), ("on_change", held)):
                if name := next((name for name in names if name not in known), None):
                    raise BumplessError(f"logs: `{key}` names `{name}`, which is none of the plant's: {listed(known)}")

    def relative_to(self, folder: Path) -> "LogsSection":
        return self.model_copy(update={"folder": folder / self.folder})

    def completed(self, entry: LogSource) -> LogSource:
        """With what is said of every file, where it says nothing else."""
        return entry.model_copy(update=self.stated | entry.stated)

    def sources(self) -> list[LogSource]:
        """One for each file or service, with its whole layout. Of two entries for one file, the later counts."""
        found: dict[object, LogSource] = {}
        for entry in self.files:
            source = self.completed(entry)
            if source.is_service:
                found[source.path] = source
            else:
                for path in self._paths(source):
                    found[path.resolve(), source.sheet] = source.model_copy(update={"path": str(path)})
        return list(found.values())

    def _paths(self, source: LogSource) -> list[Path]:
        """A file's own name comes before any pattern that it may look like."""
        pattern = Path(source.path).expanduser()
        if (path := self.folder / pattern).exists():
            return [path]
        if not (matches := glob.glob(str(pattern), root_dir=self.folder, recursive=True)):  # noqa: PTH207
            raise BumplessError(f"logs: no file matches {path}")
        return [self.folder / each for each in sorted(matches)]
