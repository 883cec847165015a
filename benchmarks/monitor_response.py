"""The response check in closed loop: its false alarms on healthy and shifted plants, and how soon it finds a fault.

python -m benchmarks.monitor_response

Each plant's shipped policy acts, under a monitor fitted as `train` fits it. No `frozen` is declared.
"""

from importlib.resources import files

import numpy as np

from bumpless.bundle import load_bundle
from tests.support.monitor_data import print_table
from tests.support.response_trials import run, shipped, steps_until, watched

DEVICES = 20
PLAIN = 0.2  # of its range: an action this far from where it stood should have shown
# The length of an episode and of a healthy run, the steps of a fault, the signal that freezes, and the shifts.
PLANTS = {
    "heater": (360, 720, range(150, 450), 0, {"strength": (0.7, 1.3), "ambient_c": (12, 30)}),
    "coil": (
        750,
        2200,
        range(150, 450),
        0,
        {"gain": (0.7, 1.4), "lag_s": (90, 360), "delay_s": (300,), "stiction": (4,)},
    ),
    "setpoint": (
        168,
        500,
        range(50, 150),
        2,
        {"demand_scale": (0.8, 1.2), "friction_bar": (3.6,), "peak_shift_h": (2,)},
    ),
}
FAULTS = ("frozen", None), ("seized", None), ("seized", "echo"), ("seized", "true")


def spread(delays):
    found = delays[np.isfinite(delays)]
    return f"{np.median(found):.0f} / {found.max():.0f}" if found.size else "-"


def healthy(plant, simulator, version, steps, shifts):
    for shift in [{}, *({name: value} for name, values in shifts.items() for value in values)]:
        ran = run(plant, simulator.with_arguments(shift), version, DEVICES, steps)
        shares = (f"{flags[ran.active].mean():.2%}" for flags in (ran.unresponsive, ran.fell_back))
        yield [plant.plant, shift or "as trained", ran.active.sum(), *shares]


def faulty(plant, simulator, version, during, signal):
    for fault, applied in FAULTS:
        ran = run(plant, simulator, version, DEVICES, during.stop + 200, fault, during, signal, applied)
        alarms = ran.unresponsive[during]
        delay, plain = steps_until(alarms), steps_until(ran.astray[during] >= PLAIN)
        found = np.isfinite(delay)
        kept = alarms.sum() / max(np.maximum.accumulate(alarms).sum(), 1)
        back = steps_until(~ran.unresponsive[during.stop :])[alarms[-1]]
        late = (delay[found] - plain[found]).clip(0)
        returned = f"{np.isfinite(back).sum()} of {len(back)}, {spread(back)}"
        yield [
            plant.plant,
            fault,
            applied or "-",
            f"{found.sum()} of {DEVICES}",
            spread(delay),
            spread(late),
            f"{kept:.0%}",
            returned,
        ]


if __name__ == "__main__":
    quiet, faults = [], []
    for name, (episode_steps, steps, during, signal, shifts) in PLANTS.items():
        plant, simulator = shipped(name)
        folder = files("bumpless.policies") / name / f"{name}-v1"
        version, _ = watched(plant, simulator, episode_steps, load_bundle(folder).actor if folder.is_dir() else None)
        quiet += healthy(plant, simulator, version, steps, shifts)
        faults += faulty(plant, simulator, version, during, signal)
    print_table(["Plant", "healthy", "decisions", "no_response", "fell back, for any reason"], quiet)
    print("Delays are in steps, as median / longest.")
    header = ["found", "after the fault", "after the action strayed by a fifth", "alarm kept", "ended after repair"]
    print_table(["Plant", "fault", "applied", *header], faults)
