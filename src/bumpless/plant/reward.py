"""A reward as minus a sum of costs. Training and the service both work it out here."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from bumpless.plant.limits import Limits, Number, check_known
from bumpless.yamlfile import Section

Weight = Annotated[Number, Field(ge=0)]
ByName = Mapping[str, Any]  # floats for one step, or arrays for many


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
    tracking: dict[str, Tracking] = Field(default_factory=dict)
    effort: dict[str, Weight] = Field(default_factory=dict)
    moves: dict[str, Weight] = Field(default_factory=dict)
    limits: dict[str, Penalty] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if not self.has_terms:
            raise ValueError("needs some of `tracking`, `effort`, `moves` and `limits`")
        return self

    @property
    def has_terms(self) -> bool:
        return bool(self.tracking or self.effort or self.moves or self.limits)

    @property
    def targets(self) -> list[str]:
        """The signals that serve as targets."""
        return [term.target for term in self.tracking.values() if isinstance(term.target, str)]

    def check_names(self, plant: Limits, *place: str | int) -> None:
        plant.check_numbers([*self.tracking, *self.targets], *place, "tracking")
        plant.check_numbers(self.limits, *place, "limits")
        check_known(self.effort, plant.action, "action", *place, "effort")
        check_known(self.moves, plant.action, "action", *place, "moves")

    def __call__(self, state: ByName, action: ByName, previous: ByName, next_state: ByName) -> Any:
        """For taking `action` after `previous` in `state`. NaN if a value that it needs is NaN."""
        cost = 0.0
        for name, term in self.tracking.items():
            # The target that the action was chosen for, though it may have changed since.
            error = abs(next_state[name] - (state[term.target] if isinstance(term.target, str) else term.target))
            cost = cost + term.weight * (error**2 if term.squared else error)
        for name, weight in self.effort.items():
            cost = cost + weight * abs(action[name])
        for name, weight in self.moves.items():
            cost = cost + weight * abs(action[name] - previous[name])
        for name, limit in self.limits.items():
            if limit.above is not None:
                cost = cost + limit.weight * _positive_part(next_state[name] - limit.above)
            if limit.below is not None:
                cost = cost + limit.weight * _positive_part(limit.below - next_state[name])
        return 0.0 - cost


def _positive_part(value: Any) -> Any:
    return (value + abs(value)) / 2
