"""Numbers as a person would write them."""

import math


def rounded(value: float, digits: int) -> float:
    return float(f"{value:.{digits}g}")


def outward(low: float, high: float, digits: int = 2) -> tuple[float, float]:
    """A range that holds this one, to so many digits of its width."""
    width = high - low or abs(high) or 1
    step = 10.0 ** (math.floor(math.log10(width) - 1e-9) + 1 - digits)
    first, last = math.floor(low / step + 1e-6), math.ceil(high / step - 1e-6)
    return rounded(first * step, 14), rounded(last * step, 14)
