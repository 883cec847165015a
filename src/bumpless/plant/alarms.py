"""What a person must hear of, and what the service does until they have."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from bumpless.plant.limits import Name, Number, Positive, When
from bumpless.yamlfile import ContradictionError, Section

MAX_ALARMS = 200

Consequence = Literal["notify", "fallback", "safe"]


class Alarm(Section):
    """Raised once, for `for_s`, all of `when` has held and some signal of `error` has been further from its target."""

    name: Name
    when: When = Field(default_factory=dict)
    error: dict[str, Positive] = Field(default_factory=dict)
    for_s: Annotated[Number, Field(ge=0)] = 0
    then: Consequence = "notify"

    @model_validator(mode="after")
    def _can_clear(self) -> Self:
        if not (self.when or self.error):
            raise ValueError("needs `when` or `error`")
        if self.error and self.then == "safe":
            message = "`safe` goes with `when` alone: the safe action would never bring an `error` back to its target"
            raise ContradictionError(message, "then")
        return self
