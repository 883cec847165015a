"""A whole plant file: the limits, and its fallbacks, alarms, expectations and rules for rollouts."""

from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import Discriminator, Field, Tag, model_validator

from bumpless.plant.limits import Limits, Name, Number, Positive, Span, When, check_distinct, check_known, optional
from bumpless.plant.reward import Reward
from bumpless.yamlfile import ContradictionError, Section, load_yaml, parse_yaml, validate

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


class CallersController(Section):
    tracks: bool = False  # it follows the actuator, so its output contains the last correction


class External(Section):
    external: CallersController


def _kind(value: Any) -> str:
    if isinstance(value, Section):
        value = dict(value)
    kind = next(iter(value), None) if isinstance(value, dict) else value
    if kind == "external" and isinstance(value, dict):
        return "[external options]"
    is_bare_word = kind in ("hold", "external")
    return f"[{kind}]" if is_bare_word != isinstance(value, dict) else ""


FallbackSpec = Annotated[
    Annotated[Pid, Tag("[pid]")]
    | Annotated[Constant, Tag("[constant]")]
    | Annotated[Rules, Tag("[rules]")]
    | Annotated[Literal["hold"], Tag("[hold]")]
    | Annotated[Literal["external"], Tag("[external]")]
    | Annotated[External, Tag("[external options]")],
    Discriminator(
        _kind,
        custom_error_type="fallback",
        custom_error_message="expected {pid: ...}, {constant: ...}, {rules: [...]}, hold, external "
        "or {external: {tracks: true}}",
    ),
]


BLOCK_PERIODS = 24
WASHOUT_SHARE = 0.25

Share = Annotated[Number, Field(gt=0, le=1)]


class Margins(Section):
    """How much worse than today's controller a candidate may be, and still advance."""

    reward: Annotated[Number, Field(gt=0)] | None = None  # for each decision; by default it is found from the rewards
    fallback_rate: Share = 0.05
    intervention_rate: Share = 0.10


class Blocks(NamedTuple):
    length_s: float
    washout_s: float  # at the start of each block by time, and of each stage by device


class RolloutRules(Section):
    by: Literal["device", "time"] = "device"
    block_s: Annotated[Number, Field(ge=0.001)] | None = None
    washout_s: Annotated[Number, Field(ge=0)] | None = None
    margin: Margins = Field(default_factory=Margins)
    require_sign_off: bool = False
    holdout: Annotated[Number, Field(ge=0, le=50)] = optional(0.0)  # percent that a live version leaves to the fallback

    @model_validator(mode="after")
    def _washout_fits(self) -> Self:
        if self.washout_s and self.block_s and self.washout_s >= self.block_s:
            raise ContradictionError("must be shorter than `block_s`", "washout_s")
        return self

    def block_length_s(self, period_s: float) -> float:
        return self.block_s or max(BLOCK_PERIODS * period_s, (self.washout_s or 0) / WASHOUT_SHARE)

    def blocks(self, period_s: float) -> Blocks:
        length_s = self.block_length_s(period_s)
        return Blocks(length_s, length_s * WASHOUT_SHARE if self.washout_s is None else self.washout_s)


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
    reward: Reward | None = optional()
    alarms: Annotated[list[Alarm], Field(max_length=MAX_ALARMS)] = optional([])

    @cached_property
    def external(self) -> dict[str, bool]:
        """The actions that fall back on the request's `baseline`, each with whether that tracks the actuator."""
        specs = {name: self.fallback[name] for name in self.actions}
        return {
            name: isinstance(spec, External) and spec.external.tracks
            for name, spec in specs.items()
            if spec == "external" or isinstance(spec, External)
        }

    @cached_property
    def targets(self) -> dict[str, float | str]:
        """What each controlled signal should be: a number, or another signal. A PID's target comes first."""
        tracked = {name: term.target for name, term in self.reward.tracking.items()} if self.reward else {}
        return tracked | {spec.pid.measure: spec.pid.target for spec in self.fallback.values() if isinstance(spec, Pid)}

    def target_of(self, name: str) -> float | str | None:
        """As in `targets`. Where that is empty, a plant's one signal with the role `target` is the target of any."""
        declared = self.with_role("target")
        if not self.targets and len(declared) == 1 and name not in declared:
            return declared[0]
        return self.targets.get(name)

    @cached_property
    def exogenous(self) -> tuple[str, ...]:
        """The numeric signals that no action can move."""
        return tuple(name for name, each in self.state.items() if each.role != "measurement" and not each.values)

    @cached_property
    def measured(self) -> tuple[str, ...]:
        """The other numeric signals."""
        return tuple(name for name, each in self.state.items() if each.role == "measurement" and not each.values)

    @cached_property
    def controlled(self) -> tuple[str, ...]:
        """The signals that are surely meant to be at their `target_of`."""
        lone = self.measured if len(self.measured) == 1 else ()
        return tuple(self.targets) or tuple(name for name in lone if self.target_of(name) is not None)

    @model_validator(mode="after")
    def _reward_agrees(self) -> Self:
        if self.reward:
            self.reward.check_names(self, "reward")
        return self

    @model_validator(mode="after")
    def _fallbacks_agree(self) -> Self:
        check_known(self.fallback, self.action, "action", "fallback")
        for name, action in self.action.items():
            match self.fallback.get(name):
                case None:
                    raise ContradictionError(f"the action `{name}` has none", "fallback")
                case "hold" if action.max_correction:
                    message = "a `hold` fallback follows the policy, so it would bound nothing"
                    raise ContradictionError(message, "action", name, "max_correction")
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

    @model_validator(mode="after")
    def _alarms_agree(self) -> Self:
        check_distinct([alarm.name for alarm in self.alarms], "alarms")
        for index, alarm in enumerate(self.alarms):
            self.check_when(alarm.when, "alarms", index, "when")
            self.check_numbers(alarm.error, "alarms", index, "error")
            for name in alarm.error:
                if self.target_of(name) is None:
                    message = f"`{name}` has no target: give it one in `reward.tracking`, or in a PID fallback"
                    raise ContradictionError(message, "alarms", index, "error", name)
        return self


def load_plant(path: Path) -> Plant:
    return load_yaml(Plant, path)


def parse_plant(content: bytes | str, name: str = PLANT_FILE) -> Plant:
    return validate(Plant, parse_yaml(content, name), name)
