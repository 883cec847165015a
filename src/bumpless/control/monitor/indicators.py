"""A categorical signal has no order and no distances, so the monitor sees one column of 0 or 1 for each value."""

from collections.abc import Mapping, Sequence

import numpy as np

from bumpless.arrays import Flags, Floats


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
