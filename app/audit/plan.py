"""From what was asked to which states will be decided. Cheap, so that a bad request is refused before any work."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from bumpless.app.audit.ranges import signal_range, typical_value, whole_axis
from bumpless.app.audit.result import Axis, Layout
from bumpless.arrays import Floats
from bumpless.bundle import Manifest
from bumpless.errors import BumplessError, TooLargeError, listed
from bumpless.plant import Plant
from bumpless.plant.limits import LARGEST

MAX_STATES = 4_000_000
MAX_VALUES = 100_000_000  # states times signals and actions
MAX_LISTED_VALUES = 3_000_000

USUAL_STATES = 4096
# Where a count is left open. A grid that would be coarser or larger than this gives way to a sample.
FINEST_AXIS, COARSEST_AXIS, LARGEST_USUAL_GRID = 101, 8, 30_000

Others = Literal["fixed", "swept"]


@dataclass(frozen=True)
class Plan:
    layout: Layout
    count: int
    visited: Floats | None = None


def plan_sweep(
    plant: Plant,
    manifest: Manifest | None,
    axis: Sequence[str] = (),
    fix: Sequence[str] = (),
    others: Others | None = None,
    sample: int | None = None,
) -> Plan:
    """Signals that are not named are swept if there is no axis, else held at a typical value."""
    axes, fixed = [_parse_axis(text, plant, manifest) for text in axis], [_parse_fix(text, plant) for text in fix]
    named = [each.signal for each in axes] + [name for name, _ in fixed]
    if repeated := [name for name in plant.signals if named.count(name) > 1]:
        raise BumplessError(f"`axis` and `fix` name a signal more than once: {listed(repeated)}")
    sweep_others = others == "swept" if others else not axes
    for name in plant.signals:
        if name in named:
            continue
        whole = whole_axis(plant, manifest, name)
        if sweep_others and whole.low < whole.high:
            axes.append(whole)
        else:
            fixed.append((name, typical_value(plant, manifest, name)))

    if sample is None and (grid := _as_grid(axes)) is not None:
        plan = Plan(Layout(kind="grid", axes=grid, fixed=dict(fixed)), math.prod(each.count or 1 for each in grid))
    else:
        plan = Plan(Layout(kind="sample", axes=axes, fixed=dict(fixed)), sample or USUAL_STATES)
    check_size(plant, plan.count)
    return plan


def plan_visited(plant: Plant, states: Floats) -> Plan:
    """`states` has a column for each of the plant's signals, with NaN for a bad reading."""
    check_size(plant, len(states))
    return Plan(Layout(kind="visited", axes=[], fixed={}), len(states), states)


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


def _parse_axis(text: str, plant: Plant, manifest: Manifest | None) -> Axis:
    name = _signal_named(text, plant, "axis")
    if name in plant.categories:
        if text != name:
            raise BumplessError(f"axis `{text}`: `{name}` has `values`, and an axis takes them all, so name it alone")
        return whole_axis(plant, manifest, name)
    numbers = _numbers_after(name, text, "axis")
    if len(numbers) > 3:
        raise BumplessError(f"axis `{text}`: expected SIGNAL, SIGNAL:COUNT, SIGNAL:LOW:HIGH or SIGNAL:LOW:HIGH:COUNT")
    count = numbers.pop() if len(numbers) % 2 else None
    low, high = numbers or signal_range(plant, manifest, name)[:2]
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
