import json
import signal
from pathlib import Path

import numpy as np
import pytest
from filelock import FileLock

from bumpless.errors import BumplessError
from bumpless.trainer import checkpoint, run
from bumpless.trainer.policy.export import to_onnx
from bumpless.trainer.run import deferred_signals
from bumpless.trainer.td3.loop import Learner
from tests.trainer.toys import COPYCAT_PLANT, EVERY_OPTION, learner_for, train

SAVED = Path("runs/counter/logs/run-1/checkpoint.npz")


@pytest.fixture(autouse=True)
def _in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def at_step(monkeypatch):
    """`at_step(n, action)` calls `action` in the middle of step n, once."""
    plan, step = {}, Learner.step

    def watched(learner, **options):
        plan.pop(learner.steps_done + 1, lambda: None)()
        step(learner, **options)

    monkeypatch.setattr(Learner, "step", watched)
    return plan.__setitem__


def terminate():
    signal.raise_signal(signal.SIGTERM)


def test_a_run_stopped_again_and_again_writes_the_bundle_of_one_that_was_not(at_step):
    plant = COPYCAT_PLANT.replace("b: {}", "b: {impute: true}").replace("safe: 10", "safe: 10, max_step: 9")
    Path("gaps.yaml").write_text(plant + "expect: [{name: along, rises: {action: x, with: a, tolerance: 1}}]")
    settings = {"env": "Copycat-v0", "plant": "gaps.yaml", "drop_rate": 0.2, "max_delay": 2, "eval_every": 20}
    settings |= {"buffer_size": 25, "final_lr": 0, "noise_hold": 30, "pink_noise": True, **EVERY_OPTION}
    train("--out", "whole", **settings)

    at_step(3, lambda: signal.raise_signal(signal.SIGINT))  # in the first episode, before any update
    first = train("--out", "broken", **settings)
    assert (first.exit_code, "Saved step 3 in broken/logs/run-1" in first.stderr) == (130, True)
    at_step(47, terminate)
    assert train("--out", "broken", "--resume", **settings).exit_code == 143
    assert not Path("broken/copycat-v1").exists()
    assert "did not repeat" not in train("--out", "broken", "--resume", **settings).stderr

    for file in Path("whole/copycat-v1").iterdir():
        if file.name != "manifest.json":  # which has the time
            assert file.read_bytes() == Path("broken/copycat-v1", file.name).read_bytes()
    assert Path("whole/logs/run-1/log.csv").read_text() == Path("broken/logs/run-1/log.csv").read_text()
    assert not list(Path("broken").rglob("checkpoint*"))


@pytest.mark.parametrize("stop", [30, 73, 120])
def test_the_best_policy_and_the_latest_both_survive(stop):
    def learner():  # it learns to score worse, so that the best is not the latest
        return learner_for(practice_args={"pay": -1.0}, start_steps=10, eval_every=20, steps=120, lr=0.01)

    def save():
        if whole.steps_done == stop:
            checkpoint.write_checkpoint(Path("saved.npz"), {}, whole.state())

    whole, resumed = learner(), learner()
    whole.learn(after_step=save)
    resumed.restore(checkpoint.read_state(Path("saved.npz")))
    resumed.learn()
    assert resumed.evaluations == whole.evaluations
    assert to_onnx(resumed.best_policy) == to_onnx(whole.best_policy) != to_onnx(whole.policy)
    assert to_onnx(resumed.policy) == to_onnx(whole.policy)


def test_an_environment_that_does_not_repeat_goes_on_with_a_new_episode(at_step):
    at_step(43, terminate)
    train(env="Wearing-v0")
    result = train("--resume", env="Wearing-v0")
    assert (result.exit_code, "did not repeat" in result.stderr) == (0, True)


def test_a_run_of_the_first_release_goes_on_under_the_defaults_that_it_had(at_step):
    settings = {"env_args": {"ends_at": 9}, "episode_steps": 300}
    at_step(43, terminate)
    train(**settings, gamma=0.99, policy_noise=0.2, critic_target="min", pink_noise=None, saturation_cost=None)
    assert train("--resume", **settings).exit_code == 0
    config = json.loads(Path("runs/counter/counter-v1/manifest.json").read_text())["training"]["config"]
    assert (config["gamma"], config["critic_target"], config["pink_noise"]) == (0.99, "min", None)


def test_a_crash_loses_only_the_steps_since_the_last_save(at_step, monkeypatch):
    monkeypatch.setattr(run, "SAVE_EVERY_S", 0)
    at_step(4, lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        train()
    assert checkpoint.read_state(SAVED)["steps_done"] == 3


def test_what_cannot_be_resumed_is_refused_with_the_cause(at_step, monkeypatch):
    assert "holds no checkpoint" in train("--resume").stderr
    at_step(5, terminate)
    train()
    assert "run-1 has another `seed`, `gamma`" in train("--resume", gamma=0.5, seed=1).stderr
    with FileLock(SAVED.with_name(".lock")):
        assert "still going" in train("--resume").stderr
    with monkeypatch.context() as patch:
        patch.setattr(checkpoint, "FORMAT", 1)
        assert "has format 2, and this release reads up to 1" in train("--resume").stderr

    plant_file = Path("runs/counter/plant.yaml")
    plant_file.write_text(plant_file.read_text().replace("safe: 0", "safe: 1"))
    assert "has another `plant`" in train("--resume").stderr

    for content in (SAVED.read_bytes()[:-100], b"", b"text"):
        SAVED.write_bytes(content)
        assert "is damaged" in train("--resume").stderr
    np.savez(SAVED, about=np.array([{"format": 1}], object))
    assert "is damaged" in train("--resume").stderr


def test_a_second_ctrl_c_does_not_wait_and_the_handlers_are_put_back():
    before = signal.getsignal(signal.SIGTERM)
    with deferred_signals():
        signal.raise_signal(signal.SIGINT)
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
    assert signal.getsignal(signal.SIGTERM) is before


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"lr": 1e30}, "the critics' loss in update 2 is no longer finite"),
        ({"env_args": {"pay": 1e30}}, "the critics' loss in update 1 is no longer finite"),
        ({"env_args": {"pay": 1e300}}, "gave the reward"),
    ],
)
def test_numbers_that_are_not_finite_stop_the_run_and_reach_no_bundle(settings, cause):
    assert cause in train(**settings).stderr
    assert not list(Path().rglob("*.onnx"))
    assert cause.replace("'", "&#39;") in SAVED.with_name("report.html").read_text()


@pytest.mark.parametrize("reading", [np.nan, -np.inf, 1e39])
def test_an_observation_that_is_not_finite_is_named(reading):
    learner = learner_for()
    learner.train_env._env.model.state[0] = reading
    with pytest.raises(BumplessError, match="gave an observation that is not finite"):
        learner.step(warming_up=True)
