"""Drift on the shipped plants: false alarms on healthy devices, and which changes are flagged. Takes half a minute.

python -m benchmarks.drift [POLICIES]
"""

import sys
from importlib.resources import files
from pathlib import Path

from benchmarks import print_table
from bumpless.app.drift.measure import DEVICES, WINDOW, summarize
from bumpless.cli.simulate import FRESH_SEED
from bumpless.drift import Operation, Reference
from bumpless.drift.reference import STRETCH
from bumpless.trainer.evaluation.normal import operations_in
from bumpless.trainer.evaluation.simulate import Guarded, Operated, simulate
from bumpless.trainer.evaluation.target import load_target
from tests.support.monitor_data import DATA, TENNESSEE_FAULT_START, tennessee, tennessee_faults

HEALTHY_STEPS, EVERY = 2_000, 16
HEALTHY = [
    ("heater", "as trained", {}, "policy"),
    ("heater", "one target each, for ever", {"hold_s": 10**9}, "policy"),
    ("heater", "under the fallback", {}, "fallback"),
    ("heater", "by turns with an operator", {}, "operator"),
    ("setpoint", "as trained", {}, "policy"),
    ("setpoint", "under the fallback", {}, "fallback"),
    ("setpoint", "by turns with an operator", {}, "operator"),
]
CHANGED = [
    *(("heater", "strength", value) for value in (0.95, 0.9, 0.8, 1.1)),
    *(("heater", "ambient_c", value) for value in (15.0, 18.0, 28.0)),
    *(("setpoint", "demand_scale", value) for value in (0.7, 1.1, 1.2)),
    *(("setpoint", "friction_bar", value) for value in (3.3, 3.6)),
]


def operate(target, arguments, who, steps):
    plant, bundle = target.plant, None if who == "fallback" else target.bundle
    driver = Operated(plant, bundle, DEVICES, 400, 0) if who == "operator" else Guarded(plant, bundle, DEVICES)
    simulator = target.simulator.with_arguments(arguments).model_copy(update={"episode_steps": steps})
    return operations_in(simulate(simulator, range(FRESH_SEED, FRESH_SEED + DEVICES), driver))


def drift_at(target, operations, end):
    reference = target.bundle.reference
    windows = (each.rows(slice(max(end - WINDOW, 0), end)) for each in operations)
    return summarize(target.bundle.version, reference, [reference.compare(window) for window in windows])


def worst(drift):
    return max(each.score or 0 for each in (*drift.signals, drift.reward))


def healthy_row(target, case, arguments, who):
    operations, ends = operate(target, arguments, who, HEALTHY_STEPS), range(STRETCH + 2, HEALTHY_STEPS, EVERY)
    fleet = [worst(drift_at(target, operations, end)) for end in ends]
    alone = [worst(drift_at(target, [each], end)) for each in operations for end in ends]
    flagged = (f"{sum(score > 1 for score in scores)} of {len(scores):,}" for scores in (fleet, alone))
    return [target.plant.plant, case, *flagged, f"{max(alone):.2f}"]


def changed_row(target, name, value):
    operations = operate(target, {name: value}, "policy", WINDOW)
    drift = drift_at(target, operations, WINDOW)
    alone = sum(drift_at(target, [each], WINDOW).verdict == "drifted" for each in operations)
    flagged = ", ".join(f"`{each}`" for each in drift.drifted) or "nothing"
    return [target.plant.plant, f"`{name}: {value:g}`", f"{worst(drift):.2f}", flagged, f"{alone} of {DEVICES}"]


def tennessee_rows():
    """A reference of 500 rows, as from `import --normal`. Windows of a faulty run lie wholly after the fault."""
    names = [f"column {number}" for number in range(1, 53)]
    reference = Reference.fit([Operation.of_states(tennessee("d00"))], names, ())
    for run in ("d00_te", *tennessee_faults()):
        rows = tennessee(run)[0 if run == "d00_te" else TENNESSEE_FAULT_START :]
        windows = [Operation.of_states(rows[end - WINDOW : end]) for end in range(WINDOW, len(rows) + 1, EVERY)]
        verdicts = [summarize(run, reference, [reference.compare(window)]).verdict for window in windows]
        yield [
            "healthy" if run == "d00_te" else f"fault {int(run[1:3])}",
            f"{verdicts.count('drifted')} of {len(verdicts)}",
        ]


if __name__ == "__main__":
    folder = Path(sys.argv[1]) if sys.argv[1:] else files("bumpless.policies")
    targets = {name: load_target(folder / name / f"{name}-v1", None, None) for name in ("heater", "setpoint")}
    print_table(
        ["Plant", "Healthy operation", "Fleet flagged", "Lone device flagged", "Highest score"],
        [healthy_row(targets[name], *case) for name, *case in HEALTHY],
    )
    print_table(
        ["Plant", "Change", "Fleet's score", "Flagged", "Lone devices flagged"],
        [changed_row(targets[name], *case) for name, *case in CHANGED],
    )
    if DATA.exists():
        print_table(["Tennessee Eastman run", "Flagged"], tennessee_rows())
