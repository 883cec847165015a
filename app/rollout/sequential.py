"""Two sequential tests, which may be repeated at every look: of being within a margin, and of harm.

Both rest on the random draw that gave each unit its arm, so neither needs a model of how readings follow one another.
"""

import math
from typing import NamedTuple

import numpy as np

from bumpless.arrays import Flags, Floats

FEWEST_COMPARED = 3  # pairs, or units in each arm
# How many units make the `size` of 1 in the tests' boundary, which then is lowest about where stages are decided.
PAIRS_TO_A_SIZE, BLOCKS_TO_A_SIZE = 2, 5
ADVANCE_RISK = 0.05  # that a candidate just past the margin passes one test
# That chance alone looks like harm, for each of three measures.
STAGE_ROLLBACK_RISK = 0.05 / 9  # by device, at each of three stages
ROLLBACK_RISK = 0.025 / 3  # by time: one long test uses up more of its risk than three short ones do
FEWEST_FITTED, MOST_UNEXPLAINED = 8, 0.8  # pairs, besides two for each condition; share of their squares
STAKES = np.geomspace(0.5, 200, 24)  # in standard errors


class Comparison(NamedTuple):
    """Of values where higher is worse."""

    excess: float  # of the candidate over the control
    radius: float  # of the bounds on it
    typical_excess: float  # with the few most extreme units winsorized
    harm: float  # from 1 on, the excess is not chance


def boundary(size: float, risk: float) -> float:
    """The z-score that chance passes at any look, however many, with about this probability.

    It is the one-sided normal-mixture boundary, and is lowest where `size` is near 10."""
    return math.sqrt(2 * (1 + 1 / size) * math.log1p(math.sqrt(1 + size) / (2 * risk)))


def as_t_score(z: float, freedom: float) -> float:
    """Student's t with the tail probability of `z`, by Wallace's formula, which errs on the wide side."""
    return math.sqrt(freedom * math.expm1(z * z / (freedom - 0.5)))


def surprise(values: Floats, drawn: Flags, chance: float) -> float:
    """How unlikely a lottery that draws each value with this chance is to draw so high a sum, as a z-score.

    It is Chernoff's bound on the lottery itself, so skew, ties and heavy tails do not mislead it."""
    total, scale = values[drawn].sum(), math.sqrt(chance * (1 - chance) * (values @ values))
    if scale == 0 or total <= chance * values.sum():
        return 0.0
    stakes = STAKES / scale
    by_chance = np.logaddexp(math.log1p(-chance), math.log(chance) + np.outer(stakes, values)).sum(axis=1)
    return math.sqrt(2 * max(0.0, (stakes * total - by_chance).max()))


def winsorize(values: Floats) -> Floats:
    """One or two wild units can prove no harm, and must not hide the harm to all the others either."""
    ordered, wild = np.sort(values), max(2, len(values) // 200)
    return values.clip(ordered[wild], ordered[-1 - wild]) if len(values) > 4 * wild else values


def adjusted(values: Floats, before: Floats) -> Floats:
    """Takes out what the units' values before the rollout predict. NaN is a unit that was not there."""
    known = ~np.isnan(before)
    if np.count_nonzero(known) < 3:
        return values
    head_start = np.where(known, before - before[known].mean(), 0.0)
    if np.ptp(before[known]) == 0 or (spread := head_start @ head_start) == 0:
        return values
    slope = head_start @ values / spread
    result: Floats = values - min(max(slope, 0.0), 1.5) * head_start
    return result


def explained_by(conditions: Floats, moves: Floats) -> Floats:
    """How much of each move, from one block of a pair to the other, the change in their conditions explains.

    It is a ridge regression that never sees the arms, and leaves each pair out of its own fit. So it does not take up a
    version's effect. A fit that could be chance would, so one from few pairs, or that predicts little, is not used.
    """
    explained, known = np.zeros(len(moves)), ~np.isnan(moves)
    design = np.nan_to_num(conditions[known])
    design = design[:, (spread := np.sqrt((design**2).sum(axis=0))) > 0] / spread[spread > 0]
    if not design.size or len(design) < FEWEST_FITTED + 2 * design.shape[1]:
        return explained
    tame, width = np.sign(moves[known]) * winsorize(np.abs(moves[known])), design.shape[1]
    inverse = np.linalg.solve(design.T @ design + np.eye(width) * width / len(design), design.T)
    leverage = np.einsum("ij,ji->i", design, inverse)
    predicted = (design @ (inverse @ tame) - leverage * tame) / (1 - leverage)
    if np.sum((tame - predicted) ** 2) < MOST_UNEXPLAINED * (tame @ tame):
        explained[known] = predicted
    return explained


def compare_units(values: Floats, on_candidate: Flags, size: float) -> Comparison:
    """For a value from each unit, with at least two units in each arm."""
    values = values - np.median(values)  # equal values become exact zeros
    arms = values[on_candidate], values[~on_candidate]
    counts = np.array([len(arm) for arm in arms])
    variances = np.array([arm.var(ddof=1) for arm in arms])
    z = boundary(size, ADVANCE_RISK)

    # A small arm may have missed the odd units that the large one shows, or may vary more: the wider bound counts.
    pooled = variances @ (counts - 1) / (len(values) - 2)
    radius = as_t_score(z, len(values) - 2) * math.sqrt(pooled * (1 / counts).sum())
    if (separate := (variances / counts).sum()) > 0:
        freedom = 1 / ((variances / counts / separate) ** 2 / (counts - 1)).sum()
        radius = max(radius, as_t_score(z, freedom) * math.sqrt(separate))

    tame = winsorize(values)
    return Comparison(
        arms[0].mean() - arms[1].mean(),
        radius,
        tame[on_candidate].mean() - tame[~on_candidate].mean(),
        surprise(tame - tame.mean(), on_candidate, counts[0] / len(values)) / boundary(size, STAGE_ROLLBACK_RISK),
    )


def compare_pairs(differences: Floats, size: float) -> Comparison:
    """For at least two pairs of blocks. A fair coin ordered each, so by chance either sign is as likely."""
    count = len(differences)
    radius = as_t_score(boundary(size, ADVANCE_RISK), count - 1) * differences.std(ddof=1) / math.sqrt(count)
    sizes = winsorize(np.abs(differences))
    harm = surprise(sizes, differences > 0, 0.5) / boundary(size, ROLLBACK_RISK)
    return Comparison(differences.mean(), radius, (sizes * np.sign(differences)).mean(), harm)
