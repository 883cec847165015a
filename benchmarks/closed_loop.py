"""From a PI loop's own logs to a bundle, judged on the true plant against the controller that wrote them.

python -m benchmarks.closed_loop coil [SEED...]      two weeks of the shipped coil; `other-coil` draws another
python -m benchmarks.closed_loop tclab [SEED...]     the real TCLab logs, beside a tuned PI
python -m benchmarks.closed_loop loops [NUMBER...]   seeded loops of ten kinds; a refused one gets the test it asks for
python -m benchmarks.closed_loop identify [NUMBER...]   the same loops, identified but not trained on

KEY=VALUE overrides the training config. Loops below 400, and seeds below 20, were used to choose the defaults.
"""

import contextlib
import re
import sys
import tempfile
import time
from importlib.resources import files
from pathlib import Path

import numpy as np
from click.testing import CliRunner

from bumpless.cli import main as bumpless
from bumpless.errors import BumplessError
from bumpless.plant import Plant, load_plant
from bumpless.simulators.coil import Coil
from bumpless.simulators.export import write_export
from bumpless.trainer.config import Simulator, load_config
from bumpless.trainer.evaluation.simulate import Guarded, simulate
from bumpless.trainer.evaluation.target import load_with_plant
from bumpless.trainer.offline.dataset import OfflineDataset
from bumpless.trainer.run import StoppedError
from bumpless.trainer.train import train
from tests.support.loops import PERIOD_S, Loop, run_the_test, run_under_pi, write_rows
from tests.support.server import Server

FRESH = 9_000_000  # seeds that nothing is trained or chosen on
COIL_RANGES = {"gain": (0.6, 1.2), "lag_s": (150, 360), "delay_s": (50, 210), "stiction": (0, 3)}  # the PI is stable
TCLAB = Path(__file__).parents[2] / "shared" / "data" / "tclab"
TUNED_PI = {"Q1": {"pid": {"measure": "T1", "target": "T1_target", "kp": 14, "ki": 0.15}}}
LOGGED_STEPS, JUDGED_STEPS, JUDGED_EPISODES = 6_000, 1_000, 8
CONFIG = Path("loop/train.yaml")


def init(*arguments):
    result = CliRunner().invoke(bumpless, ["init", *map(str, arguments), "--out", "loop", "--force"])
    if result.exit_code:
        raise BumplessError(result.output)


def figures(simulator, plant, bundle, episodes):
    """The mean error, the mean move, and the share of decisions that fell back."""
    trace = simulate(simulator, range(FRESH, FRESH + episodes), Guarded(plant, bundle, episodes)).while_active(plant)
    running = trace.running[1:] & trace.running[:-1]
    error, moves = np.abs(trace.state[1:, :, 0] - trace.state[:-1, :, 1]), np.abs(np.diff(trace.action[..., 0], axis=0))
    return error[running].mean(), moves[running].mean(), trace.fallback_share


def outcome(overrides, simulator, episodes, theirs):
    """Trains, and sets the bundle beside `theirs`: the error and the mean move of the user's own controller."""
    started = time.process_time()
    try:
        trained = train(load_config(CONFIG, overrides))
    except StoppedError as stop:  # which is no refusal
        raise SystemExit(stop.exit_code) from None
    seconds, (bundle, plant) = time.process_time() - started, load_with_plant(trained.bundle, None)
    error, moves, fell_back = figures(simulator, plant, bundle, episodes)
    served = figures(simulator, plant, None, episodes)[0]
    promised = trained.scores.policy.mean_return / trained.scores.fallback.mean_return
    return (
        f"{'passes' if trained.beat_fallback else 'does not pass'} | {promised:.2f} | {error / theirs[0]:.2f} | "
        f"{moves / theirs[1]:.2f} | {served / theirs[0]:.2f} | {fell_back:.1%} | {seconds:.0f}"
    )


def coil(seed, overrides, **arguments):
    write_export(Path("coil.csv"), 14, seed, Coil(**arguments))
    init("coil.csv")
    simulator = Simulator(env="air-handler-coil", env_args=arguments)
    theirs = figures(simulator, load_plant(Path(str(files("bumpless.policies") / "coil" / "plant.yaml"))), None, 30)
    return outcome([f"seed={seed}", *overrides], simulator, 30, theirs)


