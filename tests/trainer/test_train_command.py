import json
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from bumpless.bundle import load_bundle
from bumpless.cli import main
from bumpless.plant import load_plant
from bumpless.trainer.config import Simulator
from bumpless.trainer.destination import draft_plant
from bumpless.trainer.envs.factory import Environment
from bumpless.trainer.td3.loop import Learner
from tests.trainer.toys import COUNTER_PLANT, HIGH, LOW, QUICK, train

REFERENCE = Path(__file__).parents[3] / "shared/examples/reference-td3.yaml"


@pytest.fixture(autouse=True)
def _in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_each_action_is_learnt_and_exported_in_its_own_units():
    result = train(env="Copycat-v0", steps=1500, start_steps=300, gamma=0, lr=0.005, hidden_sizes=[32, 32])
    assert "Next: bumpless serve runs/copycat" in result.stdout
    assert "1500/1500" in result.stderr
    shares = np.array([[0.2, 0.8], [0.5, 0.5], [0.8, 0.2]])
    bundle = load_bundle(Path("runs/copycat/copycat-v1"))
    action, _ = bundle.actor.run(np.array([1e5, 0]) + shares * [1e5, 1e-3], np.zeros((3, 2)))
    np.testing.assert_allclose((action - LOW) / (HIGH - LOW), shares, atol=0.1)


def test_a_drafted_plant_marks_its_guesses_and_leaves_open_ranges_open():
    train("--out", "here", "--version", "first")
    plant = load_plant(Path("here/plant.yaml"))
    assert (plant.plant, plant.state["state_0"].max, plant.action["action_0"].max) == ("counter", None, 10)
    assert "safe: 0}  # GUESS" in Path("here/plant.yaml").read_text()
    assert load_bundle(Path("here/first")).monitor


def test_a_second_run_keeps_the_edited_plant_and_trains_through_it():
    train()
    plant_file = Path("runs/counter/plant.yaml")
    plant_file.write_text(edited := COUNTER_PLANT.replace("safe: 0", "safe: 0, max_step: 1"))
    assert json.loads(train("--json").stdout)["version"] == "counter-v2"
    assert plant_file.read_text() == edited
    assert load_bundle(Path("runs/counter/counter-v2")).actor.inputs == {"state", "previous"}


def test_a_named_plant_is_found_beside_the_config_and_copied_to_a_new_folder():
    Path("counter").mkdir()
    Path("counter/plant.yaml").write_text(COUNTER_PLANT)
    Path("counter/train.yaml").write_text(json.dumps({"env": "Counter-v0", "plant": "plant.yaml", **QUICK}))
    for options in ([], ["--out", "elsewhere"]):
        CliRunner().invoke(main, ["train", "counter/train.yaml", *options], catch_exceptions=False)
    assert Path("counter/counter-v1/actor.onnx").read_bytes() == Path("elsewhere/counter-v1/actor.onnx").read_bytes()
    assert Path("elsewhere/plant.yaml").read_text() == COUNTER_PLANT


def test_with_dropped_readings_the_policy_learns_to_be_careful_when_one_is_flagged():
    signal, action = {"min": 0, "max": 1, "impute": True}, {"min": 0, "max": 1, "safe": 0}
    plant = {"plant": "ceiling", "period_s": 1, "state": {"level": signal}, "action": {"reach": action}}
    Path("gaps.yaml").write_text(json.dumps(plant | {"fallback": {"reach": "hold"}}))
    budget = {"steps": 2500, "gamma": 0.01, "lr": 0.003, "hidden_sizes": [32, 32], "batch_size": 64}
    train(env="Ceiling-v0", plant="gaps.yaml", drop_rate=0.3, **budget)
    actor, half = load_bundle(Path("runs/ceiling/ceiling-v1")).actor, np.array([[0.5]])
    measured, imputed = (actor.run(half, half, np.array([[flag]]))[0].item() for flag in (False, True))
    assert measured == pytest.approx(0.5, abs=0.1)
    assert imputed < 0.35  # the best guess is 1/6


def test_nested_observations_and_shaped_actions_are_flattened():
    train(env="tests.trainer.toys:Nested", episode_steps=4)
    bundle = load_bundle(Path("runs/nested/nested-v1"))
    assert (list(bundle.signals), len(bundle.actions)) == (["gear_0", "gear_1", "gear_2", "speed_0", "speed_1"], 4)


