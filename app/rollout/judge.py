"""From a stage's sums to its verdict: a pure function, which the service and the benchmark both call.

Its two sequential tests may be repeated at every look. Both rest on the random draw that gave each unit its arm, so
neither needs a model of how readings follow one another.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple, get_args

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from bumpless.app.rollout.evidence import Arm, Evidence, Measure, MeasureName
from bumpless.app.rollout.metrics import ACTED, BLOCKS, DECISIONS, NOT_APPLIED, REWARDED, BlockSums, means
from bumpless.app.rollout.stages import BY_TIME, MIN_UNITS, Stage
from bumpless.arrays import Flags, Floats

MEASURES: tuple[MeasureName, ...] = get_args(MeasureName)
MIN_PAIRS = 8
MIN_BLOCKS = 4  # entered by a typical unit, which makes two whole ones
BALANCE = 0.8  # the least that one arm may report, as a share of what the other does
# How many units make the `size` of 1 in the tests' boundary, which then is lowest about where stages are decided.
PAIRS_TO_A_SIZE, BLOCKS_TO_A_SIZE = 2, 5

NO_DECISIONS = "no decision has been made in auto mode at this stage, after the wash-out"
NO_REWARDS = "no reward has arrived; send `reward` with the next /act, or to /outcomes"


def judge(stage: Stage, cells: BlockSums, before: Floats | None = None) -> Evidence:
    """`before` has each unit's `means` from before the candidate reached any device."""
    whole, (units, on_candidate) = cells.whole_blocks(), cells.by_unit()
    margins = stage.rules.margin
    tolerated = (
        margins.reward or reward_margin(whole, across_units=not stage.by_time),
        margins.fallback_rate,
        margins.intervention_rate,
    )
    candidate, control, size = _arms(stage, whole, units, on_candidate)
    if before is not None:
        before = None if stage.by_time else np.concatenate([before[on_candidate], before[~on_candidate]])

    ours, theirs = means(candidate), means(control)
    measures = [
        _measure(stage, name, ours[:, n], theirs[:, n], None if before is None else before[:, n], tolerated[n], size)
        for n, name in enumerate(MEASURES)
    ]
    if rescaled := since_rescaling(cells, whole):
        measures[0] = _reward_on_new_scale(stage, measures[0], *rescaled)
    lacking = list(_too_little(stage, units, candidate, control)) or [
        *_unbalanced(stage, candidate, control),
        *(_still_open(measure) for measure in measures if measure.verdict == "open"),
    ]
    evidence = Evidence(
        verdict="hold",
        summary="",
        lacking=[],
        unit="block" if stage.by_time else "device",
        candidate=arm(stage.rollout.candidate, candidate),
        control=arm(stage.rollout.live, control),
        measures=measures,
    )
    against = f"`{stage.rollout.live}`" if stage.rollout.live else "the fallback"
    against += f" over {len(candidate):,} " + ("pairs of blocks" if stage.by_time else f"and {len(control):,} units")
    if harmed := [measure for measure in measures if measure.verdict == "harm"]:
        evidence.verdict, evidence.summary = "roll_back", f"worse than {against}: {_listed(harmed)}"
    elif lacking:
        evidence.hold(*lacking)
    else:
        evidence.verdict, evidence.summary = "advance", f"within the margins of {against}: {_listed(measures)}"
    return evidence


def _arms(stage: Stage, whole: BlockSums, units: Floats, on_candidate: Flags) -> tuple[Floats, Floats, float]:
    """The sums to compare, the candidate's first, and their `size` in the tests' boundary."""
    if stage.by_time:
        candidate, control = whole.pairs()
        return candidate, control, len(candidate) / PAIRS_TO_A_SIZE
    candidate, control = units[on_candidate], units[~on_candidate]
    return candidate, control, min(candidate[:, BLOCKS].sum(), control[:, BLOCKS].sum()) / BLOCKS_TO_A_SIZE


