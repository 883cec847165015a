"""Fits a monitor on normal operation alone."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.vq import kmeans, vq
from scipy.linalg import eigh, solve_banded
from scipy.ndimage import uniform_filter1d

from bumpless.arrays import Flags, Floats
from bumpless.control.monitor.parts import (
    LARGEST_NUMBER,
    SMALLEST_SCALE,
    SMOOTHING,
    TREND_KEPT,
    Indicators,
    NormalRegion,
    Parts,
    Predictor,
)
from bumpless.errors import BumplessError, TooLargeError, listed

FEWEST_ROWS = 50
MOST_SIGNALS = 900  # the monitor's JSON then just fits in a bundle
FOLDS = 5
CONSTANT_SCALE = 0.01  # a constant signal gets this share of its value as its spread, or this much if it is 0


@dataclass(frozen=True, eq=False)
class NormalData:
    rows: Floats  # all episodes, end to end
    measured: Flags  # false where the last value was held over a gap
    starts: list[int]  # of the episodes
    mean: Floats
    scale: Floats
    constant: Flags

    def __len__(self) -> int:
        return len(self.rows)

    def split(self, rows: Floats) -> list[Floats]:
        return np.split(rows, self.starts[1:])

    def changes(self, lag: int) -> Floats:
        """Every change over `lag` rows that lies within one episode."""
        return np.concatenate([episode[lag:] - episode[:-lag] for episode in self.split(self.rows)])

    @cached_property
    def steps(self) -> Floats:
        """Each row minus the one before it; zero where an episode starts."""
        steps = np.diff(self.rows, axis=0, prepend=0)
        steps[self.starts] = 0
        return steps

    @cached_property
    def follows(self) -> Flags:
        """The rows that have one before them in their episode."""
        return ~np.isin(np.arange(len(self)), self.starts)

    def faded_sum(self, rows: Floats, kept: float) -> Floats:
        """The running sum within each episode, of which the share `kept` survives from row to row."""
        # As a bidiagonal system, since `scipy.signal` takes a second to import.
        bands = np.stack([np.ones(len(rows)), -kept * np.roll(self.follows, -1)])
        return np.asarray(solve_banded((1, 0), bands, rows, check_finite=False))


def folds(count: int) -> Iterator[Flags]:
    """Rows to hold out in turn. Whole stretches of time, since a row's neighbours would give it away."""
    fold = np.arange(count) * FOLDS // count
    return (fold == index for index in range(FOLDS))


def prepare(episodes: Sequence[Floats], signals: Sequence[str]) -> NormalData:
    """`signals` names the signal of each column."""
    episodes = [episode for episode in episodes if len(episode)]
    rows = np.concatenate([np.empty((0, len(signals))), *episodes], dtype=np.float64)
    if len(rows) < FEWEST_ROWS:
        raise BumplessError(f"A monitor needs at least {FEWEST_ROWS} rows of normal operation, not {len(rows)}.")
    measured = np.abs(rows) < LARGEST_NUMBER
    if scarce := [name for name, count in zip(signals, measured.sum(axis=0), strict=True) if count < FEWEST_ROWS]:
        too_few = listed(dict.fromkeys(scarce))
        raise BumplessError(f"A monitor needs {FEWEST_ROWS} normal readings of each signal. Too few: {too_few}.")

    for column, known in zip(rows.T, measured.T, strict=True):
        known[known] = ~_glitches(column[known])
        column[:] = _nearest_before(column, known)
    episode_of_row = np.repeat(np.arange(len(episodes)), [len(episode) for episode in episodes])
    # A held value blurs the relations between signals, so it is used only when whole rows are scarce.
    complete = measured.all(axis=1)
    if complete.sum() >= max(FEWEST_ROWS, len(rows) / 3):
        rows, measured, episode_of_row = rows[complete], measured[complete], episode_of_row[complete]

    mean, spread = rows.mean(axis=0), rows.std(axis=0)
    constant = spread <= np.maximum(1e-9 * np.abs(mean), SMALLEST_SCALE)
    size = np.where(np.abs(mean) * CONSTANT_SCALE > SMALLEST_SCALE, np.abs(mean), 1)
    scale = np.where(constant, CONSTANT_SCALE * size, spread)
    starts = np.flatnonzero(np.diff(episode_of_row, prepend=-1)).tolist()
    return NormalData(np.where(constant, 0, (rows - mean) / scale), measured, starts, mean, scale, constant)


def check_shapes(episodes: Sequence[Floats], signals: Sequence[str], width: int) -> None:
    if not signals or len(set(signals)) < len(signals):
        raise BumplessError(f"A monitor needs at least one signal, each named once. Given: {listed(signals)}.")
    if width > MOST_SIGNALS:
        raise TooLargeError(f"A monitor takes at most {MOST_SIGNALS:,} signals, not {width:,}.")
    for episode in episodes:
        if len(episode) and np.shape(episode)[1:] != (len(signals),):
            raise BumplessError(f"An episode has shape {np.shape(episode)}; it should be (time, {len(signals)}).")


