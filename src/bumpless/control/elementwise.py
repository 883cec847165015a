"""The few operations that let one piece of code run on NumPy arrays and on plain floats.

The service passes `numpy` itself as the `Ops`. The client, which must stay light, passes `FLOATS`.
"""

import math
from types import ModuleType, SimpleNamespace
from typing import Any

# A float or a bool for one device, or an array of them for many.
Value = Any
Ops = ModuleType | SimpleNamespace

FLOATS = SimpleNamespace(
    where=lambda condition, yes, no: yes if condition else no,
    minimum=min,
    maximum=max,
    fmin=lambda value, limit: value if value < limit else limit,  # a NaN value gives the limit
    fmax=lambda value, limit: value if value > limit else limit,
    count_nonzero=int,
    floor=math.floor,
    isnan=math.isnan,
    isfinite=math.isfinite,
    nextafter=math.nextafter,
)


def clip(ops: Ops, value: Value, low: Value, high: Value) -> Value:
    return ops.minimum(ops.maximum(value, low), high)
