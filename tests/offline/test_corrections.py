"""Corrections that are trained from a PI loop's own logs."""

import json
import signal
from pathlib import Path

import numpy as np
import pytest
import torch

from bumpless.errors import BumplessError
from bumpless.plant import parse_plant
from bumpless.trainer.config import LearntSimulator, TrainConfig
from bumpless.trainer.encoding import ActionScale, Normalization
from bumpless.trainer.envs.factory import Environment
from bumpless.trainer.evaluation.scores import Gain
from bumpless.trainer.evaluation.simulate import Guarded, InMemoryVersion, simulate
from bumpless.trainer.offline.dataset import OfflineDataset
from bumpless.trainer.policy.correction import CorrectionScale, Deviations
from bumpless.trainer.policy.networks import ActorNetwork, EnsembleMLP, Policy
from bumpless.trainer.policy.observations import ObservationLayout
from bumpless.trainer.resolve import resolve_config
from bumpless.trainer.td3.apg import ApgLearner
from bumpless.trainer.td3.unrolled import UnrolledLoops
from tests.offline.tank import run, train
from tests.support.loops import KINDS, PAIR, Loop, run_pair, run_the_test, run_under_pi, write_rows

AIR_HANDLER = Path(__file__).parents[3] / "shared" / "data" / "air_handler"
SMALL = {"steps": 300, "batch_size": 8, "episode_steps": 40, "eval_every": 300}
ENOUGH = {"steps": 2_000, "batch_size": 32, "episode_steps": 100, "eval_every": 2_000, "eval_episodes": 4}


def logged(kind, steps=2_000):
    loop = Loop(KINDS.index(kind))
    write_rows(run_under_pi(loop, steps))
    Path("plant.yaml").write_text(loop.plant_text())
    return loop


def test_the_unrolled_loop_acts_as_the_decision_code_does():
    loop = logged("sticky")
    plant = parse_plant(loop.plant_text().replace("safe: 0", "safe: 0, max_step: 6").replace("bias", "kd: 5, bias"))
    config = resolve_config(TrainConfig(plant="plant.yaml", logs="log.csv"), plant)
    assert OfflineDataset.of(config, plant, None, Path()).identification.responses[0].stiction

    rng, layout = np.random.default_rng(0), ObservationLayout.of(plant, config, None, Deviations(plant, None, 20))
    actor = ActorNetwork(EnsembleMLP.random(1, [layout.width, 8, 1], rng))
    normalize = Normalization.of(np.zeros(layout.width), np.array([500.0] * 5 + [3.0] * (layout.width - 5)))
    policy = Policy(layout, normalize, actor, ActionScale(0, 100), correction=CorrectionScale.of(plant))
    simulator = LearntSimulator(env="simulator.npz", use="practice", episode_steps=60)
    loops = UnrolledLoops(Environment(simulator).model, plant, 3, rng)
    seeds = loops.state()["episodes"][0].tolist()
    with torch.no_grad():
        window = loops.unroll(policy, 60)
    trace = simulate(simulator, seeds, Guarded(plant, InMemoryVersion.of(plant, policy), 3))
    assert np.ptp(trace.action) > 5
    assert window.actions[1:].numpy() == pytest.approx(trace.action, abs=0.05)
    assert window.states[:-1].numpy() == pytest.approx(trace.state, abs=0.05)


def test_a_run_resumes_exactly_and_another_starts_from_it(monkeypatch):
    logged("plain")
    whole = json.loads(train("--version", "whole", "--json", **SMALL).stdout)
    assert (whole["held_out"], whole["identified"][0]["action"]) == (None, "valve")

    def stopped(learner, step=ApgLearner.step, **options):
        if learner.steps_done == 150:
            signal.raise_signal(signal.SIGINT)
        step(learner, **options)

    with monkeypatch.context() as patched:
        patched.setattr(ApgLearner, "step", stopped)
        assert train("--version", "broken", **SMALL).exit_code == 130
    resumed = json.loads(train("--version", "broken", "--resume", "--json", **SMALL).stdout)
    manifests = [json.loads(Path(each["bundle"], "manifest.json").read_text()) for each in (whole, resumed)]
    first, second = (each["training"]["evaluations"] for each in manifests)
    assert first == second
    assert first[0]["mean_return"] != first[-1]["mean_return"]

    again = json.loads(train("--json", start_from="whole", algo="td3", **SMALL | {"steps": 60}).stdout)
    assert again["beat_fallback"] is not None


def test_a_gain_within_the_models_own_error_is_none():
    theirs = np.array([-100.0, -110, -90, -105])
    assert Gain.of(0.98 * theirs, theirs).standing == "better"
    assert Gain.of(0.98 * theirs, theirs, margin=0.03).standing != "better"


