"""manifest.json: what a bundle is, where it came from, and how to tell that it still behaves."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from bumpless.plant.limits import MAX_ACTIONS, MAX_SIGNALS, Name, Slug

FORMAT = 1
MAX_EXAMPLES = 256


class Example(BaseModel):
    """A state and its action, for a device with no missing readings and empty memory."""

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
    files: dict[str, str]  # SHA-256 by file name
    scaling: dict[str, Any] = Field(default_factory=dict)  # for the record: the graph applies it
    training: dict[str, Any] = Field(default_factory=dict)
    scores: dict[str, Any] = Field(default_factory=dict)
    examples: list[Example] = Field(min_length=1, max_length=MAX_EXAMPLES)

    @model_validator(mode="before")
    @classmethod
    def _known_format(cls, data: Any) -> Any:
        if isinstance(data, dict) and data.get("format", FORMAT) != FORMAT:
            raise ValueError(f"it has format {data['format']}, and this release reads format {FORMAT}")
        return data

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        signals, actions = len(self.signals), len(self.actions)
        if len(set(self.signals)) < signals or len(set(self.actions)) < actions:
            raise ValueError("a signal or an action is named twice")
        if any((len(e.state), len(e.previous), len(e.action)) != (signals, actions, actions) for e in self.examples):
            raise ValueError(f"each example needs {signals} signals and {actions} actions")
        return self
