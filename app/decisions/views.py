"""How the API shows the log."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, Field


class Decision(BaseModel):
    id: str
    time: datetime
    plant: str
    device: str
    group: str | None
    version: str | None
    source: str
    mode: str
    reasons: list[str]
    anomaly: float | None
    state: dict[str, float | str | None] = Field(description="Each reading's value as sent; null if it was no value.")
    proposed: dict[str, float | None] | None = Field(description="The policy's own proposal, before any guard.")
    action: dict[str, float]
    shadow: dict[str, Any] | None = Field(description="What the candidate in shadow would have sent.")
    reward: float | None
    not_applied: bool = Field(description="The device's next request showed that it had not followed this action.")
    request: dict[str, Any]
    clock: float
    elapsed_s: float
    plant_hash: str
    writer: str
    seq: int


class Steps(BaseModel):
    state: dict[str, float | None] = Field(description="After screening: imputed where allowed, null where bad.")
    wanted: dict[str, float | None] = Field(description="What the chosen source asked of the envelope.")
    start: dict[str, float | None] = Field(description="Where the rate limit counted from.")


class Explained(Decision):
    steps: Steps | None
    definition: dict[str, Any] | None = Field(description="The plant file that it was made under.")


class DecisionPage(BaseModel):
    decisions: list[Decision]
    next: str | None


class Gap(BaseModel):
    kind: Literal["missing", "doubled", "lost_unlogged", "damaged", "unknown_writer"]
    writer: str
    first_seq: int
    last_seq: int | None = Field(description="Null if damage to the spool hides how much it took.")


class Verification(BaseModel):
    ok: bool
    decisions: int
    writers: int
    expired: int
    gaps: list[Gap]
    backlog: int = Field(description="Decisions that are still in the spool, and so were not checked.")
    dammed_by: str | None = Field(description="Why decisions do not reach the database. Then `ok` is false.")


class Replay(BaseModel):
    replayed: int
    different: int
    failed: int
    errors: dict[str, int]
    differences: list[dict[str, Any]]