def test_one_disaster_of_the_fallback_does_not_hide_a_steady_gain_and_alone_is_no_gain():
    rng = np.random.default_rng(0)
    theirs = rng.normal(-350, 30, 13)
    with_disaster = np.append(theirs[1:], -3_000)
    assert Gain.of(0.8 * np.roll(theirs, -1), with_disaster).standing == "better"
    assert Gain.of(np.roll(theirs, -1) + rng.normal(0, 5, 13), with_disaster).standing == "within chance"
    assert np.mean([Gain.of(*rng.normal(size=(2, 13))).standing == "better" for _ in range(2_000)]) < 0.04


@pytest.mark.parametrize(
    ("keys", "form", "algo"),
    [
        ({}, "correction", "apg"),
        ({"algo": "td3"}, "correction", "td3"),
        ({"max_delay": 2}, "correction", "td3"),
        ({"form": "direct"}, "direct", "td3"),
        ({"algo": "td3+bc"}, None, "td3+bc"),
        ({"simulator": {"penalty": 2}}, None, "td3"),
        ({"logs": {"files": "log.csv", "reward": {"column": "profit"}}}, None, "td3"),
    ],
)
def test_a_config_that_asks_for_something_else_gets_it(keys, form, algo):
    config = TrainConfig(**{"plant": "plant.yaml", "logs": "log.csv", **keys})
    config = resolve_config(config, parse_plant(Loop().plant_text()))
    assert (config.form, config.algo) == (form, algo)


def test_a_plant_that_answers_within_a_period_is_refused_unless_the_user_vouches_for_that_period():
    loop = Loop(KINDS.index("coarse"))
    loop.hold, loop.hidden = 50, 1  # its target moves, so that it can be identified
    write_rows(run_under_pi(loop, 2_000))
    Path("plant.yaml").write_text(loop.plant_text())
    refused = train(**SMALL)
    assert refused.exit_code == 1
    assert "answers `valve` in about one period" in refused.stderr
    assert train(**SMALL, same_period=True).exit_code == 0


def test_the_test_that_a_refusal_names_gives_a_decision_log_that_is_enough(serve, tmp_path):
    loop = logged("steady")
    refused = train()
    assert refused.exit_code == 1
    assert not list(Path().rglob("*.npz"))

    (tmp_path / "served").mkdir()
    Path("served/plant.yaml").write_text(loop.plant_text())
    run_the_test(loop, serve(tmp_path / "served", "--caller-clock"), refused.stderr, 900)
    trained = json.loads(train("--json", logs="decisions.csv", **ENOUGH).stdout)
    assert trained["beat_fallback"]
    true = "--env", "tests.support.loops:Loop", "--env-arg", f"number={KINDS.index('steady')}", "--episodes", 2
    scores = json.loads(run("evaluate", trained["bundle"], *true, "--json").stdout)
    assert scores["policy"]["mean_return"] > 0.9 * scores["fallback"]["mean_return"]  # both are costs


def test_two_actions_are_corrected_at_once_and_the_bundle_can_be_checked_without_a_simulator():
    plant = parse_plant(PAIR)
    write_rows(run_pair(), [*plant.signals, *plant.actions], plant.period_s)
    Path("plant.yaml").write_text(PAIR)
    trained = json.loads(train("--json", **ENOUGH).stdout)
    errors = {name: trained["scores"][name]["performance"]["tracking"] for name in ("policy", "fallback")}
    assert all(errors["policy"][name]["mean_error"] < 0.95 * errors["fallback"][name]["mean_error"] for name in "ab")
    for command in ("evaluate", "stress"):
        checked = run(command, trained["bundle"], "--episodes", 4)
        assert (checked.exit_code, "learnt from logs" in checked.stdout) == (0, True), checked.output


def test_an_external_fallback_gets_no_correction_from_logs():
    plant = parse_plant(Loop().plant_text().replace("valve: {pid:", "valve: external #"))
    with pytest.raises(BumplessError, match="Write its gains as a `pid`"):
        resolve_config(TrainConfig(plant="plant.yaml", logs="log.csv", form="correction"), plant)


@pytest.mark.skipif(not AIR_HANDLER.is_dir(), reason="needs the air handler's logs")
@pytest.mark.parametrize("action", ["SF_O", "CLG_O"])
def test_a_real_fan_and_a_real_valve_whose_logs_show_only_their_controllers_are_refused(action):
    assert run("init", *sorted(AIR_HANDLER.glob("*.csv")), "--action", action, "--out", "unit").exit_code == 0
    refused = run("train", "unit/train.yaml")
    assert (refused.exit_code, "only the inverse of the controller" in refused.stderr) == (1, True)
    assert refused.stderr.count("=5 --for 167h") == 1  # the valve's target is drawn, and says nothing of its errors
