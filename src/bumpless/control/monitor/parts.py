"""What a fitted monitor consists of, and its form as JSON."""

from dataclasses import dataclass

import msgspec
import numpy as np

from bumpless.arrays import Floats
from bumpless.control.monitor.predictor import Predictor
from bumpless.control.monitor.region import Region
from bumpless.errors import BumplessError

SMOOTHING = 0.08  # weight of the newest row in the average that shows a drift
TREND_KEPT = 0.85  # a trend is the sum of past steps, each faded by this much a row

FORMAT = 1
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
    states: Region
    averages: Region
    per_repeat: Floats  # score for each equal reading in a row; 0 for a signal that may stand still
    per_step: Floats  # score for each unit moved in one row; 0 unless the signal wanders
    most_trend: Floats
    predictor: Predictor


class _File(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    format: int
    signals: tuple[str, ...]
    arrays: dict[str, list[float]]  # flattened; the shapes follow from the number of signals
    value_counts: dict[str, int] = {}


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
    return msgspec.json.encode(_File(FORMAT, parts.signals, flat, parts.value_counts))


def decode(data: bytes) -> Parts:
    try:
        return _checked(msgspec.json.decode(data, type=_File))
    except (msgspec.DecodeError, ValueError) as error:  # NumPy's LinAlgError is a ValueError
        raise BumplessError(f"The monitor is not valid: {error}") from error


def _checked(file: _File) -> Parts:
    if file.format != FORMAT:
        raise ValueError(f"it has format {file.format}, and this version of Bumpless reads format {FORMAT}")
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
        states=Region(array("state_centres", ellipsoids, count), covariance("state_covariances", ellipsoids)),
        averages=Region(array("average_centre", 1, count), covariance("average_covariance", 1)),
        per_repeat=array("per_repeat", count, least=0),
        per_step=array("per_step", count, least=0),
        most_trend=array("most_trend", count, least=0),
        predictor=Predictor(
            array("forecast_weights", 2 * count, count),
            array("most_level", count, least=0),
            covariance("surprise_covariance"),
            covariance("signal_covariance"),
        ),
    )
