"""manifest.json: what a bundle is, where it came from, and how to tell that it still behaves."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from bumpless.plant.limits import MAX_ACTIONS, MAX_SIGNALS, Name, Positive, Slug

FORMAT = 2  # adds `correction` and `beat_fallback`
MAX_EXAMPLES = 256


class Example(BaseModel):
    """A state and its action, for a device with no missing readings and empty memory. `previous` is its base too."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    state: list[float]
    previous: list[float]
    action: list[float]


class Manifest(BaseModel):
    model_config = ConfigDict(frozen=True)

    format: int
    version: Slug
    plant: Slug
    signals: list[Name] = Field(min_length=1, max_length=MAX_SIGNALS)
    actions: list[Name] = Field(min_length=1, max_length=MAX_ACTIONS)
    categories: dict[Name, list[str]] = Field(default_factory=dict)  # the graph reads a value as its position here
    correction: dict[Name, Positive] | None = None  # the most that it adds to the fallback's output, by action
    beat_fallback: bool | None = None  # None if the two were never compared
    files: dict[str, str]  # SHA-256 by file name
    scaling: dict[str, Any] = Field(default_factory=dict)  # for the record: the graph applies it
    training: dict[str, Any] = Field(default_factory=dict)
    scores: dict[str, Any] = Field(default_factory=dict)
    examples: list[Example] = Field(min_length=1, max_length=MAX_EXAMPLES)

    @property
    def knows_direction(self) -> bool:
        """Whether it was taught to answer each reading the way that the plant's PID does, and so is held to that."""
        return self.format >= 2 and "run" in self.training

    @property
    def max_correction(self) -> list[float] | None:
        """In the order of `actions`."""
        return [self.correction[name] for name in self.actions] if self.correction else None

    @model_validator(mode="before")
    @classmethod
    def _known_format(cls, data: Any) -> Any:
        if isinstance(data, dict) and data.get("format", FORMAT) not in range(1, FORMAT + 1):
            raise ValueError(f"it has format {data['format']}, and this release reads formats 1 to {FORMAT}")
        return data

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        signals, actions = len(self.signals), len(self.actions)
        if len(set(self.signals)) < signals or len(set(self.actions)) < actions:
            raise ValueError("a signal or an action is named twice")
        if self.correction is not None and set(self.correction) != set(self.actions):
            raise ValueError("`correction` needs a size for each action, and for nothing else")
        if any((len(e.state), len(e.previous), len(e.action)) != (signals, actions, actions) for e in self.examples):
            raise ValueError(f"each example needs {signals} signals and {actions} actions")
        return self
