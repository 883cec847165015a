"""Why a decision came out as it did: `code` or `code:name`."""

from collections.abc import Sequence

import numpy as np

from bumpless.arrays import Flags


class Reasons:
    """Kept as flags until someone wants words, so that a million decisions cost no million lists."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._raised: list[tuple[str, Flags, Sequence[str]]] = []

    def add(self, code: str, flags: Flags, names: Sequence[str] = ()) -> None:
        """`flags` has a row for each decision and, with several names, a column for each name."""
        if np.count_nonzero(flags):
            self._raised.append((code, flags.reshape(self._count, -1), names))

    def any_of(self, *codes: str) -> Flags:
        """The decisions that have one of these codes."""
        found = np.zeros(self._count, bool)
        for code, flags, _ in self._raised:
            if code in codes:
                found |= flags.any(axis=1)
        return found

    def lists(self) -> list[list[str]]:
        lists: list[list[str]] = [[] for _ in range(self._count)]
        for code, flags, names in self._raised:
            labels = [f"{code}:{name}" for name in names] or [code]
            rows, columns = flags.nonzero()
            for row, column in zip(rows.tolist(), columns.tolist(), strict=True):
                lists[row].append(labels[column])
        return lists
