"""An environment's argument may be a distribution, such as `{uniform: [0.7, 1.2]}`, to draw from for each episode."""

import math
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from pydantic import Field, JsonValue, model_validator

from bumpless.plant.limits import Number, Positive
from bumpless.yamlfile import Section, validate

MOST_DEVIATIONS = 3.0  # a normal distribution is cut off here, so that a long run meets no absurd plant


class Distribution(Section):
    """One of these keys."""

    uniform: tuple[Number, Number] | None = None
    log_uniform: tuple[Positive, Positive] | None = None
    normal: tuple[Number, Positive] | None = None  # mean and standard deviation
    choice: list[JsonValue] | None = Field(default=None, min_length=1, max_length=1_000)

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if sum(value is not None for _, value in self) != 1:
            raise ValueError("needs just one of `uniform`, `log_uniform`, `normal` and `choice`")
        if (ends := self.uniform or self.log_uniform) and ends[0] > ends[1]:
            raise ValueError(f"the low end, {ends[0]:g}, is above the high one")
        return self

    def draw(self, rng: np.random.Generator) -> Any:
        if self.choice:
            return self.choice[rng.integers(len(self.choice))]
        if self.normal:
            return self._at(0.5 + rng.normal() / (2 * MOST_DEVIATIONS))
        return self._at(rng.random())

    @property
    def typical(self) -> Any:
        return self.choice[0] if self.choice else self._at(0.5)

    @property
    def extremes(self) -> list[Any]:
        return self.choice or [self._at(0), self._at(1)]

    def _at(self, share: float) -> float:
        """The value that share of the way from one end to the other."""
        share = min(max(share, 0), 1)
        if self.normal:
            return self.normal[0] + (2 * share - 1) * MOST_DEVIATIONS * self.normal[1]
        if self.log_uniform:
            low, high = map(math.log, self.log_uniform)
            return math.exp(low + share * (high - low))
        assert self.uniform
        return self.uniform[0] + share * (self.uniform[1] - self.uniform[0])


class Prior:
    """The distributions among an environment's arguments. Any other mapping goes to the environment as it is."""

    def __init__(self, arguments: Mapping[str, JsonValue]) -> None:
        self._distributions = {
            name: validate(Distribution, value, f"the prior of `{name}`")
            for name, value in arguments.items()
            if isinstance(value, dict) and value.keys() & Distribution.model_fields.keys()
        }

    def __bool__(self) -> bool:
        return bool(self._distributions)

    @property
    def typical(self) -> dict[str, Any]:
        return {name: each.typical for name, each in self._distributions.items()}

    @property
    def extremes(self) -> list[dict[str, Any]]:
        """Each argument at each of its ends, with the others typical."""
        return [{**self.typical, name: end} for name, each in self._distributions.items() for end in each.extremes]

    def draw(self, rng: np.random.Generator) -> dict[str, Any]:
        return {name: each.draw(rng) for name, each in self._distributions.items()}
