"""Each fault is provoked in a real run."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from bumpless.trainer.td3.diagnostics import diagnose
from bumpless.trainer.td3.metrics import realized_returns
from tests.trainer.toys import COPYCAT_PLANT, learner_for, train

HEALTHY = {"steps": 600, "start_steps": 100, "eval_every": 100, "log_every": 20, "gamma": 0.5, "lr": 0.01, "tau": 0.2}


def copycat(**settings):
    return learner_for(COPYCAT_PLANT, env="Copycat-v0", **{**HEALTHY, **settings})


def findings(learner):
    learner.learn()
    return {finding.name: finding.remedy for finding in diagnose(learner.history, learner.config, 10)}


def test_a_healthy_run_raises_nothing():
    assert findings(copycat()) == {}


PROVOKED = [
    ({"final_lr": 1}, {"collapse": "`lr`"}),
    ({"actor_lr": 1, "steps": 150}, {"stuck_actions": "actor_lr"}),
    (
        {"policy_noise": 2, "noise_clip": 2, "gamma": 0.9, "steps": 1500},
        {"timidity": "policy_noise", "blurred_actions": "policy_noise"},
    ),
    ({"expl_noise": 1}, {"late_noise": "final_expl_noise"}),
]


@pytest.mark.parametrize(("settings", "knobs"), PROVOKED, ids=["+".join(knobs) for _, knobs in PROVOKED])
def test_a_bad_setting_is_diagnosed_and_its_knob_named(settings, knobs):
    found = findings(copycat(**settings))
    for name, knob in knobs.items():
        assert knob in found[name]


def test_a_lone_critic_that_feeds_on_its_own_guesses_is_noticed():
    learner = learner_for(**{**HEALTHY, "algo": "ddpg", "steps": 300, "gamma": 0.95, "tau": 1, "lr": 0.05})
    assert "twin_critics" in findings(learner)["overestimation"]


def test_a_critic_whose_units_have_died_is_noticed():
    learner = copycat(gamma=0, steps=400)
    learner.td3.critics.layers[0][1].data[1] = -100
    assert list(findings(learner)) == ["uneven_critics"]


def test_realized_returns_go_on_past_a_time_limit_and_not_past_an_ending():
    rewards = np.array([8.0, 0.0, 4.0])
    assert realized_returns(rewards, True, 0.5).tolist() == [9, 2, 4]
    assert realized_returns(rewards, False, 0.5).tolist() == [10, 4, 8]
    assert realized_returns(rewards, False, 1.0).tolist() == [12, 4, 4]


def test_an_evaluation_is_logged_in_the_environments_units():
    learner = learner_for(gamma=0.5, reward_scale=4, env_args={"ends_at": 2})
    for network, bias in ((learner.td3.actor.network, 50), (learner.td3.critics, 100)):  # the top action; Q = 100
        network.layers[-1][0].data[:] = 0
        network.layers[-1][1].data[:] = bias
    learner.evaluate(1)
    expected = {"eval_return": 20, "eval_length": 2, "mean_q": 25, "realized_return": (15 + 10) / 2, "saturation": 1}
    assert learner.history.rows[-1].items() >= expected.items()


def test_a_run_leaves_its_log_for_people_and_for_tensorboard_and_a_report(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = json.loads(train("--json", log_every=10, actor_lr=1).stdout)
    report = Path(result["report"])
    with report.with_name("log.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [row["step"] for row in rows] == ["10", "20", "30", "40", "50", "60"]
    assert all(rows[-1].values())
    assert (rows[0]["explore_length"], rows[0]["critic_2_loss"]) == ("5.0", "")

    board = EventAccumulator(str(report.parent)).Reload()
    for name in rows[0].keys() - {"step"}:
        logged = {int(row["step"]): float(row[name]) for row in rows if row[name]}
        assert {event.step: event.value for event in board.Scalars(name)} == pytest.approx(logged)

    assert "stuck_actions" in [finding["name"] for finding in result["diagnosis"]]
    page = report.read_text()
    assert "lower <code>actor_lr</code>" in page
    assert page.count("plotly-graph-div") == 7
