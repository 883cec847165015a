"""The `features` key of a training config."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, JsonValue, model_validator

from bumpless.plant.limits import When
from bumpless.trainer.logs.section import LogsSection, Names, Weight
from bumpless.yamlfile import Section

MOST_FORECASTS = 32

Steps = Annotated[int, Field(ge=1, le=1_000)]
SomeSteps = Annotated[list[Steps], BeforeValidator(lambda value: value if isinstance(value, list) else [value])]


class Estimated(Section):
    estimator: Annotated[str, Field(pattern=r"^[\w.]+:\w+$")] | None = None
    estimator_args: dict[str, JsonValue] = Field(default_factory=dict)


class Forecast(Estimated):
    """Each of `signals`, so many steps `ahead`."""

    signals: Names = Field(min_length=1)
    ahead: SomeSteps = Field(default_factory=lambda: [1], min_length=1)

    @model_validator(mode="after")
    def _few_enough(self) -> Self:
        if len(self.signals) * len(self.ahead) > MOST_FORECASTS:
            raise ValueError(f"each signal and step gets a model of its own, and {MOST_FORECASTS} is the most")
        return self


class Risk(Estimated):
    """The chance that `when` will hold at some time `within` so many steps."""

    when: When = Field(min_length=1)
    within: Steps = 1


class FeaturesSection(Section):
    logs: LogsSection | None = None
    history: Steps = 8
    reads: Names = Field(default_factory=list)
    forecast: Forecast | None = None
    risk: Risk | None = None
    anomaly: bool = False
    anomaly_penalty: Weight = 0

    @model_validator(mode="after")
    def _asks_for_something(self) -> Self:
        if not (self.forecast or self.risk or self.anomaly or self.anomaly_penalty):
            raise ValueError("needs `forecast`, `risk`, `anomaly` or `anomaly_penalty`")
        return self

    @property
    def horizon(self) -> int:
        """The most steps that a feature looks ahead."""
        return max([*(self.forecast.ahead if self.forecast else ()), self.risk.within if self.risk else 0])

    def relative_to(self, folder: Path) -> "FeaturesSection":
        return self.model_copy(update={"logs": self.logs and self.logs.relative_to(folder)})
