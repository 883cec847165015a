"""Runs each scenario three ways, on the same seeds and with the same faults."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from bumpless.arrays import Flags, Floats
from bumpless.control.batch_envelope import BatchEnvelope
from bumpless.control.reading import is_good
from bumpless.control.screen import Columns
from bumpless.control.types import Reasons
from bumpless.errors import BumplessError, listed
from bumpless.plant import Plant
from bumpless.trainer.closed_loop import Trace, simulate
from bumpless.trainer.drivers import Bare, Driver, Guarded
from bumpless.trainer.stress.scenarios import Scenario, sensor_scenarios, shift_scenarios
from bumpless.trainer.subject import Subject


@dataclass(frozen=True)
class Result:
    """All but the returns are shares of the steps."""

    mean_return: float
    std_return: float
    violations: float  # of either kind
    action_violations: float
    process_violations: float
    fallback_share: float


@dataclass(frozen=True)
class Trial:
    scenario: Scenario
    results: dict[str, Result]  # for `bare`, `guarded` and `fallback`
    worst_device: int  # where the guarded policy lost most, against its healthy run
    worst_traces: dict[str, Trace]  # of that device alone


def run_trials(
    subject: Subject, seeds: range, signals: Sequence[str], shifts: Sequence[tuple[str, object]]
) -> Iterator[Trial]:
    """`signals` are those that may go wrong; all, if none is named."""
    plant, simulator = subject.plant, subject.simulator
    if unknown := [name for name in signals if name not in plant.state]:
        raise BumplessError(f"there is no signal {listed(unknown)}; there are: {listed(plant.signals)}")
    columns = [plant.signals.index(name) for name in dict.fromkeys(signals or plant.signals)]
    numbers = np.array([name not in plant.categories for name in plant.signals])
    if len(seeds) < len(columns):
        raise BumplessError(f"each episode tries one of {len(columns)} signals: raise --episodes, or use --signal")

    healthy = Scenario("healthy", "nothing is wrong", simulator)
    traces = _run(subject, healthy, seeds)
    usual = traces["guarded"]
    yield _trial(plant, healthy, traces, int((traces["fallback"].returns - usual.returns).argmax()))
    for scenario in (*sensor_scenarios(simulator, usual, columns, numbers), *shift_scenarios(simulator, shifts)):
        traces = _run(subject, scenario, seeds)
        yield _trial(plant, scenario, traces, int((usual.returns - traces["guarded"].returns).argmax()))


def _run(subject: Subject, scenario: Scenario, seeds: range) -> dict[str, Trace]:
    plant, bundle, devices = subject.plant, subject.bundle, len(seeds)
    drivers: dict[str, Driver] = {
        "bare": Bare(plant, bundle, devices),
        "guarded": Guarded(plant, bundle, devices),
        "fallback": Guarded(plant, None, devices),
    }
    return {
        name: simulate(scenario.simulator, seeds, driver, scenario.new_fault() if scenario.new_fault else None)
        for name, driver in drivers.items()
    }


def _trial(plant: Plant, scenario: Scenario, traces: dict[str, Trace], worst: int) -> Trial:
    results = {name: _result(plant, trace) for name, trace in traces.items()}
    return Trial(scenario, results, worst, {name: trace.of_device(worst) for name, trace in traces.items()})


def _result(plant: Plant, trace: Trace) -> Result:
    outside = outside_envelope(plant, trace)
    return Result(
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
