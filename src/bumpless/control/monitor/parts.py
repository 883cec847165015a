"""What a fitted monitor consists of, and its form as JSON."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import msgspec
import numpy as np

from bumpless.arrays import Flags, Floats
from bumpless.control.monitor.response import ResponseCheck, StoredCheck
from bumpless.errors import BumplessError


class Indicators:
    def __init__(self, signals: Sequence[str], value_counts: Mapping[str, int]) -> None:
        widths = [value_counts.get(name, 1) for name in signals]
        self._starts = np.cumsum([0, *widths[:-1]])
        self.signal_of = np.repeat(np.arange(len(signals)), widths)  # for each column
        self.is_indicator = np.repeat([name in value_counts for name in signals], widths)
        self._position = np.arange(sum(widths)) - self._starts[self.signal_of]

    def expand(self, values: Floats) -> Floats:
        wide = values[:, self.signal_of]
        return np.where(self.is_indicator & ~np.isnan(wide), wide == self._position, wide)

    def collapse(self, wide: Floats) -> Floats:
        """Back to one column a signal, with the likeliest value for each that is categorical."""
        values = wide[:, self._starts]
        for signal in np.unique(self.signal_of[self.is_indicator]):
            values[:, signal] = wide[:, self.signal_of == signal].argmax(axis=1)
        return values

    def any(self, flags: Flags) -> Flags:
        """For each signal, whether any of its columns is flagged."""
        return np.logical_or.reduceat(flags, self._starts, axis=-1)


class NormalRegion:
    """Distances are Mahalanobis distances to the nearest centre, so the region ends at 1."""

    def __init__(self, centres: Floats, covariances: Floats) -> None:
        self.centres = centres  # (ellipsoids, signals)
        self.covariances = covariances  # (ellipsoids, signals, signals)
        self._whiteners = np.linalg.inv(np.linalg.cholesky(covariances)).mT
        self._side_by_side = np.ascontiguousarray(np.hstack(list(self._whiteners)))
        self._white_centres = np.vecmat(centres, self._whiteners).reshape(1, -1)

    @cached_property
    def _precisions(self) -> Floats:
        return self._whiteners @ self._whiteners.mT

    @classmethod
    def around(cls, points: Floats, extra: Floats) -> "NormalRegion":
        """The ellipsoid of the points' covariance, plus `extra`."""
        centre = points.mean(axis=0)
        return cls(centre[None], ((points - centre).T @ (points - centre) / len(points) + extra)[None])

    @classmethod
    def union(cls, regions: Sequence["NormalRegion"]) -> "NormalRegion":
        return cls(np.vstack([part.centres for part in regions]), np.vstack([part.covariances for part in regions]))

    def scaled(self, factor: float) -> "NormalRegion":
        return NormalRegion(self.centres, self.covariances * factor**2)

    def unbounded_in(self, columns: Flags) -> "NormalRegion":
        """The region's shadow on the other columns: these may take any value."""
        freed = np.where(columns | columns[:, None], np.diag(LARGEST_NUMBER * columns), self.covariances)
        return NormalRegion(self.centres, freed)

    def distance(self, points: Floats) -> Floats:
        squared = self.squared_distances(points)
        distance: Floats = np.sqrt(squared[:, 0] if len(self.centres) == 1 else np.minimum.reduce(squared, axis=1))
        return distance

    def blame(self, points: Floats) -> Flags:
        """For points outside: the signals whose correction alone would bring each nearest to the region."""
        nearest = self.squared_distances(points).argmin(axis=1)
        blamed = np.zeros(points.shape, dtype=bool)
        for index in np.unique(nearest):
            rows, precision = nearest == index, self._precisions[index]
            offset = points[rows] - self.centres[index]
            gain = np.square(offset @ precision) / precision.diagonal()
            wrong_by_itself = (gain > 1) & (np.square(offset) > self.covariances[index].diagonal())
            blamed[rows] = wrong_by_itself | (gain >= gain.max(axis=1, keepdims=True) / 2)
        return blamed

    def squared_distances(self, points: Floats) -> Floats:
        """To each ellipsoid, as (points, ellipsoids)."""
        # One product a row: a matrix product rounds differently as the batch changes size.
        white = np.vecmat(points, self._side_by_side)
        white -= self._white_centres
        white = white.reshape(len(points), *self.centres.shape)
        squared: Floats = np.vecdot(white, white)
        return squared