def _glitches(readings: Floats) -> Flags:
    """Lone wild readings, such as a logger's -9999. One would be enough to make everything look normal."""
    low, high = np.quantile(readings, [0.01, 0.99])
    wild = (high > low) & ((readings < low - 3 * (high - low)) | (readings > high + 3 * (high - low)))
    beside = np.pad(wild, 1)
    lone: Flags = wild & ~beside[:-2] & ~beside[2:]
    return lone


def _nearest_before(column: Floats, known: Flags) -> Floats:
    first = known.argmax()
    return column[np.maximum.accumulate(np.where(known, np.arange(len(column)), first))]


TREND_MARGIN = 1.5
RAREST_VALUE = 3.0  # standard deviations: however seldom a category's value was seen, it lies no further out


def fit_parts(episodes: Sequence[Floats], signals: Sequence[str], value_counts: Mapping[str, int]) -> Parts:
    check_shapes(episodes, signals, width=sum(value_counts.get(name, 1) for name in signals))
    indicators = Indicators(signals, value_counts)
    if value_counts:
        episodes = [indicators.expand(episode) for episode in episodes if len(episode)]
    data = prepare(episodes, [signals[signal] for signal in indicators.signal_of.tolist()])

    # A category may stand still, switch at once, and stay at any value that was seen. It does not wander.
    is_number = ~indicators.is_indicator
    leeway = wander(data) * np.outer(is_number, is_number)
    farthest = np.abs(data.rows).max(axis=0) * indicators.is_indicator
    for_rare_values = np.diag(np.maximum((farthest / RAREST_VALUE) ** 2 - 1, 0))
    for_staying = np.diag((10 * farthest) ** 2)
    trends = TREND_KEPT * data.faded_sum(data.steps, TREND_KEPT)
    return Parts(
        signals=tuple(signals),
        value_counts=dict(value_counts),
        mean=data.mean,
        scale=data.scale,
        states=fit_states(data, leeway + for_rare_values),
        averages=fit_averages(data, leeway + for_staying),
        per_repeat=per_repeat(data) * is_number,
        per_step=per_step(data, leeway),
        most_trend=TREND_MARGIN * np.abs(trends).max(axis=0),
        predictor=fit_predictor(data, trends),
    )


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


