"""Which decisions a caller asks for."""

from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StringConstraints

from bumpless.app.decisions.request import Label, SourceName
from bumpless.app.times import Seconds

MAX_PAGE = 10_000

# Postgres shows ids with dashes, and people paste them so.
DecisionId = Annotated[
    str,
    StringConstraints(pattern=r"^[0-9a-fA-F]{8}-?([0-9a-fA-F]{4}-?){3}[0-9a-fA-F]{12}$"),
    AfterValidator(lambda text: text.replace("-", "").lower()),
]


class Filter(BaseModel):
    model_config = ConfigDict(extra="forbid")

    plant: Label | None = None
    device: Label | None = None
    version: Label | None = None
    source: SourceName | None = None
    since: Seconds | None = Field(default=None, description="From this time on.")
    until: Seconds | None = Field(default=None, description="Before this time.")


class PageQuery(Filter):
    limit: int = Field(100, ge=1, le=MAX_PAGE)
    cursor: DecisionId | None = Field(default=None, description="The `next` of the page before.")
    order: Literal["newest", "oldest"] = "newest"


class ReplayQuery(Filter):
    with_version: Label | None = Field(default=None, description="Show what this version would have done.")
    examples: int = Field(20, ge=0, le=1000, description="How many of the largest differences to list.")
