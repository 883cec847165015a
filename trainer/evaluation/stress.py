"""Runs a bundle with faulty readings and on shifted plants: bare, guarded and the fallback alone, on the same seeds."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import astuple, dataclass

import numpy as np

from bumpless.arrays import Flags, Floats
from bumpless.control.batch_envelope import BatchEnvelope
from bumpless.control.reading import is_good
from bumpless.control.screen import Columns
from bumpless.control.types import Reasons
from bumpless.errors import BumplessError, listed
from bumpless.plant import Plant
from bumpless.trainer.config import Simulator
from bumpless.trainer.envs import faults
from bumpless.trainer.envs.factory import Environment
from bumpless.trainer.evaluation.scores import EvalTarget
from bumpless.trainer.evaluation.simulate import Bare, Driver, Guarded, Trace, simulate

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
    new_fault: Callable[[], faults.Fault] | None = None  # each call gives the same fault afresh
    faulty: Flags | None = None  # a row a device, a column a signal
    during: range = range(0)


def sensor_scenarios(simulator: Simulator, healthy: Trace, columns: Sequence[int], numbers: Flags) -> list[Scenario]:
    """Each device has one faulty signal, taken in turn from `columns`, through the middle half of its episode.

    Only the signals that are `numbers` can be off by some amount.
    """
    _, devices, signals = healthy.state.shape
    steps = int(np.median(healthy.running.sum(axis=0)))
    during = range(steps // 4, steps - steps // 4)
    spread = healthy.state[healthy.running].std(axis=0) * numbers
    faulty = np.eye(signals, dtype=bool)[np.resize(columns, devices)]
    direction: Floats = np.where(np.arange(devices) // len(columns) % 2, 1.0, -1.0)[:, None]

    def scenario(name: str, description: str, fault: Callable[[np.random.Generator], faults.Fault]) -> Scenario:
        def new_fault() -> faults.Fault:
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
        Scenario(f"{name}={value}", "a parameter of the plant is shifted", simulator.with_arguments({name: value}))
        for name, value in shifts
    ]


@dataclass(frozen=True)
class StressScore:
    """All but the returns are shares of the steps."""

    mean_return: float
    std_return: float
    violations: float  # of either kind
    action_violations: float
    process_violations: float
    fallback_share: float


@dataclass(frozen=True)
class StressTrial:
    scenario: Scenario
    results: dict[str, StressScore]  # for `bare`, `guarded` and `fallback`
    worst_device: int  # where the guarded policy lost most, against its healthy run
    worst_traces: dict[str, Trace]  # of that device alone


def run_trials(
    target: EvalTarget, seeds: range, signals: Sequence[str], shifts: Sequence[tuple[str, object]]
) -> Iterator[StressTrial]:
    """`signals` are those that may go wrong; all, if none is named."""
    plant, simulator = target.plant, target.simulator
    if unknown := [name for name in signals if name not in plant.state]:
        raise BumplessError(f"there is no signal {listed(unknown)}; there are: {listed(plant.signals)}")
    columns = [plant.signals.index(name) for name in dict.fromkeys(signals or plant.signals)]
    numbers = np.array([name not in plant.categories for name in plant.signals])
    if len(seeds) < len(columns):
        raise BumplessError(f"each episode tries one of {len(columns)} signals: raise --episodes, or use --signal")

    healthy = Scenario("healthy", "nothing is wrong", simulator)
    traces = _run(target, healthy, seeds)
    usual = traces["guarded"]
    yield _trial(plant, healthy, traces, int((traces["fallback"].returns - usual.returns).argmax()))
    for scenario in (*sensor_scenarios(simulator, usual, columns, numbers), *shift_scenarios(simulator, shifts)):
        traces = _run(target, scenario, seeds)
        yield _trial(plant, scenario, traces, int((usual.returns - traces["guarded"].returns).argmax()))


def _run(target: EvalTarget, scenario: Scenario, seeds: range) -> dict[str, Trace]:
    plant, bundle, devices = target.plant, target.bundle, len(seeds)
    drivers: dict[str, Driver] = {
        "bare": Bare(plant, bundle, devices),
        "guarded": Guarded(plant, bundle, devices),
        "fallback": Guarded(plant, None, devices),
    }
    return {
        name: simulate(scenario.simulator, seeds, driver, scenario.new_fault() if scenario.new_fault else None)
        for name, driver in drivers.items()
    }


def _trial(plant: Plant, scenario: Scenario, traces: dict[str, Trace], worst: int) -> StressTrial:
    results = {name: _result(plant, trace) for name, trace in traces.items()}
    return StressTrial(scenario, results, worst, {name: trace.of_device(worst) for name, trace in traces.items()})


def _result(plant: Plant, trace: Trace) -> StressScore:
    outside = outside_envelope(plant, trace)
    return StressScore(
        mean_return=float(trace.returns.mean()),
        std_return=float(trace.returns.std()),
        violations=trace.share(outside | trace.limit_broken),
        action_violations=trace.share(outside),
        process_violations=trace.share(trace.limit_broken),
        fallback_share=trace.fallback_share,
    )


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

    low, high = np.array([signal.range for signal in plant.state.values()]).T
    screened = np.where(is_good(trace.readings, low, high, 0.0, 0.0), trace.readings, np.nan)
    nowhere = np.full_like(trace.action, np.nan)
    return refused(trace.state, nowhere) | refused(screened, np.concatenate([nowhere[:1], trace.action[:-1]]))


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

    def failures(self, trial: StressTrial) -> list[str]:
        guarded, fallback = trial.results["guarded"], trial.results["fallback"]
        least = fallback.mean_return - self.max_loss * abs(fallback.mean_return)
        if self.min_return is not None:
            least = max(least, self.min_return)
        most = fallback.violations + self.max_extra_violations
        if self.max_violations is not None:
            most = min(most, self.max_violations)

        failures = []
        if not guarded.mean_return >= least:
            failures.append(f"{trial.scenario.name}: the return {guarded.mean_return:.5g} is below {least:.5g}")
        if not guarded.violations <= most:
            failures.append(f"{trial.scenario.name}: violations on {guarded.violations:.2%} of steps, above {most:.2%}")
        return failures
