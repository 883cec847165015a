"""What is known about a candidate: at its present stage or, by time, from all of them."""

from datetime import datetime
from typing import Literal, Self

from pydantic import BaseModel, Field

from bumpless.audit.result import Leading

MeasureName = Literal["reward", "fallback_rate", "intervention_rate"]


class Measure(BaseModel):
    """The candidate beside the control. Rates are shares of decisions, from 0 to 1."""

    name: MeasureName
    verdict: Literal["no_worse", "harm", "open"] = "open"
    candidate: float | None = Field(default=None, description="The mean over its units; null while there are none.")
    control: float | None = None
    difference: float | None = Field(
        default=None,
        description="Candidate less control, allowing for how the units differed before the rollout or, "
        "by time, for targets and disturbances.",
    )
    low: float | None = Field(
        default=None, description="A 95% bound on the difference that holds however often it is read."
    )
    high: float | None = Field(default=None, description="The same from above.")
    margin: float | None = Field(
        default=None, description="How much worse is tolerated: less reward, or a higher rate."
    )
    harm: float = Field(
        default=0, description="How strong the evidence of being worse is. From 1 on, it is not chance."
    )


class Arm(BaseModel):
    """The decisions given to one side, after the wash-out. By time, only those of compared blocks."""

    version: str | None = Field(description="Null is the fallback.")
    units: int
    decisions: int
    rewarded: int = Field(description="Decisions that were applied and have a reward.")
    not_applied: int = Field(description="Decisions that the device did not follow. Their rewards are left out.")


class ActionGap(BaseModel):
    mean: float = Field(description="Of the absolute difference, in the action's unit.")
    largest: float


class Disagreement(BaseModel):
    decision: str
    device: str
    state: dict[str, float | str | None]
    sent: dict[str, float]
    shadow: dict[str, float]
    leading: Leading = []


class ShadowEvidence(BaseModel):
    decisions: int = Field(description="Those that the candidate decided too.")
    skipped: int = Field(description="Those that it was too slow for, or could not be run on.")
    error: str | None = Field(description="Why the latest of those was skipped.")
    differing: int = Field(description="Those where an action differs by more than 1% of its range.")
    actions: dict[str, ActionGap]
    largest: list[Disagreement] = Field(description="Where the two differ most, one for each device, worst first.")


class Evidence(BaseModel):
    verdict: Literal["advance", "hold", "roll_back"] = Field(description="Acted on only in an automatic rollout.")
    summary: str = Field(description="The verdict's grounds, in a sentence.")
    lacking: list[str] = Field(description="What keeps the candidate from the next stage.")
    unit: Literal["device", "block"] = Field(description="What is counted: devices (or groups), or time blocks.")
    candidate: Arm
    control: Arm
    measures: list[Measure]
    shadow: ShadowEvidence | None = Field(default=None, description="While the candidate is in shadow.")
    left_out: int = Field(
        default=0, description="Decisions while idle, local or not in auto mode, or for devices named beside a percent."
    )
    looked: datetime | None = None

    def hold(self, *lacking: str) -> Self:
        """What is lacking stops an advance, and never a rollback."""
        if lacking and self.verdict != "roll_back":
            self.lacking += lacking
            self.verdict, self.summary = "hold", "; ".join(self.lacking)
        return self
