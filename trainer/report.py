"""The page that a run ends with."""

from pathlib import Path
from typing import Any

import plotly.graph_objects as go

from bumpless.report import new_figure, render
from bumpless.trainer.config import TrainConfig
from bumpless.trainer.diagnosis import Finding
from bumpless.trainer.history import Row, column, loss_names
from bumpless.trainer.learning import Learner
from bumpless.trainer.stress.plots import LEGEND

REPORT = "report.html"
MOST_MARKERS = 40


def write_report(folder: Path, learner: Learner, outcome: str, findings: list[Finding] | None) -> Path:
    """A run that failed has no `findings`, but its curves are the more wanted."""
    config, rows = learner.config, learner.history.rows
    losses = {name: f"critic {number}" for number, name in enumerate(loss_names(config.critic_count), start=1)}
    plots = [
        _curves("Return", rows, {"eval_return": "evaluation", "explore_return": "exploration"}),
        _curves("Mean Q beside the realized discounted return", rows, {"mean_q": "Q", "realized_return": "realized"}),
        _curves("Critic loss", rows, losses, yaxis={"type": "log", "nticks": 5, "minorloglabels": "complete"}),
        _curves("Gap between the critics", rows, {"critic_gap": "highest minus lowest Q"}, yaxis_rangemode="tozero"),
        _curves(
            "Actions at a bound",
            rows,
            {"saturation": "any action, either bound", "stuck_share": "one action, one bound"},
            yaxis={"tickformat": ".0%", "range": [-0.03, 1.03]},
        ),
        _curves(
            "Episode length",
            rows,
            {"eval_length": "evaluation", "explore_length": "exploration"},
            yaxis_rangemode="tozero",
        ),
    ]
    defaults = TrainConfig(env="none").portable()
    page = render(
        "bumpless.trainer",
        "training.html",
        title=f"Training of {learner.plant.plant}, {folder.name}",
        outcome=outcome,
        findings=findings,
        config=config,
        steps=learner.steps_done,
        changed={key: value for key, value in config.portable().items() if key != "env" and value != defaults[key]},
        plots=[plot for plot in plots if plot.data],
    )
    (folder / REPORT).write_text(page, encoding="utf-8")
    return folder / REPORT


def _curves(title: str, rows: list[Row], labels: dict[str, str], **layout: Any) -> go.Figure:
    figure = new_figure(title, "step", legend=LEGEND, showlegend=True, height=340, **layout)
    for name, label in labels.items():
        steps, values = column(rows, name)
        if len(steps):
            few = len(steps) <= MOST_MARKERS
            style = {"mode": "lines+markers" if few else "lines", "line_width": 2 if few else 1, "zorder": int(few)}
            figure.add_scatter(x=steps, y=values, name=label, **style)
    return figure
