"""Which states an audit decides: each signal's range, the plan that a request comes to, and the states of a plan.

Planning is cheap, so that a bad request is refused before any work.
"""

import math
import statistics
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from bumpless.arrays import Floats
from bumpless.audit.result import Axis, State, StateLayout
from bumpless.bundle import Manifest
from bumpless.errors import BumplessError, TooLargeError, listed
from bumpless.plant import Action, Condition, Plant
from bumpless.plant.limits import LARGEST

MAX_STATES = 4_000_000
MAX_VALUES = 100_000_000  # states times signals and actions
MAX_LISTED_VALUES = 3_000_000

USUAL_STATES = 4096
# Where a count is left open. A grid that would be coarser or larger than this gives way to a sample.
FINEST_AXIS, COARSEST_AXIS, LARGEST_USUAL_GRID = 101, 8, 30_000

Examples = Mapping[str, Sequence[float]]  # values that a policy has seen, for each signal that it reads
Others = Literal["fixed", "swept"]

Sweep = Callable[[int, int], list[Floats]]  # from a first and a last row to a column for each axis


class Range(NamedTuple):
    low: float
    high: float
    guessed: bool  # an end that nothing declares was taken from the bundle's examples


def examples_of(manifest: Manifest | None) -> Examples:
    if manifest is None:
        return {}
    return dict(zip(manifest.signals, zip(*(each.state for each in manifest.examples), strict=True), strict=True))


def signal_range(plant: Plant, examples: Examples, name: str, *conditions: Condition | None) -> Range:
    """Where all of the conditions hold, both ends included. An open end lies the examples' span beyond them."""
    low, high = plant.state[name].range
    for condition in filter(None, conditions):
        if condition.among:
            low, high = max(low, condition.positions[0]), min(high, condition.positions[-1])
        else:
            above, below = condition.range
            low, high = max(low, math.nextafter(above, math.inf)), min(high, math.nextafter(below, -math.inf))
    no_low, no_high = low == -LARGEST, high == LARGEST
    if not (no_low or no_high):
        return Range(low, high, guessed=False)
    seen = examples.get(name) or [0.0]
    width = max(seen) - min(seen) or max(1.0, abs(seen[0]))
    if no_low:
        low = max(low, min(*seen, high) - width)
    if no_high:
        high = min(high, max(*seen, low) + width)
    return Range(low, high, guessed=True)


def whole_axis(plant: Plant, examples: Examples, name: str) -> Axis:
    (low, high, _), values = signal_range(plant, examples, name), plant.state[name].values
    return Axis(signal=name, low=low, high=high, count=len(values) if values else None, values=values)


def shown_state(plant: Plant, state: Floats) -> State:
    """As a caller would send it."""
    return {
        name: signal.shown(value) for (name, signal), value in zip(plant.state.items(), state.tolist(), strict=True)
    }


def wobble(action: Action) -> float:
    """How far float32 alone may move a proposal: a flat stretch is not quite flat, and tanh lands just outside 1."""
    return 1e-5 * (action.max - action.min) + 1e-6 * max(-action.min, action.max)


def typical_value(plant: Plant, examples: Examples, name: str) -> float | str:
    """The median of the examples, else the middle of the range; of a category, the commonest. Never an idle one."""
    signal, active = plant.state[name], plant.active_when.get(name)
    low, high, _ = signal_range(plant, examples, name, active)
    if signal.values:
        seen = [each for each in examples.get(name, ()) if active is None or each in active.positions]
        return signal.shown(statistics.mode(seen or [low])) or signal.values[0]
    seen = [each for each in examples.get(name, ()) if active is None or low <= each <= high]
    return min(max(statistics.median_low(seen or [low / 2 + high / 2]), low), high)


@dataclass(frozen=True)
class Plan:
    layout: StateLayout
    count: int
    states: Floats | None = None  # where they do not follow from the layout
    focus: Literal["sample", "axes"] | None = None  # what may change, so as to look where the policy acts


def plan_sweep(
    plant: Plant,
    manifest: Manifest | None,
    axis: Sequence[str] = (),
    fix: Sequence[str] = (),
    others: Others | None = None,
    sample: int | None = None,
    focus: bool | None = None,
) -> Plan:
    """Signals that are not named are swept if there is no axis, else held at a typical value.

    By default there is a `focus` only where nothing is said of how to choose the states.
    """
    examples = examples_of(manifest)
    axes, fixed = [_parse_axis(text, plant, examples) for text in axis], [_parse_fix(text, plant) for text in fix]
    named = [each.signal for each in axes] + [name for name, _ in fixed]
    if repeated := [name for name in plant.signals if named.count(name) > 1]:
        raise BumplessError(f"`axis` and `fix` name a signal more than once: {listed(repeated)}")
    sweep_others = others == "swept" if others else not axes
    for name in plant.signals:
        if name in named:
            continue
        whole = whole_axis(plant, examples, name)
        if sweep_others and whole.low < whole.high:
            axes.append(whole)
        else:
            fixed.append((name, typical_value(plant, examples, name)))

    held = dict(sorted(fixed, key=lambda each: plant.signals.index(each[0])))
    if sample is None and (grid := _as_grid(axes)) is not None:
        plan = Plan(StateLayout(kind="grid", axes=grid, fixed=held), math.prod(each.count or 1 for each in grid))
    else:
        plan = Plan(StateLayout(kind="sample", axes=axes, fixed=held), sample or USUAL_STATES)
    check_size(plant, plan.count)
    if focus or (focus is None and not (axis or others or sample) and plan.count <= most_listed(plant)):
        if not axis and plan.count > most_listed(plant):
            raise TooLargeError(f"a sample of `{plant.plant}` with a `focus` has at most {most_listed(plant):,} states")
        return replace(plan, focus="axes" if axis else "sample")
    return plan


