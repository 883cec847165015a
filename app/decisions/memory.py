"""Device memory between decisions: bytes in a record on one side, arrays on the other."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bumpless.app.decisions.record import Record
from bumpless.control.controller import Controller
from bumpless.control.types import Memory

PLANT_PART, LEARNED = np.dtype("<f8"), np.dtype("<f4")


def unpack(controller: Controller, plant_parts: Sequence[bytes], learned: Sequence[bytes]) -> Memory:
    """Empty bytes stand for a version that is new to the device."""
    count, blank = len(plant_parts), bytes(controller.learned_memory_size * LEARNED.itemsize)
    return controller.memory_from(
        np.frombuffer(b"".join(plant_parts), PLANT_PART).reshape(count, -1),
        np.frombuffer(b"".join([each or blank for each in learned]), LEARNED).reshape(count, -1),
    )


def pack(memory: Memory) -> tuple[list[bytes], list[bytes]]:
    return _rows(memory.plant_part(), PLANT_PART), _rows(memory.learned, LEARNED)


def _rows(table: NDArray[Any], dtype: np.dtype[Any]) -> list[bytes]:
    if not table.size:
        return [b""] * len(table)
    rows: list[bytes] = np.ascontiguousarray(table, dtype).view(f"V{table.shape[1] * dtype.itemsize}").ravel().tolist()
    return rows


def recall(controller: Controller, plant_hash: str, lasts: Sequence[Record | None]) -> tuple[list[bytes], list[bytes]]:
    """What each device's last record leaves for the plant file and the version that it has now."""
    blank = b"" if all(lasts) else _carried_over(controller, None)
    plant_parts = [
        blank
        if last is None
        else last.memory_after
        if last.plant_hash == plant_hash
        else _carried_over(controller, last)
        for last in lasts
    ]
    return plant_parts, [last.learned_after if last and last.version == controller.version else b"" for last in lasts]


def _carried_over(controller: Controller, last: Record | None) -> bytes:
    """The memory of a new device, or of one last seen under another plant file: its actions carry over by name."""
    memory = controller.fresh_memory()
    if last is not None:
        memory.action[0] = [last.action.get(name, np.nan) for name in controller.plant.actions]
        recovering = np.frombuffer(last.memory_after, PLANT_PART, count=1)
        memory.recovering[0] = np.minimum(recovering, controller.plant.recover_after)
    return pack(memory)[0][0]


def in_passes(devices: Sequence[Hashable]) -> list[list[int]]:
    """Splits positions so that no device comes twice in a pass, and each device keeps its order."""
    if len(set(devices)) == len(devices):
        return [list(range(len(devices)))]
    passes: defaultdict[int, list[int]] = defaultdict(list)
    seen: Counter[Hashable] = Counter()
    for position, device in enumerate(devices):
        passes[seen[device]].append(position)
        seen[device] += 1
    return list(passes.values())
