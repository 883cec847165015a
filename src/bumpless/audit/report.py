"""An audit as one HTML file."""

from collections.abc import Mapping, Sequence

import numpy as np
import plotly.graph_objects as go

from bumpless.arrays import Floats
from bumpless.audit.result import Audit, Axis, Grid, Layout
from bumpless.audit.states import Plan, typical_value, whole_axis
from bumpless.audit.survey import list_decisions
from bumpless.audit.target import AuditTarget
from bumpless.report import COLOURS, new_figure, plain, render

MOST_ACTIONS, MOST_SIGNALS = 6, 6
MAP_SIDE, SLICE_POINTS = 81, 201
BLUE, _, GREEN, RED, _, _, GREY = COLOURS
PALE_BLUE, PALE_ORANGE = "#cfe5f3", "#f7d794"
ACTORS = {"policy": PALE_BLUE, "policy, limited": BLUE, "fallback": PALE_ORANGE, "fallback, limited": RED}


def write_up(target: AuditTarget, audit: Audit, hashes: Mapping[str, str]) -> str:
    """`hashes` names the very files that were audited."""
    return render(
        "bumpless.audit",
        "audit.html",
        title=f"Audit of {audit.version}",
        audit=audit,
        plant=target.plant,
        hashes=hashes,
        plots=Plots(target, audit),
    )


