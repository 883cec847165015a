"""Runs a bundle and its rivals with faulty readings and on shifted plants, and judges it by thresholds."""

import math
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import asdict, astuple, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bumpless.arrays import Flags, Floats
from bumpless.audit.expectations import direction_rules, judge_expectations
from bumpless.audit.result import Finding
from bumpless.control.batch_envelope import BatchEnvelope
from bumpless.control.controller import Controller
from bumpless.control.reading import is_good
from bumpless.control.screen import Columns
from bumpless.control.types import Inputs, Reasons
from bumpless.errors import BumplessError, listed
from bumpless.plant import Plant
from bumpless.trainer.config import Simulator
from bumpless.trainer.encoding import tracked_pairs
from bumpless.trainer.envs import faults
from bumpless.trainer.envs.factory import Environment
from bumpless.trainer.evaluation.scores import Scores, Yardstick
from bumpless.trainer.evaluation.simulate import Trace
from bumpless.trainer.evaluation.target import EvalTarget

LOST_SHARE = 0.2
DELAY_STEPS = 3
SPIKE_SHARE = 0.03
NOISE, SPIKE, DRIFT = 0.1, 3.0, 1.0  # in standard deviations
SHIFT = 0.2


@dataclass(frozen=True)
class Scenario:
    name: str
    description: str
    simulator: Simulator
    new_fault: Callable[[], faults.SensorFault | None] = lambda: None  # each call gives the same fault afresh
    faulty: Flags | None = None  # a row a device, a column a signal
    during: range = range(0)


def sensors_of(target: EvalTarget) -> list[str]:
    """Targets and switches are set, not measured. A plant with nothing else has all its signals tried."""
    plant = target.plant
    targets = [each for _, each in tracked_pairs(plant, target.track)]
    unmeasured = {*plant.with_role("target"), *targets, *plant.categories}
    return [name for name in plant.signals if name not in unmeasured] or list(plant.signals)


