"""How each unit fared before the candidate reached any. Runs in the database process."""

from collections.abc import Sequence

import numpy as np

from bumpless.app.decisions.ids import first_id_at
from bumpless.app.rollout import log
from bumpless.app.rollout.cells import COLUMNS, means
from bumpless.app.rollout.ledger import sums_by_unit
from bumpless.app.rollout.stage import Stage
from bumpless.arrays import Floats

BLOCKS = 20  # for the average unit
MOST_SLICES = 200  # of the log, whichever plants they hold
MOST_UNITS = 250_000


class Baseline:
    """It tells which devices always do badly, and is no evidence about the candidate: so its stages share one."""

    def __init__(self, url: str, stage: Stage) -> None:
        self._url, self._stage = url, stage
        needed = not stage.rollout.in_shadow and not stage.by_time
        self._cursor = first_id_at(stage.rollout.began) if needed else None
        self.key = self._cursor, stage.rollout.live
        self._sums: dict[str, Floats] = {}
        self._decisions = self._slices = 0

    def read_more(self) -> bool:
        """Says whether there was more to read."""
        if self._cursor is None:
            return False
        stage = self._stage
        rows, self._cursor = log.up_to(self._url, stage.plant, self._cursor)
        # An earlier trial of the same version fell on the same devices.
        decisions = [each for each in log.to_decisions(rows, stage.rollout) if not each.on_candidate]
        for name, sums in sums_by_unit(decisions).items():
            self._sums[name] = self._sums.get(name, 0) + sums
        self._decisions, self._slices = self._decisions + len(decisions), self._slices + 1
        wanted = BLOCKS * stage.rules.block_length_s(stage.period_s) / stage.period_s * len(self._sums)
        if self._decisions > wanted or self._slices == MOST_SLICES or len(self._sums) > MOST_UNITS:
            self._cursor = None
        return True

    def of(self, names: Sequence[str]) -> Floats:
        """Their `means`."""
        absent = np.zeros(COLUMNS)
        return means(np.array([self._sums.get(name, absent) for name in names]).reshape(-1, COLUMNS))
