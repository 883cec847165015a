"""An experiment's results: as a table for the terminal, as data and as a page."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import plotly.graph_objects as go

from bumpless.arrays import Floats
from bumpless.report import COLOURS, LEGEND, new_figure, number, plain, render
from bumpless.trainer.compare.running import RunResult
from bumpless.trainer.evaluation.report import ReportTable
from bumpless.trainer.evaluation.scores import interval
from bumpless.trainer.td3.metrics import column


@dataclass(frozen=True)
class Variant:
    """One config's runs. Its figures are over those that finished."""

    label: str
    runs: list[RunResult]

    @property
    def finished(self) -> list[RunResult]:
        return [run for run in self.runs if run.error is None]

    @property
    def scores(self) -> Floats:
        return np.array([run.score for run in self.finished], float)

    @property
    def mean(self) -> float | None:
        return float(self.scores.mean()) if self.finished else None

    @property
    def spread(self) -> float | None:
        return float(self.scores.std(ddof=1)) if len(self.finished) > 1 else None

    @property
    def interval(self) -> tuple[float, float] | None:
        return interval(self.scores) if len(self.finished) > 1 else None

    @property
    def diagnosis(self) -> str:
        counts = Counter(name for run in self.runs for name in run.diagnosis)
        return ", ".join(f"{name} ({count})" for name, count in counts.most_common())

    @property
    def cells(self) -> list[str]:
        judged = [run.beat_fallback for run in self.runs if run.beat_fallback is not None]
        return [
            self.label,
            f"{len(self.finished)} of {len(self.runs)}",
            f"{sum(judged)} of {len(judged)}" if judged else "not compared",
            number(self.mean, 5),
            number(self.spread, 3),
            " to ".join(number(end, 5) for end in self.interval or [None]),
            self.diagnosis,
        ]

    def curves(self, name: str) -> tuple[Floats, Floats]:
        """The steps of the evaluations, and a row of values for each run."""
        steps, values = zip(*(column(run.evaluations, name) for run in self.finished), strict=True)
        return steps[0], np.array(values)


class ComparisonSummary:
    def __init__(self, labels: list[str], results: list[RunResult]) -> None:
        results = sorted(results, key=lambda result: result.seed)
        self.variants = [Variant(label, [result for result in results if result.label == label]) for label in labels]
        self.failures = [result for result in results if result.error]
        self.caveats = list(dict.fromkeys(caveat for result in results for caveat in result.caveats))

    def as_data(self) -> list[dict[str, Any]]:
        return [
            {
                "label": variant.label,
                "mean": variant.mean,
                "spread": variant.spread,
                "interval": variant.interval,
                "runs": [run.model_dump(exclude={"label", "evaluations"}) for run in variant.runs],
            }
            for variant in self.variants
        ]

    @property
    def table(self) -> ReportTable:
        heading = ["config", "finished", "beat fallback", "mean return", "spread", "95% interval", "diagnosis (runs)"]
        return ReportTable(heading, [variant.cells for variant in self.variants])

    def as_text(self) -> str:
        failed = [f"Failed: {run.label}, seed {run.seed}: {run.error}" for run in self.failures]
        return "\n".join([self.table.as_text(), *failed, *self.caveats])

    def as_html(self) -> str:
        scores = new_figure(
            "Return of each seed's bundle, with the mean and its interval", "mean return", showlegend=False
        )
        scores.update_layout(height=150 + 40 * len(self.variants), yaxis={"autorange": "reversed", "type": "category"})
        returns = new_figure("Return: mean and range of the seeds", "training step", "return", legend=LEGEND)
        values = new_figure("Expected (dashed) and realized", "training step", "discounted return", legend=LEGEND)
        for index, variant in enumerate(self.variants):
            if variant.finished:
                for figure, draw in ((scores, _draw_scores), (returns, _draw_returns), (values, _draw_values)):
                    draw(figure, variant, COLOURS[index % len(COLOURS)])
        plots = {"scores": scores, "returns": returns, "values": values}
        return render("bumpless.trainer", "comparison.html", title="Comparison", summary=self, plots=plots)


def _draw_scores(figure: go.Figure, variant: Variant, colour: str) -> None:
    label = plain(variant.label)
    style = {"name": label, "mode": "markers", "marker_color": colour}
    figure.add_scatter(
        x=variant.scores, y=[label] * len(variant.scores), marker_symbol="circle-open", marker_size=9, **style
    )
    reach = {"type": "constant", "value": (variant.interval[1] - variant.interval[0]) / 2} if variant.interval else None
    figure.add_scatter(x=[variant.mean], y=[label], error_x=reach, marker_symbol="diamond", marker_size=11, **style)


def _draw_returns(figure: go.Figure, variant: Variant, colour: str) -> None:
    steps, runs = variant.curves("eval_return")
    outline = {"x": [*steps, *steps[::-1]], "y": [*runs.max(axis=0), *runs.min(axis=0)[::-1]]}
    band = {"fill": "toself", "fillcolor": colour, "opacity": 0.15, "mode": "none", "hoverinfo": "skip"}
    figure.add_scatter(**outline, **band, legendgroup=variant.label, showlegend=False)
    figure.add_scatter(x=steps, y=runs.mean(axis=0), **_line(variant, colour))


def _draw_values(figure: go.Figure, variant: Variant, colour: str) -> None:
    for name, dash in (("realized_return", "solid"), ("mean_q", "dash")):
        steps, runs = variant.curves(name)
        figure.add_scatter(
            x=steps, y=runs.mean(axis=0), line_dash=dash, showlegend=dash == "solid", **_line(variant, colour)
        )


def _line(variant: Variant, colour: str) -> dict[str, str]:
    return {"name": plain(variant.label), "legendgroup": variant.label, "mode": "lines", "line_color": colour}
