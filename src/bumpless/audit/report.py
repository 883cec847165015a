"""An audit as one HTML file. Its plots are drawn by `figures.js`, as the console's are."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from bumpless.audit.expectations import rules_for
from bumpless.audit.result import Audit, Axis, StateLayout
from bumpless.audit.states import Plan, typical_value, whole_axis
from bumpless.audit.survey import list_decisions
from bumpless.audit.target import AuditTarget
from bumpless.report import LOOK, render

MOST_ACTIONS, MOST_SIGNALS = 6, 6
MAP_SIDE, SLICE_POINTS = 81, 201


def write_up(target: AuditTarget, audit: Audit, hashes: Mapping[str, str]) -> str:
    """`hashes` names the very files that were audited."""
    plant, slopes = target.plant, audit.summary.slopes
    axes = {axis.signal: axis for axis in audit.layout.axes or _whole_axes(target, audit.layout)}
    held = {name: _held(target, name, axes.get(name)) for name in plant.signals} | audit.layout.fixed
    # The signals and the actions with the steepest slopes are drawn.
    signals = [name for name in _first([each.signal for each in slopes], list(axes)) if name in axes]
    actions = _first([each.action for each in slopes], plant.actions)[:MOST_ACTIONS]
    plane = [axis for name, axis in axes.items() if name in signals[:2] and not axis.values]
    plots = {
        "look": LOOK,
        "definition": plant.model_dump(mode="json", include={"state", "action"}),
        "actions": actions,
        "maps": [_small_audit(target, plane, MAP_SIDE, held, actions)] if len(plane) == 2 else [],
        "slices": [_small_audit(target, [axes[name]], SLICE_POINTS, held, actions) for name in signals[:MOST_SIGNALS]],
    }
    rules = rules_for(plant, target.bundle) if target.bundle else []
    values = {"audit": audit, "plant": plant, "rules": rules, "hashes": hashes, "held": held, "plots": plots}
    return render("bumpless.audit", "audit.html", title=f"Audit of {audit.version}", **values)


def _whole_axes(target: AuditTarget, layout: StateLayout) -> list[Axis]:
    axes = [whole_axis(target.plant, target.examples, name) for name in target.plant.signals]
    return [axis for axis in axes if axis.signal not in layout.fixed and axis.low < axis.high]


def _held(target: AuditTarget, signal: str, axis: Axis | None) -> float | str:
    typical = typical_value(target.plant, target.examples, signal)
    return typical if axis is None or isinstance(typical, str) else min(max(typical, axis.low), axis.high)


def _small_audit(
    target: AuditTarget, axes: list[Axis], count: int, held: dict[str, float | str], actions: Sequence[str]
) -> dict[str, Any]:
    """As much of an audit along these axes as its figures need."""
    axes = [axis.model_copy(update={"count": len(axis.values) if axis.values else count}) for axis in axes]
    layout = StateLayout(kind="grid", axes=axes, fixed=held)
    grid = list_decisions(target, Plan(layout, math.prod(axis.count or 1 for axis in axes)))
    shown: dict[str, Any] = {"proposed": set(actions), "action": set(actions)}
    shown |= {"state": {axis.signal for axis in axes}, "against": {"action": set(actions)}}
    return {
        "version": target.bundle.version if target.bundle else None,
        "against": target.against_name,
        "layout": layout.model_dump(mode="json", include={"axes"}),
        "grid": grid.model_dump(include=shown | dict.fromkeys(("source", "envelope", "anomaly", "reasons"), True)),
    }


def _first(these: Sequence[str], then: Sequence[str]) -> list[str]:
    return list(dict.fromkeys([*these, *then]))
