"""A stage's decisions, summed by unit and time block. This is all that the judge sees of them."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from bumpless.arrays import Flags, Floats

Numbers = NDArray[np.int64]

# The columns of `Cells.sums`. BLOCKS counts the blocks that a unit entered.
COLUMNS = 8
DECISIONS, ACTED, STOOD_ASIDE, INTERVENED, BLOCKS, NOT_APPLIED, REWARDED, REWARD = range(COLUMNS)
FOLDED = -1  # in place of a block, for a cell that sums many
SIGNIFICANT_BITS = 40


class Cells(NamedTuple):
    """A unit is a device or a group, numbered from 0. By device, it has one arm; by time, each cell has."""

    unit: Numbers
    block: Numbers
    on_candidate: Flags
    sums: Floats

    def take(self, rows: Numbers | Flags) -> Self:
        return type(self)(self.unit[rows], self.block[rows], self.on_candidate[rows], self.sums[rows])

    def whole_blocks(self) -> Self:
        """In order of unit and time, without each unit's first and latest block, which the stage holds only in part."""
        rows = np.flatnonzero(self.block != FOLDED)
        rows = rows[np.lexsort((self.block[rows], self.unit[rows]))]
        unit = self.unit[rows]
        return self.take(rows[1:-1][unit[:-2] == unit[2:]])

    def by_unit(self) -> tuple[Floats, Flags]:
        """Each unit's sums, and its arm."""
        sums = np.stack([np.bincount(self.unit, column) for column in self.sums.T], axis=1)
        return sums.astype(float), np.bincount(self.unit, self.on_candidate) > 0

    def pairs(self) -> tuple[Floats, Floats]:
        """Of whole blocks: the sums of the candidate's and of the control's, in each pair that has one of each."""
        unit, pair, arm = self.unit, self.block // 2, self.on_candidate
        first = np.flatnonzero((unit[:-1] == unit[1:]) & (pair[:-1] == pair[1:]) & (arm[:-1] != arm[1:]))
        return self.sums[first + ~arm[first]], self.sums[first + arm[first]]


def means(sums: Floats) -> Floats:
    """Reward, fallback rate and intervention rate for each row, and NaN where there is nothing to average."""
    counts = sums[:, [REWARDED, DECISIONS, DECISIONS]]
    averages = sums[:, [REWARD, STOOD_ASIDE, INTERVENED]] / np.where(counts > 0, counts, np.nan)
    # Without the last bits, the means of a constant reward are equal, however many were summed.
    fraction, exponent = np.frexp(averages)
    rounded: Floats = np.ldexp(np.round(np.ldexp(fraction, SIGNIFICANT_BITS)), exponent - SIGNIFICANT_BITS)
    return rounded
