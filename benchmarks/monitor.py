"""The monitor, causally and at its defaults. The first four parts read public data from ../shared/data.

pump, tennessee_eastman   detection and false alarms, beside simple baselines
sensor_faults             how soon a frozen or drifting signal is named
imputation                the error of filled-in readings, beside the last value and the mean
response                  the response check, in closed loop on the shipped plants
"""

from importlib.resources import files

import numpy as np

from benchmarks import print_table, run_parts
from bumpless.bundle import load_bundle
from tests.support.monitor_data import (
    LAGS,
    LONGEST_GAP,
    SKAB_TRAINING_ROWS,
    fit,
    gap_errors,
    healthy_pairs,
    lagged_mahalanobis,
    rates,
    scores,
    skab,
    skab_alarms,
    tennessee,
    tennessee_comparison,
    tennessee_detection,
    tennessee_faults,
)
from tests.support.response_trials import run as run_loop
from tests.support.response_trials import shipped, steps_until, watched

FAULT_ROWS = 300
DRIFT_PER_ROW = 0.02  # standard deviations


DEVICES = 20
PLAIN = 0.2  # of its range: an action this far from where it stood should have shown
COIL_SHIFTS = {"gain": (0.7, 1.4), "lag_s": (90, 360), "delay_s": (300,), "stiction": (4,)}
SETPOINT_SHIFTS = {"demand_scale": (0.8, 1.2), "friction_bar": (3.6,), "peak_shift_h": (2,)}
# The length of an episode and of a healthy run, the steps of a fault, the signal that freezes, and the shifts.
PLANTS = {
    "heater": (360, 720, range(150, 450), 0, {"strength": (0.7, 1.3), "ambient_c": (12, 30)}),
    "coil": (750, 2200, range(150, 450), 0, COIL_SHIFTS),
    "setpoint": (168, 500, range(50, 150), 2, SETPOINT_SHIFTS),
}
FAULTS = ("frozen", None), ("seized", None), ("seized", "echo"), ("seized", "true")


def skab_distances(lags):
    """The lagged Mahalanobis distance of each test row, over the largest among its file's normal rows."""
    split, parts = SKAB_TRAINING_ROWS, []
    for run in skab():
        distances = lagged_mahalanobis(run.rows[:split], lags)(run.rows)
        parts.append(distances[split:] / distances[lags:split].max())
    return np.concatenate(parts)


def pump():
    alarms, anomalous = skab_alarms(skab())
    cases = {"all files": (alarms, anomalous)}
    for folder in sorted({run.name for run in skab()}):
        cases[folder] = skab_alarms([run for run in skab() if run.name == folder])
    for first_row in (50, 100):
        cases[f"all files, fitted on rows {first_row + 1} to 400"] = skab_alarms(skab(), first_row)
    for lags in LAGS:
        distances = skab_distances(lags)
        cases[f"Mahalanobis, {lags} lags, at the largest normal distance"] = distances > 1, anomalous
        matched = np.quantile(distances[~anomalous], 1 - alarms[~anomalous].mean())  # by the labels, which favours it
        cases[f"Mahalanobis, {lags} lags, at the monitor's false alarms"] = distances > matched, anomalous
    cases["always alarm"] = np.ones_like(alarms), anomalous
    results = {name: rates(*case) for name, case in cases.items()}
    rows = [[name, f"{f1:.3f}", f"{false:.1%}", f"{missed:.1%}"] for name, (f1, false, missed) in results.items()]
    print_table(["SKAB", "F1", "false alarms", "missed"], rows)

    over = np.concatenate([np.maximum.accumulate(run.anomalous)[SKAB_TRAINING_ROWS:] for run in skab()]) & ~anomalous
    before = ~over & ~anomalous
    print(f"False alarms before a fault: {alarms[before].mean():.1%}; after it: {alarms[over].mean():.1%}\n")


def tennessee_eastman():
    rows = []
    for false_alarms in (None, 0.01, 0.05):
        rate, ours, pca = tennessee_comparison(false_alarms)
        methods = {"monitor" if false_alarms else "monitor, own threshold": ours, "PCA": pca}
        for lags in LAGS:
            scorer = lagged_mahalanobis(tennessee("d00"), lags)
            threshold = np.quantile(scorer(tennessee("d00_te")), 1 - rate)
            methods[f"Mahalanobis, {lags} lags"] = tennessee_detection(scorer, threshold)
        for name, found in methods.items():
            rows.append([name, f"{rate:.1%}", *(f"{share:.1%}" for share in (*found, found.mean()))])
    print_table(["Tennessee Eastman", "false alarms", *tennessee_faults(), "mean"], rows)


