"""A stress test's findings: as a page, as a table for the terminal and as data."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np
import plotly.graph_objects as go

from bumpless.control.types import Source
from bumpless.plant import Plant
from bumpless.report import COLOURS, LEGEND, new_figure, plain, render
from bumpless.trainer.evaluation.scores import EvalTarget
from bumpless.trainer.evaluation.stress import StressTrial, Thresholds

DRIVER_COLOURS = {"bare": COLOURS[1], "guarded": COLOURS[0], "fallback": COLOURS[2]}


@dataclass(frozen=True)
class StressReport:
    target: EvalTarget
    seeds: range
    thresholds: Thresholds
    trials: list[StressTrial]

    @cached_property
    def failures(self) -> list[str]:
        return [failure for trial in self.trials for failure in self.thresholds.failures(trial)]

    def as_data(self) -> dict[str, Any]:
        scenarios = [
            {
                "name": trial.scenario.name,
                "description": trial.scenario.description,
                **{driver: asdict(result) for driver, result in trial.results.items()},
            }
            for trial in self.trials
        ]
        return {
            "version": self.target.bundle.version,
            "passed": not self.failures,
            "failures": self.failures,
            "thresholds": asdict(self.thresholds),
            "seeds": list(self.seeds),
            "scenarios": scenarios,
            "caveats": self.target.caveats,
        }

    def as_text(self) -> str:
        width = max(len(trial.scenario.name) for trial in self.trials)
        drivers = "".join(f"{driver:>10}" for driver in self.trials[0].results)
        lines = [
            f"{'':{width}}{'mean return':>30}{'steps with a violation':>30}",
            f"{'':{width}}{drivers * 2}  fell back",
        ]
        for trial in self.trials:
            returns = "".join(f"{result.mean_return:>10.4g}" for result in trial.results.values())
            violations = "".join(f"{result.violations:>10.2%}" for result in trial.results.values())
            fell_back = trial.results["guarded"].fallback_share
            lines.append(f"{trial.scenario.name:{width}}{returns}{violations}{fell_back:>11.2%}")
        verdict = [f"Failed: {failure}" for failure in self.failures]
        passed = f"Passed: in every scenario, {'; '.join(self.thresholds.in_words())}."
        return "\n".join([*lines, "", *self.target.caveats, *(verdict or [passed])])

    def as_html(self) -> str:
        return render(
            "bumpless.trainer",
            "stress.html",
            title=f"Stress test of {self.target.bundle.version}",
            report=self,
            returns=summary_plot(self.trials, "mean_return", "Mean return"),
            violations=summary_plot(self.trials, "violations", "Steps with a violation", ".0%"),
            episodes=[episode_plot(self.target.plant, trial, self.seeds) for trial in self.trials],
        )


def summary_plot(trials: Sequence[StressTrial], measure: str, title: str, tick_format: str = "") -> go.Figure:
    figure = new_figure(title, legend=LEGEND, height=130 + 32 * len(trials))
    names = [plain(trial.scenario.name) for trial in trials]
    for (driver, colour), symbol in zip(DRIVER_COLOURS.items(), ("diamond-open", "circle", "square-open"), strict=True):
        values = [getattr(trial.results[driver], measure) for trial in trials]
        marker = {"color": colour, "size": 10, "symbol": symbol, "line_width": 2, "line_color": colour}
        figure.add_scatter(x=values, y=names, name=driver, mode="markers", marker=marker)
    return figure.update_layout(xaxis_tickformat=tick_format, yaxis={"autorange": "reversed", "type": "category"})


def episode_plot(plant: Plant, trial: StressTrial, seeds: range) -> go.Figure:
    """The faulty signal (else the first) above the first action, in the guarded policy's worst episode."""
    scenario, device = trial.scenario, trial.worst_device
    column = 0 if scenario.faulty is None else int(scenario.faulty[device].argmax())
    signal, action = plant.signals[column], plant.actions[0]
    figure = new_figure(
        f"{scenario.name}, seed {seeds[device]}",
        "step",
        _label(action, plant.action[action].unit),
        yaxis_domain=[0, 0.44],
        yaxis2={"domain": [0.52, 1], "title": plain(_label(signal, plant.state[signal].unit))},
        legend=LEGEND,
        height=460,
    )
    for driver, trace in trial.worst_traces.items():
        line = {"color": DRIVER_COLOURS[driver], "width": 2 if driver == "guarded" else 1}
        style = {
            "name": driver,
            "legendgroup": driver,
            "mode": "lines",
            "line": line,
            "zorder": int(line["width"] == 2),
        }
        figure.add_scatter(y=trace.state[:, 0, column], yaxis="y2", **style)
        figure.add_scatter(y=trace.action[:, 0, 0], showlegend=False, **style)

    guarded = trial.worst_traces["guarded"]
    if scenario.during:
        dotted = {"color": COLOURS[6], "width": 1, "dash": "dot"}
        figure.add_scatter(y=guarded.readings[:, 0, column], yaxis="y2", name="reading", mode="lines", line=dotted)
        ends = {"x0": scenario.during.start, "x1": scenario.during.stop, "y0": 0, "y1": 1, "yref": "paper"}
        figure.add_shape(type="rect", **ends, fillcolor=COLOURS[6], opacity=0.1, line_width=0, layer="below")
    steps = np.flatnonzero(guarded.source[:, 0] != Source.POLICY)
    marker = {"color": COLOURS[3], "size": 4}
    figure.add_scatter(
        x=steps, y=guarded.action[steps, 0, 0], name="fell back", mode="markers", marker=marker, zorder=2
    )
    return figure


def _label(name: str, unit: str) -> str:
    return f"{name} ({unit})" if unit else name
