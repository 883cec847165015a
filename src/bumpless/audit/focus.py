"""Moves an audit to where the policy acts, which with many signals is a sliver of their declared ranges.

The decision code alone says where that is: a population of states grows outward from the bundle's examples, by
differential evolution, and keeps those in which the policy has the say.
"""

import math
from dataclasses import replace

import numpy as np

from bumpless.arrays import Flags, Floats
from bumpless.audit.result import Axis, StateLayout
from bumpless.audit.states import Plan, state_chunks
from bumpless.audit.target import AuditTarget
from bumpless.control.types import Source

ENOUGH = 0.5  # a plan is left alone if the policy acts in this share of its states
PROBED = 512
ACTING_SHARE = 0.8  # of a focused sample; the rest shows where the policy stands aside
MOST_ROUNDS, SMALLEST_ROUND = 32, 256
MARGIN = 0.1  # of a narrowed axis, on each side


def focused(target: AuditTarget, plan: Plan) -> Plan:
    """The plan as it is, unless it asks for a focus and the policy seldom acts in it."""
    if not plan.focus or target.bundle is None or not plan.layout.axes:
        return plan
    layout = plan.layout
    anywhere = np.concatenate(list(state_chunks(target.plant, _sampled(layout, PROBED), PROBED)))
    if _acts(target, anywhere).mean() >= ENOUGH:
        return plan
    acting = _where_it_acts(target, layout.axes, anywhere, round(ACTING_SHARE * plan.count))
    if not len(acting):
        return plan
    if plan.focus == "axes":
        axes = [_narrowed(axis, acting[:, target.plant.signals.index(axis.signal)]) for axis in layout.axes]
        return replace(plan, layout=layout.model_copy(update={"axes": axes, "focused": True}))
    rest = _sampled(layout, plan.count - len(acting))
    states = np.concatenate([acting, *state_chunks(target.plant, rest, plan.count)])
    return Plan(rest.layout.model_copy(update={"focused": True}), len(states), states)


def _sampled(layout: StateLayout, count: int) -> Plan:
    axes = [axis if axis.values else axis.model_copy(update={"count": None}) for axis in layout.axes]
    return Plan(StateLayout(kind="sample", axes=axes, fixed=layout.fixed), count)


def _acts(target: AuditTarget, states: Floats) -> Flags:
    chunks = np.split(states, range(target.rows_at_once, len(states), target.rows_at_once))
    return np.concatenate([target.decide(chunk).own.source == Source.POLICY for chunk in chunks])


def _where_it_acts(target: AuditTarget, axes: list[Axis], anywhere: Floats, count: int) -> Floats:
    """Up to `count` states that differ from those of `anywhere` along the axes alone."""
    random, columns = np.random.default_rng(0), [target.plant.signals.index(axis.signal) for axis in axes]
    low, high = np.array([(axis.low, axis.high) for axis in axes]).T
    is_category = np.array([bool(axis.values) for axis in axes])

    seeds = anywhere[: len(next(iter(target.examples.values())))].copy()
    for axis, column in zip(axes, columns, strict=True):
        seeds[:, column] = np.clip(target.examples.get(axis.signal, seeds[:, column]), axis.low, axis.high)
    found = np.concatenate([seeds, anywhere])
    found, reach, tried = found[_acts(target, found)], 1.0, max(SMALLEST_ROUND, count // 6)
    for _ in range(MOST_ROUNDS):
        if not 0 < len(found) < count:
            break
        parent, one, other = (found[random.integers(len(found), size=tried)][:, columns] for _ in range(3))
        # The difference of two members has the population's own shape, however thin. The noise lets that shape grow.
        spread = np.maximum(parent.std(axis=0), 1e-3 * (high - low)) / np.sqrt(len(axes))
        moved = parent + reach * (one - other + 0.2 * spread * random.standard_normal(parent.shape))
        moved = (2 * moved.clip(low, high) - moved).clip(low, high)  # mirrored, so that none pile up at an end
        children = anywhere[random.integers(len(anywhere), size=tried)]
        categories = np.where(random.random(parent.shape) < 0.2 / len(axes), children[:, columns], parent)
        children[:, columns] = np.where(is_category, categories, moved)
        kept = _acts(target, children)
        found = np.concatenate([found, children[kept]])
        reach = min(1.0, reach * (0.4 + 1.5 * kept.mean()))  # steady where two in five are kept
    return found[-count:]


def _narrowed(axis: Axis, acting: Floats) -> Axis:
    low, high = acting.min(), acting.max()
    if axis.values or low == high:
        return axis
    margin = MARGIN * (high - low)
    digits = 1 - math.floor(math.log10(margin))  # round ends, since a reader may type them in again
    low, high = round(float(low - margin), digits), round(float(high + margin), digits)
    return axis.model_copy(update={"low": max(axis.low, low), "high": min(axis.high, high)})
