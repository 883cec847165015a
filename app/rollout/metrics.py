"""A stage's decisions, summed by unit and time block. A late or replaced reward can still put the sums right."""

import tempfile
from bisect import bisect
from collections.abc import Sequence
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np
from numpy.typing import DTypeLike, NDArray

from bumpless.app.decisions.ids import first_id_at
from bumpless.app.rollout.stages import Stage
from bumpless.arrays import Flags, Floats, Indices

# The columns of `BlockSums.sums`. BLOCKS counts the blocks that a unit entered.
COLUMNS = 8
DECISIONS, ACTED, STOOD_ASIDE, INTERVENED, BLOCKS, NOT_APPLIED, REWARDED, REWARD = range(COLUMNS)
FOLDED = -1  # in place of a block, for a cell that sums many
SIGNIFICANT_BITS = 40

# By device, blocks serve only to find the margin. So only a sample's recent ones are kept apart, and
# memory follows the fleet.
UNITS_APART, CELLS_APART = 500, 50_000
MAX_UNITS = 50_000  # the first to be heard from, which are a fair sample for both arms
MAX_CELLS_BY_TIME = 500_000
LARGEST_REWARD = 1e100  # so that sums of squares stay finite
SWAMPING = 1e4  # a reward this many times a sum has cost that sum its last digits

ENTRY = np.dtype([("cell", "i4"), ("reward", "f8"), ("not_applied", "?")])


class BlockSums(NamedTuple):
    """A unit is a device or a group, numbered from 0. By device, it has one arm.

    By time, each cell has, and a device is a new unit in each stage. So no pair of blocks spans two stages.
    """

    unit: Indices
    block: Indices
    on_candidate: Flags
    sums: Floats
    fresh: Flags | None = None  # of the present stage, where there are earlier ones
    conditions: Floats | None = None  # the means of what no version can change: targets and disturbances

    def take(self, rows: Indices | Flags) -> Self:
        parts: list[Any] = [None if part is None else part[rows] for part in self]
        return type(self)(*parts)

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

    def firsts(self) -> Indices:
        """Of blocks in order: the row of the first of each pair."""
        unit, pair = self.unit, self.block // 2
        return np.flatnonzero((unit[:-1] == unit[1:]) & (pair[:-1] == pair[1:]))

    def pairs(self) -> tuple[Indices, Indices]:
        """Of blocks in order: the rows of the candidate's and of the control's, in each pair that has one of each."""
        first, arm = self.firsts(), self.on_candidate
        first = first[arm[first] != arm[first + 1]]
        return first + ~arm[first], first + arm[first]


def means(sums: Floats) -> Floats:
    """Reward, fallback rate and intervention rate for each row, and NaN where there is nothing to average."""
    counts = sums[:, [REWARDED, DECISIONS, DECISIONS]]
    averages = sums[:, [REWARD, STOOD_ASIDE, INTERVENED]] / np.where(counts > 0, counts, np.nan)
    # Without the last bits, the means of a constant reward are equal, however many were summed.
    fraction, exponent = np.frexp(averages)
    rounded: Floats = np.ldexp(np.round(np.ldexp(fraction, SIGNIFICANT_BITS)), exponent - SIGNIFICANT_BITS)
    return rounded


class OutcomeRow(msgspec.Struct, gc=False):
    id: bytes
    reward: float | None
    not_applied: bool | None


class Observation(OutcomeRow, gc=False):
    unit: str
    on_candidate: bool
    clock: float
    acted: bool
    stood_aside: bool
    intervened: bool


class DiskArray:
    """Grows in a nameless file, which goes when this does."""

    def __init__(self, folder: Path, dtype: DTypeLike) -> None:
        self._file, self._dtype = tempfile.TemporaryFile(dir=folder), dtype  # noqa: SIM115

    def extend(self, values: NDArray[Any]) -> None:
        self._file.seek(0, 2)
        self._file.write(values.tobytes())
        self._file.flush()

    def mapped(self) -> NDArray[Any]:
        return np.memmap(self._file, self._dtype, "r+")

    def close(self) -> None:
        self._file.close()


