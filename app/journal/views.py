"""How the API shows changes and takes the reasons for them."""

from datetime import datetime
from typing import Annotated, Any, Self

from pydantic import BaseModel, Field, StringConstraints

from bumpless.app.journal.journal import Event
from bumpless.app.times import moment

Reason = Annotated[str, StringConstraints(strip_whitespace=True, max_length=2000, pattern=r"^[^\x00]*$")]
Revision = Annotated[
    str | None,
    Field(max_length=64, description="As the plant's status gave it. If that state has changed since: 409."),
]


class Saved(BaseModel):
    saved: bool = Field(
        description="False if the change is in force here, but is not on disk or cannot reach the other replicas."
    )


class EventView(BaseModel):
    time: datetime
    kind: str
    subject: str
    action: str
    who: str
    why: str | None
    state: dict[str, Any]

    @classmethod
    def of(cls, event: Event) -> Self:
        return cls(
            time=moment(event.time),
            kind=event.kind,
            subject=event.subject,
            action=event.action,
            who=event.who,
            why=event.why,
            state=event.state,
        )
