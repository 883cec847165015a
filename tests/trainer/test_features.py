"""A forecast, a risk score and the monitor's score in the state."""

import json
from functools import cache
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from click.testing import CliRunner
from gymnasium import spaces

from bumpless.bundle import Actor, load_bundle
from bumpless.cli import main
from bumpless.errors import BumplessError
from bumpless.plant import parse_plant
from bumpless.trainer.config import FeaturesSection, TrainConfig
from bumpless.trainer.envs.factory import Environment
from bumpless.trainer.policy.export import to_onnx
from bumpless.trainer.policy.forecasts import fit_features
from bumpless.trainer.td3.loop import Learner
from tests.trainer.toys import QUICK, train

TIDE = """
plant: tide
period_s: 1
state: {level: {min: 80, max: 120}, shift: {values: [day, night]}}
action: {gate: {min: 80, max: 120, safe: 100}}
fallback: {gate: hold}
expect: [{name: modest, when: {level: {above: 115}, shift: {is: night}}, then: {gate: {min: 85}}}]
"""
LINEAR = "sklearn.linear_model:LinearRegression"
FORECAST = {"signals": "level", "ahead": [1, 3], "estimator": LINEAR}
RISK = {"when": {"level": {"above": 104}}, "within": 2}


class Tide(gymnasium.Env):
    """Pays for setting the gate to the level of three steps later. One reading does not tell ebb from flood."""

    observation_space = spaces.Box(np.array([80, 0]), np.array([120, 1]), dtype=np.float64)
    action_space = spaces.Box(80, 120, (1,), dtype=np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.height, self.shift = *self.np_random.uniform([0, 5], [12, 10]), self.np_random.integers(2)
        return np.array([self.level(0), self.shift]), {}

    def step(self, action):
        reward = -abs(action[0] - self.level(3)) / 10
        self.time += 1
        return np.array([self.level(0), self.shift]), reward, False, False, {}

    def level(self, ahead):
        return 100 + self.height * np.sin((self.time + ahead) * np.pi / 6)


class Oracle:
    """Has scikit-learn's interface, and no converter."""

    def fit(self, rows, targets):
        return self

    def predict(self, rows):
        return rows[:, 0]


gymnasium.register("Tide-v0", Tide, max_episode_steps=30)


@cache
def episode(seed, steps=40):
    env = Tide()
    return np.array([env.reset(seed=seed)[0], *(env.step([100])[0] for _ in range(steps - 1))])


def fitted(episodes=30, **section):
    section = FeaturesSection.model_validate({"history": 3, **section})
    return fit_features(section, parse_plant(TIDE), 0, lambda: [episode(seed) for seed in range(episodes)])


def learner_with(features, **settings):
    config = TrainConfig(**{"env": "Tide-v0", **QUICK, **settings})
    return Learner(Environment(config.train_env), parse_plant(TIDE), config, features=features)


@pytest.fixture(scope="module")
def features():
    return fitted(forecast=FORECAST, risk=RISK, anomaly=True, anomaly_penalty=2)


def test_the_forecast_and_the_risk_see_what_is_coming(features):
    level, columns = episode(99)[:, 0], dict(zip(features.names, features.along(episode(99)).T, strict=True))
    assert columns["level+1"][2:-1] == pytest.approx(level[3:], abs=0.2)
    assert columns["level+3"][2:-3] == pytest.approx(level[5:], abs=0.5)
    risks = [features.along(episode(seed))[2:-2, 2] for seed in range(20, 30)]
    comes = [np.maximum(each[3:-1], each[4:]) > 104 for each in (episode(seed)[:, 0] for seed in range(20, 30))]
    assert np.mean((np.array(risks) > 0.5) == comes) > 0.95 > 1 - np.mean(comes)
    assert all(skill.error < skill.guess_error / 2 for skill in features.skills)


def test_the_score_is_the_monitors_and_costs_only_where_it_is_high(features):
    states = np.array([[100, 0], [104, 1], [112, 0], [114, 0], [900, 0]], float)
    scores = features.monitor.score(states, np.zeros((5, features.monitor.memory_size), np.float32)).score
    assert features.along(states)[:, -1] == pytest.approx(scores.clip(max=3), abs=1e-4)
    assert scores[1] < 0.8 < scores[2] < scores[3] < 2.8
    assert features.penalty(states) == pytest.approx([0, 0, *2 * (scores[2:4] - 0.8), 4], abs=1e-4)


def test_the_penalty_comes_off_the_reward_that_is_learnt_from():
    calm = [np.column_stack([100 + (each[:, 0] - 100) / 10, each[:, 1]]) for each in map(episode, range(9))]
    features = fit_features(FeaturesSection(anomaly_penalty=2), parse_plant(TIDE), 0, lambda: calm)
    plain, wary = (learner_with(each).train_env for each in (None, features))
    taken = [plain.step(np.array([100.0])).reward - wary.step(np.array([100.0])).reward for _ in range(12)]
    assert taken == pytest.approx(features.penalty(wary.episodes()[0][1:]))
    assert max(taken) > 1
    assert wary.inputs.tolist() == plain.inputs.tolist()


@pytest.mark.parametrize("recurrent", [False, True])
def test_practice_logs_and_the_bundle_all_see_the_same(features, recurrent):
    learner = learner_with(features, recurrent=recurrent)
    policy, _ = learner.learn()
    rig, actor = learner_with(features, recurrent=recurrent).train_env, Actor(to_onnx(policy), 1)
    inputs, previous, memory, cells = [], [[100.0]], None, None
    for _ in range(10):
        inputs.append(rig.inputs)
        seen, cells = policy.perceive(rig.inputs[None], cells)
        served, memory = actor.run(rig.inputs[None, :2], np.array(previous[-1:]), memory=memory)
        assert served == pytest.approx(policy.scale.to_plant(policy.actor.act(seen)), abs=1e-3)
        rig.step(served[0])
        previous.append(served[0])
    logged = learner.layout.along(rig.episodes()[0][:-1], np.array(previous[:-1]))
    assert logged == pytest.approx(np.array(inputs), abs=1e-4)


@pytest.mark.parametrize(
    ("estimator", "size"), [("HistGradientBoosting", {"max_iter": 30}), ("RandomForest", {"n_estimators": 5})]
)
def test_trees_are_exported_too(estimator, size):
    named = {"estimator_args": size}
    forecast = {"signals": "level", "estimator": f"sklearn.ensemble:{estimator}Regressor", **named}
    features = fitted(forecast=forecast, risk={**RISK, "estimator": f"sklearn.ensemble:{estimator}Classifier", **named})
    assert features.along(episode(0))[2:-1, 0] == pytest.approx(episode(0)[3:, 0], abs=1.5)


@pytest.mark.parametrize(
    ("section", "cause"),
    [
        ({"forecast": {**FORECAST, "estimator": f"{__name__}:Oracle"}}, "cannot be exported.*on the caller's side"),
        ({"forecast": {**FORECAST, "estimator": "absent:Model"}}, "cannot import `absent:Model`"),
        ({"forecast": {**FORECAST, "estimator_args": {"depth": 1}}}, "unexpected keyword"),
        ({"risk": {**RISK, "estimator": LINEAR}}, "needs scikit-learn's `fit` and `predict_proba`"),
        ({"risk": {"when": {"level": {"above": 119}}}}, "follows 0 of"),
        ({"risk": {"when": {"depth": {"above": 1}}}}, "no signal `depth`"),
        ({"forecast": {"signals": "shift"}}, "a number is needed"),
        ({"forecast": {"signals": "level", "ahead": 40}}, "0 readings have 40 more after them"),
        ({"forecast": FORECAST, "reads": "depth"}, "no signal `depth`"),
    ],
)
def test_what_cannot_work_is_refused_with_its_cause(section, cause):
    with pytest.raises(BumplessError, match=cause):
        fitted(**section)


def write_log(*extra):
    """With `extra` columns, each a function of the level."""
    level, shift = episode(0, 600).T
    columns = {"time": np.arange(600), "level": level, "shift": np.where(shift, "night", "day"), "gate": level}
    columns |= {name: make(level) for name, make in extra}
    Path("log.csv").write_text(
        "\n".join(",".join(map(str, row)) for row in [columns, *zip(*columns.values(), strict=True)])
    )


def test_from_a_log_to_a_bundle_that_knows_ebb_from_flood(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("plant.yaml").write_text(TIDE)
    write_log()
    features = {"logs": "log.csv", "history": 2, "forecast": FORECAST}
    settings = {"steps": 700, "start_steps": 200, "gamma": 0, "lr": 0.01, "hidden_sizes": [32], "eval_every": 700}
    result = train(env="Tide-v0", plant="plant.yaml", features=features, **settings)
    assert result.exit_code == 0, result.output

    bundle = load_bundle(Path("tide-v1"))
    assert bundle.manifest.training["features"]["names"] == ["level+1", "level+3"]
    _, memory = bundle.actor.run(np.array([[96, 0], [104, 0]]), np.zeros((2, 1)))
    (flood, ebb), _ = bundle.actor.run(np.array([[100, 0], [100, 0]]), np.zeros((2, 1)), memory=memory)
    assert (flood.item(), ebb.item()) == pytest.approx((108, 92), abs=3)

    audit = json.loads(CliRunner().invoke(main, ["audit", "tide-v1", "--json"]).stdout)
    assert [each["verdict"] for each in audit["expect"]] == ["sampled"]


def test_a_callers_own_forecast_arrives_as_a_signal(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("plant.yaml").write_text(TIDE.replace("]}}\n", "]}, later: {min: 80, max: 120}}\n", 1).split("expect")[0])
    write_log(("later", lambda level: np.roll(level, -3)), ("gate", lambda level: np.roll(level, -3)))
    config = {"plant": "plant.yaml", "algo": "bc", "steps": 400, "hidden_sizes": [32], "lr": 0.01}
    config["logs"] = {"files": "log.csv", "reward": {"tracking": {"level": {"target": 100}}}}
    config["features"] = {"history": 2, "forecast": {**FORECAST, "ahead": 1}}
    Path("train.yaml").write_text(json.dumps(config))
    result = CliRunner().invoke(main, ["train", "train.yaml"], catch_exceptions=False)
    assert result.exit_code == 0, result.output

    actor, memory, gates = load_bundle(Path("tide-v1")).actor, None, []
    for state, later in zip(episode(0)[:12], episode(0)[3:, 0], strict=False):
        gate, memory = actor.run(np.array([[*state, later]]), np.zeros((1, 1)), memory=memory)
        gates.append(gate.item())
    assert gates[1:] == pytest.approx(episode(0)[4:15, 0], abs=1)
