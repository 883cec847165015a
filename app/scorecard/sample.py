"""Chooses the decisions that a scorecard reads, so that its cost does not grow with the log.

A small log is read whole. Otherwise each phase of the rollouts gets a share, so that a brief trial is not lost in a
long reign, and a long phase is read in runs: a few blocks of one device at a time, spread over devices and time.
"""

import math
import random
from collections.abc import Iterator, Sequence
from itertools import pairwise

from sqlalchemy import Connection

from bumpless.app.decisions.filters import Filter
from bumpless.app.decisions.ids import first_id, first_id_at, ms_of
from bumpless.app.decisions.queries import rows_of
from bumpless.app.decisions.search import LAST_ID, find_ids
from bumpless.app.scorecard.views import Fleet
from bumpless.plant import Plant

MOST_ROWS, MOST_READINGS = 60_000, 2_000_000
LEAST_FOR_A_PHASE = 500
MOST_RUNS, MOST_IDS = 1000, 500_000
ROWS_OF_A_BLOCK = 24  # a longer block is thinned out
BLOCKS_OF_A_RUN = {"time": 6, "device": 2}


def choose(
    connection: Connection, wanted: Filter, plant: Plant, starts: Sequence[float], fleet: Fleet
) -> dict[str, float]:
    """Ids, each with the number of decisions that it stands for. `starts` are the phases', by the log's clock."""
    budget = min(MOST_ROWS, MOST_READINGS // len(plant.signals))
    if len(ids := find_ids(connection, wanted, budget + 1, newest_first=False)) <= budget:
        return dict.fromkeys(ids, 1.0)
    if not fleet.size:  # a new data folder knows none
        heard = sorted({row.device for row in rows_of(connection, ids[-MOST_RUNS:])})
        fleet = Fleet(heard, len(heard))

    chosen: dict[str, float] = {}
    ends = [*map(first_id_at, starts), LAST_ID]
    lasts = (find_ids(connection, wanted, 1, newest_first=True, after=a, before=b) for a, b in pairwise(ends))
    phases = [(after, last[0]) for after, last in zip(ends, lasts, strict=False) if last]
    phases.sort(key=lambda phase: ms_of(phase[1]) - ms_of(phase[0]))  # what the short ones leave goes to the long
    for number, (after, last) in enumerate(phases):
        share = max((budget - len(chosen)) // (len(phases) - number), LEAST_FOR_A_PHASE)
        ids = find_ids(connection, wanted, share + 1, newest_first=False, after=after, before=_next(last))
        if len(ids) <= share:
            chosen |= dict.fromkeys(ids, 1.0)
        else:
            chosen.update(_runs(connection, wanted, plant, fleet, ms_of(ids[0]), ms_of(last) + 1, share))
    return chosen


def _runs(
    connection: Connection, wanted: Filter, plant: Plant, fleet: Fleet, start_ms: int, end_ms: int, budget: int
) -> Iterator[tuple[str, float]]:
    """Each device's time is cut into equal stretches, and a run begins at a random moment of each."""
    blocks, rng = BLOCKS_OF_A_RUN[plant.rollout.by], random.Random(0)
    block_rows = max(math.ceil(plant.rollout.block_length_s(plant.period_s) / plant.period_s), ROWS_OF_A_BLOCK)
    length, stride = blocks * block_rows, block_rows // ROWS_OF_A_BLOCK
    runs = max(min(budget * stride // length, MOST_RUNS, MOST_IDS // length), 1)
    devices = fleet.some[:runs]
    stretches = runs // len(devices)
    edges = [start_ms + (end_ms - start_ms) * number // stretches for number in range(stretches + 1)]
    for device in devices:
        own = wanted.model_copy(update={"device": device})
        for low, high in pairwise(dict.fromkeys(edges)):
            start = rng.randrange(low, high)
            ids = find_ids(connection, own, length, newest_first=False, after=first_id(start), before=first_id(high))
            covered = ms_of(ids[-1]) + 1 - start if len(ids) == length else high - start
            if rest := length - len(ids):  # it goes on from the start of the stretch
                more = find_ids(connection, own, rest, newest_first=False, after=first_id(low), before=first_id(start))
                covered += ms_of(more[-1]) + 1 - low if len(more) == rest else start - low
                ids += more
            weight = stride * (high - low) / covered * fleet.size / len(devices)
            yield from ((each, weight) for each in ids[rng.randrange(stride) :: stride])


def _next(decision_id: str) -> str:
    return f"{int(decision_id, 16) + 1:032x}"
