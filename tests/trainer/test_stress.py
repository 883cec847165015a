import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from click.testing import CliRunner

from bumpless.cli import main
from bumpless.plant import load_plant
from bumpless.trainer.config import Simulator
from bumpless.trainer.envs import faults
from bumpless.trainer.evaluation.simulate import Command, Guarded, Trace, simulate
from bumpless.trainer.evaluation.stress import outside_envelope
from tests.trainer import toys  # noqa: F401 (registers Counter-v0)

SHORT = ["--episodes", "2", "--env-arg", "max_episode_steps=40", "--no-search"]


@pytest.fixture
def heater(shipped_policies, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(shipped_policies / "heater", tmp_path / "heater")


def run(command, heater, *options):
    return CliRunner().invoke(main, [command, str(heater / "heater-v1"), *options], catch_exceptions=False)


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def through(fault, steps=6):
    """What a fault makes of a signal that counts up from 0."""
    return [fault(np.array([[float(step)]])).item() for step in range(steps)]


def test_faults_do_what_their_names_say_and_only_while_they_last():
    def during_2_to_4(fault):
        return through(faults.Localized(fault, np.array(True), range(2, 5)))

    assert through(faults.Delayed(2)) == [0, 0, 0, 1, 2, 3]
    assert during_2_to_4(faults.Stuck()) == [0, 1, 2, 2, 2, 5]
    assert during_2_to_4(faults.Drifting(np.array(10.0))) == [0, 1, 12, 23, 34, 5]
    assert through(faults.Localized(faults.Stuck(), np.array(False), range(9))) == [0, 1, 2, 3, 4, 5]


def test_random_faults_have_their_stated_size():
    rng, zeros = np.random.default_rng(0), np.zeros((5000, 2))
    dropped = faults.Dropped(0.2, rng)
    assert np.isnan([dropped(zeros) for _ in range(50)]).mean() == pytest.approx(0.2, abs=0.02)
    assert faults.Noisy(np.array([1, 30]), rng)(zeros).std(axis=0) == pytest.approx([1, 30], rel=0.05)
    spikes = faults.Spiking(0.1, np.array(7.0), rng)(zeros)
    assert set(spikes.flat) == {-7, 0, 7}
    assert np.count_nonzero(spikes) == pytest.approx(1000, rel=0.1)


def test_an_episode_that_ends_early_earns_no_more():
    def steady(readings):
        return Command(np.full((len(readings), 1), 2.0), np.zeros(len(readings), np.int8))

    assert simulate(Simulator(env="Counter-v0", env_args={"ends_at": 3}), [0, 1], steady).returns.tolist() == [6, 6]


def test_violations_are_judged_on_the_true_state(shipped_policies):
    steps = [  # true temperature, reading, power, whether that breaks the envelope
        (50, 50, 90, False),  # the first action has no rate limit
        (50, 50, 70, False),
        (50, 50, 91, True),  # too fast
        (50, 50, 101, True),  # past the bound
        (76, 60, 90, True),  # the sensor blinds the interlock
        (50, np.nan, 0, False),  # the interlock, lacking its reading, outranks the rate limit
    ]
    true, told, power, expected = np.array(steps).T[:, :, None]
    state, readings = (np.stack([each, np.full_like(each, 40)], axis=2) for each in (true, told))
    trace = Trace(np.ones_like(true, bool), state, readings, power[..., None], None, None, None, None)
    np.testing.assert_array_equal(outside_envelope(load_plant(shipped_policies / "heater/plant.yaml"), trace), expected)


def test_an_interlock_that_a_frozen_reading_sets_off_may_outrun_the_rate_limit(shipped_policies):
    plant = load_plant(shipped_policies / "heater/plant.yaml")
    simulator, stuck = Simulator(env="tclab-heater", episode_steps=40), np.array([[40.0, 43]])
    trace = simulate(simulator, [0], Guarded(plant, None, 1), lambda _: stuck)
    assert np.diff(trace.action, axis=0).min() < -plant.action["power"].max_step
    assert not outside_envelope(plant, trace).any()


def test_every_scenario_tells_on_all_three_drivers(heater):
    report = json.loads(run("stress", heater, "--json", *SHORT, "--env-arg", "max_episode_steps=160").stdout)
    scenarios = {scenario["name"]: scenario for scenario in report["scenarios"]}
    assert list(scenarios) == [
        *("healthy", "missing", "delayed", "frozen", "noisy", "spiking", "drifting"),
        *("ambient_c=16.8", "ambient_c=25.2", "strength=0.8", "strength=1.2"),
    ]
    healthy = scenarios.pop("healthy")
    assert healthy["guarded"]["violations"] == 0 < healthy["bare"]["action_violations"]
    assert scenarios["missing"]["guarded"]["fallback_share"] > 0.05
    for scenario in scenarios.values():
        assert all(scenario[driver] != healthy[driver] for driver in ("bare", "guarded", "fallback"))
    assert (heater.parent / report["report"]).read_text().count('id="plot-') == 11


@pytest.mark.parametrize(
    ("threshold", "message"),
    [(["--min-return", "0"], "Failed: healthy: the return"), (["--max-violations", "0"], "Failed: strength=5: violat")],
)
def test_a_broken_threshold_fails_the_command(heater, threshold, message):
    result = run("stress", heater, *SHORT, "--shift", "strength=5", *threshold)
    assert result.exit_code == 3
    assert message in result.stdout


def test_the_shipped_pressure_policy_passes(shipped_policies, tmp_path):
    bundle = shipped_policies / "setpoint/setpoint-v1"
    result = CliRunner().invoke(main, ["stress", str(bundle), "--out", str(tmp_path / "report.html")])
    assert result.exit_code == 0, result.output
    assert "Passed" in result.stdout


def test_text_from_the_plant_file_stays_text(heater):
    edit(heater / "plant.yaml", 'unit: "%"', 'unit: "</script><img src=x>"')
    run("stress", heater, *SHORT, "--out", "new/report.html")
    assert "<img src=x>" not in (heater.parent / "new/report.html").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--signal", "pressure"], "there are: temperature, target"),
        (["--shift", "colour=1"], "colour"),
        (["--shift", "strength=lots"], "strength"),
        (["--shift", "strength"], "expected KEY=VALUE"),
        (["--env", "Pendulum-v1"], "has 3 signals"),
        (["--min-return", "nan"], "finite"),
    ],
)
def test_a_wrong_option_is_named(heater, options, message):
    result = run("stress", heater, *SHORT, *options)
    assert result.exit_code == 1
    assert message in result.stderr


def test_a_bundle_cannot_have_a_module_imported(heater):
    edit(heater / "heater-v1/manifest.json", '"tclab-heater"', '"bumpless.simulators:tclab-heater"')
    assert "pass --env bumpless.simulators:tclab-heater" in run("evaluate", heater, *SHORT).stderr
    assert run("evaluate", heater, *SHORT, "--env", "bumpless.simulators:tclab-heater").exit_code == 0


def test_an_external_fallback_is_said_to_be_unsimulated(heater):
    [line] = [line for line in (heater / "plant.yaml").read_text().splitlines() if "pid:" in line]
    edit(heater / "plant.yaml", line, "  power: external")
    assert "external and cannot be simulated" in run("evaluate", heater, *SHORT).stdout


def test_judging_a_bundle_loads_no_torch(heater):
    command = [sys.executable, "-X", "importtime", "-m", "bumpless", "stress", heater / "heater-v1", *SHORT[:-1]]
    result = subprocess.run(command, capture_output=True, text=True)
    assert "Wrote heater-v1-stress.html" in result.stdout
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "onnxruntime" in imported
    assert "torch" not in imported
