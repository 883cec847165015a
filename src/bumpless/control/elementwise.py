"""The few operations that let one piece of code run on NumPy arrays and on plain floats.

The service passes `numpy` itself as `Ops`. The client, which must stay light, passes `FLOATS`.
"""

import math
from typing import Any, Protocol

# A float or a bool for one device, or an array of them for many.
Value = Any


class Ops(Protocol):
    @property
    def where(self) -> Any: ...
    @property
    def minimum(self) -> Any: ...
    @property
    def maximum(self) -> Any: ...
    @property
    def floor(self) -> Any: ...
    @property
    def isnan(self) -> Any: ...
    @property
    def isfinite(self) -> Any: ...
    @property
    def nextafter(self) -> Any: ...


class FloatOps:
    minimum, maximum = min, max
    floor, isnan, isfinite, nextafter = math.floor, math.isnan, math.isfinite, math.nextafter

    @staticmethod
    def where(condition: bool, yes: Value, no: Value) -> Value:
        return yes if condition else no


FLOATS: Ops = FloatOps()


def clip(ops: Ops, value: Value, low: Value, high: Value) -> Value:
    return ops.minimum(ops.maximum(value, low), high)
