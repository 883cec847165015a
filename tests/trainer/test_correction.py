"""Training a correction, on a first-order loop under a sluggish PI."""

import json
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from click.testing import CliRunner
from gymnasium.spaces import Box

from bumpless.audit.expectations import judge_expectations
from bumpless.bundle import load_bundle
from bumpless.cli import main
from bumpless.control.types import Source
from bumpless.errors import BumplessError
from bumpless.plant import parse_plant
from bumpless.trainer.checkpoint import read_state, write_checkpoint
from bumpless.trainer.config import Simulator, TrainConfig
from bumpless.trainer.envs.factory import Environment
from bumpless.trainer.envs.fleet import Actuators
from bumpless.trainer.evaluation.simulate import Guarded, simulate
from bumpless.trainer.policy.correction import CorrectionScale, Deviations
from bumpless.trainer.resolve import resolve_config
from bumpless.trainer.td3.correction import CorrectionLearner, mean_moves, move_loss
from bumpless.trainer.td3.loop import Learner
from bumpless.trainer.td3.probe import FallbackProbe

PLANT = """
plant: loop
period_s: 1
state:
  level: {min: -50, max: 150}
  target: {min: 30, max: 70, role: target}
  pump: {values: [running, stopped]}
active_when: {pump: {is: running}}
action: {valve: {min: 0, max: 100, safe: 0, idle: 0}}
fallback: {valve: FALLBACK}
reward: {tracking: {level: {target: target}}}
"""
PI = "{pid: {measure: level, target: target, kp: 0.3, ki: 0.05, bias: 50}}"
TINY = {"steps": 300, "envs": 3, "batch_size": 16, "hidden_sizes": [8], "eval_episodes": 2, "episode_steps": 24}


class Loop(gymnasium.Env):
    """The target jumps every 20 steps, and the pump stands in steps 10 and 11. Its own reward is nonsense."""

    observation_space = Box(-np.inf, np.inf, (3,), np.float64)
    action_space = Box(0, 100, (1,), np.float64)

    def __init__(self, lag=4, baseline=None):
        self.lag, self.baseline = lag, baseline

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level, self.steps = 50.0, 0
        return self._observe()

    def step(self, action):
        self.level += (action[0] - self.level) / self.lag * (self.steps not in (10, 11))
        self.steps += 1
        state, info = self._observe()
        return state, 7.0, False, False, info

    def _observe(self):
        if self.steps % 20 == 0:
            self.target = self.np_random.uniform(30, 70)
        state = np.array([self.level + self.np_random.normal(0, 0.05), self.target, self.steps in (10, 11)])
        given = 50 + 0.5 * (self.target - self.level) if self.baseline == "own" else self.baseline
        return state, {} if given is None else {"baseline": [given]}


gymnasium.register("Loop-v0", Loop, max_episode_steps=60)


def plant_with(fallback=PI):
    return parse_plant(PLANT.replace("FALLBACK", fallback))


def train(fallback=PI, *options, **settings):
    Path("plant.yaml").write_text(PLANT.replace("FALLBACK", fallback))
    Path("train.yaml").write_text(json.dumps({"env": "Loop-v0", "plant": "plant.yaml", **settings}))
    return CliRunner().invoke(main, ["train", "train.yaml", *options], catch_exceptions=False)


