"""From a rollout's sums to its verdict: a pure function, which the service and the benchmark both call.

By device, each stage is judged by itself. By time, the pairs of blocks of all stages make one test.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple, get_args

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from bumpless.app.rollout.evidence import Arm, Evidence, Measure, MeasureName
from bumpless.app.rollout.metrics import ACTED, BLOCKS, DECISIONS, NOT_APPLIED, REWARDED, BlockSums, means
from bumpless.app.rollout.sequential import (
    BLOCKS_TO_A_SIZE,
    FEWEST_COMPARED,
    PAIRS_TO_A_SIZE,
    adjusted,
    compare_pairs,
    compare_units,
    explained_by,
)
from bumpless.app.rollout.stages import BY_TIME, MIN_UNITS, Stage
from bumpless.arrays import Flags, Floats

MEASURES: tuple[MeasureName, ...] = get_args(MeasureName)
FRESH_PAIRS, MIN_PAIRS = 2, 8  # that each stage needs of its own by time, and the last
MIN_BLOCKS = 4  # entered by a typical unit, which makes two whole ones
BALANCE = 0.8  # the least that one arm may report, as a share of what the other does

NO_DECISIONS = "no decision has been made in auto mode at this stage, after the wash-out"
NO_REWARDS = "no reward has arrived; send `reward` with the next /act, or to /outcomes"


class Arms(NamedTuple):
    """The sums to compare: a row for each unit or, by time, for each pair's block."""

    candidate: Floats
    control: Floats
    size: float  # in the tests' boundary
    fresh: int  # how many of the candidate's are of the present stage
    # A column for each measure. By device: each unit's value before the rollout, the candidate's first.
    # By time: how much of each pair's difference its conditions explain.
    allowance: Floats | None