def frozen(column, spread):
    return np.full_like(column, column[0])


def drifting(column, spread):
    return column + spread * DRIFT_PER_ROW * np.arange(len(column))


def rows_until_named(monitor, normal, healthy, fault):
    """For each signal given the fault in turn: the rows until it is a suspect, or infinity."""
    for signal, spread in enumerate(normal.std(axis=0)):
        rows = healthy[:FAULT_ROWS].copy()
        rows[:, signal] = fault(rows[:, signal], spread)
        yield next((row for row, verdict in enumerate(monitor.follow(rows)) if verdict.suspects[0, signal]), np.inf)


def sensor_faults():
    rows = []
    for name, pairs in healthy_pairs().items():
        cases = [(fit(normal), normal, healthy) for normal, healthy in pairs]
        quiet = np.concatenate([scores(monitor, healthy) for monitor, _, healthy in cases])
        rows.append([name, f"{(quiet > 1).mean():.1%}"])
        for fault in (frozen, drifting):
            delays = np.array([delay for case in cases for delay in rows_until_named(*case, fault)])
            caught = delays[np.isfinite(delays)]
            rows[-1].append(f"{len(caught)} of {len(delays)}, median {np.median(caught):.0f} rows")
    print_table(["Sensor faults", "alarms with no fault", "frozen: named", "drifting: named"], rows)


def imputation():
    """Each signal in turn goes missing. Errors are root mean squares in standard deviations of the fitted rows."""
    rows = []
    for name, pairs in healthy_pairs().items():
        errors = np.mean([gap_errors(*pair) for pair in pairs], axis=0)
        for depth in (1, 3, LONGEST_GAP):
            ours, *plain = at_depth = errors[:, depth - 1]
            wins = f"{(ours < np.min(plain, axis=0)).sum()} of {len(ours)}"
            rows.append([name, depth, *(f"{error:.3f}" for error in at_depth.mean(axis=1)), wins])
    print_table(["Data", "rows into the gap", "predicted", "last value", "mean", "signals that beat both"], rows)


def median_and_longest(delays):
    found = delays[np.isfinite(delays)]
    return f"{np.median(found):.0f} / {found.max():.0f}" if found.size else "-"


def healthy_rows(plant, simulator, version, steps, shifts):
    for shift in [{}, *({name: value} for name, values in shifts.items() for value in values)]:
        ran = run_loop(plant, simulator.with_arguments(shift), version, DEVICES, steps)
        shares = (f"{flags[ran.active].mean():.2%}" for flags in (ran.unresponsive, ran.fell_back))
        yield [plant.plant, shift or "as trained", ran.active.sum(), *shares]


def faulty_rows(plant, simulator, version, during, signal):
    for fault, applied in FAULTS:
        ran = run_loop(plant, simulator, version, DEVICES, during.stop + 200, fault, during, signal, applied)
        alarms = ran.unresponsive[during]
        delay, plain = steps_until(alarms), steps_until(ran.astray[during] >= PLAIN)
        found = np.isfinite(delay)
        kept = alarms.sum() / max(np.maximum.accumulate(alarms).sum(), 1)
        back = steps_until(~ran.unresponsive[during.stop :])[alarms[-1]]
        late = (delay[found] - plain[found]).clip(0)
        returned = f"{np.isfinite(back).sum()} of {len(back)}, {median_and_longest(back)}"
        delays = median_and_longest(delay), median_and_longest(late)
        yield [plant.plant, fault, applied or "-", f"{found.sum()} of {DEVICES}", *delays, f"{kept:.0%}", returned]


def response():
    """Each shipped policy acts, under a monitor fitted as `train` fits it. No `frozen` is declared."""
    quiet, faults = [], []
    for name, (episode_steps, steps, during, signal, shifts) in PLANTS.items():
        plant, simulator = shipped(name)
        bundle = load_bundle(files("bumpless.policies") / name / f"{name}-v1")
        version, _ = watched(plant, simulator, episode_steps, bundle.actor)
        quiet += healthy_rows(plant, simulator, version, steps, shifts)
        faults += faulty_rows(plant, simulator, version, during, signal)
    print_table(["Plant", "healthy", "decisions", "no_response", "fell back, for any reason"], quiet)
    print("Delays are in steps, as median / longest.")
    header = ["found", "after the fault", "after the action strayed by a fifth", "alarm kept", "ended after repair"]
    print_table(["Plant", "fault", "applied", *header], faults)


if __name__ == "__main__":
    run_parts(__doc__, pump, tennessee_eastman, sensor_faults, imputation, response)
