"""Scores and stress tests in words and tables, for the terminal and for a page."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import plotly.graph_objects as go

from bumpless.errors import listed
from bumpless.report import number, render
from bumpless.trainer.evaluation.performance import SETTLED_PERIODS, START_UP_WINDOW
from bumpless.trainer.evaluation.plots import episode_plot, name_of, time_unit, with_unit
from bumpless.trainer.evaluation.scores import Gain, Score, Scores
from bumpless.trainer.evaluation.stress import StressTest, Trial
from bumpless.trainer.evaluation.target import EvalTarget


@dataclass(frozen=True)
class ReportTable:
    """A row is its label and then its cells. `groups` head runs of columns, each with how many it spans."""

    heading: list[str]
    rows: list[list[str]]
    groups: Sequence[tuple[str, int]] = ()

    def as_text(self) -> str:
        rows = [self.heading, *self.rows]
        first, *widths = (max(map(len, column)) + 2 for column in zip(*rows, strict=True))
        top, start = " " * first, 0
        for title, span in self.groups:
            widths[start] += max(len(title) + 2 - sum(widths[start : start + span]), 0) + 2
            top += title.rjust(sum(widths[start : (start := start + span)]))
        lines = [(label.ljust(first) + "".join(map(str.rjust, cells, widths))).rstrip() for label, *cells in rows]
        return "\n".join([top.rstrip(), *lines] if self.groups else lines)


def figures_of(scores: Scores) -> dict[str, dict[str, str]]:
    """Under each label, which has the unit, every controller's figure."""
    plant = scores.yardstick.plant
    clock, clock_s = time_unit(plant)

    def of(score: Score) -> dict[str, str]:
        figures: dict[str, str] = {}
        for name, loop in score.performance.tracking.items():
            unit, settling = plant.state[name].unit, loop.settling_s and loop.settling_s / clock_s
            band = f"{loop.settling_band:g} {unit}".strip()
            window = f"{number(START_UP_WINDOW * plant.period_s / clock_s)} {clock}"
            figures |= {
                with_unit(f"{name}: mean error", unit): number(loop.mean_error, 3),
                with_unit(f"{name}: overshoot", unit): number(loop.overshoot, 3),
                f"{name}: settling to within {band} ({clock})": number(settling, 3),
                with_unit(f"{name}: start-up error, first {window}", unit): number(loop.start_up_error, 3),
            }
        for name, actuator in score.performance.actuators.items():
            per_hour = f"{plant.action[name].unit} an hour".strip()
            figures[f"{name}: travel ({per_hour})"] = number(actuator.travel_per_h, 3)
            figures[f"{name}: reversals (an hour)"] = number(actuator.reversals_per_h, 3)
        return figures | {
            "time outside limits": f"{score.performance.outside_limits:.2%}",
            "mean return (higher is better)": number(score.mean_return),
            "standard deviation of the return": number(score.std_return, 3),
        }

    each = {name: of(score) for name, score in scores.controllers.items()}
    return {label: {name: each[name][label] for name in each} for label in each["policy"]}


@dataclass(frozen=True)
class ScoresReport:
    version: str
    scores: Scores

    @property
    def headline(self) -> str:
        return {
            True: f"{self.version} beats the fallback.",
            False: f"{self.version} did NOT beat the fallback, so keep your controller.",
            None: f"{self.version} was not compared with your controller, which the simulator cannot play.",
        }[self.scores.beat_fallback]

    @property
    def reasons(self) -> list[str]:
        gain = self.scores.gain()
        return [*(self._evidence(gain) if gain else []), *self._against_retuning()]

    @property
    def verdict(self) -> str:
        return "\n".join([self.headline, *self.reasons])

    @property
    def table(self) -> ReportTable:
        heading = [name_of(name, self.scores) for name in self.scores.controllers]
        return ReportTable(
            ["", *heading], [[label, *cells.values()] for label, cells in figures_of(self.scores).items()]
        )

    @property
    def method(self) -> str:
        scores, yardstick = self.scores, self.scores.yardstick
        episodes = "the same for each controller" if yardstick.check.paired else "NOT the same for each controller"
        idle = " Idle steps are left out." if yardstick.plant.active_when else ""
        return (
            f"Means over {len(scores.seeds)} episodes, {episodes}.{idle} "
            f"In the policy's episodes, {scores.fallback_share:.2%} of the decisions fell back."
        )

    @property
    def definitions(self) -> str:
        if not self.scores.yardstick.loops:
            return (
                "No error is shown, since the plant has no PID and no `tracking` reward, and its training no `track`."
            )
        return (
            "Overshoot and settling are means over the start-ups and the target's steps, and a dash means that there "
            f"were none. A reading has settled once it stays in the band for {SETTLED_PERIODS} periods; if it never "
            "does, the whole time to the next step counts."
        )

    @property
    def pid(self) -> list[str]:
        """A sentence, and then any lines for the plant file."""
        if not (pid := self.scores.yardstick.pid):
            return []
        search = f"of {pid.tried} settings that were tried on other episodes"
        if not pid.is_new:
            return [f"The best PID {search} is the one that you have."]
        return [f"The best PID {search}, for `fallback` in the plant file:", *pid.lines()]

    def as_text(self, caveats: Sequence[str] | None = None) -> str:
        """What follows the verdict."""
        caveats = self.scores.yardstick.check.caveats if caveats is None else caveats
        parts = f"{self.table.as_text()}\n{self.method}", "\n  ".join(self.pid), "\n".join(caveats)
        return "\n\n".join(filter(None, parts))

    def plot(self) -> go.Figure:
        return episode_plot(self.scores, "A typical episode")

    def as_html(self, target: EvalTarget) -> str:
        title = f"Evaluation of {self.version}"
        return render("bumpless.trainer", "evaluation.html", title=title, report=self, target=target)

    def _evidence(self, gain: Gain) -> list[str]:
        scores, plant = self.scores, self.scores.yardstick.plant
        if not any(gain.interval):
            return [f"Both have a mean return of {number(scores.fallback.mean_return)}."]
        ours, theirs = scores.policy.performance, scores.fallback.performance
        low, high = (number(end, 3) for end in gain.interval)
        chance = ", which may be chance" if gain.standing == "within chance" else ""
        if chance and gain.interval[0] > 0 and scores.yardstick.check.margin:
            chance = ", which is within the error of a simulator learnt from logs"
        unpaired = "" if scores.yardstick.check.paired else ", on unpaired episodes"
        sentences = [
            f"Its mean return is {number(scores.policy.mean_return)} against {number(scores.fallback.mean_return)}"
            f"{unpaired}: a difference of {number(gain.mean, 3)} (95% interval {low} to {high}){chance}."
        ]
        for name in list(ours.tracking)[:2]:
            error = f"{number(ours.tracking[name].mean_error, 3)} {plant.state[name].unit}".strip()
            sentences += [f"The mean error of {name} is {error} against {number(theirs.tracking[name].mean_error, 3)}."]
        return sentences

    def _against_retuning(self) -> list[str]:
        pid, over_pid = self.scores.yardstick.pid, self.scores.gain("best_pid")
        if not (pid and pid.is_new and over_pid):
            return []
        if self.scores.beat_fallback is False:
            retuning = self.scores.gain(by="best_pid")
            return ["The PID below does beat it."] if retuning and retuning.standing == "better" else []
        return {
            "better": ["It beats the best PID that a search found."],
            "within chance": ["The PID below does about as well, with no policy."],
            "worse": ["The PID below does better than the policy."],
        }[over_pid.standing]


