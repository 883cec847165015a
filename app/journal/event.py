"""One change to what control needs."""

from typing import Any

import msgspec


class Event(msgspec.Struct, frozen=True):
    """Carries the whole new state of its subject, so the latest event about a subject is all there is to know."""

    id: int  # gives the order: nanoseconds since 1970, made to rise whatever the clock does
    kind: str  # key, plant, version, rollout, mode, ...
    plant: str | None
    subject: str
    action: str
    who: str
    why: str | None
    state: dict[str, Any]  # its `hash`, if any, names a file in the store
    time: float = 0.0  # by the wall clock, so it orders nothing

    def __post_init__(self) -> None:
        if not self.time:  # version 1 stored none
            msgspec.structs.force_setattr(self, "time", self.id / 1e9)
