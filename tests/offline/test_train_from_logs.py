"""`bumpless train`, `evaluate` and `stress`, with logs in place of an environment."""

import csv
import json
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

from bumpless.bundle import load_bundle
from bumpless.trainer.config import Simulator
from bumpless.trainer.evaluation.simulate import Guarded, InMemoryVersion, simulate
from bumpless.trainer.td3.loop import Learner
from tests.offline.tank import PLANT, TRACKING, run, train, write_log

TRACKED = {"files": "log.csv", "reward": TRACKING}


def actions(bundle, states):
    return load_bundle(Path(bundle)).actor.run(np.array(states, float), np.zeros((len(states), 1)))[0][:, 0]


def earned(bundle):
    """A step, on the true tank."""
    bare = InMemoryVersion.of(PLANT, load_bundle(Path(bundle)).actor)
    return simulate(Simulator(env="Tank-v0"), range(5), Guarded(PLANT, bare, 5)).reward.mean()


def timid(state, rng):
    return 0.7 * state[1] + rng.normal(0, 10)


def test_a_run_resumes_exactly_though_its_logs_are_gone_and_its_simulator_serves_other_commands(monkeypatch):
    write_log(steps=120)
    whole = json.loads(train("--version", "whole", "--json", logs=TRACKED).stdout)
    assert whole["simulator"]["effects"][0]["sign"] == "raises"
    assert "fit to train on" in Path(whole["report"]).read_text(encoding="utf-8")
    assert "log.csv" not in Path("whole/manifest.json").read_text()

    def stopped(learner, step=Learner.step, **options):
        if learner.steps_done == 40:
            signal.raise_signal(signal.SIGINT)
        step(learner, **options)

    monkeypatch.setattr(Learner, "step", stopped)
    assert train("--version", "broken", logs=TRACKED).exit_code == 130
    Path("log.csv").unlink()
    assert train("--version", "broken", "--resume", logs=TRACKED).exit_code == 0
    for name in ("actor.onnx", "monitor.json"):
        assert Path("broken", name).read_bytes() == Path("whole", name).read_bytes()

    assert "learnt from logs, so it may flatter" in run("evaluate", "whole", "--episodes", 2).stdout
    stress = json.loads(run("stress", "whole", "--episodes", 2, "--json").stdout)
    assert [each["name"] for each in stress["scenarios"][-2:]] == ["action_gain=0.8", "action_gain=1.2"]
    shutil.rmtree("logs/run-1")
    assert "there is no simulator at" in run("evaluate", "whole").stderr
    assert run("evaluate", "whole", "--episodes", 2, "--env", "logs/run-2/simulator.npz").exit_code == 0


def test_a_simulator_that_a_blind_one_matches_is_refused():
    """The level moves, and any model can follow it, but the logged valve had no part in that."""
    write_log(lambda state, rng: 80 if state[0] < 40 else 0, noted=lambda state, rng: rng.uniform(0, 100), sensing=0.1)
    refused = train(logs=TRACKED)
    assert refused.exit_code == 1
    assert "the logs do not show what the action does" in refused.stderr
    assert "refused" in Path("logs/run-1/report.html").read_text(encoding="utf-8")
    assert not [*Path().glob("**/*.npz"), *Path().glob("**/*.onnx")]


def test_td3_bc_improves_on_the_controller_that_cloning_copies_and_held_out_logs_flatter_neither():
    write_log(timid, steps=3_000)
    settings = {"steps": 800, "batch_size": 64, "hidden_sizes": [32], "lr": 0.01, "tau": 0.1, "gamma": 0.5}
    cloned, improved = (
        json.loads(train("--version", name, "--json", algo=algo, **settings).stdout)
        for name, algo in (("cloned", "bc"), ("improved", "td3+bc"))
    )
    assert actions("cloned", [[21, 30], [35, 50]]) == pytest.approx([21, 35], abs=2)
    assert (actions("improved", [[21, 30], [35, 50]]) > [26, 40]).all()

    assert cloned["scores"] is None
    values = improved["held_out"]["values"]
    assert values["policy"] < earned("improved")
    assert earned("improved") > earned("cloned") + 5
    assert cloned["held_out"]["uncovered_share"] < 0.05 < 0.5 < improved["held_out"]["uncovered_share"]
    assert cloned["held_out"]["values"]["policy"] == pytest.approx(values["logged controller"], abs=1)
    again = json.loads(run("evaluate", "improved", "--logs", "train.yaml", "--json").stdout)
    assert again["values"] == pytest.approx(values)