def plan_visited(plant: Plant, states: Floats) -> Plan:
    """`states` has a column for each of the plant's signals, with NaN for a bad reading."""
    check_size(plant, len(states))
    return Plan(StateLayout(kind="visited", axes=[], fixed={}), len(states), states)


def check_size(plant: Plant, count: int) -> None:
    most = min(MAX_STATES, MAX_VALUES // (len(plant.signals) + len(plant.actions)))
    if count > most:
        raise TooLargeError(
            f"an audit of `{plant.plant}` takes at most {most:,} states; ask for fewer, or for a `sample` of the grid"
        )


def most_listed(plant: Plant) -> int:
    """How many states can be given one by one."""
    return MAX_LISTED_VALUES // (len(plant.signals) + 2 * len(plant.actions) + 4)


def _as_grid(axes: list[Axis]) -> list[Axis] | None:
    """With the open counts filled in, unless that would leave them too coarse."""
    open_counts = sum(each.count is None for each in axes)
    asked = math.prod(each.count or 1 for each in axes)
    if not open_counts and (asked <= LARGEST_USUAL_GRID or not all(each.values for each in axes)):
        return axes
    if asked * COARSEST_AXIS**open_counts > LARGEST_USUAL_GRID:
        return None
    room = USUAL_STATES / asked
    count = min(FINEST_AXIS, max(COARSEST_AXIS, int(room ** (1 / open_counts) + 1e-9)))
    return [each.model_copy(update={"count": each.count or count}) for each in axes]


def _parse_axis(text: str, plant: Plant, examples: Examples) -> Axis:
    name = _signal_named(text, plant, "axis")
    if name in plant.categories:
        if text != name:
            raise BumplessError(f"axis `{text}`: `{name}` has `values`, and an axis takes them all, so name it alone")
        return whole_axis(plant, examples, name)
    numbers = _numbers_after(name, text, "axis")
    if len(numbers) > 3:
        raise BumplessError(f"axis `{text}`: expected SIGNAL, SIGNAL:COUNT, SIGNAL:LOW:HIGH or SIGNAL:LOW:HIGH:COUNT")
    count = numbers.pop() if len(numbers) % 2 else None
    low, high = numbers or signal_range(plant, examples, name)[:2]
    if low >= high:
        raise BumplessError(f"axis `{text}`: the low end {low:g} is not below the high end {high:g}")
    if count is not None and (count < 2 or not count.is_integer()):
        raise BumplessError(f"axis `{text}`: the count must be a whole number, 2 or more; `fix` gives one value")
    check_size(plant, int(count or 0))
    return Axis(signal=name, low=low, high=high, count=None if count is None else int(count))


def _parse_fix(text: str, plant: Plant) -> tuple[str, float | str]:
    name = _signal_named(text, plant, "fix")
    if values := (signal := plant.state[name]).values:
        if (value := signal.shown(signal.position(text.removeprefix(f"{name}:")))) is None:
            raise BumplessError(f"fix `{text}`: `{name}` is one of: {listed(values)}")
        return name, value
    numbers = _numbers_after(name, text, "fix")
    if len(numbers) != 1:
        raise BumplessError(f"fix `{text}`: expected SIGNAL:VALUE")
    return name, numbers[0]


def _signal_named(text: str, plant: Plant, parameter: str) -> str:
    """A signal's name may itself hold colons, so the longest name that fits is taken."""
    name = max((name for name in plant.signals if f"{text}:".startswith(f"{name}:")), key=len, default=None)
    if name is None:
        raise BumplessError(f"{parameter} `{text}` names no signal; there are: {listed(plant.signals)}")
    return name


def _numbers_after(name: str, text: str, parameter: str) -> list[float]:
    try:
        numbers = [float(part) for part in text.removeprefix(name).split(":")[1:]]
    except ValueError:
        raise BumplessError(f"{parameter} `{text}`: expected numbers after `{name}`") from None
    if not all(abs(number) <= LARGEST for number in numbers):
        raise BumplessError(f"{parameter} `{text}`: numbers must be finite and within {LARGEST:g} of zero")
    return numbers


def state_chunks(plant: Plant, plan: Plan, size: int) -> Iterator[Floats]:
    rows = [(start, min(start + size, plan.count)) for start in range(0, plan.count, size)]
    if plan.states is not None:
        yield from (plan.states[start:end] for start, end in rows)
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
