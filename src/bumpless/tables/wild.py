"""Values that no sensor read: a logger's codes for an error, a stuck sensor, and numbers far from all the rest."""

import re
from collections.abc import Sequence

import numpy as np

from bumpless.arrays import Flags, Floats, Indices
from bumpless.plant import Signal
from bumpless.tables.table import TARGET_WORDS, Column, words_of

SAMPLE_SIZE = 100_000
WILD_READING, WILD_REWARD = 100, 1e6  # times the width of the bulk. A rare penalty may well be large.
STUCK = 3  # times the width from zero to the usual values
TEMPERATURE_NAME = re.compile(r"(temp(eratur.?)?|\bt) ?\d*( pv| value| [cfk])?$")
DEGREES = re.compile(r"(°|deg(rees)?) ?[CF]", re.IGNORECASE)
ERROR_CODES = [999, 999.9, 9999, 9999.9, 99_999, 999_999, 273.15, 2**31 - 1, 2**31]
ERROR_CODES += [register / scale for register in (32_767, 32_768, 65_535) for scale in (1, 10, 100)]


def usable_range(column: Column, signal: Signal, reach: float = WILD_READING) -> tuple[float, float]:
    """The plant's. An end that the plant leaves open still shuts out wild values."""
    if signal.values or None not in (signal.min, signal.max):
        return signal.range
    (least, most), (low, high) = signal.range, plausible_range([column], reach)
    return max(least, low) if signal.min is None else least, min(most, high) if signal.max is None else most


def plausible_range(columns: Sequence[Column], reach: float) -> tuple[float, float]:
    """From the least number to the greatest, without those that lie `reach` times the width of the bulk beyond it."""
    sample = np.concatenate([sample_of(each.numbers) for each in columns])
    codes, stuck = (ERROR_CODES, _stuck_values(sample, columns[0])) if reach < WILD_REWARD else ([], sample[:0])
    stuck = np.append(stuck, [np.nanmin(c.numbers) for c in columns if codes and has_no_value_code(c.numbers)])
    is_code = np.isin(np.abs(sample), codes) | np.isin(sample, stuck) | (np.abs(sample) > 1e20)
    if is_code.all():
        return (sample.min(), sample.max()) if len(sample) else (-np.inf, np.inf)
    # The bulk holds most rows, and most different values: a pump that seldom runs is not wild.
    usual, ends = sample[~is_code], []
    for numbers, share in ((usual, 0.02), (np.unique(usual), 0.1)):
        ends += [np.quantile(numbers, share, method="higher"), np.quantile(numbers, 1 - share, method="lower")]
    low, high = min(ends), max(ends)
    far, near = (reach * (high - low), 5 * (high - low)) if high > low else (1e20, 0)
    kept = []
    for numbers in (each.numbers for each in columns):
        outside = np.maximum(low - numbers, numbers - high)
        is_kept = (outside <= near) & ~np.isin(numbers, stuck)
        doubtful = np.flatnonzero((outside > near) & (outside <= far))
        is_kept[doubtful] = ~np.isin(np.abs(numbers[doubtful]), codes) & ~np.isin(numbers[doubtful], stuck)
        kept += [numbers.min(where=is_kept, initial=low), numbers.max(where=is_kept, initial=high)]
    return float(min(kept)), float(max(kept))


def has_no_value_code(numbers: Floats) -> bool:
    """Whether all that is below zero is one of -1, -9 and -99, to which it leaps. A reading would pass through."""
    below = (numbers := numbers[~np.isnan(numbers)]) < 0
    if np.unique(numbers[below]).tolist() not in ([-1], [-9], [-99]):
        return False
    beside, values = numbers[np.convolve(below, [1, 0, 1])[1:-1] > 0], np.unique(sample_of(numbers))
    return bool(beside.max(initial=0) > 5 or (len(values) >= 20 and (values % 1).any()))


def _stuck_values(sample: Floats, column: Column) -> Floats:
    """A failed sensor repeats one value, far from zero and from all the many that it reads. Full scale is none."""
    values, counts = np.unique(sample, return_counts=True)
    name = words_of(column.label)
    is_temperature = DEGREES.fullmatch(column.unit) or TEMPERATURE_NAME.search(name)
    is_measured = len(values) >= 5 and not re.search(rf"\b({TARGET_WORDS})\b", name)
    if is_temperature and is_measured and (leaps := _leapt_to(values, counts)).any():
        return values[leaps]
    if len(values) < 20:
        return values[:0]
    ends = max(len(values) // 50, 3)
    low, high = min(values[ends], 0), max(values[-1 - ends], 0)
    is_far = np.maximum(low - values, values - high) > STUCK * (high - low)
    is_far |= (values < -high) & (values[1] >= 0)  # the only one below zero
    is_far |= (values == 255) & (values[-2] <= 100)  # a full byte, for a percentage
    return np.asarray(values[is_far & (counts >= 3) & (counts > 0.1 * counts[is_far].sum()) & (values != 100)])


def _leapt_to(degrees: Floats, counts: Indices) -> Flags:
    """A temperature passes through all that lies between, and its zero means nothing. A rail may have some noise."""
    apart = np.minimum(np.diff(degrees, prepend=-np.inf), np.diff(degrees, append=np.inf))
    group = np.cumsum(np.diff(degrees, prepend=degrees[0]) > 100)
    usual = degrees[group == (np.bincount(group, counts) * (np.bincount(group) >= 5)).argmax()]
    if len(usual) < 5:
        return np.zeros(len(degrees), bool)
    outside = np.maximum(usual[0] - degrees, degrees - usual[-1])
    is_alone = (apart > max(np.ptp(usual[1:-1]), 10)) & (counts > 1)
    return np.asarray(is_alone | (outside > 10 * np.ptp(usual)))


def sample_of(numbers: Floats) -> Floats:
    numbers = numbers[~np.isnan(numbers)]
    return numbers[:: len(numbers) // SAMPLE_SIZE + 1]
