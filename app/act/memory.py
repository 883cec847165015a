"""Device memory between decisions: bytes in a record on one side, arrays on the other."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from bumpless.app.decisions.record import Record
from bumpless.control.controller import Controller
from bumpless.control.types import Memory

Item = TypeVar("Item")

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


def carried_over(controller: Controller, last: Record | None) -> bytes:
    """The memory of a new device, or of one last seen under another plant file: its actions carry over by name."""
    memory = controller.fresh_memory()
    if last is not None:
        memory.action[0] = [last.action.get(name, np.nan) for name in controller.plant.actions]
        recovering = np.frombuffer(last.memory_after, PLANT_PART, count=1)
        memory.recovering[0] = np.minimum(recovering, controller.plant.recover_after)
    return pack(memory)[0][0]


def in_passes(items: Iterable[Item], device: Callable[[Item], Hashable]) -> list[list[Item]]:
    """Splits items so that no device comes twice in a pass, and each device keeps its order."""
    passes: list[list[Item]] = []
    seen: dict[Hashable, int] = {}
    for item in items:
        key = device(item)
        number = seen[key] = seen.get(key, -1) + 1
        if number == len(passes):
            passes.append([])
        passes[number].append(item)
    return passes
