"""The time between two decisions."""

from collections.abc import Sequence

import numpy as np

from bumpless.trainer.logs.drafting.fields import Field
from bumpless.trainer.logs.drafting.glance import Glance

ROUND_PERIODS_S = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 86_400)
MOST_MOVE = 0.15  # of a reading's spread, in one period
MOST_ACTION_MOVE = 0.5
FEWEST_STEPS = 500


def longer_period(glance: Glance, interval_s: float, readings: Sequence[Field], actions: Sequence[Field]) -> float:
    """The longest round period that loses little of the logs. In a shorter one, noise hides an action's effect."""
    period_s = interval_s
    for longer_s in (each for each in ROUND_PERIODS_S if each >= 2 * interval_s):
        rows = longer_s / interval_s
        if rows < 3 and abs(rows - round(rows)) > 0.01:
            continue
        if len(glance.table) / rows < FEWEST_STEPS or np.bincount(glance.stretch).mean() < 20 * rows:
            break
        if any(_move(glance, each, round(rows), less_noise=True) > MOST_MOVE for each in readings):
            break
        if any(_move(glance, each, round(rows), less_noise=False) > MOST_ACTION_MOVE for each in actions):
            break
        period_s = longer_s
    return float(period_s)


def _move(glance: Glance, field: Field, rows: int, *, less_noise: bool) -> float:
    """How far it goes in so many rows, as a share of its spread. Its noise is what it does from row to row."""
    spread, changes = glance.known(field).std(), glance.changes(field, rows)
    if not spread or not len(changes):
        return 0.0
    squared = np.square(changes).mean() - less_noise * np.square(glance.changes(field)).mean()
    return float(np.sqrt(max(squared, 0)) / spread)