MOST_SURPRISE = 5.0  # standard deviations; a wilder reading is no guide to the other signals


@dataclass(frozen=True, eq=False)
class Gaussian:
    """A zero-mean normal distribution, for what its known cells say about the others."""

    precision: Floats
    spread: Floats

    def complete(self, offsets: Floats, missing: Flags) -> Floats:
        """The expected value of each missing cell, and zero elsewhere."""
        most = MOST_SURPRISE * self.spread
        pull = np.vecmat(np.where(missing, 0, np.clip(offsets, -most, most)), self.precision)
        expected = np.zeros_like(offsets)
        counts = missing.sum(axis=1)
        for count in np.unique(counts):
            rows = np.flatnonzero(counts == count)[:, None]
            cells = np.nonzero(missing[rows[:, 0]])[1].reshape(len(rows), count)
            among = self.precision[cells[:, :, None], cells[:, None, :]]
            expected[rows, cells] = -np.linalg.solve(among, pull[rows, cells][..., None])[..., 0]
        return expected


class Predictor:
    """A linear forecast of each signal's next step, corrected by how the measured signals missed their forecasts."""

    def __init__(self, weights: Floats, most_level: Floats, surprises: Floats, states: Floats) -> None:
        self.weights = weights  # (2 * signals, signals): from trends and levels to steps
        self.most_level = most_level  # the forecast does not extrapolate beyond the levels that it was fitted on
        self.surprises = surprises  # covariance of the forecast's errors
        self.states = states  # covariance of the signals, for a device with no history
        self._surprises, self._states = _gaussian(surprises), _gaussian(states)

    def predict(self, state: Floats, last: Floats, trend: Floats, has_history: Flags) -> Floats:
        """A value for each NaN cell of `state`; the other cells of the result mean nothing."""
        missing = np.isnan(state)
        level = np.clip(last - trend, -self.most_level, self.most_level)
        predicted: Floats = last + np.vecmat(np.hstack([trend, level]), self.weights)
        predicted += self._surprises.complete(state - predicted, missing)
        if not has_history.all():
            predicted[~has_history] = self._states.complete(state[~has_history], missing[~has_history])
        return predicted


def _gaussian(covariance: Floats) -> Gaussian:
    root = np.linalg.inv(np.linalg.cholesky(covariance))
    return Gaussian(root.T @ root, np.sqrt(covariance.diagonal()))


SMOOTHING = 0.08  # weight of the newest row in the average that shows a drift
TREND_KEPT = 0.85  # a trend is the sum of past steps, each faded by this much a row

FORMATS = 1, 2  # the second adds `response`
MOST_ELLIPSOIDS = 64
LARGEST_NUMBER = 1e30  # in the file; with the smallest scale below, nothing in scoring can overflow
SMALLEST_SCALE = 1e-30


@dataclass(frozen=True, eq=False)
class Parts:
    """Everything after `scale` is in standard units: (reading - mean) / scale.

    The arrays have a column for each signal, and for a categorical one a column for each value.
    """

    signals: tuple[str, ...]
    value_counts: dict[str, int]  # of the categorical signals
    mean: Floats
    scale: Floats
    states: NormalRegion
    averages: NormalRegion
    per_repeat: Floats  # score for each equal reading in a row; 0 for a signal that may stand still
    per_step: Floats  # score for each unit moved in one row; 0 unless the signal wanders
    most_trend: Floats
    predictor: Predictor
    response: ResponseCheck | None = None  # if the normal data had the actions


