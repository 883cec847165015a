"""The networks' arrays: NumPy's on the CPU, where torch's upkeep would double an update's time, and torch's on a GPU.

The two share their operators and most of their names, so the arithmetic is written once for both.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from bumpless.arrays import Floats32
from bumpless.errors import BumplessError

Array = Any  # float32, of either library


def check_available(device: str) -> None:
    found = torch.cuda.device_count()
    if device.startswith("cuda") and (torch.device(device).index or 0) >= found:
        raise BumplessError(
            f"`device: {device}` was asked for, but torch {torch.__version__} sees {found} CUDA devices"
        )


def to_device(values: Floats32, device: str) -> Array:
    return values if device == "cpu" else torch.from_numpy(values).to(device)


def to_host(values: Array) -> Floats32:
    return values if isinstance(values, np.ndarray) else values.numpy(force=True)


def library(values: Array) -> Any:
    return np if isinstance(values, np.ndarray) else torch


def as_tensor(values: Array) -> torch.Tensor:
    """The same memory, for a kernel that torch has and NumPy lacks."""
    return torch.from_numpy(values) if isinstance(values, np.ndarray) else values


def like(values: Array, result: torch.Tensor) -> Array:
    """Such a kernel's result, in the library of `values`."""
    return result.numpy() if isinstance(values, np.ndarray) else result


def joined(*parts: Array) -> Array:
    """Side by side."""
    return library(parts[0]).concatenate(parts, axis=-1)


@contextmanager
def fast_arithmetic() -> Iterator[None]:
    """Threads cost small networks more than they give, and Adam's fading moments turn into slow denormal numbers."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    try:
        # An overflow ends as a loss that is not finite, which the update reports with its cause.
        with threadpool_limits(1, "blas"), np.errstate(all="ignore"):
            yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(threads)