def learner_for(plant=None, **settings):
    plant = plant or plant_with()
    config = resolve_config(TrainConfig(env="Loop-v0", **TINY | settings), plant)
    simulator = config.eval_env.scored_by(plant)
    probe = FallbackProbe.of(simulator, plant, None, 2_000)
    return CorrectionLearner([Environment(simulator) for _ in range(config.envs)], simulator, plant, config, probe)


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_correction_beats_a_sluggish_pi_within_its_bound_and_its_travel():
    result = train(
        max_travel=2, steps=8_000, updates_per_step=0.2, hidden_sizes=[32, 32], eval_every=1_000, eval_episodes=6
    )
    assert result.stdout.startswith("loop-v1 beats the fallback.")
    assert "Next: bumpless serve" in result.stdout

    plant, bundle = plant_with(), load_bundle(Path("loop-v1"))
    assert (bundle.manifest.correction, bundle.manifest.beat_fallback) == ({"valve": 20}, True)
    [direction] = judge_expectations(plant, bundle)
    assert (direction.name, direction.verdict) == ("valve falls as its PID does", "sampled")
    simulator = Simulator(env="Loop-v0").scored_by(plant)
    ours, theirs = (simulate(simulator, range(20), Guarded(plant, each, 20)) for each in (bundle, None))
    assert ours.returns.mean() > 0.85 * theirs.returns.mean()
    assert np.abs(ours.action - ours.base)[ours.source == Source.POLICY].max() <= 20
    moves = [np.abs(np.diff(trace.action[12:], axis=0)).mean() for trace in (ours, theirs)]
    assert moves[0] < 2.5 * moves[1]


def test_a_run_that_learns_nothing_says_so_first_and_writes_no_correction():
    result = train(**TINY, lr=1e-30)
    assert result.exit_code == 0
    assert result.stdout.startswith("loop-v1 did NOT beat the fallback")
    assert "no correction at all" in result.stdout
    assert "Next:" not in result.stdout
    assert "did NOT beat" in next(Path("logs").glob("*/report.html")).read_text()
    bundle = load_bundle(Path("loop-v1"))
    assert bundle.manifest.beat_fallback is False
    assert bundle.actor.run(np.array([[40.0, 60, 0]]), np.array([[10.0]]), fallback=np.array([[33.0]]))[0] == 33


def test_a_correction_learns_from_lost_readings_and_from_features():
    Path("gaps.yaml").write_text(PLANT.replace("FALLBACK", PI).replace("max: 150", "max: 150, impute: true"))
    forecast = {"signals": "level", "estimator": "sklearn.linear_model:LinearRegression"}
    settings = TINY | {"steps": 600, "drop_rate": 0.2, "features": {"history": 3, "forecast": forecast}}
    assert train(plant="gaps.yaml", **settings).exit_code == 0

    scaling = load_bundle(Path("runs/loop/loop-v1")).manifest.scaling
    names = [name for name, width in scaling["inputs"].items() for _ in range(width)]
    means = {name: np.compress(np.equal(names, name), scaling["mean"]) for name in scaling["inputs"]}
    assert means["missing"] == pytest.approx([0.2, 0, 0], abs=0.15)
    assert means["features"] == pytest.approx(means["state"][:1], abs=2)
    assert "fallback" in means


def test_a_new_bundle_that_pushes_the_wrong_way_fails_its_audit():
    backwards = "{pid: {measure: level, target: target, kp: -0.3, bias: 50}}"
    result = train(backwards, **TINY | {"envs": None}, form="direct", expect_weight=0, lr=0.02, gamma=0)
    assert "Promotion will be refused: it breaks valve rises as its PID does" in result.stdout
    assert "Next:" not in result.stdout
    assert [each.verdict for each in judge_expectations(plant_with(backwards), load_bundle(Path("loop-v1")))] == [
        "violated"
    ]


def test_a_gain_over_a_stand_in_for_external_is_not_called_one():
    result = train("external", **TINY | {"envs": None})
    assert result.stdout.startswith("loop-v1 was not compared with your controller")
    assert "Gain" not in result.stdout
    assert load_bundle(Path("loop-v1")).manifest.beat_fallback is None


def test_a_correction_of_a_baseline_takes_every_option_and_a_later_run_goes_on_from_it():
    options = {"recurrent": True, "max_delay": 2, "priority": 0.5, "track": {"level": "target"}}
    assert train("external", **TINY, **options, env_args={"baseline": "own"}).exit_code == 0
    assert train("external", **TINY, start_from="loop-v1", env_args={"baseline": "own", "lag": 9}).exit_code == 0
    first, second = (load_bundle(Path(f"loop-v{number}")) for number in (1, 2))
    assert first.actor.inputs == second.actor.inputs == {"state", "previous", "fallback", "memory"}
    assert first.manifest.training["config"]["gamma"] == second.manifest.training["config"]["gamma"]


