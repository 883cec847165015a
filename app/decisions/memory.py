"""Device memory between decisions: bytes in a record on one side, arrays on the other."""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bumpless.app.decisions.record import Record
from bumpless.control.controller import Controller
from bumpless.control.types import Memory
from bumpless.plant import Plant

PLANT_PART, LEARNED = np.dtype("<f8"), np.dtype("<f4")
NOT_KNOWN = np.array(np.nan, PLANT_PART).tobytes()

_lasting_sizes: dict[str, int] = {}  # by plant file


def unpack(controller: Controller, plant_parts: Sequence[bytes], learned: Sequence[bytes]) -> Memory:
    """Empty `learned` bytes stand for a version that is new to the device.

    A plant part may be of another length, if an earlier release or another kind of version wrote it. Those differ only
    in the cells at the end, and a cell that is lacking is not known.
    """
    cells = controller.plant_memory_size
    if set(map(len, plant_parts)) != {size := cells * PLANT_PART.itemsize}:
        plant_parts = [(part + NOT_KNOWN * cells)[:size] for part in plant_parts]
    count, blank = len(plant_parts), bytes(controller.learned_memory_size * LEARNED.itemsize)
    return controller.memory_from(
        np.frombuffer(b"".join(plant_parts), PLANT_PART).reshape(count, -1),
        np.frombuffer(b"".join([each or blank for each in learned]), LEARNED).reshape(count, -1),
    )


def pack(memory: Memory) -> tuple[list[bytes], list[bytes]]:
    return _rows(memory.plant_part(), PLANT_PART), _rows(memory.learned, LEARNED)


def _rows(table: NDArray[Any], dtype: np.dtype[Any]) -> list[bytes]:
    if len(table) == 1 or not table.size:
        return [table.astype(dtype, copy=False).tobytes()] * len(table)
    blobs: NDArray[Any] = np.ascontiguousarray(table, dtype).view(_blob(table.shape[1] * dtype.itemsize))
    rows: list[bytes] = blobs.ravel().tolist()
    return rows


@cache
def _blob(size: int) -> np.dtype[np.void]:
    return np.dtype((np.void, size))


def recall(
    controller: Controller, plant_hash: str, lasts: Sequence[Record | None], lost: Collection[int] = ()
) -> tuple[list[bytes], list[bytes]]:
    """What each device's last record leaves for the plant file and the version that it has now.

    `lost` are the positions of devices that have no record, though they are known to have been decided before.
    """
    version, lasting = controller.version, controller.lasting_memory_size * PLANT_PART.itemsize
    blank = b"" if all(lasts) else _carried_over(controller, None)
    plant_parts = [
        blank
        if last is None
        else _carried_over(controller, last)
        if last.plant_hash != plant_hash
        else last.memory_after
        if last.version == version
        else last.memory_after[:lasting]
        for last in lasts
    ]
    for position in lost:
        plant_parts[position] = pack(controller.lost_memory())[0][0]
    # A version that failed to load keeps its name, and has no memory meanwhile.
    size = controller.learned_memory_size * LEARNED.itemsize
    return plant_parts, [
        last.learned_after if last and last.version == version and len(last.learned_after) == size else b""
        for last in lasts
    ]


def _carried_over(controller: Controller, last: Record | None) -> bytes:
    """The memory of a new device, or of one last seen under another plant file: its actions carry over by name."""
    memory = controller.fresh_memory()
    if last is not None:
        memory.action[0] = [last.action.get(name, np.nan) for name in controller.plant.actions]
        recovering = np.frombuffer(last.memory_after, PLANT_PART, count=1)
        memory.recovering[0] = np.minimum(recovering, controller.plant.recover_after)
    return pack(memory)[0][0]


def correction_in(plant_part: bytes, plant: Plant, plant_hash: str) -> dict[str, float] | None:
    """That of the decision which left this memory; None unless a correction acted."""
    if plant_hash not in _lasting_sizes:
        _lasting_sizes[plant_hash] = Controller(plant).lasting_memory_size
    cells = np.frombuffer(plant_part, PLANT_PART)[_lasting_sizes[plant_hash] :][: len(plant.actions)]
    return dict(zip(plant.actions, cells.tolist(), strict=True)) if cells.size and np.isfinite(cells).all() else None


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
