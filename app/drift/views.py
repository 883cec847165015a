"""Drift as the API shows it. The worker that measures it imports this, and so none of the service."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import BaseModel, Field

Score = Annotated[float | None, Field(description="Above 1 is drift. Null while there is too little to judge by.")]


class SignalDrift(BaseModel):
    signal: str = Field(description="A signal's name, or `action.` and an action's.")
    score: Score
    cause: Literal["range", "response"] | None = Field(description="The check that gave the score.")
    devices_drifted: int
    mean: float | None
    training_mean: float | None
    training_range: tuple[float, float] | None = Field(description="Null for a signal with `values`.")
    outside: float | None = Field(description="The share of readings outside that range, or of a value never seen.")
    bias: float | None = Field(description="How much more it moves in a step than the training data would have it.")


class RewardDrift(BaseModel):
    score: Score
    devices_drifted: int
    mean: float | None
    training_mean: float


class Drift(BaseModel):
    version: str
    verdict: Literal["drifted", "steady", "too_little_data", "no_reference"]
    signals: list[SignalDrift] = Field(default_factory=list)
    reward: RewardDrift | None = Field(default=None, description="Null if the training data held no rewards.")
    devices: int = Field(default=0, description="How many were sampled.")
    decisions: int = 0
    until: datetime | None = Field(default=None, description="The time of the latest of those decisions.")

    @property
    def drifted(self) -> list[str]:
        """What scores above 1, worst first."""
        scores = [(each.score or 0, each.signal) for each in self.signals]
        scores += [(self.reward.score or 0, "reward")] if self.reward else []
        return [name for score, name in sorted(scores, reverse=True) if score > 1]
