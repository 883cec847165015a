"""A region of normal states, as a union of ellipsoids."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from bumpless.arrays import Flags, Floats


class Region:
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
    def around(cls, points: Floats, extra: Floats) -> "Region":
        """The ellipsoid of the points' covariance, plus `extra`."""
        centre = points.mean(axis=0)
        return cls(centre[None], ((points - centre).T @ (points - centre) / len(points) + extra)[None])

    @classmethod
    def union(cls, regions: Sequence["Region"]) -> "Region":
        return cls(np.vstack([part.centres for part in regions]), np.vstack([part.covariances for part in regions]))

    def scaled(self, factor: float) -> "Region":
        return Region(self.centres, self.covariances * factor**2)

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
