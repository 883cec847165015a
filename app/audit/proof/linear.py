"""A run of linear operators folded into one, with a bound on what float32 rounding does to it.

Rounding `n` times on the way to a result moves it by at most `n*u / (1 - n*u)` of the same sum taken over absolute
values, in whatever order the terms are added (u = 2**-24). So the bound also holds after a runtime fuses operators.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bumpless.arrays import Floats

UNIT_ROUNDOFF = 2.0**-24
# Factors and inputs both stay below this, so no product overflows float32.
HUGE = 1e18
# An underflow loses up to 2**-126, which is what rounding a term of this size may lose.
UNDERFLOW = 2.0**-100
MOST_ROUNDINGS = 100_000
MOST_WEIGHTS = 4_000_000


class UnprovableError(Exception):
    """The graph is of a kind that the prover does not know. The message ends the sentence "not proved, since ..."."""


@dataclass(frozen=True)
class Linear:
    """`sum(source @ weights[source]) + bias`. Source 0 is the network's input; source `k` is what layer `k` gives."""

    weights: dict[int, Floats]
    bias: Floats
    sizes: dict[int, Floats]  # the weights that the same operators would give with every number made positive
    bias_size: Floats
    roundings: int = 0

    def __post_init__(self) -> None:
        total = sum((size.sum(axis=0) for size in self.sizes.values()), self.bias_size)
        if not (total < HUGE).all() or self.roundings > MOST_ROUNDINGS:
            raise UnprovableError("the graph's numbers may overflow float32")

    @classmethod
    def of(cls, source: int, weights: Floats) -> "Linear":
        """For weights that only pick columns, which rounds nothing."""
        zeros = np.zeros(weights.shape[1])
        return cls({source: weights}, zeros, {source: weights}, zeros)

    @classmethod
    def constant(cls, values: Floats) -> "Linear":
        return cls({}, values, {}, np.abs(values))

    @property
    def width(self) -> int:
        return len(self.bias)

    @property
    def relative_error(self) -> float:
        """One rounding more than float32 makes, which covers the float64 in which bounds are worked out."""
        total = (self.roundings + 1) * UNIT_ROUNDOFF
        return total / (1 - total) if self.roundings else 0.0

    def times(self, matrix: Floats) -> "Linear":
        check_weights(max((len(each) for each in self.weights.values()), default=0), matrix.shape[1])
        size = np.abs(matrix)
        return Linear(
            {source: weights @ matrix for source, weights in self.weights.items()},
            self.bias @ matrix,
            {source: sizes @ size for source, sizes in self.sizes.items()},
            self.bias_size @ size + UNDERFLOW * (1 + size.sum(axis=0)),
            self.roundings + len(matrix) + 1,
        )

    def scaled(self, factors: Floats | float) -> "Linear":
        """Counts as two roundings, since a division may be made as a product with the reciprocal."""
        size = np.abs(factors)
        return Linear(
            {source: weights * factors for source, weights in self.weights.items()},
            self.bias * factors,
            {source: sizes * size for source, sizes in self.sizes.items()},
            self.bias_size * size + UNDERFLOW * (1 + size),
            self.roundings + 2,
        )

    def negated(self) -> "Linear":
        return replace(self, weights={source: -weights for source, weights in self.weights.items()}, bias=-self.bias)

    def plus(self, other: "Linear") -> "Linear":
        """A runtime may add one side into the other's running sum, where it shares in the other's roundings."""
        return self._merged(other, self.roundings + other.roundings + 1)

    def columns(self, which: Any) -> "Linear":
        return Linear(
            {source: weights[:, which] for source, weights in self.weights.items()},
            self.bias[which],
            {source: sizes[:, which] for source, sizes in self.sizes.items()},
            self.bias_size[which],
            self.roundings,
        )

    def beside(self, other: "Linear") -> "Linear":
        left, right = self._padded(0, other.width), other._padded(self.width, 0)
        return left._merged(right, max(self.roundings, other.roundings))

    def _padded(self, before: int, after: int) -> "Linear":
        rows_and_columns = (0, 0), (before, after)
        return Linear(
            {source: np.pad(weights, rows_and_columns) for source, weights in self.weights.items()},
            np.pad(self.bias, (before, after)),
            {source: np.pad(sizes, rows_and_columns) for source, sizes in self.sizes.items()},
            np.pad(self.bias_size, (before, after)),
        )

    def _merged(self, other: "Linear", roundings: int) -> "Linear":
        weights, sizes = _summed(self.weights, other.weights), _summed(self.sizes, other.sizes)
        return Linear(weights, self.bias + other.bias, sizes, self.bias_size + other.bias_size, roundings)


def check_weights(rows: int, columns: int) -> None:
    if rows * columns > MOST_WEIGHTS:
        raise UnprovableError("the network is too wide")


def _summed(first: dict[int, Floats], second: dict[int, Floats]) -> dict[int, Floats]:
    return first | second | {source: first[source] + second[source] for source in first.keys() & second.keys()}