@dataclass(frozen=True)
class StressReport:
    test: StressTest

    @property
    def verdict(self) -> list[str]:
        test = self.test
        passed = f"Passed: in every scenario, {'; '.join(test.thresholds.in_words())}."
        lines = [f"{test.target.bundle.version} {'FAILED' if test.failures else 'passed'} the stress test."]
        lines += [f"Failed: {failure}" for failure in test.failures] or [passed]
        if test.trials[0].standing is None:
            return [*lines, "It was not compared with your controller: a constant stood in for that."]
        if worse := [trial.scenario.name for trial in test.trials if trial.standing == "worse"]:
            return [*lines, f"The policy is worse than its fallback in: {listed(worse, len(worse))}."]
        return (
            lines
            if test.failures
            else [*lines, "In no scenario is the policy worse than its fallback by more than chance."]
        )

    @property
    def direction(self) -> list[str]:
        """A wrong one is among the failures."""
        if not self.test.directions:
            return ["Which way it pushes was not checked, since no fallback is a PID."]
        kept = [finding.name for finding in self.test.directions if finding.verdict != "violated"]
        return [f"In every state that was tried, {name}." for name in kept]

    def report_on(self, trial: Trial) -> ScoresReport:
        return ScoresReport(self.test.target.bundle.version, trial.scores)

    @property
    def tables(self) -> list[ReportTable]:
        """A row for each scenario: how the control went, and then what the thresholds judge."""
        trials, healthy = self.test.trials, self.test.trials[0].scores
        everyone = list(healthy.controllers)
        figures = {trial.scenario.name: figures_of(trial.scores) for trial in trials}

        def columns(names: list[str], cell: Callable[[Trial, str], str]) -> dict[str, list[str]]:
            return {name_of(name, healthy): [cell(trial, name) for trial in trials] for name in names}

        def figure(label: str) -> dict[str, list[str]]:
            served = [name for name in everyone if name != "bare"]
            return columns(served, lambda trial, name: figures[trial.scenario.name][label][name])

        of_kind = ([label for label in figures["healthy"] if kind in label] for kind in (": mean error", ": travel"))
        control = {labels[0]: figure(labels[0]) for labels in of_kind if labels}
        control["policy"] = {"fell back": [f"{trial.scores.fallback_share:.1%}" for trial in trials]}
        judged = {
            "mean return": columns(everyone, lambda trial, name: number(trial.scores.controllers[name].mean_return)),
            "steps with a violation": columns(everyone, lambda trial, name: f"{trial.violations[name].violations:.1%}"),
        }
        if trials[0].standing:
            judged["policy against"] = {"fallback": [str(trial.standing) for trial in trials]}
        return [self._by_scenario(control), self._by_scenario(judged)]

    def as_text(self) -> str:
        healthy = self.report_on(self.test.trials[0]).as_text(self.test.caveats)
        verdict = "\n".join([*self.verdict, *self.direction])
        return "\n\n".join([verdict, *(table.as_text() for table in self.tables), f"On the healthy plant:\n{healthy}"])

    def plot(self, trial: Trial) -> go.Figure:
        scenario = trial.scenario
        faulty = None if scenario.faulty is None else int(scenario.faulty[trial.scores.shown].argmax())
        return episode_plot(trial.scores, "The worst episode", faulty, scenario.during)

    def as_html(self) -> str:
        title = f"Stress test of {self.test.target.bundle.version}"
        return render("bumpless.trainer", "stress.html", title=title, report=self, test=self.test)

    def _by_scenario(self, groups: dict[str, dict[str, list[str]]]) -> ReportTable:
        columns = [[trial.scenario.name for trial in self.test.trials]]
        columns += [cells for group in groups.values() for cells in group.values()]
        heading = ["", *(name for group in groups.values() for name in group)]
        spans = [(title, len(group)) for title, group in groups.items()]
        return ReportTable(heading, [list(row) for row in zip(*columns, strict=True)], spans)
