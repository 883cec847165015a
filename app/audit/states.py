"""The states of a plan, a few thousand at a time, so that memory does not grow with their number."""

import warnings
from collections.abc import Callable, Iterator

import numpy as np

from bumpless.app.audit.plan import Plan
from bumpless.app.audit.result import Axis
from bumpless.arrays import Floats
from bumpless.plant import Plant

Sweep = Callable[[int, int], list[Floats]]  # from a first and a last row to a column for each axis


def state_chunks(plant: Plant, plan: Plan, size: int) -> Iterator[Floats]:
    rows = [(start, min(start + size, plan.count)) for start in range(0, plan.count, size)]
    if plan.visited is not None:
        yield from (plan.visited[start:end] for start, end in rows)
        return
    axes = plan.layout.axes
    sweep = _grid(axes) if plan.layout.kind == "grid" else _sample(axes)
    held = [(signal, plan.layout.fixed.get(name, np.nan)) for name, signal in plant.state.items()]
    fixed = np.array([signal.position(value) if signal.values else value for signal, value in held])
    columns = [plant.signals.index(axis.signal) for axis in axes]
    for start, end in rows:
        states = np.tile(fixed, (end - start, 1))
        for column, values in zip(columns, sweep(start, end), strict=True):
            states[:, column] = values
        yield states


def _levels(axis: Axis) -> Floats:
    return np.linspace(axis.low, axis.high, axis.count or 0)


def _grid(axes: list[Axis]) -> Sweep:
    levels = [_levels(axis) for axis in axes]

    def sweep(start: int, end: int) -> list[Floats]:
        positions = np.unravel_index(np.arange(start, end), [len(each) for each in levels]) if levels else ()
        return [each[position] for each, position in zip(levels, positions, strict=True)]

    return sweep


def _sample(axes: list[Axis]) -> Sweep:
    """A scrambled Sobol sequence. An axis with a count keeps to its levels."""
    from scipy.stats import qmc  # takes a second to import, which a grid need not wait for

    sequence, levels = qmc.Sobol(len(axes), seed=0), [_levels(axis) for axis in axes]

    def sweep(start: int, end: int) -> list[Floats]:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # it would rather have a power of two
            shares = sequence.random(end - start).T
        return [
            each[(share * len(each)).astype(int)] if axis.count else axis.low + share * (axis.high - axis.low)
            for axis, each, share in zip(axes, levels, shares, strict=True)
        ]

    return sweep