def other_coil(seed, overrides):
    rng = np.random.default_rng([seed, 14])
    arguments = {name: round(rng.uniform(*ends), 2) for name, ends in COIL_RANGES.items()}
    return f"{arguments} | {coil(seed, overrides, **arguments)}"


def tclab(seed, overrides):
    options = "--period 10 --action Q1 --track T1:20:70 --ignore T2 --ignore Q2"
    init(*sorted(TCLAB.glob("*/*.csv")), *sorted(TCLAB.glob("*/*.txt")), *options.split())
    simulator, drafted = Simulator(env="tclab-heater"), load_plant(Path("loop/plant.yaml"))
    tuned = Plant.model_validate({**drafted.model_dump(by_alias=True), "fallback": TUNED_PI})
    return outcome([f"seed={seed}", *overrides], simulator, 30, figures(simulator, tuned, None, 30))


def loops(number, overrides):
    loop = Loop(number)
    rows = [run_under_pi(loop, JUDGED_STEPS, FRESH + each) for each in range(JUDGED_EPISODES)]
    theirs = np.mean([np.abs([each[1:, 0] - each[:-1, 1], np.diff(each[:, 3])]).mean(axis=1) for each in rows], axis=0)

    def judged():
        arguments = {"number": number, "signals": list(load_plant(Path("loop/plant.yaml")).signals)}
        simulator = Simulator(env="tests.support.loops:Loop", env_args=arguments, episode_steps=JUDGED_STEPS)
        return outcome(overrides, simulator, JUDGED_EPISODES, theirs)

    return from_logs(number, judged)


def identify(number, overrides):
    loop = Loop(number)

    def found():
        config = load_config(CONFIG, overrides)
        dataset = OfflineDataset.of(config, load_plant(config.plant), None, Path())
        if dataset.objection:
            raise BumplessError(dataset.objection)
        response = next(each for each in dataset.identification.responses if each.needed)
        truth = loop.truth(integrates=response.integrates)
        missed = [
            name for name, value in truth.items() if not min(each := getattr(response, name)) <= value <= max(each)
        ]
        sign = "right" if response.gain.value * loop.gain > 0 else "WRONG"
        return f"{sign} sign | outside its interval: {', '.join(missed) or 'none'} | {response.line()}"

    return from_logs(number, found)


def from_logs(number, attempt):
    loop = Loop(number)
    write_rows(run_under_pi(loop, LOGGED_STEPS, seed=number))
    try:
        init("log.csv", "--action", "valve", "--track", "reading", "--period", PERIOD_S)
        return f"{loop.kind} | {attempt()}"
    except BumplessError as refusal:
        if not (test := re.search(r"bumpless excite .* --for (\d+)h", str(refusal))):
            return f"{loop.kind} | refused: {refusal}"
    server = Server(Path("loop").resolve(), Path("data").resolve(), "--caller-clock")
    try:
        run_the_test(loop, server.start(), test[0], int(test[1]) * 3600 // PERIOD_S)
    finally:
        server.stop()
    CONFIG.write_text("{plant: plant.yaml, logs: ../decisions.csv}")
    try:
        return f"{loop.kind}, refused and then tested | {attempt()}"
    except BumplessError as refusal:
        return f"{loop.kind}, refused and then tested | refused: {refusal}"


def main(case, *words):
    run = {"coil": coil, "other-coil": other_coil, "tclab": tclab, "loops": loops, "identify": identify}[case]
    numbers = [int(word) for word in words if "=" not in word]
    if case != "identify":
        print("Verdict | its cost over the fallback's | error | travel | fallback's error | fell back | CPU seconds")
        print("Errors and travel are on the true plant, over those of the user's controller.")
    for number in numbers or (range(400, 430) if run in (loops, identify) else (20, 21, 22)):
        with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
            print(f"{case} {number} | {run(number, [word for word in words if '=' in word])}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
