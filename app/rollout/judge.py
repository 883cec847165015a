"""From a stage's sums to its verdict: a pure function, which the service and the benchmark both call."""

from collections.abc import Iterator
from typing import get_args

import numpy as np

from bumpless.app.rollout import statistics
from bumpless.app.rollout.cells import ACTED, BLOCKS, DECISIONS, NOT_APPLIED, REWARDED, Cells, means
from bumpless.app.rollout.evidence import Arm, Evidence, Measure, MeasureName
from bumpless.app.rollout.margin import reward_margin
from bumpless.app.rollout.stage import BY_TIME, MIN_UNITS, Stage
from bumpless.arrays import Floats

MEASURES: tuple[MeasureName, ...] = get_args(MeasureName)
MIN_PAIRS = 8
MIN_BLOCKS = 4  # entered by a typical unit, which makes two whole ones
BALANCE = 0.8  # the least that one arm may report, as a share of what the other does
# How many units make the `size` of 1 in the tests' boundary, which then is lowest about where stages are decided.
PAIRS_TO_A_SIZE, BLOCKS_TO_A_SIZE = 2, 5

NO_DECISIONS = "no decision has been made in auto mode at this stage, after the wash-out"
NO_REWARDS = "no reward has arrived; send `reward` with the next /act, or to /outcomes"


def judge(stage: Stage, cells: Cells, before: Floats | None = None) -> Evidence:
    """`before` has each unit's `means` from before the candidate reached any device."""
    whole, (units, on_candidate) = cells.whole_blocks(), cells.by_unit()
    margins = stage.rules.margin
    tolerated = (
        margins.reward or reward_margin(whole, across_units=not stage.by_time),
        margins.fallback_rate,
        margins.intervention_rate,
    )
    if stage.by_time:
        candidate, control = whole.pairs()
        size, before = len(candidate) / PAIRS_TO_A_SIZE, None
    else:
        candidate, control = units[on_candidate], units[~on_candidate]
        size = min(candidate[:, BLOCKS].sum(), control[:, BLOCKS].sum()) / BLOCKS_TO_A_SIZE
        before = None if before is None else np.concatenate([before[on_candidate], before[~on_candidate]])

    ours, theirs = means(candidate), means(control)
    measures = [
        _measure(stage, name, ours[:, n], theirs[:, n], None if before is None else before[:, n], tolerated[n], size)
        for n, name in enumerate(MEASURES)
    ]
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
        found = statistics.compare_pairs(worse * (candidate - control), size)
    else:
        values = values if before is None else statistics.adjusted(values, before[known])
        found = statistics.compare_units(worse * values, on_candidate, size)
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
