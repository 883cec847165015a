"""The logged steps that a run learns from, new and old, dealt into parts for honest checks."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np

from bumpless.arrays import Flags, Floats, Indices
from bumpless.errors import BumplessError
from bumpless.trainer.logs import Episode, Transitions

PARTS = 5
HELD_OUT = PARTS - 1  # nothing learns from this part
FEWEST_STEPS = 100
SHORTEST_STRETCH, LONGEST_STRETCH, STRETCHES = 20, 200, 20
FEWEST_PIECES, LONGEST_PIECE = 50, 2_000  # that are kept of logs which are too long


@dataclass(frozen=True)
class Experience:
    """Neighbouring steps are alike, so parts are made of whole stretches."""

    steps: Transitions
    old: Flags  # from the run that this one starts from
    weight: Floats  # adds up to 1
    part: Indices
    ends_stretch: Flags

    @classmethod
    def of(
        cls,
        new: Transitions,
        old: Transitions | None,
        old_share: float,
        rng: np.random.Generator,
        longest: int = LONGEST_STRETCH,
    ) -> Self:
        if len(new.last) < FEWEST_STEPS:
            raise BumplessError(
                f"the logs hold {len(new.last):,} steps at the plant's period, and learning needs {FEWEST_STEPS}"
            )
        eras = [(new, 1 - old_share), (old, old_share)] if old and old_share else [(new, 1.0)]
        steps = Transitions(*map(np.concatenate, zip(*(each for each, _ in eras), strict=True)))
        weight = np.concatenate([np.full(len(each.last), share / len(each.last)) for each, share in eras])
        part, ends_stretch = map(
            np.concatenate, zip(*(_deal(each.last, longest, rng) for each, _ in eras), strict=True)
        )
        return cls(steps, np.arange(len(weight)) >= len(new.last), weight, part, ends_stretch)

    def __len__(self) -> int:
        return len(self.part)

    @cached_property
    def stretches(self) -> list[slice]:
        return spans(self.ends_stretch)

    def held_out(self) -> list[slice]:
        """Of the new logs, since they show the plant as it is now."""
        return [each for each in self.stretches if self.part[each.start] == HELD_OUT and not self.old[each.start]]

    def draw(self, among: Flags, count: int, rng: np.random.Generator) -> Indices:
        """Rows, with old and new in their shares."""
        rows = np.flatnonzero(among)
        return rng.choice(rows, count, p=self.weight[rows] / self.weight[rows].sum())


def spans(last: Flags) -> list[slice]:
    return [slice(*ends) for ends in pairwise([0, *(np.flatnonzero(last) + 1).tolist()])]


def remaining(last: Flags) -> Indices:
    """For each row, how many steps its span still has, counting that one."""
    ends, rows = np.flatnonzero(last), np.arange(len(last))
    return ends[np.searchsorted(ends, rows)] - rows + 1


def episodes_of(steps: Transitions) -> list[Episode]:
    return [
        Episode(
            np.concatenate([steps.state[span], steps.next_state[span][-1:]]),
            steps.action[span],
            steps.reward[span],
            bool(steps.terminal[span][-1]),
            file="",
            device="",
            start_s=0,
        )
        for span in spans(steps.last)
    ]


def kept(steps: Transitions, wanted: Flags) -> Transitions:
    """An episode ends where the next step is left out."""
    return Transitions._make(each[wanted] for each in steps._replace(last=steps.last | ~np.roll(wanted, -1)))


def thinned(steps: Transitions, most: int) -> Transitions:
    """At most so many steps, in pieces spread evenly over the logs."""
    if len(steps.last) <= most:
        return steps
    piece = np.clip(most // FEWEST_PIECES, 1, LONGEST_PIECE)
    starts = np.linspace(0, len(steps.last) - piece, most // piece).astype(int)
    fewer = Transitions(*(each[(starts[:, None] + np.arange(piece)).ravel()] for each in steps))
    fewer.last[piece - 1 :: piece] = True
    return fewer


def _deal(last: Flags, longest: int, rng: np.random.Generator) -> tuple[Indices, Flags]:
    """Each run of `PARTS` stretches has one of each part, so that every part spans the logs."""
    size = np.clip(len(last) // STRETCHES, SHORTEST_STRETCH, longest)
    ends = np.zeros(len(last), bool)
    for span in spans(last):
        length = span.stop - span.start
        ends[np.linspace(span.start, span.stop, max(round(length / size), 1) + 1).astype(int)[1:] - 1] = True
    parts = rng.permuted(np.tile(np.arange(PARTS), (ends.sum() // PARTS + 1, 1)), axis=1).ravel()
    return parts[np.cumsum(ends) - ends], ends