def judge(stage: Stage, cells: BlockSums, before: Floats | None = None) -> Evidence:
    """`before` has each unit's `means` from before the candidate reached any device."""
    whole, (units, on_candidate) = cells.whole_blocks(), cells.by_unit()
    margins = stage.rules.margin
    tolerated = (
        margins.reward or reward_margin(whole, across_units=not stage.by_time),
        margins.fallback_rate,
        margins.intervention_rate,
    )
    arms = _arms(stage, whole, units, on_candidate, before)
    candidate, control = arms.candidate, arms.control
    measures = [_measure(stage, name, arms, margin) for name, margin in zip(MEASURES, tolerated, strict=True)]
    if rescaled := since_rescaling(cells, whole):
        measures[0] = _reward_on_new_scale(stage, measures[0], *rescaled)
    # By time, a wider stage only gathers the same evidence sooner. So proof is asked for once, before going live.
    on_trial = stage.by_time and not stage.is_last
    lacking = list(_too_little(stage, units, arms)) or [
        *_unbalanced(stage, candidate, control),
        *(
            _still_open(each)
            for each in measures
            if each.verdict == "open" and not (on_trial and _looks_well(each, arms))
        ),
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
        grounds = "no sign of harm beside" if on_trial else "within the margins of"
        evidence.verdict, evidence.summary = "advance", f"{grounds} {against}: {_listed(measures)}"
    return evidence


def _arms(stage: Stage, whole: BlockSums, units: Floats, on_candidate: Flags, before: Floats | None = None) -> Arms:
    if stage.by_time:
        ours, theirs = whole.pairs()
        fresh = len(ours) if whole.fresh is None else int(whole.fresh[ours].sum())
        allowance = None
        if whole.conditions is not None and len(ours):
            first, values, explained = whole.firsts(), means(whole.sums), np.zeros((len(whole.sums), len(MEASURES)))
            changes = whole.conditions[first + 1] - whole.conditions[first]
            for column, moves in enumerate((values[first + 1] - values[first]).T):
                explained[first + 1, column] = explained_by(changes, moves)
            allowance = explained[ours] - explained[theirs]
        return Arms(whole.sums[ours], whole.sums[theirs], len(ours) / PAIRS_TO_A_SIZE, fresh, allowance)
    candidate, control = units[on_candidate], units[~on_candidate]
    size = min(candidate[:, BLOCKS].sum(), control[:, BLOCKS].sum()) / BLOCKS_TO_A_SIZE
    allowance = None if before is None else np.concatenate([before[on_candidate], before[~on_candidate]])
    return Arms(candidate, control, size, len(candidate), allowance)


def _looks_well(measure: Measure, arms: Arms) -> bool:
    """Whether the difference so far is within the margin. One burst of faults in a few blocks is let pass."""
    if measure.difference is None or not measure.margin:
        return False
    if measure.name == "reward":
        return -measure.difference < measure.margin
    gaps = (means(arms.candidate) - means(arms.control))[:, MEASURES.index(measure.name)]
    return bool(min(measure.difference, np.sort(gaps)[:-1].mean()) < measure.margin)


def _reward_on_new_scale(stage: Stage, overall: Measure, recent: BlockSums, factor: float) -> Measure:
    """Larger rewards drown smaller ones, in the sums and in the margin. So the blocks since are judged by themselves.

    A plant can change a few times over of its own accord. Then the whole stage has to pass as well.
    """
    margin = reward_margin(recent, across_units=not stage.by_time)
    if stated := stage.rules.margin.reward:
        margin = min(stated, max(stated * factor, margin or 0))
    since = _measure(stage, "reward", _arms(stage, recent, *recent.by_unit()), margin)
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


def _measure(stage: Stage, name: MeasureName, arms: Arms, margin: float | None) -> Measure:
    worse, column = -1 if name == "reward" else 1, MEASURES.index(name)
    candidate, control = means(arms.candidate)[:, column], means(arms.control)[:, column]
    allowance = None if arms.allowance is None else arms.allowance[:, column]
    values = np.concatenate([candidate, control])
    on_candidate, known = np.arange(len(values)) < len(candidate), ~np.isnan(values)
    if stage.by_time:
        known = np.tile(~np.isnan(candidate - control), 2)
    values, on_candidate = values[known], on_candidate[known]
    candidate, control = values[on_candidate], values[~on_candidate]
    measure = Measure(name=name, margin=margin)
    measure.candidate, measure.control = (float(each.mean()) if len(each) else None for each in (candidate, control))

    if stage.by_time:
        gaps = candidate - control - (0 if allowance is None else allowance[known[: len(allowance)]])
        if len(gaps) < FEWEST_COMPARED:
            measure.difference = float(gaps.mean()) if len(gaps) >= FRESH_PAIRS else None
            return measure
        found = compare_pairs(worse * gaps, arms.size)
    elif min(len(candidate), len(control)) < FEWEST_COMPARED:
        return measure
    else:
        values = values if allowance is None else adjusted(values, allowance[known])
        found = compare_units(worse * values, on_candidate, arms.size)
    measure.difference, measure.harm = float(worse * found.excess) + 0.0, float(found.harm)
    measure.low, measure.high = measure.difference - float(found.radius), measure.difference + float(found.radius)
    # Gross harm need not wait for the margin, which takes whole blocks to find.
    if found.harm >= 1 and found.typical_excess > (float(control.std()) if margin is None else margin):
        measure.verdict = "harm"
    elif margin is not None and found.excess + found.radius < margin:
        enough = min(len(candidate), len(control)) >= (MIN_PAIRS if stage.by_time else MIN_UNITS)
        measure.verdict = "no_worse" if enough else "open"
    return measure


def _too_little(stage: Stage, units: Floats, arms: Arms) -> Iterator[str]:
    candidate, control = arms.candidate, arms.control
    if not len(units):
        yield NO_DECISIONS
        return
    if stage.by_time:
        length_s, needed = stage.rules.block_length_s(stage.period_s), MIN_PAIRS if stage.is_last else FRESH_PAIRS
        if arms.fresh < needed:
            yield f"more time: {arms.fresh} of the {needed} pairs of {length_s:g} s blocks that this stage needs"
    elif min(len(candidate), len(control)) < MIN_UNITS:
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
    if worst is None and measure.difference is not None and measure.margin:
        return (
            f"{name}: more time, since it differs by {measure.difference:+.3g} and the margin is {measure.margin:.3g}"
        )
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
        f"{each.name.replace('_', ' ')} {round(each.difference or 0, 12) + 0.0:+.3g}"  # no dust, and no -0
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
    nor a few wild rewards, nor what the conditions explain, nor, `across_units`, what moves the whole fleet at once."""
    rewards = means(whole_blocks.sums)[:, 0]
    counted = ~whole_blocks.on_candidate & ~np.isnan(rewards)
    unit, block = whole_blocks.unit[counted], whole_blocks.block[counted]
    follows = unit[:-1] == unit[1:]
    moves, block = np.diff(rewards[counted])[follows], block[1:][follows]
    if len(moves) < MIN_MOVES:
        return None
    if whole_blocks.conditions is not None:
        moves -= explained_by(np.diff(whole_blocks.conditions[counted], axis=0)[follows], moves)
    ordinary = np.quantile(np.abs(moves), 0.9, method="lower")
    moves, freedom = moves.clip(-ordinary, ordinary), len(moves)
    if across_units:
        _, moment, together = np.unique(block, return_inverse=True, return_counts=True)
        shared = together > 1
        moves -= np.where(shared, np.bincount(moment, moves) / together, 0.0)[moment]
        freedom -= int(shared.sum())
    return SHARE_OF_SPREAD * math.sqrt(moves @ moves / freedom / 2)