class StageMetrics:
    def __init__(self, stage: Stage, folder: Path) -> None:
        self._by_time, self._blocks = stage.by_time, stage.rules.blocks(stage.period_s)
        self._later_starts = [bytes.fromhex(first_id_at(start + 0.001)) for start in stage.starts[1:]]
        self.units: dict[tuple[str, int], int] = {}  # by name, and by arm or, by time, stage
        self._first_clock: dict[str, float] = {}
        self._latest_block: dict[int, int] = {}  # of each unit
        self._cells: dict[tuple[int, int, bool], int] = {}
        self._keys, self._sums = np.zeros((0, 3), np.int64), np.zeros((0, COLUMNS))
        self._conditions: dict[tuple[int, int, bool], Floats] = {}  # of each cell: a count, then sums
        # What each decision has added to its cell, in order of id: 29 bytes, so on disk.
        self._ids, self._entries = DiskArray(folder, "S16"), DiskArray(folder, ENTRY)

    @property
    def full(self) -> bool:
        return self._by_time and len(self._cells) >= MAX_CELLS_BY_TIME

    def block_sums(self) -> BlockSums:
        unit, fresh, conditions = self._keys[:, 0], None, None
        if self._later_starts:
            fresh = np.array([stage == len(self._later_starts) for _, stage in self.units], bool)[unit]
        if self._conditions and self._cells:
            sums = np.array([self._conditions[key] for key in self._cells])
            conditions = sums[:, 1:] / sums[:, :1]
        return BlockSums(unit, self._keys[:, 1], self._keys[:, 2] > 0, self._sums, fresh, conditions)

    def add(self, decisions: Sequence[Observation], conditions: Floats | None = None) -> None:
        """In order of id. `conditions` has a row for each. Those in a wash-out count: their effect outlasts it."""
        if conditions is not None and not self.full:
            for each, row in zip(decisions, np.column_stack([np.ones(len(decisions)), conditions]), strict=True):
                if self._admit(each):
                    key = self._unit(each), int(each.clock // self._blocks.length_s), each.on_candidate
                    self._conditions[key] = self._conditions.get(key, 0) + row
        decisions = [each for each in decisions if self._admit(each) and not self._in_washout(each)]
        if not decisions or self.full:
            return
        keys, entered = zip(*map(self._locate, decisions), strict=True)
        if new := [key for key in dict.fromkeys(keys) if key not in self._cells]:
            self._cells.update({key: number for number, key in enumerate(new, len(self._cells))})
            self._keys = np.concatenate([self._keys, new])
            self._sums = np.concatenate([self._sums, np.zeros((len(new), COLUMNS))])
        entries = _entries(np.array([self._cells[key] for key in keys]), decisions)
        _add(self._sums, decisions, entered, entries)
        self._ids.extend(np.array([each.id for each in decisions], "S16"))
        self._entries.extend(entries)
        if not self._by_time and len(apart := np.flatnonzero(self._keys[:, 1] != FOLDED)) > CELLS_APART:
            self._fold(apart[: len(apart) // 2])

    def revise(self, outcomes: Sequence[OutcomeRow]) -> None:
        """Takes what is known now of some decisions, each named once. Those not counted here are passed over."""
        if not outcomes or not self._cells:
            return
        ids, entries = self._ids.mapped(), self._entries.mapped()
        wanted = np.array([each.id for each in outcomes], "S16")
        rows = np.searchsorted(ids, wanted).clip(max=len(ids) - 1)
        found = np.flatnonzero(ids[rows] == wanted)
        old = entries[rows[found]]
        new = entries[rows[found]] = _entries(old["cell"], [outcomes[index] for index in found.tolist()])
        np.add.at(self._sums[:, NOT_APPLIED:], old["cell"], _credit(new) - _credit(old))
        remaining = np.abs(self._sums[old["cell"], REWARD]) + np.abs(np.nan_to_num(new["reward"]))
        if np.any(np.abs(old["reward"]) > SWAMPING * (remaining + 1)):
            self._sum_rewards_afresh(entries)

    def close(self) -> None:
        self._ids.close()
        self._entries.close()

    def _admit(self, decision: Observation) -> bool:
        if len(self._first_clock) < MAX_UNITS:
            self._first_clock.setdefault(decision.unit, decision.clock)
        return decision.unit in self._first_clock

    def _in_washout(self, decision: Observation) -> bool:
        """A handover brings rate limits, and rewards that are still the other version's doing."""
        length_s, washout_s = self._blocks
        if self._by_time:
            return decision.clock % length_s < washout_s
        return 0 <= decision.clock - self._first_clock[decision.unit] < washout_s

    def _unit(self, decision: Observation) -> int:
        side = bisect(self._later_starts, decision.id) if self._by_time else decision.on_candidate
        return self.units.setdefault((decision.unit, side), len(self.units))

    def _locate(self, decision: Observation) -> tuple[tuple[int, int, bool], bool]:
        """The key of its cell, and whether it takes its unit into a new block."""
        unit, block = self._unit(decision), int(decision.clock // self._blocks.length_s)
        latest = self._latest_block.get(unit, block + 2)
        if entered := block not in (latest, latest - 1):  # the clocks of a group's devices may straddle an edge
            self._latest_block[unit] = block
        apart = self._by_time or unit < UNITS_APART
        return (unit, block if apart else FOLDED, decision.on_candidate), entered

    def _fold(self, cells: Indices) -> None:
        """Merges these cells into one for each unit. The others keep their order."""
        self._keys[cells, 1] = FOLDED
        self._cells = {}
        keys = [(unit, block, bool(arm)) for unit, block, arm in self._keys.tolist()]
        renumbered = np.array([self._cells.setdefault(key, len(self._cells)) for key in keys])
        sums = np.zeros((len(self._cells), COLUMNS))
        np.add.at(sums, renumbered, self._sums)
        self._keys, self._sums = np.array(list(self._cells), np.int64), sums
        for some in _chunks(self._entries.mapped()):
            some["cell"] = renumbered[some["cell"]]

    def _sum_rewards_afresh(self, entries: NDArray[Any]) -> None:
        self._sums[:, REWARD] = 0
        for some in _chunks(entries):
            self._sums[:, REWARD] += np.bincount(some["cell"], _credit(some)[:, -1], len(self._sums))


def sums_by_unit(decisions: Sequence[Observation]) -> dict[str, Floats]:
    names: dict[str, int] = {}
    units = np.array([names.setdefault(each.unit, len(names)) for each in decisions])
    sums = np.zeros((len(names), COLUMNS))
    _add(sums, decisions, [False] * len(decisions), _entries(units, decisions))
    return dict(zip(names, sums, strict=True))


def _chunks(entries: NDArray[Any]) -> list[NDArray[Any]]:
    return np.array_split(entries, len(entries) // 1_000_000 + 1)


def _entries(cells: Indices, outcomes: Sequence[OutcomeRow]) -> NDArray[Any]:
    entries = np.zeros(len(outcomes), ENTRY)
    entries["cell"] = cells
    entries["reward"] = np.array([each.reward for each in outcomes], float).clip(-LARGEST_REWARD, LARGEST_REWARD)
    entries["not_applied"] = [bool(each.not_applied) for each in outcomes]
    return entries


def _add(sums: Floats, decisions: Sequence[Observation], entered: Sequence[bool], entries: NDArray[Any]) -> None:
    flags = [list(map(attrgetter(name), decisions)) for name in ("acted", "stood_aside", "intervened")]
    np.add.at(sums, entries["cell"], np.column_stack([np.ones(len(entries)), *flags, entered, _credit(entries)]))


def _credit(entries: NDArray[Any]) -> Floats:
    """The columns NOT_APPLIED, REWARDED and REWARD. What follows an action that was not applied is not its doing."""
    credited = ~np.isnan(entries["reward"]) & ~entries["not_applied"]
    return np.column_stack([entries["not_applied"], credited, np.where(credited, entries["reward"], 0.0)])