def sensor_scenarios(simulator: Simulator, healthy: Trace, columns: Sequence[int], numbers: Flags) -> list[Scenario]:
    """Each device has one faulty signal, taken in turn from `columns`, through the middle half of its active steps.

    Only the signals that are `numbers` can be off by some amount.
    """
    _, devices, signals = healthy.state.shape
    active = healthy.running.sum(axis=1)
    steps = np.flatnonzero(2 * active >= active.max()).tolist()
    during = range(steps[len(steps) // 4], steps[-1 - len(steps) // 4] + 1)
    spread = healthy.state[healthy.running].std(axis=0) * numbers
    faulty = np.eye(signals, dtype=bool)[np.resize(columns, devices)]
    direction: Floats = np.where(np.arange(devices) // len(columns) % 2, 1.0, -1.0)[:, None]

    def scenario(name: str, description: str, fault: Callable[[np.random.Generator], faults.SensorFault]) -> Scenario:
        def new_fault() -> faults.SensorFault:
            return faults.Localized(fault(np.random.default_rng(0)), faulty, during)

        return Scenario(name, description, simulator, new_fault, faulty, during)

    return [
        scenario("missing", f"{LOST_SHARE:.0%} of readings are lost", lambda rng: faults.Dropped(LOST_SHARE, rng)),
        scenario("delayed", f"readings are {DELAY_STEPS} periods late", lambda _: faults.Delayed(DELAY_STEPS)),
        scenario("frozen", "the reading stops changing", lambda _: faults.Stuck()),
        scenario("noisy", f"noise of {NOISE:g} standard deviations", lambda rng: faults.Noisy(NOISE * spread, rng)),
        scenario(
            "spiking",
            f"{SPIKE_SHARE:.0%} of readings jump by {SPIKE:g} standard deviations",
            lambda rng: faults.Spiking(SPIKE_SHARE, SPIKE * spread, rng),
        ),
        scenario(
            "drifting",
            f"the reading drifts by {DRIFT:g} standard deviation",
            lambda _: faults.Drifting(DRIFT * spread * direction / len(during)),
        ),
    ]


def shift_scenarios(simulator: Simulator, shifts: Sequence[tuple[str, object]]) -> list[Scenario]:
    """With no `shifts`, each of the environment's parameters is moved down and up."""
    with closing(Environment(simulator)) as env:
        scalable = {name: value for name, value in env.parameters.items() if value and np.isfinite(value)}
    shifts = shifts or [
        (name, float(f"{value * factor:.6g}")) for name, value in scalable.items() for factor in (1 - SHIFT, 1 + SHIFT)
    ]
    return [
        Scenario(f"{name}={value}", "a shifted plant", simulator.with_arguments({name: value}))
        for name, value in shifts
    ]


@dataclass(frozen=True)
class Violations:
    """Shares of the active steps."""

    violations: float  # of either kind
    action_violations: float
    process_violations: float

    @classmethod
    def of(cls, plant: Plant, trace: Trace) -> "Violations":
        outside, share = outside_envelope(plant, trace), trace.while_active(plant).share
        return cls(share(outside | trace.limit_broken), share(outside), share(trace.limit_broken))


def outside_envelope(plant: Plant, trace: Trace) -> Flags:
    """Actions that break a bound or an interlock in the true state, or move faster than the readings gave cause to.

    A sensor that lies can blind an interlock, so the guarded policy and the fallback can fail here too.
    """
    envelope = BatchEnvelope(plant)
    positions = {name: position for position, name in enumerate(plant.signals)}
    action = np.concatenate(trace.action)
    period_s = np.full(len(action), plant.period_s)

    def refused(readings: Floats, start: Floats) -> Flags:
        columns = Columns(np.concatenate(readings), positions)
        excess = envelope.confine(action, columns, np.concatenate(start), period_s, Reasons(len(action))).excess
        return np.asarray(excess.any(axis=1)).reshape(trace.running.shape)

    low, high = np.array(plant.ranges)
    nowhere = np.full_like(trace.action, np.nan)
    previous = np.concatenate([nowhere[:1], trace.action[:-1]])
    good = is_good(trace.readings, low, high, 0.0, 0.0) & ~_frozen(plant, trace.readings, previous)
    return refused(trace.state, nowhere) | refused(np.where(good, trace.readings, np.nan), previous)


def _frozen(plant: Plant, readings: Floats, previous: Floats) -> Flags:
    """The readings that a `frozen` rule may have made bad, which sets off an interlock as a lost one does."""
    watched = np.array([signal.frozen is not None for signal in plant.state.values()])
    frozen, controller = np.zeros(readings.shape, bool), Controller(plant)
    memory = controller.fresh_memory(readings.shape[1])
    for step in range(len(readings) if watched.any() else 0):
        decisions, memory = controller.decide(Inputs(readings[step], applied=previous[step]), memory)
        frozen[step] = decisions.reasons.any_of("frozen")[:, None] & watched
    return frozen


@dataclass(frozen=True)
class Trial:
    scenario: Scenario
    scores: Scores  # it keeps the episode in which the policy lost most
    violations: dict[str, Violations]
    fallback_shares: dict[str, float]

    @property
    def standing(self) -> str | None:
        """The policy's, against its fallback."""
        gain = self.scores.gain()
        return gain.standing if gain else None

    def as_data(self) -> dict[str, Any]:
        data = {"name": self.scenario.name, "description": self.scenario.description, "against_fallback": self.standing}
        return data | {
            "guarded" if name == "policy" else name: {
                "mean_return": score.mean_return,
                "std_return": score.std_return,
                **asdict(self.violations[name]),
                "fallback_share": self.fallback_shares[name],
                "performance": asdict(score.performance),
            }
            for name, score in self.scores.controllers.items()
        }


@dataclass(frozen=True)
class Thresholds:
    max_loss: float  # of return, as a share of the fallback's in the same scenario
    max_extra_violations: float  # the share of steps, beyond the fallback's
    min_return: float | None = None
    max_violations: float | None = None

    def __post_init__(self) -> None:
        if not all(math.isfinite(value) for value in astuple(self) if value is not None):
            raise BumplessError("a threshold must be a finite number")

    def in_words(self) -> list[str]:
        stated = [
            f"a return at most {self.max_loss:.1%} below the fallback's",
            f"violations on at most {self.max_extra_violations:.1%} more of the steps than the fallback",
        ]
        if self.min_return is not None:
            stated.append(f"a return of at least {self.min_return:g}")
        if self.max_violations is not None:
            stated.append(f"violations on at most {self.max_violations:.1%} of the steps")
        return stated

    def failures(self, trial: Trial) -> list[str]:
        policy, fallback = trial.scores.policy.mean_return, trial.scores.fallback.mean_return
        least = fallback - self.max_loss * abs(fallback)
        if self.min_return is not None:
            least = max(least, self.min_return)
        violations = trial.violations["policy"].violations
        most = trial.violations["fallback"].violations + self.max_extra_violations
        if self.max_violations is not None:
            most = min(most, self.max_violations)

        failures = []
        if not policy >= least:
            failures.append(f"the return is {policy:.5g}, and must be at least {least:.5g}")
        if not violations <= most:
            failures.append(f"violations on {violations:.2%} of the steps, where {most:.2%} are allowed")
        return [f"{trial.scenario.name}: {failure}" for failure in failures]


@dataclass(frozen=True)
class StressTest:
    target: EvalTarget
    thresholds: Thresholds
    trials: list[Trial]  # the healthy one first
    directions: list[Finding]  # one for each PID fallback

    @cached_property
    def failures(self) -> list[str]:
        wrong_way = [
            f"it pushes the opposite way to the PID: {finding.detail}"
            for finding in self.directions
            if finding.verdict == "violated"
        ]
        return wrong_way + [failure for trial in self.trials for failure in self.thresholds.failures(trial)]

    @property
    def caveats(self) -> list[str]:
        check = self.trials[0].scores.yardstick.check
        return check.caveats + [
            f"The simulator works out the baseline of `{name}` from true readings, so no sensor fault reaches it."
            for name in self.target.plant.external
            if name not in check.stand_ins
        ]

    def as_data(self) -> dict[str, Any]:
        healthy = self.trials[0].scores
        return {
            "version": self.target.bundle.version,
            "passed": not self.failures,
            "failures": self.failures,
            "thresholds": asdict(self.thresholds),
            "seeds": healthy.seeds,
            "paired": healthy.yardstick.check.paired,
            "best_pid": healthy.yardstick.pid and healthy.yardstick.pid.as_data(),
            "directions": [finding.model_dump(mode="json") for finding in self.directions],
            "scenarios": [trial.as_data() for trial in self.trials],
            "caveats": self.caveats,
        }


def stress_test(
    target: EvalTarget,
    thresholds: Thresholds,
    seeds: range,
    signals: Sequence[str],
    shifts: Sequence[tuple[str, object]],
    search_steps: int,
) -> StressTest:
    """`signals` are those that may go wrong. The best PID is that of the healthy plant, in every scenario."""
    plant, simulator = target.plant, target.simulator
    if unknown := [name for name in signals if name not in plant.state]:
        raise BumplessError(f"there is no signal {listed(unknown)}; there are: {listed(plant.signals)}")
    columns = [plant.signals.index(name) for name in dict.fromkeys(signals)]
    numbers = np.array([name not in plant.categories for name in plant.signals])
    if len(seeds) < len(columns):
        raise BumplessError(f"each episode tries one of {len(columns)} signals: raise --episodes, or use --signal")
    shifted = shift_scenarios(simulator, shifts)
    for scenario in shifted:  # a wrong shift is refused before any work
        Environment(scenario.simulator).close()
    yardstick = Yardstick.of(simulator, plant, target.track, search_steps)

    def run(scenario: Scenario) -> dict[str, Trace]:
        return yardstick.run(scenario.simulator, target.bundle, seeds, scenario.new_fault, bare=True)

    def trial(scenario: Scenario, traces: dict[str, Trace], against: Trace) -> Trial:
        scores = yardstick.score(traces, seeds, int((against.returns - traces["policy"].returns).argmax()))
        violations = {name: Violations.of(plant, trace) for name, trace in traces.items()}
        shares = {name: trace.while_active(plant).fallback_share for name, trace in traces.items()}
        return Trial(scenario, scores, violations, shares)

    healthy = Scenario("healthy", "nothing is wrong", simulator)
    traces = run(healthy)
    usual, trials = traces["policy"].while_active(plant), [trial(healthy, traces, traces["fallback"])]
    trials += [trial(each, run(each), usual) for each in sensor_scenarios(simulator, usual, columns, numbers) + shifted]
    directions = judge_expectations(plant.model_copy(update={"expect": direction_rules(plant)}), target.bundle)
    return StressTest(target, thresholds, trials, directions)
