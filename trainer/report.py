"""The page that a run ends with."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import plotly.graph_objects as go

from bumpless.plant import Plant
from bumpless.report import COLOURS, LEGEND, new_figure, render
from bumpless.trainer.config import TaskKind, TrainConfig
from bumpless.trainer.evaluation.plots import time_unit, with_unit
from bumpless.trainer.evaluation.report import ScoresReport
from bumpless.trainer.evaluation.scores import Scores
from bumpless.trainer.offline.dataset import OfflineDataset
from bumpless.trainer.offline.identified import StepResponse
from bumpless.trainer.offline.ope import Estimate
from bumpless.trainer.offline.validation import Validation
from bumpless.trainer.td3.diagnostics import Diagnosis
from bumpless.trainer.td3.metrics import Row, column, loss_names

REPORT = "report.html"
MOST_MARKERS = 40


def untried(version: str) -> str:
    """The verdict of a run with no simulator."""
    return f"{version} was not run against the fallback: there is no simulator, only what held-out logs suggest."


@dataclass(frozen=True)
class TrainingReport:
    folder: Path
    plant: Plant
    config: TrainConfig
    dataset: OfflineDataset | None

    def finished(
        self,
        version: str,
        description: str,
        rows: list[Row],
        findings: list[Diagnosis] | None,
        scores: Scores | None,
        estimate: Estimate | None,
    ) -> Path:
        """With no simulator there are no `findings` and no `scores`."""
        report = ScoresReport(version, scores) if scores else None
        about = {"version": version, "description": description, "untried": untried(version)}
        return self._write(rows, cause=None, report=report, findings=findings, estimate=estimate, **about)

    def failed(self, cause: str, rows: list[Row]) -> Path:
        return self._write(rows, cause=cause, report=None, findings=None, estimate=None)

    def _write(self, rows: list[Row], **values: Any) -> Path:
        config, check = self.config, self.dataset and self.dataset.check
        found = self.dataset.identification if self.dataset else None
        page = render(
            "bumpless.trainer",
            "training.html",
            title=f"Training of {self.plant.plant}, {self.folder.name}",
            config=config,
            plant=self.plant,
            has_critics=bool(len(column(rows, "mean_q")[0])),
            steps=int(rows[-1]["step"]) if rows else 0,
            changed={key: value for key, value in config.portable(changes_only=True).items() if key != "env"},
            plots=[plot for plot in _plots(config, rows) if plot.data],
            dataset=self.dataset,
            errors_plot=check and _errors_plot(check),
            step_plots=[
                _step_plot(self.plant, each) for each in (found.responses if found else []) if each.established
            ],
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


def _step_plot(plant: Plant, response: StepResponse) -> go.Figure:
    clock, clock_s = time_unit(plant)
    step = f"{response.action} steps up by 1 {plant.action[response.action].unit}".strip()
    change = with_unit(f"change of {response.reading}", plant.state[response.reading].unit)
    figure = new_figure(f"When {step}", with_unit("time", clock), change, legend=LEGEND, height=340)
    times, (estimate, low, high) = [each / clock_s for each in response.times_s], response.step
    band = {"fill": "toself", "fillcolor": COLOURS[0], "opacity": 0.2, "mode": "none"}
    figure.add_scatter(x=[*times, *times[::-1]], y=[*low, *high[::-1]], name="95% interval", **band)
    figure.add_scatter(x=times, y=estimate, name="identified", mode="lines", line_color=COLOURS[0])
    return figure


def _plots(config: TrainConfig, rows: list[Row]) -> list[go.Figure]:
    def curves(title: str, y_title: str, labels: dict[str, str], **yaxis: Any) -> go.Figure:
        figure = new_figure(title, "training step", y_title, legend=LEGEND, showlegend=True, height=340, yaxis=yaxis)
        for name, label in labels.items():
            steps, values = column(rows, name)
            if len(steps):
                few = len(steps) <= MOST_MARKERS
                style = {"mode": "lines+markers" if few else "lines", "line_width": 2 if few else 1, "zorder": int(few)}
                figure.add_scatter(x=steps, y=values, name=label, **style)
        return figure

    def both_ways(measure: str) -> dict[str, str]:
        return {f"eval_{measure}": "evaluation", f"explore_{measure}": "exploration"}

    earned = (
        ("What held-out logs promise", "reward a step")
        if config.task is TaskKind.LOGS
        else ("Return", "reward an episode")
    )
    values = {"mean_q": "expected (mean Q)", "realized_return": "realized"}
    losses = {name: f"critic {number}" for number, name in enumerate(loss_names(config.critic_count), start=1)}
    bounds = {"saturation": "any action, either bound", "stuck_share": "one action, one bound"}
    return [
        curves(*earned, both_ways("return")),
        curves("What the critics expect", "discounted return", values),
        curves("The critics' error", "loss", losses, type="log", nticks=5, minorloglabels="complete"),
        curves(
            "Gap between the critics", "discounted return", {"critic_gap": "highest minus lowest Q"}, rangemode="tozero"
        ),
        curves("Actions at a bound", "share of decisions", bounds, tickformat=".0%", range=[-0.03, 1.03]),
        curves("Episode length", "steps", both_ways("length"), rangemode="tozero"),
    ]