def fit_states(data: NormalData, leeway: Floats) -> NormalRegion:
    """One ellipsoid for each cluster of states, as many as the data supports and the score can afford."""
    signals = len(data.mean)
    count = min(MOST_CLUSTERS, min(MOST_CLUSTER_CELLS, len(data) // ROWS_PER_CLUSTER_CELL) // signals)
    extra = leeway + _floor(data)

    def whole(kept: Flags) -> NormalRegion:
        return NormalRegion.around(data.rows[kept], extra)

    def clustered(kept: Flags) -> NormalRegion:
        snug = NormalRegion.union([_snug(rows, extra) for rows in cluster(data.rows[kept], count)])
        return NormalRegion(snug.centres, snug.covariances + CLUSTER_ROOM**2 * np.eye(signals))

    if count > 1:
        return _sized(clustered, data.rows, CLUSTER_MARGIN, least=1)
    return _sized(whole, data.rows, STATE_MARGIN, least=np.sqrt(signals) + STATE_RESERVE)


def fit_averages(data: NormalData, leeway: Floats) -> NormalRegion:
    """Averaging removes noise and nothing else, so a device may stay in any state that the plant really takes."""
    floor = _floor(data)

    def shape(kept: Flags) -> NormalRegion:
        centre = data.rows[kept].mean(axis=0)
        offsets, steps = data.rows[kept] - centre, data.steps[kept & data.follows]
        total = offsets.T @ offsets / len(offsets) + floor
        noise_share, directions = eigh(steps.T @ steps / max(2 * len(steps), 1), total)
        axes = total @ directions
        lasting = axes * (1 - (1 - NOISE_KEPT) * np.clip(noise_share, 0, 1)) @ axes.T
        return NormalRegion(centre[None], (lasting + leeway)[None])

    averages = SMOOTHING * data.faded_sum(data.rows, 1 - SMOOTHING)
    return _sized(shape, averages, DRIFT_MARGIN, least=np.sqrt(len(data.mean)) + DRIFT_RESERVE)


def _sized(shape: Callable[[Flags], NormalRegion], points: Floats, margin: float, least: float) -> NormalRegion:
    """The region fitted on all rows, grown to hold the points that each fold's fit had not seen."""
    region = shape(np.ones(len(points), dtype=bool))
    seen = _distances(region, points)
    unseen = np.concatenate([_distances(shape(~held), points[held]) for held in folds(len(points))])
    # An event that happened once is far from every fit that left it out, and must not deafen the monitor.
    believable = MOST_SURPRISE * _tail(seen) * max(1, np.median(unseen) / max(np.median(seen), 1e-9))
    tail = float(np.clip(_tail(unseen), _tail(seen), believable))
    typical = min(float(np.median(unseen)), tail)
    return region.scaled(max(least, typical + margin * (tail - typical)))


def _snug(rows: Floats, extra: Floats) -> NormalRegion:
    """Each cluster is sized by itself, so that the stragglers of one do not swell the others."""
    ellipsoid = NormalRegion.around(rows, extra)
    return ellipsoid.scaled(max(_tail(_distances(ellipsoid, rows)), np.sqrt(rows.shape[1])))


def _tail(distances: Floats) -> float:
    return float(np.quantile(distances, COVERED))


def _distances(region: NormalRegion, points: Floats) -> Floats:
    return np.concatenate([region.distance(block) for block in np.array_split(points, len(points) // 4096 + 1)])


def _floor(data: NormalData) -> Floats:
    """Keeps exact relations between signals from being trusted without limit, more so when rows are few."""
    signals = len(data.mean)
    return np.eye(signals) * (1e-3 + min(1, signals / len(data)) ** 3)


SAMPLE_ROWS = 5_000
ROUNDS = 8
THINNEST = 0.005  # variance; without it a cluster of equal rows would be infinitely likely


def cluster(rows: Floats, count: int) -> list[Floats]:
    """k-means, then rounds that let each cluster stretch along the states it holds. The same rows, the same result."""
    random = np.random.default_rng(0)
    sample = rows[random.permutation(len(rows))[:SAMPLE_ROWS]]
    labels = vq(sample, kmeans(sample, _seeds(sample, count, random), thresh=1e-2)[0])[0]
    for _ in range(ROUNDS):
        shapes = NormalRegion.union(
            [NormalRegion.around(group, THINNEST * np.eye(rows.shape[1])) for group in _by(labels, sample)]
        )
        labels = _likeliest(shapes, sample)
    return _by(_likeliest(shapes, rows), rows)


def _seeds(sample: Floats, count: int, random: np.random.Generator) -> Floats:
    """Each is drawn by its squared distance from those before, so that rare states get clusters too."""
    seeds = sample[:1]
    while len(seeds) < count and (weights := vq(sample, seeds)[1] ** 2).sum() > 1e-9:
        seeds = np.vstack([seeds, random.choice(sample, p=weights / weights.sum())])
    return seeds


def _likeliest(shapes: NormalRegion, rows: Floats) -> NDArray[np.intp]:
    sizes = np.linalg.slogdet(shapes.covariances).logabsdet
    blocks = np.array_split(rows, len(rows) // SAMPLE_ROWS + 1)
    return np.concatenate([(shapes.squared_distances(block) + sizes).argmin(axis=1) for block in blocks])


def _by(labels: NDArray[np.intp], rows: Floats) -> list[Floats]:
    return [rows[labels == label] for label in np.unique(labels)]


SLOW_WAVES = 4  # half-waves over the whole record
SETTLED, ADRIFT = 0.25, 0.5  # shares of a signal's variance in those waves
MOST_WANDER = 10.0  # standard deviations
MOST_WANDER_STEPS = 60.0  # typical steps
STRIDE = 10  # rows over which a real movement stands out from noise
JUMP_MARGIN = 2.0

FEWEST_REPEATS = 30
REPEAT_MARGIN = 4
AT_REST = 0.01  # of a signal's usual jitter


def wander(data: NormalData) -> Floats:
    """The covariance to add for levels that the record was too short to show.

    A signal that came back to its mean many times has shown its range. One that made a few slow swings, as a
    warming machine does, will go further. Signals that moved together are expected to keep doing so.
    """
    phases = np.outer(np.arange(1, SLOW_WAVES + 1), np.arange(len(data)) + 0.5) * np.pi / len(data)
    slow_share = 2 * np.square(np.cos(phases) @ data.rows / len(data)).sum(axis=0)
    step = np.sqrt(np.square(data.steps).mean(axis=0))
    smoothness = np.maximum(1 - step**2 / 2, 0)
    adrift = np.clip((slow_share * smoothness - SETTLED) / (ADRIFT - SETTLED), 0, 1)
    reach = np.minimum(MOST_WANDER * adrift, MOST_WANDER_STEPS * step) / len(data.starts)

    strides = uniform_filter1d(data.changes(STRIDE), STRIDE, axis=0)
    strides = strides * reach / np.maximum(np.linalg.norm(strides, axis=0), 1e-12)
    covariance: Floats = strides.T @ strides + np.diag(data.constant)
    return covariance


def per_step(data: NormalData, leeway: Floats) -> Floats:
    """A wandering signal may go far, but not all at once."""
    farthest = np.abs(np.vstack([data.steps, data.changes(STRIDE)])).max(axis=0)
    wanders = (leeway.diagonal() > 1) & ~data.constant
    return np.where(wanders, 1 / (JUMP_MARGIN * np.maximum(farthest, 1e-12)), 0)


def per_repeat(data: NormalData) -> Floats:
    longest_episode = max(map(len, data.split(data.rows)))
    weights = np.zeros(len(data.mean))
    for signal, (column, measured) in enumerate(zip(data.rows.T, data.measured.T, strict=True)):
        readings = column[measured].astype(np.float32)  # as the device's memory holds them
        moves = np.flatnonzero(np.diff(readings, prepend=np.inf, append=np.inf))
        limit = max(FEWEST_REPEATS, REPEAT_MARGIN * int(np.diff(moves).max()))
        if limit < min(longest_episode, len(readings) - 2) and not _comes_to_rest(column[measured], limit):
            weights[signal] = 1 / limit
    return weights


def _comes_to_rest(readings: Floats, window: int) -> bool:
    """Whether the jitter ever dies away. A signal free of noise may settle on one exact value, given longer."""
    jitter = np.abs(np.diff(readings, 2))
    total = np.cumsum(np.append(0, jitter))
    return bool((total[window:] - total[:-window]).min() <= AT_REST * window * jitter.mean())


RIDGES = (1e9, 10.0, 1.0, 0.1, 1e-2, 1e-3, 1e-5)
TOLERANCE = 0.1  # of the best held-out error: a stronger penalty within this wins, as it holds up better in long gaps


def fit_predictor(data: NormalData, trends: Floats) -> Predictor:
    """Each signal's own past comes first. The other signals' pasts count as far as they help on held-out rows."""
    levels = data.rows - trends
    before = np.flatnonzero(data.follows) - 1
    past, steps = np.hstack([trends[before], levels[before]]), data.steps[before + 1]

    own = _own_weights(past, steps)
    weights = own + _ridge_weights(past, steps - past @ own)
    most_level = np.abs(levels).max(axis=0)
    return Predictor(weights, most_level, _covariance(steps - past @ weights), _covariance(data.rows))


def _own_weights(past: Floats, steps: Floats) -> Floats:
    signals = steps.shape[1]
    weights = np.zeros((2 * signals, signals))
    for signal in range(signals):
        own = [signal, signals + signal]
        weights[own, signal] = np.linalg.lstsq(past[:, own], steps[:, signal])[0]
    return weights


def _ridge_weights(inputs: Floats, targets: Floats) -> Floats:
    """Ridge regression with, for each target, the penalty that predicts held-out rows best."""
    count = max(len(inputs), 1)
    size = np.maximum(np.sqrt(np.square(inputs).sum(axis=0) / count), 1e-6)
    inputs = inputs / size
    gram, cross = inputs.T @ inputs, inputs.T @ targets

    def solutions(gram: Floats, cross: Floats) -> Floats:
        strengths, axes = np.linalg.eigh(gram)
        along = axes.T @ cross
        return np.array([axes / (strengths + ridge * count) @ along for ridge in RIDGES])

    errors = np.tile(np.square(targets).sum(axis=0), (len(RIDGES), 1))
    for held in folds(len(inputs)):
        held_gram, held_cross = inputs[held].T @ inputs[held], inputs[held].T @ targets[held]
        weights = solutions(gram - held_gram, cross - held_cross)
        errors += (weights * (held_gram @ weights - 2 * held_cross)).sum(axis=1)
    chosen = (errors <= (1 + TOLERANCE) * np.abs(errors.min(axis=0))).argmax(axis=0)
    best = np.take_along_axis(solutions(gram, cross), chosen[None, None], axis=0)[0]
    return np.asarray(best / size[:, None])


def _covariance(rows: Floats) -> Floats:
    """Correlations that chance could explain are shrunk away, and strong ones are kept whole."""
    count, signals = max(len(rows), 1), rows.shape[1]
    spread = np.maximum(np.sqrt(np.square(rows).sum(axis=0) / count), 1e-4)
    correlation = (rows / spread).T @ (rows / spread) / count
    np.fill_diagonal(correlation, 1)
    chance = np.square(1 - correlation**2).sum() / count
    observed = np.square(correlation).sum() - signals
    shrink = np.clip(chance / max(observed, 1e-12), 1e-4, 1)
    covariance: Floats = ((1 - shrink) * correlation + shrink * np.eye(signals)) * np.outer(spread, spread)
    return covariance
