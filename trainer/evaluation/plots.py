"""One episode under each controller, overlaid: the readings above the actions."""

from typing import Any

import numpy as np
import plotly.graph_objects as go

from bumpless.control.screen import is_idle
from bumpless.control.types import Source
from bumpless.plant import Plant
from bumpless.report import COLOURS, LEGEND, new_figure, plain
from bumpless.trainer.evaluation.performance import column_of
from bumpless.trainer.evaluation.scores import Scores

MOST_PANELS = 3  # of readings, and of actions
PANEL_HEIGHT, PANEL_GAP = 190, 0.12
NAMES = {"fallback": "fallback", "best_pid": "best PID", "policy": "policy", "bare": "bare policy"}
LINES = {
    "fallback": {"color": COLOURS[1], "width": 1.5},
    "best_pid": {"color": COLOURS[2], "width": 1.5},
    "policy": {"color": COLOURS[0], "width": 2},
    "bare": {"color": COLOURS[4], "width": 1},
}


def name_of(controller: str, scores: Scores) -> str:
    return "stand-in" if controller == "fallback" and scores.yardstick.check.stand_ins else NAMES[controller]


def with_unit(label: str, unit: str) -> str:
    return f"{label} ({unit})" if unit else label


def time_unit(plant: Plant) -> tuple[str, int]:
    """Its name, and its length in seconds."""
    return ("h", 3600) if plant.period_s >= 900 else ("min", 60) if plant.period_s >= 10 else ("s", 1)


def episode_plot(scores: Scores, title: str, faulty: int | None = None, during: range = range(0)) -> go.Figure:
    """The tracked readings, or else the first one. `faulty` is the column of a signal that went wrong `during`."""
    plant, policy = scores.yardstick.plant, scores.episode["policy"]
    targets = {loop.measure: loop.target for loop in scores.yardstick.loops[:MOST_PANELS]}
    broken = [] if faulty is None else [plant.signals[faulty]]
    signals = list(dict.fromkeys([*targets, *broken])) or [plant.signals[0]]
    actions = plant.actions[:MOST_PANELS]
    labels = [with_unit(name, plant.state[name].unit) for name in signals]
    labels += [with_unit(name, plant.action[name].unit) for name in actions]
    (clock, clock_s), panels = time_unit(plant), len(labels)
    period = plant.period_s / clock_s

    if len(actions) < len(plant.actions):
        title += f", {len(actions)} of {len(plant.actions)} actions"
    height = 150 + PANEL_HEIGHT * panels
    figure = new_figure(title, f"time ({clock}), on seed {scores.seeds[scores.shown]}", legend=LEGEND, height=height)
    for panel, label in enumerate(labels):
        domain = [(panels - panel - 1) / panels, (panels - panel - PANEL_GAP) / panels]
        figure.update_layout({f"yaxis{panels - panel}": {"domain": domain, "title": plain(label)}})
    named = set()

    def draw(panel: int, name: str, **keys: Any) -> None:
        keys = {"mode": "lines", "dx": period, "showlegend": name not in named} | keys
        figure.add_scatter(name=name, legendgroup=name, yaxis=f"y{panels - panel}", **keys)
        named.add(name)

    for controller, trace in scores.episode.items():
        values = [column_of(plant, trace, name)[:, 0] for name in signals] + list(trace.action[:, 0, :MOST_PANELS].T)
        for panel, each in enumerate(values):
            shown = "legendonly" if controller == "bare" else True
            draw(panel, name_of(controller, scores), y=each, line=LINES[controller], visible=shown)
    for panel, target in enumerate(targets.values()):
        dashed = {"color": "black", "width": 1, "dash": "dash", "shape": "hv"}
        draw(panel, "target", y=column_of(plant, policy, target)[:, 0], line=dashed)
    if faulty is not None:
        dotted = {"color": COLOURS[6], "width": 1, "dash": "dot"}
        draw(signals.index(plant.signals[faulty]), "what the policy read", y=policy.readings[:, 0, faulty], line=dotted)
        ends = {"x0": during.start * period, "x1": during.stop * period, "y0": 0, "y1": 1, "yref": "paper"}
        figure.add_shape(type="rect", **ends, fillcolor=COLOURS[6], opacity=0.1, line_width=0, layer="below")

    idle = is_idle(plant, policy.state[:, 0])
    for name, flags, colour in (
        ("idle", idle, COLOURS[6]),
        ("fell back", ~idle & (policy.source[:, 0] != Source.POLICY), COLOURS[3]),
    ):
        if (steps := np.flatnonzero(flags)).size:
            marks = {"mode": "markers", "marker": {"color": colour, "size": 4}}
            draw(len(signals), name, x=steps * period, y=policy.action[steps, 0, 0], **marks)
    return figure
