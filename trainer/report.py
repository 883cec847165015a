"""The page that a run ends with."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import plotly.graph_objects as go

from bumpless.plant import Plant
from bumpless.report import LEGEND, new_figure, render
from bumpless.trainer.config import TaskKind, TrainConfig
from bumpless.trainer.offline.dataset import OfflineDataset
from bumpless.trainer.offline.ope import Estimate
from bumpless.trainer.offline.validation import Validation
from bumpless.trainer.td3.diagnostics import Diagnosis
from bumpless.trainer.td3.metrics import Row, column, loss_names

REPORT = "report.html"
MOST_MARKERS = 40


@dataclass(frozen=True)
class TrainingReport:
    folder: Path
    plant: Plant
    config: TrainConfig
    dataset: OfflineDataset | None

    def finished(
        self, outcome: str, rows: list[Row], findings: list[Diagnosis] | None, estimate: Estimate | None
    ) -> Path:
        """With no simulator there are no `findings`."""
        return self._write(rows, outcome=outcome, failed=False, findings=findings, estimate=estimate)

    def failed(self, cause: str, rows: list[Row]) -> Path:
        return self._write(rows, outcome=cause, failed=True, findings=None, estimate=None)

    def _write(self, rows: list[Row], **values: Any) -> Path:
        config, check = self.config, self.dataset and self.dataset.check
        page = render(
            "bumpless.trainer",
            "training.html",
            title=f"Training of {self.plant.plant}, {self.folder.name}",
            config=config,
            steps=int(rows[-1]["step"]) if rows else 0,
            changed={key: value for key, value in config.portable(changes_only=True).items() if key != "env"},
            plots=[plot for plot in _plots(config, rows) if plot.data],
            dataset=self.dataset,
            errors_plot=check and _errors_plot(check),
            **values,
        )
        (self.folder / REPORT).write_text(page, encoding="utf-8")
        return self.folder / REPORT


def _errors_plot(check: Validation) -> go.Figure:
    title, axes = "Error of the simulator's rollouts", ("steps ahead", "standard deviations")
    figure = new_figure(title, *axes, legend=LEGEND, height=340, yaxis_rangemode="tozero")
    for model, errors in check.by_step.items():
        figure.add_scatter(x0=1, y=errors, name=model, mode="lines" if len(errors) > 1 else "markers")
    return figure


def _plots(config: TrainConfig, rows: list[Row]) -> list[go.Figure]:
    losses = {name: f"critic {number}" for number, name in enumerate(loss_names(config.critic_count), start=1)}
    returns = "Reward a step, as held-out logs promise" if config.task is TaskKind.LOGS else "Return"
    return [
        _curves(returns, rows, {"eval_return": "evaluation", "explore_return": "exploration"}),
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


def _curves(title: str, rows: list[Row], labels: dict[str, str], **layout: Any) -> go.Figure:
    figure = new_figure(title, "step", legend=LEGEND, showlegend=True, height=340, **layout)
    for name, label in labels.items():
        steps, values = column(rows, name)
        if len(steps):
            few = len(steps) <= MOST_MARKERS
            style = {"mode": "lines+markers" if few else "lines", "line_width": 2 if few else 1, "zorder": int(few)}
            figure.add_scatter(x=steps, y=values, name=label, **style)
    return figure