class Plots:
    """Along the signals and for the actions with the steepest slopes, with every other signal held at `held`."""

    def __init__(self, target: AuditTarget, audit: Audit) -> None:
        self._target, self._plant = target, target.plant
        plant, layout, slopes = target.plant, audit.layout, audit.summary.slopes
        axes = {axis.signal: axis for axis in layout.axes or self._whole_ranges(layout)}
        steepest = [name for name in _first([each.signal for each in slopes], list(axes)) if name in axes]
        self._axes = [axes[name] for name in steepest[:MOST_SIGNALS]]
        self._map_axes = [axis for name, axis in axes.items() if name in steepest[:2] and not axis.values]
        self.actions = _first([each.action for each in slopes], plant.actions)[:MOST_ACTIONS]
        self.held = {name: typical_value(plant, target.examples, name) for name in plant.signals} | layout.fixed
        for name, axis in axes.items():
            if not isinstance(held := self.held[name], str):
                self.held[name] = min(max(held, axis.low), axis.high)

    def maps(self) -> list[go.Figure]:
        if len(self._map_axes) < 2:
            return []
        grid = self._decide(self._map_axes, MAP_SIDE)
        figures = [self._who_acts(grid)]
        for name in self.actions:
            action, label = self._plant.action[name], self._label(name)
            bounds = {"zmin": action.min, "zmax": action.max, "colorscale": "Viridis"}
            figures.append(self._map(f"Proposed {label}", grid, grid.proposed[name], **bounds))
            figures.append(self._map(f"Sent {label}", grid, grid.action[name], **bounds))
            if grid.against:
                difference = _numbers(grid.action[name]) - _numbers(grid.against.action[name])
                title = f"Sent {name}, less that of {self._target.against_name}"
                figures.append(self._map(title, grid, difference, zmid=0, colorscale="RdBu_r"))
        return figures

    def slices(self) -> list[go.Figure]:
        grids = [
            (axis.signal, self._decide([axis], len(axis.values) if axis.values else SLICE_POINTS))
            for axis in self._axes
        ]
        return [self._slice(signal, name, grid) for name in self.actions for signal, grid in grids]

    def _whole_ranges(self, layout: Layout) -> list[Axis]:
        axes = [whole_axis(self._plant, self._target.examples, name) for name in self._plant.signals]
        return [axis for axis in axes if axis.signal not in layout.fixed and axis.low < axis.high]

    def _decide(self, axes: list[Axis], count: int) -> Grid:
        layout = Layout(kind="grid", axes=[axis.model_copy(update={"count": count}) for axis in axes], fixed=self.held)
        return list_decisions(self._target, Plan(layout, count ** len(axes)))

    def _label(self, name: str, *, signal: bool = False) -> str:
        unit = (self._plant.state[name] if signal else self._plant.action[name]).unit
        return f"{name} ({unit})" if unit else name

    def _map(self, title: str, grid: Grid, values: Sequence[float | None] | Floats, **look: object) -> go.Figure:
        """With a dashed line around the training data."""
        across, up = (axis.signal for axis in self._map_axes)
        where = {"x": grid.state[across][::MAP_SIDE], "y": grid.state[up][:MAP_SIDE]}
        figure = new_figure(title, self._label(across, signal=True), self._label(up, signal=True))
        figure.add_heatmap(z=_square(values), name="", colorbar_thickness=12, **where, **look)
        if np.any(_numbers(grid.anomaly) > 1):
            edge = {"start": 1, "end": 1, "size": 1, "coloring": "none"}
            for line in ({"color": "white", "width": 4}, {"color": "black", "width": 1.5, "dash": "dash"}):
                hidden = {"showscale": False, "showlegend": False, "hoverinfo": "skip"}
                figure.add_contour(z=_square(grid.anomaly), contours=edge, line=line, **where, **hidden)
        return figure

    def _who_acts(self, grid: Grid) -> go.Figure:
        kinds = [source + ", limited" * limited for source, limited in zip(grid.source, grid.envelope, strict=True)]
        names, positions = np.unique(kinds, return_inverse=True)
        colours = [ACTORS.get(name, GREY) for name in names]
        steps = [[(index + end) / len(names), colour] for index, colour in enumerate(colours) for end in (0, 1)]
        look = {"zmin": -0.5, "zmax": len(names) - 0.5, "colorscale": steps, "hoverinfo": "x+y"}
        figure = self._map("Who acts", grid, positions.astype(float), **look)
        figure.data[0].colorbar.update(tickvals=list(range(len(names))), ticktext=names.tolist())
        return figure

    def _slice(self, signal: str, name: str, grid: Grid) -> go.Figure:
        """Shaded outside the training data."""
        action, x = self._plant.action[name], [plain(v) if isinstance(v, str) else v for v in grid.state[signal]]
        figure = new_figure(f"{name} along {signal}", self._label(signal, signal=True), self._label(name), height=340)
        if (outside := _numbers(grid.anomaly) > 1).any():
            shade = {"fill": "tozeroy", "fillcolor": "rgba(107,114,128,.15)", "line": {"width": 0, "shape": "hvh"}}
            figure.add_scatter(x=x, y=outside * 1, yaxis="y2", name="outside training", hoverinfo="skip", **shade)
        figure.add_scatter(x=x, y=grid.action[name], name="sent", line={"color": PALE_ORANGE, "width": 8})
        figure.add_scatter(x=x, y=grid.proposed[name], name="proposed", line={"color": BLUE, "width": 2})
        if grid.against:
            other = plain(f"sent by {self._target.against_name}")
            figure.add_scatter(x=x, y=grid.against.action[name], name=other, line={"color": GREEN, "dash": "dot"})
        if signal in self._plant.categories:  # nothing lies between two values
            figure.update_traces(mode="markers", fill=None, marker_size=9).update_xaxes(type="category")
            figure.update_traces(marker_size=18, selector={"name": "sent"})
        return figure.update_layout(
            yaxis_autorangeoptions_include=[action.min, action.max],
            yaxis2={"overlaying": "y", "range": [0, 1], "visible": False},
            legend={"orientation": "h", "y": -0.3},
        )


def _first(these: Sequence[str], then: Sequence[str]) -> list[str]:
    return list(dict.fromkeys([*these, *then]))


def _numbers(values: Sequence[float | None] | Floats) -> Floats:
    return np.array(values, np.float64)


def _square(values: Sequence[float | None] | Floats) -> Floats:
    """With the first axis across."""
    return _numbers(values).reshape(MAP_SIDE, MAP_SIDE).T
