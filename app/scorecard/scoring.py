"""Sets each version beside the fallback. Runs in a worker process.

Only a lottery makes a difference the version's doing: a rollout with no live version, or a live version's holdout.
Otherwise the two met different weather and loads, so the figures stand side by side with no bounds.
"""

import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bumpless.app.database.connection import transaction
from bumpless.app.decisions.filters import Filter
from bumpless.app.rollout.metrics import BlockSums
from bumpless.app.rollout.sequential import FEWEST_COMPARED, PAIRS_TO_A_SIZE, compare_pairs, compare_units
from bumpless.app.rollout.stages import BY_TIME, MIN_UNITS, Rollout
from bumpless.app.scorecard.reading import FALLBACK, DecisionScores, FigureColumn, choose, columns_of, read
from bumpless.app.scorecard.views import DeviceSample, Figure, Scorecard, Share, VersionScore
from bumpless.app.store import Store
from bumpless.app.times import moment
from bumpless.arrays import Floats, Indices
from bumpless.plant import Plant

History = Sequence[tuple[float, Rollout]]

NOT_BY_LOT = "so a difference may be the weather's or the load's, and there is no interval"


class Lot(NamedTuple):
    """What one lottery gave a version and the fallback: the means of each device, or of each pair's two blocks."""

    paired: bool
    ours: Floats
    theirs: Floats
    since: float
    until: float


def score(
    url: str,
    store: Store,
    plant_hash: str,
    other_scales: Collection[str],
    history: History,
    fleet: DeviceSample,
    wanted: Filter,
) -> Scorecard:
    plant, phases = store.plant(plant_hash), _phases(history)
    with transaction(url) as connection:
        weights = choose(connection, wanted, plant, [start for start, _ in phases], fleet)
    columns = columns_of(plant)
    scores = read(url, store, columns, weights, other_scales)
    card = Scorecard(
        plant=plant.plant,
        made=moment(time.time()),
        since=None if wanted.since is None else moment(wanted.since),
        until=None if wanted.until is None else moment(wanted.until),
        versions=[],
        fallback=Share(decisions=0, hours=0, since=None, until=None),
        left_out=round(sum(weights.values()) - (scores.weight.sum() if scores else 0)),
        read=len(weights),
        sampled=any(weight != 1 for weight in weights.values()),
    )
    if scores is None:
        return card

    lots = defaultdict(list)
    for version, lot in _lots(scores, phases, store):
        lots[version].append(lot)
    fallback = scores.take(scores.version == FALLBACK)
    card.fallback, theirs = _share(fallback), _mean(fallback)
    for version, own in scores.split(scores.version):
        if version == FALLBACK:
            continue
        overall, strata = _mean(own), _strata(lots[version])
        figures = [
            _figure(column, place, overall[place], theirs[place], strata) for place, column in enumerate(columns)
        ]
        basis = _drawn(strata) if strata else _not_drawn(plant, lots[version], card.fallback.decisions > 0)
        about = {"version": version, "stage": history[-1][1].stage(version), "by_lot": bool(strata), "basis": basis}
        card.versions.append(VersionScore(**dict(_share(own)), **about, figures=figures))
    card.versions.sort(key=lambda each: (each.until, each.version), reverse=True)
    return card


def _phases(history: History) -> History:
    """The changes that gave some device another version."""

    def reach(rollout: Rollout) -> object:
        return rollout.acting, rollout.live, rollout.percent, rollout.devices

    return [each for place, each in enumerate(history) if not place or reach(each[1]) != reach(history[place - 1][1])]


def _lots(scores: DecisionScores, phases: History, store: Store) -> Iterator[tuple[str, Lot]]:
    phase_of = np.searchsorted([start for start, _ in phases], scores.logged) - 1
    for (phase, plant_hash), some in scores.split(zip(phase_of.tolist(), scores.plant_hash, strict=True)):
        rollout, plant = phases[phase][1], store.plant(plant_hash)
        if rollout.holds_out and plant.rollout.holdout:
            version = rollout.live
        else:
            version = rollout.candidate if rollout.percent and rollout.live is None else None
        if version is None:
            continue
        named = np.array([rollout.names(*each) for each in zip(some.device, some.unit, strict=True)], bool)
        some = some.take(some.auto & ~named & ((some.version == version) | (some.version == FALLBACK)))
        if len(some.clock):
            yield version, _lot(some, plant)