@pytest.mark.parametrize(
    ("fallback", "settings", "corrects"),
    [
        (PI, {}, True),
        (PI, {"form": "direct"}, False),
        ("external", {"env_args": {"baseline": "own"}}, True),
        ("external", {}, False),
        ("{constant: 50}", {}, False),
        ("{constant: 50}", {"form": "correction"}, True),
    ],
)
def test_a_correction_is_the_default_where_there_is_a_controller_to_improve_on(fallback, settings, corrects):
    assert resolve_config(TrainConfig(env="Loop-v0", **settings), plant_with(fallback)).corrects == corrects


@pytest.mark.parametrize(
    ("fallback", "settings", "cause"),
    [
        ("hold", {"form": "correction"}, "cannot be built on `hold`"),
        ("external", {"form": "correction"}, "baseline"),
        ("external", {"env_args": {"baseline": [1, 2]}}, "one number for each action"),
        (PI, {"form": "direct", "max_travel": 3}, "`max_travel` is for `form: correction`"),
        (PI, {"track": {"levle": "target"}}, "no signal levle"),
    ],
)
def test_what_cannot_be_corrected_is_refused_with_its_cause(fallback, settings, cause):
    with pytest.raises(BumplessError, match=cause):
        resolve_config(TrainConfig(env="Loop-v0", **settings), plant_with(fallback))


@pytest.mark.parametrize(
    ("old", "new", "limit"),
    [("", "", 4), ("idle: 0", "idle: 0, deadband: 1", 2), ("reward: {", "reward: {moves: {valve: 0.1}, ", 2)],
)
def test_travel_is_held_closer_where_the_plant_file_says_that_moves_matter(old, new, limit):
    plant = parse_plant(PLANT.replace("FALLBACK", PI).replace(old, new))
    assert resolve_config(TrainConfig(env="Loop-v0"), plant).max_travel == limit


def test_the_horizon_follows_the_plants_response():
    plant = plant_with("{constant: 50}")
    quick, slow = (
        FallbackProbe.of(Simulator(env="Loop-v0", env_args={"lag": lag}, episode_steps=300), plant, None, 2_000).horizon
        for lag in (2, 60)
    )
    assert quick == 10
    assert slow == pytest.approx(3 * 60 * np.log(2) / 2, rel=0.1)  # half the energy of an exponential


def test_the_buffer_holds_active_steps_alone_with_the_plants_reward_and_their_true_outcomes():
    learner = learner_for(spread=0)
    for _ in range(300):
        learner.step(warming_up=True)
    table = learner.replay.state()["table"]
    width = learner.layout.width
    before, unit, reward, after = table[:, :width], table[:, width], table[:, width + 1], table[:, width + 2 : -1]
    assert len(table) > 150
    assert not before[:, 2].any()
    assert not after[:, 2].any()
    np.testing.assert_allclose(reward, -np.abs(after[:, 0] - before[:, 1]), atol=1e-4)
    valve = CorrectionScale(np.array([20.0])).to_plant(unit, before[:, 4])
    np.testing.assert_allclose(after[:, 0], before[:, 0] + (valve - before[:, 0]) / 4, atol=0.3)


def test_a_direct_policy_practises_under_max_correction_and_never_while_idle():
    plant = parse_plant(PLANT.replace("FALLBACK", "{constant: 50}").replace("idle: 0", "idle: 0, max_correction: 5"))
    config = resolve_config(TrainConfig(env="Loop-v0", previous=True), plant)
    learner = Learner(Environment(config.eval_env), plant, config)
    for _ in range(50):
        learner.step(warming_up=True)
    table = learner.replay.state()["table"]
    assert not table[:, 2].any()
    sent = table[:, learner.layout.width + 2 + 3]  # the next step's `previous`
    assert (sent.min(), sent.max()) == (45, 55)


