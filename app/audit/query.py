"""The parameters of `GET /audit`."""

from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from bumpless.app.decisions.request import Label
from bumpless.app.times import Seconds
from bumpless.audit.states import Others
from bumpless.plant.limits import MAX_SIGNALS


class AuditQuery(BaseModel):
    model_config = ConfigDict(extra="forbid")

    plant: Label | None = Field(None, description="Needed when several plants are served, unless `version` is given.")
    version: Label | None = Field(None, description="By default the live one, else the candidate, else the newest.")
    against: Label | None = Field(None, description="Another version to compare with, or `fallback`.")
    axis: list[str] = Field(
        [],
        max_length=MAX_SIGNALS,
        description="`SIGNAL:LOW:HIGH:COUNT`, such as `temperature:20:80:61`. The ends or the count may be left out.",
    )
    fix: list[str] = Field([], max_length=MAX_SIGNALS, description="`SIGNAL:VALUE`, such as `target:50` or `mode:eco`.")
    others: Others | None = Field(
        None, description="The signals not named. By default `fixed` at a typical value, or `swept` with no `axis`."
    )
    sample: int | None = Field(None, ge=1, description="This many space-filling states in place of a grid.")
    focus: bool | None = Field(
        None, description="Look mostly where the policy acts. By default, only with no `axis`, `others` or `sample`."
    )
    visited: int | None = Field(None, ge=1, description="The states of this many of the plant's latest decisions.")
    device: Label | None = Field(None, description="With `visited`: of this device alone.")
    since: Seconds | None = Field(None, description="With `visited`: from this time on.")
    until: Seconds | None = Field(None, description="With `visited`: before this time.")
    rows: bool = Field(True, description="`false` leaves `grid` out of the JSON.")
    format: Literal["json", "csv"] = "json"

    @model_validator(mode="after")
    def _one_way_to_choose_states(self) -> Self:
        if self.visited and (self.axis or self.fix or self.others or self.sample or self.focus):
            raise ValueError(
                "`visited` takes states from the log, so it cannot have `axis`, `fix`, `others`, `sample` or `focus`"
            )
        if not self.visited and (self.device, self.since, self.until) != (None, None, None):
            raise ValueError("`device`, `since` and `until` need `visited`")
        return self