def _lot(scores: DecisionScores, plant: Plant) -> Lot:
    """Wash-outs are left out, as in a rollout."""
    by_time, (length_s, washout_s) = plant.rollout.by == "time", plant.rollout.blocks(plant.period_s)
    span = scores.time.min(), scores.time.max()
    unit = np.unique(scores.unit, return_inverse=True)[1]
    block = (scores.clock // length_s).astype(int) * by_time
    settled = (scores.clock % length_s if by_time else scores.clock - scores.clock.min()) >= washout_s
    keys = np.column_stack([unit, block, scores.version != FALLBACK])[settled]
    keys, cell = np.unique(keys, axis=0, return_inverse=True)
    cells = BlockSums(keys[:, 0], keys[:, 1], keys[:, 2] > 0, _means(scores.take(settled), cell.ravel(), len(keys)))
    ours, theirs = cells.pairs() if by_time else (cells.on_candidate, ~cells.on_candidate)
    return Lot(by_time, cells.sums[ours], cells.sums[theirs], *span)


def _strata(lots: Sequence[Lot]) -> list[Lot]:
    """Those large enough to compare. Pairs go together; devices do not, since each phase has its own weather."""
    strata = [lot for lot in lots if not lot.paired and min(len(lot.ours), len(lot.theirs)) >= MIN_UNITS]
    if sum(len(lot.ours) for lot in lots if lot.paired) >= FEWEST_COMPARED:
        _, ours, theirs, since, until = zip(*(lot for lot in lots if lot.paired and len(lot.ours)), strict=True)
        strata.append(Lot(True, np.concatenate(ours), np.concatenate(theirs), min(since), max(until)))
    return strata


def _figure(column: FigureColumn, place: int, overall: float, fallback: float, strata: Sequence[Lot]) -> Figure:
    figure = Figure(**column._asdict(), overall=_known(overall), version=_known(overall))
    if column.name == "time_in_control":
        return figure
    if not (found := [each for lot in strata if (each := _compared(lot, place))]):
        figure.fallback, figure.difference = _known(fallback), _known(overall - fallback)
        return figure
    # Phases share their devices. The mean of their bounds holds however they are related.
    weights, *parts = zip(*found, strict=True)
    ours, theirs, radius = (float(np.average(part, weights=weights)) for part in parts)
    figure.version, figure.fallback, figure.difference = ours, theirs, ours - theirs
    figure.low, figure.high = ours - theirs - radius, ours - theirs + radius
    if abs(ours - theirs) <= radius + 1e-9 * abs(theirs):
        figure.verdict = "unclear"
    else:
        figure.verdict = "better" if (ours > theirs) == (column.name == "reward") else "worse"
    return figure


def _compared(lot: Lot, place: int) -> tuple[float, float, float, float] | None:
    """Its weight, the two means, and the radius of the bounds on their difference."""
    ours, theirs = lot.ours[:, place], lot.theirs[:, place]
    if lot.paired:
        ours, theirs = (each[~np.isnan(ours - theirs)] for each in (ours, theirs))
    ours, theirs = ours[~np.isnan(ours)], theirs[~np.isnan(theirs)]
    if (fewest := min(len(ours), len(theirs))) < FEWEST_COMPARED:
        return None
    if lot.paired:
        found = compare_pairs(ours - theirs, fewest / PAIRS_TO_A_SIZE)
    else:
        values = np.concatenate([ours, theirs])
        found = compare_units(values, np.arange(len(values)) < len(ours), fewest / PAIRS_TO_A_SIZE)
    return 1 / (1 / len(ours) + 1 / len(theirs)), ours.mean(), theirs.mean(), found.radius


def _drawn(strata: Sequence[Lot]) -> str:
    parts = [
        f"{len(lot.ours):,} pairs of blocks"
        if lot.paired
        else f"{len(lot.ours):,} devices or groups beside {len(lot.theirs):,} on the fallback"
        for lot in strata
    ]
    since, until = moment(min(lot.since for lot in strata)), moment(max(lot.until for lot in strata))
    listing = ", then ".join(parts[:3]) + (f" and {len(parts) - 3} more draws" if len(parts) > 3 else "")
    return f"Drawn by lot: {listing}, from {since:%Y-%m-%d %H:%M} to {until:%Y-%m-%d %H:%M} UTC."


def _not_drawn(plant: Plant, lots: Sequence[Lot], has_fallback: bool) -> str:
    if lots:
        by_time = all(lot.paired for lot in lots)
        needed = f"{FEWEST_COMPARED} pairs of blocks" if by_time else f"{MIN_UNITS} devices on each side, or {BY_TIME}"
        return f"Too little was drawn by lot, {NOT_BY_LOT}. It takes {needed}."
    remedy = "" if plant.rollout.holdout else " `rollout: {holdout: 5}` keeps a live version beside the fallback."
    if not has_fallback:
        return f"Not drawn by lot, and the fallback did not act in this time: there is nothing to compare.{remedy}"
    return f"Not drawn by lot: the fallback acted at other times or on other devices, {NOT_BY_LOT}.{remedy}"


def _share(scores: DecisionScores) -> Share:
    since, until = (moment(end(scores.time)) if len(scores.time) else None for end in (np.min, np.max))
    decisions, hours = round(scores.weight.sum()), float(scores.weight @ scores.hours)
    return Share(decisions=decisions, hours=hours, since=since, until=until)


def _mean(scores: DecisionScores) -> list[float]:
    return list(_means(scores, np.zeros(len(scores.weight), np.int64), 1)[0].tolist())


def _means(scores: DecisionScores, cell: Indices, count: int) -> Floats:
    weights = ~np.isnan(scores.values) * scores.weight[:, None]
    totals, sums = np.zeros((2, count, scores.values.shape[1]))
    np.add.at(totals, cell, weights)
    np.add.at(sums, cell, weights * np.nan_to_num(scores.values))
    means: Floats = sums / np.where(totals > 0, totals, np.nan)
    return means


def _known(value: float) -> float | None:
    return None if np.isnan(value) else value
