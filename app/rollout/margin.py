"""How much less reward is tolerated where the plant file does not say."""

import math

import numpy as np

from bumpless.app.rollout.cells import Cells, means

SHARE_OF_SPREAD = 0.5
MIN_MOVES = 4


def reward_margin(whole_blocks: Cells, *, across_units: bool) -> float | None:
    """Half the standard deviation of a unit's mean reward from one block to the next.

    Only the control counts, so a candidate cannot widen its own margin. Nor do lasting differences between units,
    nor a few wild rewards, nor, `across_units`, whatever moves the whole fleet at once."""
    rewards = means(whole_blocks.sums)[:, 0]
    counted = ~whole_blocks.on_candidate & ~np.isnan(rewards)
    unit, block = whole_blocks.unit[counted], whole_blocks.block[counted]
    follows = unit[:-1] == unit[1:]
    moves, block = np.diff(rewards[counted])[follows], block[1:][follows]
    if len(moves) < MIN_MOVES:
        return None
    ordinary = np.quantile(np.abs(moves), 0.9, method="lower")
    moves, freedom = moves.clip(-ordinary, ordinary), len(moves)
    if across_units:
        _, moment, together = np.unique(block, return_inverse=True, return_counts=True)
        shared = together > 1
        moves -= np.where(shared, np.bincount(moment, moves) / together, 0.0)[moment]
        freedom -= int(shared.sum())
    return SHARE_OF_SPREAD * math.sqrt(moves @ moves / freedom / 2)
