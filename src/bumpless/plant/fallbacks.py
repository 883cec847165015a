"""How a plant file describes the controller that takes over from the policy."""

from typing import Annotated, Any, Literal, Self

from pydantic import Discriminator, Field, Tag, model_validator

from bumpless.plant.limits import Number, When
from bumpless.yamlfile import ContradictionError, Section


class Gains(Section):
    """`ki` is per second and `kd` in seconds, both in action units for one unit of error."""

    measure: str
    target: Number | str
    kp: Number = 0
    ki: Number = 0
    kd: Number = 0
    bias: Number | None = None

    @model_validator(mode="after")
    def _pull_one_way(self) -> Self:
        gains = self.kp, self.ki, self.kd
        if not (self.kp or self.ki):
            raise ValueError("needs `kp`, `ki` or both")
        if min(gains) < 0 < max(gains):
            raise ValueError("the gains differ in sign; for a reverse-acting loop make them all negative")
        return self


class Pid(Section):
    pid: Gains


class Constant(Section):
    constant: Number


class Rule(Section):
    when: When = Field(default_factory=dict)
    set: Number


class Rules(Section):
    rules: list[Rule] = Field(min_length=1, max_length=1000)

    @model_validator(mode="after")
    def _one_always_holds(self) -> Self:
        *earlier, last = self.rules
        if last.when:
            raise ContradictionError("the last rule must have no `when`, so that one always holds", "rules")
        for index, rule in enumerate(earlier):
            if not rule.when:
                raise ContradictionError("has no `when`, so the rules after it are never reached", "rules", index)
        return self


def _kind(value: Any) -> str:
    if isinstance(value, Section):
        value = dict(value)
    kind = next(iter(value), None) if isinstance(value, dict) else value
    is_bare_word = kind in ("hold", "external")
    return f"[{kind}]" if is_bare_word != isinstance(value, dict) else ""


FallbackSpec = Annotated[
    Annotated[Pid, Tag("[pid]")]
    | Annotated[Constant, Tag("[constant]")]
    | Annotated[Rules, Tag("[rules]")]
    | Annotated[Literal["hold"], Tag("[hold]")]
    | Annotated[Literal["external"], Tag("[external]")],
    Discriminator(
        _kind,
        custom_error_type="fallback",
        custom_error_message="expected {pid: ...}, {constant: ...}, {rules: [...]}, hold or external",
    ),
]