def test_logs_with_no_reward_can_only_be_copied():
    write_log(timid, steps=100)
    Path("log.csv").write_text(Path("log.csv").read_text().replace("reward", "other"))
    assert "declare one under `logs.reward`" in train().stderr
    assert "which these logs lack" in train(algo="bc").stdout


def test_a_run_starts_where_another_ended_and_keeps_what_the_new_logs_do_not_show():
    settings = {"algo": "bc", "steps": 400, "lr": 0.01}
    write_log(lambda state, rng: state[1], steps=600)
    train("--version", "old", **settings)
    states = [[25, 25], [55, 55]]
    train("--version", "same", algo="bc", start_from="old", steps=1, hidden_sizes=None)
    assert actions("same", states) == pytest.approx(actions("old", states), abs=1e-3)

    rows = "".join(f"{step},{54 + step % 3},{55 + step % 2},90,0\n" for step in range(200))
    Path("log.csv").write_text("time,level,target,valve,reward\n" + rows)
    train("--version", "mixed", start_from="old", **settings)
    train("--version", "forgetful", start_from="old", old_share=0, **settings)
    low, high = actions("mixed", states)
    assert (low, high) == (pytest.approx(25, abs=3), pytest.approx(88, abs=5))
    assert abs(actions("forgetful", states)[0] - 25) > 5

    assert "`hidden_sizes: [16]`, which cannot change" in train(start_from="old", hidden_sizes=[8]).stderr
    shutil.rmtree("logs/run-1")
    assert "a bundle alone has no critics" in train(start_from="old").stderr


@pytest.mark.parametrize(
    ("log", "settings", "cause"),
    [
        ({"steps": 50}, {}, "hold 50 steps at the plant's period, and learning needs 100"),
        ({"controller": lambda state, rng: 40}, {}, "valve never changes in the logs"),
        ({}, {"plant": None}, "need a `plant`"),
        ({}, {"logs": "none.csv"}, "no file matches"),
        ({}, {"recurrent": True}, "recurrent: needs the memories"),
        ({}, {"algo": "bc", "simulator": {"penalty": 2}}, "simulator: is learnt only"),
        ({}, {"algo": "td3+bc", "logs": None, "env": "Tank-v0"}, "and the config names none"),
        ({}, {"track": {"level": "goal"}}, "track: there is no signal goal"),
        ({}, {"start_from": "nowhere"}, "nowhere does not exist"),
    ],
)
def test_what_cannot_be_learnt_is_refused_with_its_cause(log, settings, cause):
    write_log(**{"steps": 110, **log})
    refused = train(**settings)
    assert (refused.exit_code, cause in refused.stderr) == (1, True), refused.stderr
    assert not list(Path("logs").glob("*"))


@pytest.mark.parametrize("algo", ["td3", "td3+bc"])
def test_with_an_env_beside_the_logs_no_simulator_is_fitted_and_both_judge_the_policy(algo):
    write_log(steps=120)
    result = json.loads(train("--json", env="Tank-v0", algo=algo).stdout)
    assert (result["simulator"], list(Path().rglob("simulator.npz"))) == (None, [])
    assert result["held_out"]["steps"] > 0
    first = result["scores"]["seeds"][0]
    again = run("evaluate", result["bundle"], "--seed", first, "--episodes", len(result["scores"]["seeds"]), "--json")
    assert json.loads(again.stdout)["policy"] == result["scores"]["policy"]
    with Path(result["report"]).with_name("log.csv").open() as log:
        assert any(row["explore_return"] for row in csv.DictReader(log)) == (algo == "td3")


def test_features_are_fitted_on_the_logs_and_go_into_the_bundle():
    write_log(steps=500, controller=lambda state, rng: 80 if state[0] < 40 else 0)
    forecast = {"signals": ["level"], "estimator": "sklearn.tree:DecisionTreeRegressor"}
    result = json.loads(train("--json", algo="bc", features={"forecast": forecast, "history": 3}).stdout)
    bundle = load_bundle(Path(result["bundle"]))
    [skill] = bundle.manifest.training["features"]["held_out"]
    assert skill["error"] < 0.2 * skill["guess_error"]
    assert bundle.actor.memory_size == 1 + 2 * 2  # a flag, and two earlier readings of each signal