class _File(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    format: int
    signals: tuple[str, ...]
    arrays: dict[str, list[float]]  # flattened; the shapes follow from the number of signals
    value_counts: dict[str, int] = {}
    response: StoredCheck | None = None


def encode(parts: Parts) -> bytes:
    arrays = {
        "mean": parts.mean,
        "scale": parts.scale,
        "state_centres": parts.states.centres,
        "state_covariances": parts.states.covariances,
        "average_centre": parts.averages.centres,
        "average_covariance": parts.averages.covariances,
        "per_repeat": parts.per_repeat,
        "per_step": parts.per_step,
        "most_trend": parts.most_trend,
        "forecast_weights": parts.predictor.weights,
        "most_level": parts.predictor.most_level,
        "surprise_covariance": parts.predictor.surprises,
        "signal_covariance": parts.predictor.states,
    }
    flat = {name: array.ravel().tolist() for name, array in arrays.items()}
    response = parts.response.stored() if parts.response else None
    return msgspec.json.encode(_File(2 if response else 1, parts.signals, flat, parts.value_counts, response))


def decode(data: bytes) -> Parts:
    try:
        return _checked(msgspec.json.decode(data, type=_File))
    except (msgspec.DecodeError, ValueError) as error:  # NumPy's LinAlgError is a ValueError
        raise BumplessError(f"The monitor is not valid: {error}") from error


def _checked(file: _File) -> Parts:
    if file.format not in FORMATS:
        raise ValueError(f"it has format {file.format}, and this version of Bumpless reads formats 1 and 2")
    if not file.signals or len(set(file.signals)) < len(file.signals):
        raise ValueError("it needs at least one signal, each named once")
    if any(values < 2 for values in file.value_counts.values()):
        raise ValueError("a categorical signal needs at least two values")
    count = sum(file.value_counts.get(name, 1) for name in file.signals)
    ellipsoids = len(file.arrays.get("state_centres", ())) // count
    if not 1 <= ellipsoids <= MOST_ELLIPSOIDS:
        raise ValueError(f"state_centres must hold 1 to {MOST_ELLIPSOIDS} states")

    def array(name: str, *shape: int, least: float = -LARGEST_NUMBER) -> Floats:
        numbers = np.array(file.arrays.get(name, ()), dtype=np.float64)
        if numbers.size != np.prod(shape):
            raise ValueError(f"{name} has {numbers.size} numbers instead of {np.prod(shape)}")
        if not ((numbers >= least) & (numbers <= LARGEST_NUMBER)).all():
            raise ValueError(f"{name} has a number outside {least:g} to {LARGEST_NUMBER:g}")
        return numbers.reshape(shape)

    def covariance(name: str, *leading: int) -> Floats:
        matrices = array(name, *leading, count, count)
        variances = matrices.diagonal(axis1=-2, axis2=-1)
        spreads = np.sqrt(np.maximum(variances, SMALLEST_SCALE))
        if np.linalg.eigvalsh(matrices / spreads[..., None] / spreads[..., None, :]).min() < 1e-10:
            raise ValueError(f"{name} is not positive definite")
        return matrices

    return Parts(
        signals=file.signals,
        value_counts=file.value_counts,
        mean=array("mean", count),
        scale=array("scale", count, least=SMALLEST_SCALE),
        states=NormalRegion(array("state_centres", ellipsoids, count), covariance("state_covariances", ellipsoids)),
        averages=NormalRegion(array("average_centre", 1, count), covariance("average_covariance", 1)),
        per_repeat=array("per_repeat", count, least=0),
        per_step=array("per_step", count, least=0),
        most_trend=array("most_trend", count, least=0),
        predictor=Predictor(
            array("forecast_weights", 2 * count, count),
            array("most_level", count, least=0),
            covariance("surprise_covariance"),
            covariance("signal_covariance"),
        ),
        response=ResponseCheck.from_stored(file.response, file.signals) if file.response else None,
    )
