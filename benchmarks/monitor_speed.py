"""CPU time of fitting and scoring, on one thread.

OPENBLAS_NUM_THREADS=1 python -m benchmarks.monitor_speed
"""

import time
import timeit
from functools import partial

import numpy as np

from tests.support.monitor_data import fit, print_table

SIZES = {2: 100_000, 17: 100_000, 500: 5_000}  # signals: rows to fit on


def seconds(work, number=1, repeat=1):
    return min(timeit.repeat(work, timer=time.process_time, number=number, repeat=repeat)) / number


def scoring(monitor, values):
    return partial(monitor.score, values, np.zeros((len(values), monitor.memory_size), np.float32))


def main():
    random, rows = np.random.default_rng(0), []
    for signals, count in SIZES.items():
        normal = random.normal(size=(count, signals))
        monitor = fit(normal)
        calls = [f"{1e6 * seconds(scoring(monitor, normal[:devices]), 20, 30):,.0f} µs" for devices in (1, 64)]
        million = 1_000_000 / count * seconds(scoring(monitor, normal), repeat=3)
        fitting = f"{seconds(partial(fit, normal)):.1f} s for {count:,} rows"
        rows.append([signals, fitting, *calls, f"{million:.1f} s", f"{len(monitor.to_json()) / 1e3:,.0f} kB"])
    print_table(["Signals", "fit", "1 device", "64 devices", "per million states", "file"], rows)


if __name__ == "__main__":
    main()
