"""A stress test's findings: as a page, as a table for the terminal and as data."""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

from bumpless.report import render
from bumpless.trainer.stress.gate import Thresholds
from bumpless.trainer.stress.plots import episode_plot, summary_plot
from bumpless.trainer.stress.trial import Trial
from bumpless.trainer.subject import Subject


@dataclass(frozen=True)
class Report:
    subject: Subject
    seeds: range
    thresholds: Thresholds
    trials: list[Trial]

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
            "version": self.subject.bundle.version,
            "passed": not self.failures,
            "failures": self.failures,
            "thresholds": asdict(self.thresholds),
            "seeds": list(self.seeds),
            "scenarios": scenarios,
            "caveats": self.subject.caveats,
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
        return "\n".join([*lines, "", *self.subject.caveats, *(verdict or [passed])])

    def as_html(self) -> str:
        return render(
            "bumpless.trainer.stress",
            "stress.html",
            title=f"Stress test of {self.subject.bundle.version}",
            report=self,
            returns=summary_plot(self.trials, "mean_return", "Mean return"),
            violations=summary_plot(self.trials, "violations", "Steps with a violation", ".0%"),
            episodes=[episode_plot(self.subject.plant, trial, self.seeds) for trial in self.trials],
        )