def test_a_restored_run_goes_on_exactly_as_the_unbroken_one(tmp_path):
    whole, resumed = learner_for(max_delay=1), learner_for(max_delay=1)

    def save():
        if whole.steps_done == 172:
            write_checkpoint(tmp_path / "saved.npz", {}, whole.state())

    whole.learn(after_step=save)
    resumed.restore(read_state(tmp_path / "saved.npz"))
    resumed.learn()
    assert resumed.unbroken
    np.testing.assert_array_equal(resumed.td3.actor.network.dump(), whole.td3.actor.network.dump())
    assert resumed.evaluations == whole.evaluations


def test_deviations_are_errors_leads_and_changes_against_three_averages():
    deviations = Deviations(plant_with(), None, horizon=20)
    memory = np.zeros((1, deviations.memory_size), np.float32)
    rows = []
    for level in (40.0, 42.0, 42.0):
        row, memory = deviations(np.array([[level, 45, 0]]), np.array([[30.0]]), np.array([[29.0]]), memory)
        rows.append(np.sinh(row[0]))
    error, lead, change, quick, slow = np.array(rows)[:, [0, 1, 2, 5, 8]].T
    np.testing.assert_allclose([error, lead, change], [[5, 3, 3], [1, 1, 1], [0, 2, 0]], atol=1e-4)
    np.testing.assert_allclose([quick, slow], [[0, 2, 1.6], [0, 2, 1.9]], atol=1e-4)


def test_a_correction_is_finer_near_zero_and_reaches_its_size():
    scale, unit, base = (
        CorrectionScale(np.array([10.0])),
        np.array([[-1.0], [0.0], [0.2], [1.0]]),
        np.full((4, 1), 50.0),
    )
    np.testing.assert_allclose(scale.to_plant(unit, base).ravel(), [40, 50, 50.8, 60])
    np.testing.assert_allclose(scale.to_unit(scale.to_plant(unit, base), base), unit)


def test_a_large_move_costs_in_proportion_to_its_size():
    assert move_loss(torch.tensor([[100.0, 0], [-300, 0]]), torch.tensor([0.5, 0])) == pytest.approx(100, rel=1e-3)


def test_travel_leaves_out_the_jumps_to_idle_and_back():
    plant = plant_with("{constant: 50}")
    trace = simulate(Simulator(env="Loop-v0"), [0], Guarded(plant, None, 1))
    trace.source[trace.state[..., 2] == 0] = Source.POLICY
    assert np.ptp(trace.action) == 50
    assert mean_moves(trace) == 0


def drawn_actuators(plant):
    actuators, rng = Actuators(plant, 200, spread=0.25, horizon=80, mean=np.array([50.0])), np.random.default_rng(0)
    for device in range(200):
        actuators.draw(device, rng)
    return actuators


def test_under_an_integrator_a_third_of_the_actuators_meet_another_load():
    felt = drawn_actuators(plant_with())(np.full((200, 1), 50.0))
    assert np.mean(felt == 50) == pytest.approx(2 / 3, abs=0.1)
    assert (felt.min(), felt.max()) == pytest.approx((31.25, 68.75), abs=2)


def test_a_third_of_the_actuators_are_shifted_in_gain_and_late_but_all_can_shut():
    actuators = drawn_actuators(plant_with("external"))
    felt = np.array([actuators(np.full((200, 1), valve))[:, 0] for valve in [50.0] + [60.0] * 60 + [0.0] * 60])
    assert np.mean(felt[1] == 60) == pytest.approx(2 / 3, abs=0.1)
    assert np.mean(felt[1] == 50) == pytest.approx(1 / 6, abs=0.1)
    assert (felt[60].min(), felt[60].max()) == pytest.approx((58, 62.5), abs=0.4)
    np.testing.assert_allclose(felt[-1], 0, atol=1e-6)