def test_a_function_in_the_working_folder_makes_an_environment(monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    Path("my_rig.py").write_text("from tests.trainer.toys import make_counter as build")
    env = Environment(Simulator(env="my_rig:build", env_args={"pay": 2.0}))
    env.reset(0)
    assert (env.step(np.array([4.0]))[1], env.episode_steps, env.parameters) == (8, 3, {"pay": 2.0})
    assert Environment(Simulator(env="my_rig:build", env_args={"max_episode_steps": 2})).episode_steps == 2
    assert Environment(Simulator(env="my_rig:Counter-v0")).episode_steps == 5


def test_an_environment_with_no_end_is_given_one():
    report = json.loads(train("--json", "--set", "episode_steps=7", "--set", "env_args.pay=2", env="Endless-v0").stdout)
    assert 0 < report["scores"]["policy"]["mean_return"] <= 7 * 2 * 10


def test_runs_side_by_side_each_get_a_name(monkeypatch):
    def overtaken(learner, learn=Learner.learn, **options):
        Path("runs/counter/counter-v1").mkdir()
        return learn(learner, **options)

    monkeypatch.setattr(Learner, "learn", overtaken)
    assert "Wrote runs/counter/counter-v2" in train().stdout


def test_without_torch_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    assert "`train` extra" in train().stderr


@pytest.mark.skipif(not REFERENCE.exists(), reason="needs ../shared")
def test_the_reference_config_runs():
    result = CliRunner().invoke(main, ["train", str(REFERENCE), "--set", "steps=60"], catch_exceptions=False)
    assert result.exit_code == 0
    [folder] = Path("runs").glob("*/*-v1")
    assert load_bundle(folder).manifest.training["config"]["hidden_sizes"] == [256, 256]


@pytest.mark.parametrize(
    ("options", "settings", "message"),
    [
        ([], {"env": "CartPole-v1"}, "needs continuous actions"),
        ([], {"env": "Pendulm-v1"}, "Did you mean: `Pendulum`"),
        ([], {"env": "Unbounded-v0"}, "name a `plant` that gives the bounds"),
        ([], {"env_args": {"colour": 1}}, "colour"),
        ([], {"gama": 0.9}, "gama: unknown key"),
        ([], {"algo": "ppo"}, "algo"),
        ([], {"algo": "ddpg", "twin_critics": True}, "twin_critics: DDPG has none"),
        ([], {"algo": "ddpg", "critics": 5}, "critics: there is one critic"),
        (["--set", "critic_subset=4", "--set", "critics=3"], {}, "more than `critics`, which is 3"),
        ([], {"layer_norm": True, "hidden_sizes": [1]}, "fewer than 3 units"),
        ([], {"n_step": 5, "buffer_size": 4}, "more than `buffer_size`"),
        ([], {"env": "no_such_module:make"}, "No module named 'no_such_module'"),
        ([], {"env": "tests.trainer.toys:LOW"}, "no function, class or registered id called `LOW`"),
        ([], {"env": "builtins:dict"}, "returned dict"),
        ([], {"env": "gymnasium:Env"}, "has no `observation_space`"),
        ([], {"env": "tests.trainer.toys:make_counter", "env_args": {"colour": 1}}, "colour"),
        ([], {"env": "Nested-v0", "plant": "swapped.yaml"}, "in the order of `Nested-v0`: gear_0, gear_1"),
        ([], {"plant": "nowhere.yaml"}, "nowhere.yaml does not exist"),
        ([], {"plant": "taken/plant.yaml", "env": "Pendulum-v1"}, "has 3 signals and 1 actions"),
        ([], {"plant": "wide.yaml"}, "takes only 0..10"),
        ([], {"drop_rate": 0.1}, "impute: true"),
        (["--set", "steps"], {}, "expected KEY=VALUE"),
        (["--set", "gamma=2"], {}, "--set gamma"),
        (["--version", "../up"], {}, "cannot name a version"),
        (["--version", "two words"], {}, "cannot name a version"),
        (["--version", "logs"], {}, "cannot name a version"),
        (["--version", "plant.yaml"], {}, "cannot name a version"),
        (["--out", "taken", "--version", "v1"], {}, "a version never changes"),
        (["--out", "taken"], {"plant": "other.yaml"}, "differs from other.yaml"),
        (["--out", "taken"], {"env": "Endless-v0"}, "holds the plant `counter`"),
        (["--out", "."], {}, "use --out counter"),
        (["--out", "other.yaml/below"], {}, "Not a directory"),
    ],
)
def test_what_is_wrong_is_found_before_training(options, settings, message, monkeypatch):
    Path("taken/v1").mkdir(parents=True)
    Path("taken/plant.yaml").write_text(COUNTER_PLANT)
    Path("other.yaml").write_text(COUNTER_PLANT.replace("constant: 2", "constant: 3"))
    Path("wide.yaml").write_text(COUNTER_PLANT.replace("max: 10, safe", "max: 11, safe"))
    Path("swapped.yaml").write_text(
        draft_plant(Environment(Simulator(env="Nested-v0"))).replace("gear_0", "x").replace("speed_1", "gear_0")
    )
    monkeypatch.delattr(Learner, "learn")
    result = train(*options, **settings)
    assert result.exit_code == 1
    assert message in result.stderr
    assert Path("taken/plant.yaml").read_text() == COUNTER_PLANT
    assert not Path("runs").exists()
