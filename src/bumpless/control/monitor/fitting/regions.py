"""The regions where normal states and their running averages lie, sized on rows that were held out."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import eigh

from bumpless.arrays import Flags, Floats
from bumpless.control.monitor.fitting.clusters import cluster
from bumpless.control.monitor.fitting.record import Record, folds
from bumpless.control.monitor.parts import SMOOTHING
from bumpless.control.monitor.region import Region

MOST_CLUSTERS = 32
MOST_CLUSTER_CELLS = 192  # clusters times signals, which is what a score costs
ROWS_PER_CLUSTER_CELL = 40
CLUSTER_ROOM = 0.25  # standard deviations around each cluster: a real sensor is noisier than a simulator's
NOISE_KEPT = 0.15  # of its variance; averaging white noise would leave less, but real noise is not white

COVERED = 0.999
# Each margin multiplies the way from a typical held-out row to the one at `COVERED`.
STATE_MARGIN, CLUSTER_MARGIN, DRIFT_MARGIN = 1.5, 1.2, 1.75
STATE_RESERVE, DRIFT_RESERVE = 3.0, 1.5  # the least radius, beyond the usual distance of a normal distribution
MOST_SURPRISE = 2.0  # how much heavier a tail held-out rows may claim than the fitted rows show


def fit_states(record: Record, leeway: Floats) -> Region:
    """One ellipsoid for each cluster of states, as many as the data supports and the score can afford."""
    signals = len(record.mean)
    count = min(MOST_CLUSTERS, min(MOST_CLUSTER_CELLS, len(record) // ROWS_PER_CLUSTER_CELL) // signals)
    extra = leeway + _floor(record)

    def whole(kept: Flags) -> Region:
        return Region.around(record.rows[kept], extra)

    def clustered(kept: Flags) -> Region:
        snug = Region.union([_snug(rows, extra) for rows in cluster(record.rows[kept], count)])
        return Region(snug.centres, snug.covariances + CLUSTER_ROOM**2 * np.eye(signals))

    if count > 1:
        return _sized(clustered, record.rows, CLUSTER_MARGIN, least=1)
    return _sized(whole, record.rows, STATE_MARGIN, least=np.sqrt(signals) + STATE_RESERVE)


def fit_averages(record: Record, leeway: Floats) -> Region:
    """Averaging removes noise and nothing else, so a device may stay in any state that the plant really takes."""
    floor = _floor(record)

    def shape(kept: Flags) -> Region:
        centre = record.rows[kept].mean(axis=0)
        offsets, steps = record.rows[kept] - centre, record.steps[kept & record.follows]
        total = offsets.T @ offsets / len(offsets) + floor
        noise_share, directions = eigh(steps.T @ steps / max(2 * len(steps), 1), total)
        axes = total @ directions
        lasting = axes * (1 - (1 - NOISE_KEPT) * np.clip(noise_share, 0, 1)) @ axes.T
        return Region(centre[None], (lasting + leeway)[None])

    averages = SMOOTHING * record.faded_sum(record.rows, 1 - SMOOTHING)
    return _sized(shape, averages, DRIFT_MARGIN, least=np.sqrt(len(record.mean)) + DRIFT_RESERVE)


def _sized(shape: Callable[[Flags], Region], points: Floats, margin: float, least: float) -> Region:
    """The region fitted on all rows, grown to hold the points that each fold's fit had not seen."""
    region = shape(np.ones(len(points), dtype=bool))
    seen = _distances(region, points)
    unseen = np.concatenate([_distances(shape(~held), points[held]) for held in folds(len(points))])
    # An event that happened once is far from every fit that left it out, and must not deafen the monitor.
    believable = MOST_SURPRISE * _tail(seen) * max(1, np.median(unseen) / max(np.median(seen), 1e-9))
    tail = float(np.clip(_tail(unseen), _tail(seen), believable))
    typical = min(float(np.median(unseen)), tail)
    return region.scaled(max(least, typical + margin * (tail - typical)))


def _snug(rows: Floats, extra: Floats) -> Region:
    """Each cluster is sized by itself, so that the stragglers of one do not swell the others."""
    ellipsoid = Region.around(rows, extra)
    return ellipsoid.scaled(max(_tail(_distances(ellipsoid, rows)), np.sqrt(rows.shape[1])))


def _tail(distances: Floats) -> float:
    return float(np.quantile(distances, COVERED))


def _distances(region: Region, points: Floats) -> Floats:
    return np.concatenate([region.distance(block) for block in np.array_split(points, len(points) // 4096 + 1)])


def _floor(record: Record) -> Floats:
    """Keeps exact relations between signals from being trusted without limit, more so when rows are few."""
    signals = len(record.mean)
    return np.eye(signals) * (1e-3 + min(1, signals / len(record)) ** 3)
