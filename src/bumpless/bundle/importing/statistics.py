"""Normalization that was kept apart from a model: `clip((state - mean) / deviation)`."""

import json
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from bumpless.arrays import Floats
from bumpless.errors import BumplessError, listed

KEYS = ("mean", "std", "var", "epsilon", "clip", "count")


@dataclass(frozen=True)
class Statistics:
    mean: Floats
    deviation: Floats
    clip: Floats  # infinite where there is none

    def apply(self, states: Floats) -> Floats:
        return np.asarray(((states - self.mean) / self.deviation).clip(-self.clip, self.clip))

    def check_fits(self, signals: int) -> None:
        if len(self.mean) != signals:
            raise BumplessError(f"the statistics are for {len(self.mean)} signals, and the model reads {signals}")
        is_sound = np.isfinite(self.mean) & np.isfinite(self.deviation) & (self.deviation > 0) & (self.clip > 0)
        if not is_sound.all():
            raise BumplessError(f"signal {is_sound.argmin()} needs a finite mean, and a deviation and clip above 0")


def read_statistics(path: Path) -> Statistics:
    """From a JSON object or a NumPy .npz file."""
    try:
        found = dict(np.load(path, allow_pickle=False)) if zipfile.is_zipfile(path) else json.loads(path.read_bytes())
        return _statistics(found)
    except (ValueError, TypeError, OverflowError, RecursionError, OSError, zipfile.BadZipFile) as error:
        raise BumplessError(f"{path} holds no statistics that can be read: {error}") from None


def _statistics(found: Any) -> Statistics:
    if not isinstance(found, Mapping) or "mean" not in found or ("std" in found) == ("var" in found):
        raise ValueError("it needs `mean`, and either `std` or `var`")
    # A key such as `clip_obs` matters, so none is passed over.
    if unknown := [key for key in found if key not in KEYS]:
        raise ValueError(f"`{unknown[0]}` is none of {listed(KEYS)}")
    mean = np.ravel(np.asarray(found["mean"], np.float64))

    def each_signal(key: str, usual: float = 0.0) -> Floats:
        values = np.ravel(np.asarray(found.get(key, usual), np.float64))
        if len(values) not in (1, len(mean)):
            raise ValueError(f"`{key}` has {len(values)} numbers, and `mean` has {len(mean)}")
        return np.broadcast_to(values, mean.shape)

    spread = each_signal("std" if "std" in found else "var") + each_signal("epsilon")
    return Statistics(mean, spread if "std" in found else np.sqrt(spread.clip(0)), each_signal("clip", np.inf))
