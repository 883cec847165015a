"""Splits states into groups that an ellipsoid each fits well."""

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.vq import kmeans, vq

from bumpless.arrays import Floats
from bumpless.control.monitor.region import Region

SAMPLE_ROWS = 5_000
ROUNDS = 8
THINNEST = 0.005  # variance; without it a cluster of equal rows would be infinitely likely


def cluster(rows: Floats, count: int) -> list[Floats]:
    """k-means, then rounds that let each cluster stretch along the states it holds. The same rows, the same result."""
    random = np.random.default_rng(0)
    sample = rows[random.permutation(len(rows))[:SAMPLE_ROWS]]
    labels = vq(sample, kmeans(sample, _seeds(sample, count, random), thresh=1e-2)[0])[0]
    for _ in range(ROUNDS):
        shapes = Region.union([Region.around(group, THINNEST * np.eye(rows.shape[1])) for group in _by(labels, sample)])
        labels = _likeliest(shapes, sample)
    return _by(_likeliest(shapes, rows), rows)


def _seeds(sample: Floats, count: int, random: np.random.Generator) -> Floats:
    """Each is drawn by its squared distance from those before, so that rare states get clusters too."""
    seeds = sample[:1]
    while len(seeds) < count and (weights := vq(sample, seeds)[1] ** 2).sum() > 1e-9:
        seeds = np.vstack([seeds, random.choice(sample, p=weights / weights.sum())])
    return seeds


def _likeliest(shapes: Region, rows: Floats) -> NDArray[np.intp]:
    sizes = np.linalg.slogdet(shapes.covariances).logabsdet
    blocks = np.array_split(rows, len(rows) // SAMPLE_ROWS + 1)
    return np.concatenate([(shapes.squared_distances(block) + sizes).argmin(axis=1) for block in blocks])


def _by(labels: NDArray[np.intp], rows: Floats) -> list[Floats]:
    return [rows[labels == label] for label in np.unique(labels)]
