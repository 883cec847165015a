"""An audit as one HTML file. Its plots are drawn by `figures.js`, as the console's are."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from bumpless.audit.result import ActionSummary, Audit, Axis, StateLayout
from bumpless.audit.states import Plan, typical_value, whole_axis
from bumpless.audit.survey import list_decisions
from bumpless.audit.target import AuditTarget
from bumpless.audit.words import exactly, leading_first, lines_of
from bumpless.plant import Action
from bumpless.report import LOOK, number, render

MOST_ACTIONS, MOST_SIGNALS = 6, 6
MAP_SIDE, SLICE_POINTS = 81, 201


def write_up(target: AuditTarget, audit: Audit, hashes: Mapping[str, str]) -> str:
    """`hashes` names the very files that were audited."""
    plant, slopes = target.plant, audit.summary.slopes
    axes = {axis.signal: axis for axis in audit.layout.axes or _whole_axes(target, audit.layout)}
    held = {name: _held(target, name, axes.get(name)) for name in plant.signals} | audit.layout.fixed
    violated = [each for each in audit.expect if each.verdict == "violated"]
    leading = [name for each in violated for name in each.leading]
    leading += [name for each in slopes for name in (each.signal, each.action)]
    signals, actions = leading_first(axes, leading), leading_first(plant.actions, leading)[:MOST_ACTIONS]
    plane = [axis for name, axis in axes.items() if name in signals[:2] and not axis.values]
    plots = {
        "look": LOOK,
        "definition": plant.model_dump(mode="json", include={"state", "action"}),
        "actions": actions,
        "maps": [_small_audit(target, plane, MAP_SIDE, held, actions)] if len(plane) == 2 else [],
        "slices": [_small_audit(target, [axes[name]], SLICE_POINTS, held, actions) for name in signals[:MOST_SIGNALS]],
    }
    return render(
        "bumpless.audit",
        "audit.html",
        title=f"Audit of {audit.version}",
        audit=audit,
        plant=plant,
        hashes=hashes,
        widest_first=sorted(audit.summary.actions.items(), key=lambda each: -_distance(plant.action[each[0]], each[1])),
        failed_first=[*violated, *(each for each in audit.expect if each.verdict != "violated")],
        ranges={axis.signal: _range(axis, plant.state[axis.signal].unit) for axis in audit.layout.axes},
        held=held,
        plots=plots,
        lines_of=lines_of,
        exactly=exactly,
    )


def _distance(action: Action, summary: ActionSummary) -> float:
    """The largest from what it is compared with, as a share of its range."""
    return (summary.difference.max or 0) / (action.max - action.min) if summary.difference else 0


def _range(axis: Axis, unit: str) -> str:
    return " or ".join(axis.values) if axis.values else f"{number(axis.low)} to {number(axis.high)} {unit}".strip()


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
    shown: dict[str, Any] = {part: set(actions) for part in ("proposed", "action", "base")}
    shown |= {"state": {axis.signal for axis in axes}, "against": {"action": set(actions)}}
    return {
        "version": target.bundle.version if target.bundle else None,
        "against": target.against_name,
        "layout": layout.model_dump(mode="json", include={"axes"}),
        "grid": grid.model_dump(include=shown | dict.fromkeys(("source", "envelope", "anomaly", "reasons"), True)),
    }
