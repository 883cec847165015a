"""A whole plant file."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, model_validator

from bumpless.plant.fallbacks import Constant, FallbackSpec, Pid, Rules
from bumpless.plant.limits import Limits, Name, Number, Span, When, check_distinct, check_known
from bumpless.plant.rollout import RolloutRules
from bumpless.yamlfile import ContradictionError, Section, load_yaml, parse_yaml, validate

PLANT_FILE = "plant.yaml"


class Trend(Section):
    """The action never moves the wrong way by more than `tolerance` as the signal rises."""

    action: str
    signal: str = Field(alias="with")
    tolerance: Annotated[Number, Field(ge=0)] = 0


class Expectation(Section):
    """What any version must propose wherever `when` holds: one of `then`, `falls` and `rises`."""

    name: Name
    when: When = Field(default_factory=dict)
    then: dict[str, Span] = Field(default_factory=dict)
    falls: Trend | None = None
    rises: Trend | None = None

    @model_validator(mode="after")
    def _one_claim(self) -> Self:
        if sum(bool(claim) for claim in (self.then, self.falls, self.rises)) != 1:
            raise ValueError("needs exactly one of `then`, `falls` and `rises`")
        return self


class Plant(Limits):
    fallback: dict[str, FallbackSpec]
    recover_after: int = Field(default=3, ge=1, le=1_000_000)
    expect: list[Expectation] = Field(default_factory=list, max_length=1000)
    rollout: RolloutRules = Field(default_factory=RolloutRules)

    @model_validator(mode="after")
    def _fallbacks_agree(self) -> Self:
        check_known(self.fallback, self.action, "action", "fallback")
        for name, action in self.action.items():
            match self.fallback.get(name):
                case None:
                    raise ContradictionError(f"the action `{name}` has none", "fallback")
                case Constant(constant=value):
                    action.check_inside(value, "fallback", name, "constant")
                case Pid(pid=gains):
                    used = [each for each in (gains.measure, gains.target) if isinstance(each, str)]
                    self.check_numbers(used, "fallback", name, "pid")
                case Rules(rules=rules):
                    for index, rule in enumerate(rules):
                        self.check_when(rule.when, "fallback", name, "rules", index, "when")
                        action.check_inside(rule.set, "fallback", name, "rules", index, "set")
        return self

    @model_validator(mode="after")
    def _expectations_agree(self) -> Self:
        check_distinct([expectation.name for expectation in self.expect], "expect")
        for index, expectation in enumerate(self.expect):
            self.check_when(expectation.when, "expect", index, "when")
            self.check_then(expectation.then, "expect", index, "then")
            if trend := expectation.falls or expectation.rises:
                check_known([trend.action], self.action, "action", "expect", index)
                self.check_numbers([trend.signal], "expect", index)
        return self


def load_plant(path: Path) -> Plant:
    return load_yaml(Plant, path)


def parse_plant(content: bytes | str, name: str = PLANT_FILE) -> Plant:
    return validate(Plant, parse_yaml(content, name), name)
