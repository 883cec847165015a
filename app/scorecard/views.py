"""The scorecard as the API gives it and as one HTML file, and the devices that it may sample."""

from datetime import datetime
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, Field

FigureName = Literal["error", "travel", "effort", "reward", "time_in_control"]
MOST_DEVICES = 1000


class DeviceSample(NamedTuple):
    some: list[str]  # in an order that has nothing to do with them
    size: int


class Figure(BaseModel):
    name: FigureName
    of: str | None = Field(description="The signal or action.")
    unit: str
    overall: float | None = Field(description="Over all the version's counted decisions.")
    version: float | None = Field(description="In the comparison: by lot, only over what was drawn.")
    fallback: float | None = None
    difference: float | None = Field(default=None, description="The version's less the fallback's.")
    low: float | None = Field(default=None, description="A 95% bound, however often it is read. Only by lot.")
    high: float | None = None
    verdict: Literal["better", "worse", "unclear"] | None = Field(default=None, description="Only by lot.")


class Share(BaseModel):
    """The counted decisions of a version, or of the fallback."""

    decisions: int
    hours: float = Field(description="Of all devices together.")
    since: datetime | None
    until: datetime | None


class VersionScore(Share):
    version: str
    stage: str
    by_lot: bool = Field(description="Whether a lottery chose between it and the fallback. Else there are no bounds.")
    basis: str = Field(description="What was compared, in a sentence.")
    figures: list[Figure]


class Scorecard(BaseModel):
    plant: str
    made: datetime
    since: datetime | None = Field(description="As asked for.")
    until: datetime | None
    versions: list[VersionScore] = Field(description="The latest to act first.")
    fallback: Share = Field(description="With no version assigned, or in fallback mode.")
    left_out: int = Field(description="Decisions that were idle, local, excited, manual or stopped.")
    read: int = Field(description="How many decisions were read.")
    sampled: bool = Field(description="Those were a sample, so counts and figures are estimates.")


def write_up(card: dict[str, Any]) -> str:
    """`card` is as the API gives it. It is drawn by `scores.js`, as the console's is."""
    from bumpless.report import render  # keeps plotly out of the deciding process

    title = f"Scorecard of {card['plant']}"
    return render("bumpless.app.scorecard", "scorecard.html", title=title, card=card)
