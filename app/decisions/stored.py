"""What went into a logged decision, apart from the database that holds it and the code that decides it again."""

from typing import NamedTuple


class Stored(NamedTuple):
    """With the version to decide it with now."""

    id: str
    plant: str
    plant_hash: str
    device: str
    version: str | None
    request: bytes
    mode: str
    manual: dict[str, float] | None
    clock: float
    elapsed_s: float
    memory: bytes
    checkpoint: bytes | None  # None goes on from the device's decision before