def _reward_on_new_scale(stage: Stage, overall: Measure, recent: BlockSums, factor: float) -> Measure:
    """Larger rewards drown smaller ones, in the sums and in the margin. So the blocks since are judged by themselves.

    A plant can change a few times over of its own accord. Then the whole stage has to pass as well.
    """
    margin = reward_margin(recent, across_units=not stage.by_time)
    if stated := stage.rules.margin.reward:
        margin = min(stated, max(stated * factor, margin or 0))
    candidate, control, size = _arms(stage, recent, *recent.by_unit())
    since = _measure(stage, "reward", means(candidate)[:, 0], means(control)[:, 0], None, margin, size)
    if since.verdict == "harm":
        return since
    still_in_doubt = overall.verdict == "open" and 1 / NEW_UNIT < factor < NEW_UNIT
    return overall if overall.verdict == "harm" or still_in_doubt else since


def arm(version: str | None, sums: Floats) -> Arm:
    decisions, rewarded, not_applied = (round(sums[:, n].sum()) for n in (DECISIONS, REWARDED, NOT_APPLIED))
    return Arm(version=version, units=len(sums), decisions=decisions, rewarded=rewarded, not_applied=not_applied)


def too_brief(stage: Stage, units: Floats) -> Iterator[str]:
    if (entered := int(np.median(units[:, BLOCKS]))) < MIN_BLOCKS:
        length_s = stage.rules.block_length_s(stage.period_s)
        yield f"more time: {max(entered - 2, 0)} of the {MIN_BLOCKS - 2} whole blocks of {length_s:g} s that it takes"


def _measure(
    stage: Stage,
    name: MeasureName,
    candidate: Floats,
    control: Floats,
    before: Floats | None,
    margin: float | None,
    size: float,
) -> Measure:
    worse = -1 if name == "reward" else 1
    values = np.concatenate([candidate, control])
    on_candidate, known = np.arange(len(values)) < len(candidate), ~np.isnan(values)
    if stage.by_time:
        known = np.tile(~np.isnan(candidate - control), 2)
    values, on_candidate = values[known], on_candidate[known]
    candidate, control = values[on_candidate], values[~on_candidate]
    measure = Measure(name=name, margin=margin)
    measure.candidate, measure.control = (float(each.mean()) if len(each) else None for each in (candidate, control))
    if min(len(candidate), len(control)) < 3:
        return measure

    if stage.by_time:
        found = compare_pairs(worse * (candidate - control), size)
    else:
        values = values if before is None else adjusted(values, before[known])
        found = compare_units(worse * values, on_candidate, size)
    measure.difference, measure.harm = float(worse * found.excess) + 0.0, float(found.harm)
    measure.low, measure.high = measure.difference - float(found.radius), measure.difference + float(found.radius)
    # Gross harm need not wait for the margin, which takes whole blocks to find.
    if found.harm >= 1 and found.typical_excess > (float(control.std()) if margin is None else margin):
        measure.verdict = "harm"
    elif margin is not None and found.excess + found.radius < margin:
        enough = min(len(candidate), len(control)) >= (MIN_PAIRS if stage.by_time else MIN_UNITS)
        measure.verdict = "no_worse" if enough else "open"
    return measure


def _too_little(stage: Stage, units: Floats, candidate: Floats, control: Floats) -> Iterator[str]:
    if not len(units):
        yield NO_DECISIONS
        return
    if stage.by_time and len(candidate) < MIN_PAIRS:
        length_s = stage.rules.block_length_s(stage.period_s)
        yield f"more time: {len(candidate)} of the {MIN_PAIRS} pairs of {length_s:g} s blocks that a comparison needs"
    elif not stage.by_time and min(len(candidate), len(control)) < MIN_UNITS:
        yield (
            f"more devices or groups: {len(candidate):,} on the candidate and {len(control):,} beside it have been "
            f"heard from, and a comparison needs {MIN_UNITS} on each side; promote to another percent with `auto`"
            + (f", or {BY_TIME}" if stage.rules.by == "device" else "")
        )
    else:
        yield from too_brief(stage, units)
    if not units[:, REWARDED].any():
        yield NO_REWARDS


def _unbalanced(stage: Stage, candidate: Floats, control: Floats) -> Iterator[str]:
    """What is missing from one arm may be just what went wrong in it."""
    ours, theirs = candidate.sum(axis=0), control.sum(axis=0)
    if (acted := ours[ACTED] / ours[DECISIONS]) < 0.5:
        yield f"the candidate's policy made only {acted:.0%} of its decisions, so they say little about it"
    rewarded = ours[REWARDED] / ours[DECISIONS], theirs[REWARDED] / theirs[DECISIONS]
    if min(rewarded) < BALANCE * max(rewarded):
        yield (
            f"{rewarded[0]:.0%} of the candidate's decisions were applied and rewarded, "
            f"against {rewarded[1]:.0%} of the control's"
        )
    if stage.by_time:
        heard = ours[DECISIONS] / theirs[DECISIONS]
    else:
        heard = candidate[:, BLOCKS].mean() / control[:, BLOCKS].mean()
    if heard < BALANCE:
        yield f"devices fall silent on the candidate: they are heard {heard:.0%} as much as on the control"


