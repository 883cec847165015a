"""How a plant file says that new versions are rolled out."""

from typing import Annotated, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from bumpless.plant.limits import Number
from bumpless.yamlfile import ContradictionError, Section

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
