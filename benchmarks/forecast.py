"""The `setpoint` plant's config, with and without a forecast of demand that is learnt from a log.

python -m benchmarks.forecast [raw] [shipped]

`raw` takes about a minute and a half, and `shipped` three.
"""

import sys
import tempfile
from importlib.resources import files
from pathlib import Path

import numpy as np

from bumpless.cli.simulate import FRESH_SEED
from bumpless.plant import load_plant
from bumpless.trainer.config import load_config
from bumpless.trainer.evaluation.scores import compare
from bumpless.trainer.evaluation.simulate import Guarded, simulate
from bumpless.trainer.evaluation.target import load_target
from bumpless.trainer.train import train
from tests.support.monitor_data import print_table

FOLDER = files("bumpless.policies") / "setpoint"
SEEDS, STEPS, EPISODES, LOGGED_HOURS = range(3), 10_000, 50, 52 * 168
FEATURES = "features={logs: {files: %s, device: main}, forecast: {signals: %s, ahead: [1, 2, 3]}}"
RAW = "env_args={metered: true, peak_shift_h: {choice: [-3, -2, -1, 0, 1, 2, 3]}}"


def write_log(path, config, mains):
    """A year of operation in all, under the fallback."""
    plant, simulator = load_plant(config.plant), config.model_copy(update={"episode_steps": LOGGED_HOURS // mains})
    trace = simulate(simulator, range(mains), Guarded(plant, None, mains))
    hour, main = np.indices(trace.running.shape)
    rows = np.dstack([1_800_000_000 + plant.period_s * hour, main, trace.state, trace.action])
    header = ",".join(["time", "main", *plant.signals, *plant.actions])
    np.savetxt(path, rows.reshape(hour.size, -1), "%.4f", ",", header=header, comments="")


def score(scratch, settings):
    trained = train(load_config(FOLDER / "train.yaml", settings), Path(tempfile.mkdtemp(dir=scratch)))
    subject = load_target(trained.bundle, None, None)
    scores = compare(subject.simulator, subject.plant, subject.bundle, range(FRESH_SEED, FRESH_SEED + EPISODES))
    print(scores.policy.mean_return, subject.bundle.manifest.training.get("features", ""), file=sys.stderr)
    return scores.policy


def rows_of(case, scratch):
    settings, signal, mains = [f"steps={STEPS}"], "demand_forecast", 1
    if case == "raw":
        plant = (FOLDER / "plant.yaml").read_text().partition("expect:")[0].replace(signal, "demand")
        (scratch / "raw.yaml").write_text(plant)
        settings, signal, mains = [*settings, RAW, f"plant={scratch / 'raw.yaml'}"], "demand", 26
    write_log(log := scratch / "log.csv", load_config(FOLDER / "train.yaml", settings).eval_env, mains)
    for forecast, more in (("no", []), ("yes", [FEATURES % (log, signal)])):
        scores = [score(scratch, [*settings, f"seed={seed}", *more]) for seed in SEEDS]
        returns, broken = [each.mean_return for each in scores], np.mean([each.limits_broken for each in scores])
        yield [case, forecast, *(f"{each:.1f}" for each in (*returns, np.mean(returns))), f"{broken:.1%}"]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        rows = [row for case in sys.argv[1:] or ("raw", "shipped") for row in rows_of(case, Path(folder))]
    print_table(["Readings", "Learnt forecast", *(f"Seed {seed}" for seed in SEEDS), "Mean", "Limits broken"], rows)
