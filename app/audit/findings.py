"""The verdict on one `expect` rule."""

from typing import Literal, NotRequired

from pydantic import BaseModel, ConfigDict, Field
from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12

Verdict = Literal["violated", "sampled", "proved"]


class Proposal(TypedDict):
    """What the policy proposes in one state; null where that is not finite."""

    state: dict[str, float | str | None]
    proposed: dict[str, float | None]
    previous: NotRequired[dict[str, float]]
    missing: NotRequired[list[str]]


class Counterexample(Proposal):
    """For `falls` and `rises`, `versus` is the same state lower along the signal."""

    versus: NotRequired[Proposal]


class Finding(BaseModel):
    model_config = ConfigDict(frozen=True)

    name: str
    verdict: Verdict = Field(description="`sampled` held wherever it was tried; `proved` holds everywhere.")
    counterexample: Counterexample | None = None
    detail: str
