"""What an audit finds: the JSON of `GET /audit`. A share runs from 0 to 1; a number that is not finite is null."""

from typing import Annotated, Literal, NotRequired

from pydantic import BaseModel, ConfigDict, Field
from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12

Verdict = Literal["violated", "sampled", "proved"]

Values = dict[str, float | None]
Columns = dict[str, list[float | None]]
Leading = Annotated[list[str], Field(description="The signals and actions that bear on it, to be read first.")]
State = dict[str, float | str | None]  # a categorical signal has the name of its value


class Proposal(TypedDict):
    """Every input that the policy takes, and what it proposes for them; null where that is not finite."""

    state: dict[str, float | str | None]
    proposed: dict[str, float | None]
    previous: NotRequired[dict[str, float]]
    fallback: NotRequired[dict[str, float]]
    missing: NotRequired[list[str]]
    memory: NotRequired[list[float]]


class Counterexample(Proposal):
    """For `falls` and `rises`, `versus` is the same state lower along the signal."""

    versus: NotRequired[Proposal]


class Finding(BaseModel):
    model_config = ConfigDict(frozen=True)

    name: str
    verdict: Verdict = Field(description="`sampled` held wherever it was tried; `proved` holds everywhere.")
    counterexample: Counterexample | None = None
    detail: str
    rule: str = Field(default="", description="In words.")
    leading: Leading = []


class Axis(BaseModel):
    signal: str
    low: float
    high: float
    count: int | None = Field(description="Evenly spaced values, both ends included; null for any value between.")
    values: tuple[str, ...] | None = Field(default=None, description="Of a categorical signal; the ends are positions.")


class StateLayout(BaseModel):
    """How the states were chosen."""

    kind: Literal["grid", "sample", "visited"] = Field(description="In a `grid` the last axis changes fastest.")
    axes: list[Axis]
    fixed: dict[str, float | str]
    focused: bool = Field(default=False, description="Whether the states were moved to where the policy acts.")


class Spread(BaseModel):
    min: float | None
    mean: float | None
    max: float | None


class ActionSummary(BaseModel):
    proposed: Spread
    sent: Spread
    correction: Spread | None = Field(description="The proposal less its base; null for a policy with none.")
    at_min: float = Field(description="Share of states with a proposal within 1% of the lower bound, or below it.")
    at_max: float
    difference: Spread | None = Field(description="How far the sent action is from that of `against`, either way.")


class Slope(BaseModel):
    """The steepest change of one proposal along one signal."""

    action: str
    signal: str
    slope: float = Field(description="In units of the action for one unit of the signal.")
    relative: float = Field(description="Shares of the action's range for one share of the signal's range.")
    state: State
    step: float = Field(description="The slope is measured from `state` to this much further along the signal.")
    leading: Leading


class StateResult(BaseModel):
    proposed: Values
    action: Values
    source: str


class Point(StateResult):
    """One state, and the decision in it."""

    score: float = Field(description="What it is ranked by: a share of the action's range, or the anomaly score.")
    state: State
    anomaly: float | None
    reasons: list[str]
    against: StateResult | None
    leading: Leading


class Worst(BaseModel):
    """The worst states first."""

    envelope: list[Point] = Field(description="Where the envelope changes the action most.")
    anomaly: list[Point] = Field(description="Furthest outside the training data.")
    difference: list[Point] = Field(description="Where the sent action differs most from that of `against`.")
    proposal_difference: list[Point] = Field(description="Where the proposal differs most from that of `against`.")


class Summary(BaseModel):
    source: dict[str, float] = Field(description="Share of states in which each source acts.")
    envelope: float = Field(description="Share of states in which the envelope changes the action.")
    reasons: dict[str, float] = Field(description="Share of states with each reason code that occurs.")
    outside_training: float | None = Field(description="Share with an anomaly score above 1; null with no monitor.")
    actions: dict[str, ActionSummary]
    slopes: list[Slope] = Field(description="The steepest first, by `relative`.")
    worst: Worst


class Answers(BaseModel):
    proposed: Columns
    action: Columns
    source: list[str]


class Grid(Answers):
    """Every state and its decision, as columns of `count` values."""

    state: dict[str, list[float | str | None]]
    anomaly: list[float | None] = Field(description="Above 1 is outside the training data.")
    envelope: list[bool] = Field(description="Whether the envelope changed the action.")
    reasons: list[list[str]]
    base: Columns | None = Field(description="The fallback's output, where the policy is a correction of it.")
    against: Answers | None


class Audit(BaseModel):
    plant: str
    version: str | None = Field(description="Null for a plant with no version: its fallback is audited.")
    against: str | None
    count: int
    layout: StateLayout
    notes: list[str] = Field(description="What a reader should know to read this audit rightly.")
    summary: Summary
    expect: list[Finding]
    grid: Grid | None = Field(description="Null with `rows=false`, and when there are too many states to list.")
