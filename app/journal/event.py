"""One change to what control needs."""

from typing import Any

import msgspec


class Event(msgspec.Struct, frozen=True):
    """Carries the whole new state of its subject, so the latest event about a subject is all there is to know."""

    id: int  # nanoseconds since 1970, made to rise
    kind: str  # key, plant, version, rollout, mode, ...
    plant: str | None
    subject: str
    action: str
    who: str
    why: str | None
    state: dict[str, Any]  # its `hash`, if any, names a file in the store

    @property
    def time(self) -> float:
        return self.id / 1e9