def _still_open(measure: Measure) -> str:
    name, worst = measure.name.replace("_", " "), measure.low if measure.name == "reward" else measure.high
    if worst is None or measure.margin is None or (measure.margin and abs(worst) < measure.margin):
        return f"{name}: too few units have been rewarded, or for too few blocks"
    if not measure.margin:
        return "reward: it hardly ever varies, which gives no margin; state `rollout: {margin: {reward: ...}}`"
    return (
        f"{name}: more time or a wider stage, since it differs by {measure.difference:+.3g} "
        f"but may yet be worse by {abs(worst):.3g}, and the margin is {measure.margin:.3g}"
    )


def _listed(measures: list[Measure]) -> str:
    return "; ".join(
        f"{each.name.replace('_', ' ')} {each.difference:+.3g}"
        + ("" if each.margin is None else f" (margin {each.margin:.3g})")
        for each in measures
    )


# The reward's margin, where the plant file does not state one

SHARE_OF_SPREAD = 0.5
MIN_MOVES = 4
SCALE_GAP, NEW_UNIT = 5, 30  # factors by which the control's rewards have changed
BLOCKS_BEFORE = 10


def since_rescaling(cells: BlockSums, whole: BlockSums) -> tuple[BlockSums, float] | None:
    """The whole blocks since the control's rewards last changed their scale, and the factor. None if they have not.

    That is where every later block is `SCALE_GAP` times larger, or smaller, than each of those just before.
    """
    rewards = np.abs(means(whole.sums)[:, 0])
    counted = ~whole.on_candidate & (rewards > 0)
    block, rewards = whole.block[counted], rewards[counted]
    blocks, counts = np.unique(block, return_counts=True)
    medians = rewards[np.lexsort((rewards, block))][np.cumsum(counts) - 1 - counts // 2]
    every, first_seen = np.unique(cells.block, return_index=True)
    order = np.argsort(first_seen[np.searchsorted(every, blocks)])  # the log's, since a clock can step back
    blocks, sizes = blocks[order], medians[order]
    if len(sizes) < 4:
        return None
    # At each place where two blocks come before and two after:
    before = sliding_window_view(np.pad(sizes, (BLOCKS_BEFORE, 0), mode="edge"), BLOCKS_BEFORE)[2:-2]
    least, most = (extreme.accumulate(sizes[::-1])[::-1][2:-1] for extreme in (np.minimum, np.maximum))
    gaps = np.flatnonzero((least > SCALE_GAP * before.max(axis=1)) | (most * SCALE_GAP < before.min(axis=1)))
    if not len(gaps):
        return None
    start = gaps[-1] + 2
    seen = first_seen[np.searchsorted(every, whole.block)]
    since = whole.take(seen >= first_seen[np.searchsorted(every, blocks[start])])
    return since, float(np.median(sizes[start:]) / np.median(before[gaps[-1]]))


def reward_margin(whole_blocks: BlockSums, *, across_units: bool) -> float | None:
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


# The sequential tests

ADVANCE_RISK = 0.05  # that a candidate just past the margin passes one stage
ROLLBACK_RISK = 0.05 / 9  # that chance alone looks like harm, for each of three measures at each of three stages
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
        surprise(tame - tame.mean(), on_candidate, counts[0] / len(values)) / boundary(size, ROLLBACK_RISK),
    )


def compare_pairs(differences: Floats, size: float) -> Comparison:
    """For at least two pairs of blocks. A fair coin ordered each, so by chance either sign is as likely."""
    count = len(differences)
    radius = as_t_score(boundary(size, ADVANCE_RISK), count - 1) * differences.std(ddof=1) / math.sqrt(count)
    sizes = winsorize(np.abs(differences))
    harm = surprise(sizes, differences > 0, 0.5) / boundary(size, ROLLBACK_RISK)
    return Comparison(differences.mean(), radius, (sizes * np.sign(differences)).mean(), harm)
