"""`evaluate` and `stress` on a tank with hand-made policies, the search for a PID, and faulty simulators."""

import json
import random
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from click.testing import CliRunner
from gymnasium.spaces import Box

from bumpless.bundle import write_bundle
from bumpless.cli import main
from bumpless.plant import parse_plant
from bumpless.trainer.config import Simulator
from bumpless.trainer.envs.factory import Environment
from bumpless.trainer.evaluation.checks import check_simulator
from bumpless.trainer.evaluation.simulate import Guarded, simulate, under_fallback
from bumpless.trainer.evaluation.tuning import search_pid, with_pids
from tests.support.policies import Graph
from tests.trainer.toys import train

PLANT = """
plant: tank
period_s: 60
state: {level: {unit: cm}, target: {min: 30, max: 70}, pump: {values: [on, off]}}
active_when: {pump: {is: on}}
action: {valve: {unit: "%", min: 0, max: 100, safe: 0, idle: 0}}
fallback:
  FALLBACK
reward: {tracking: {level: {target: target}}}
"""
SLUGGISH = "valve: {pid: {measure: level, target: target, kp: 0.2, ki: 0.0005, bias: 50}}"
STEPS = 30


class Tank(gymnasium.Env):
    """A lag, whose pump is off in the first four steps."""

    observation_space = Box(-np.inf, np.inf, (3,), np.float64)
    action_space = Box(0, 100, (1,), np.float64)

    def __init__(self, gain=1.0, baseline=False):
        self.gain, self.baseline = gain, baseline

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level, self.target, self.steps = 50.0, self.draw(), 0
        return self.observe()

    def step(self, action):
        self.level += (50 + self.gain * (action[0] - 50) - self.level) / 4 * (self.steps >= 4)
        self.steps += 1
        state, info = self.observe()
        return state, 0.0, *self.ending(), info

    def draw(self):
        return self.np_random.uniform(30, 70)

    def ending(self):
        return False, self.steps >= STEPS

    def observe(self):
        info = {"baseline": [self.target]} if self.baseline else {}
        return np.array([self.level, self.target, self.steps < 4]), info


class GlobalStart(Tank):
    def draw(self):
        return random.uniform(30, 70)


class GlobalNoise(Tank):
    def step(self, action):
        return super().step(action + np.random.default_rng().normal())


class OneEpisode(Tank):
    def draw(self):
        return np.random.default_rng(0).uniform(30, 70)


class TimeAsEnd(Tank):
    def ending(self):
        return self.steps >= STEPS, False


class BothFlags(Tank):
    def ending(self):
        return self.steps >= STEPS or self.level > 75, self.steps >= STEPS


class Overflowing(Tank):
    def ending(self):
        return abs(self.level - self.target) > 60 / self.steps, self.steps >= STEPS


class OverflowingOrLate(Overflowing):
    def ending(self):
        return any(super().ending()), False


class NoSeed(Tank):
    def reset(self):
        return super().reset()[0]


class NoInfo(Tank):
    def reset(self, **keys):
        return super().reset(**keys)[0]


class FourAnswers(Tank):
    def step(self, action):
        state, reward, _, done, info = super().step(action)
        return state, reward, done, info


class Fragile(Tank):
    def step(self, action):
        return super().step(np.where(self.steps > 4 and action > 66, np.nan, action))


class Crossed(gymnasium.Env):
    """The first action raises the second reading, and the second lowers the first, in units a thousand times larger."""

    observation_space, action_space = Box(-np.inf, np.inf, (2,), np.float64), Box(-1, 1, (2,), np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.load = np.zeros(2), self.np_random.uniform(-0.5, 0.5, 2)
        return self.state, {}

    def step(self, action):
        self.state = self.state + (np.array([[200, -1000], [1, 0.3]]) @ (action + self.load) - self.state) / 5
        return self.state, -np.abs(self.state) @ [0.001, 1], False, False, {}


def env(kind):
    return f"{__name__}:{kind.__name__}"


def plant_with(fallback=SLUGGISH):
    return parse_plant(PLANT.replace("FALLBACK", fallback))


def simulator(kind=Tank, **keys):
    return Simulator(env=env(kind), **keys).scored_by(plant_with())


def run(command, *options, fallback=SLUGGISH, push=1.0, kind=Tank, corrects=True):
    """With a policy that adds `push` times the error to its base, or else to the target."""
    folder = Path(f"{len(list(Path().iterdir()))}")
    folder.mkdir()
    (folder / "plant.yaml").write_text(PLANT.replace("FALLBACK", fallback))
    graph = Graph(state=3, fallback=1) if corrects else Graph(state=3)
    base = "fallback" if corrects else graph.MatMul("state", [[0], [1], [0]])
    model = graph.model(action=graph.Add(base, graph.Clip(graph.MatMul("state", [[-push], [push], [0]]), -20, 20)))
    about = {"correction": {"valve": 20}} if corrects else {}
    write_bundle(folder / "v1", plant_with(fallback), model, None, np.array([[40.0, 50, 0], [60, 50, 0]]), about)
    arguments = [command, str(folder / "v1"), "--env", env(kind), "--episodes", "6", *options]
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_three_controllers_are_shown_and_the_printed_pid_is_the_one_that_was_judged():
    text, data = run("evaluate", "--out", "new/page.html").stdout, json.loads(run("evaluate", "--json").stdout)
    assert text.startswith("v1 beats the fallback.")
    assert "The PID below does better than the policy." in text
    errors = [
        data[name]["performance"]["tracking"]["level"]["mean_error"] for name in ("fallback", "best_pid", "policy")
    ]
    assert f"level: mean error (cm) {' '.join(f'{error:.3g}' for error in errors)}" in " ".join(text.split())
    assert errors[1] < errors[2] < errors[0]

    [line] = [line.strip() for line in text.splitlines() if "{pid:" in line]
    taken = json.loads(run("evaluate", "--json", "--no-search", fallback=line).stdout)
    assert (taken["fallback"]["returns"], taken["best_pid"]) == (data["best_pid"]["returns"], None)
    page = Path("new/page.html").read_text()
    assert all(part in page for part in (line, '"name":"best PID"', '"name":"target"', "verdict good"))


@pytest.mark.parametrize(("push", "reason"), [(0, "Both have a mean return"), (-0.1, "a difference of -")])
def test_a_policy_that_is_no_better_is_said_first_to_have_lost(push, reason):
    first, second, *_ = run("evaluate", "--no-search", push=push).stdout.splitlines()
    assert first == "v1 did NOT beat the fallback, so keep your controller."
    assert reason in second


def test_there_is_no_gain_over_a_stand_in_but_there_is_over_a_baseline():
    options = {"fallback": "valve: external", "corrects": False}
    blind = json.loads(run("evaluate", "--json", **options).stdout)
    assert (blind["gain"], blind["gain_interval"], blind["beat_fallback"]) == (None, None, None)
    assert blind["best_pid"]["mean_return"] > blind["fallback"]["mean_return"]
    stressed = run("stress", "--no-search", **options).stdout
    assert "stand-in" in stressed
    assert "better" not in stressed.replace("higher is better", "")

    seeing = json.loads(run("evaluate", "--json", "--no-search", "--env-arg", "baseline=true", **options).stdout)
    assert (seeing["beat_fallback"], seeing["caveats"]) == (True, [])
    assert seeing["fallback"]["mean_return"] > blind["fallback"]["mean_return"] / 10


def test_stress_faults_the_sensor_alone_and_gives_a_bare_correction_its_base():
    result = run("stress", "--json", "--no-search")
    scenarios = {each["name"]: each for each in json.loads(result.stdout)["scenarios"]}
    assert result.exit_code == 0
    assert scenarios["healthy"]["bare"] == scenarios["healthy"]["guarded"]  # this plant has no guards to take off
    assert scenarios["healthy"]["guarded"]["fallback_share"] == 0  # though the pump is off for a while
    assert scenarios["gain=0.8"]["against_fallback"] == "better"
    by_name = json.loads(run("stress", "--json", "--no-search", "--signal", "level").stdout)["scenarios"]
    assert list(scenarios.values()) == by_name


def test_losing_to_the_fallback_on_a_shifted_plant_fails_unless_the_loss_is_allowed():
    brisk = "valve: {pid: {measure: level, target: target, kp: 1, ki: 0.005, bias: 50}}"
    policy = {"fallback": brisk, "corrects": False, "push": 1}  # with no integral action, it leaves an offset
    result = run("stress", "--no-search", "--json", "--shift", "gain=0.5", **policy)
    data = json.loads(result.stdout)
    assert (result.exit_code, [failure.split(":")[0] for failure in data["failures"]]) == (3, ["gain=0.5"])
    assert [data["scenarios"][row]["against_fallback"] for row in (0, -1)] == ["better", "worse"]
    assert run("stress", "--no-search", "--shift", "gain=0.5", "--max-loss", "9", **policy).exit_code == 0


def test_stress_fails_a_policy_that_pushes_the_wrong_way_whatever_it_earns():
    result = run("stress", "--no-search", "--max-loss", "100", push=-0.5)
    assert result.exit_code == 3
    assert result.stdout.startswith("v1 FAILED the stress test.\nFailed: it pushes the opposite way to the PID")
    assert "gain=0.8, gain=1.2." in result.stdout.splitlines()[2]


def test_a_batch_of_settings_decides_as_each_would_alone():
    plant, settings = plant_with(), np.array([[[2, 0.01, 30, 40]], [[0.5, 0, 0, 60]]])
    batch = Guarded(plant, None, 2)
    batch.controller.retune(settings)
    actions = simulate(simulator(), [7, 7], batch).action
    for device, [row] in enumerate(settings.tolist()):
        gains = plant.fallback["valve"].pid.model_copy(update=dict(zip(("kp", "ki", "kd", "bias"), row, strict=True)))
        alone = under_fallback(simulator(), with_pids(plant, {"valve": gains}), range(7, 8))
        np.testing.assert_array_equal(actions[:, device], alone.action[:, 0])


def test_with_no_pid_to_start_from_the_search_finds_which_way_the_plant_answers():
    plant, reverse = plant_with("valve: {constant: 50}"), simulator(env_args={"gain": -2.0})
    found = search_pid(reverse, plant, derivative=False)
    assert (found.gains["valve"].kp < 0, found.gains["valve"].kd) == (True, 0)
    tuned, constant = (under_fallback(reverse, each, range(10)).returns.mean() for each in (found.plant, plant))
    assert tuned > constant / 20


def test_the_search_pairs_each_action_with_the_reading_that_it_moves():
    action = {"min": -1, "max": 1, "safe": 0}
    keys = {"plant": "crossed", "period_s": 1, "state": {"a": {}, "b": {}}, "action": {"u": action, "v": action}}
    tracking = {"a": {"target": 0, "weight": 0.001}, "b": {"target": 0}}
    plant = parse_plant(json.dumps(keys | {"fallback": {"u": "hold", "v": "hold"}, "reward": {"tracking": tracking}}))
    crossed = Simulator(env=env(Crossed), episode_steps=40)
    found = search_pid(crossed, plant)
    assert [(gains.measure, gains.kp > 0) for gains in found.gains.values()] == [("b", True), ("a", False)]
    tuned, held = (under_fallback(crossed, each, range(10)).returns.mean() for each in (found.plant, plant))
    assert tuned > held / 10


def test_a_simulator_that_breaks_under_the_search_still_gets_its_verdict():
    timid = "valve: {pid: {measure: level, target: target, kp: 0.7, bias: 50}}"
    result = run("evaluate", kind=Fragile, fallback=timid, push=0)
    assert result.exit_code == 0
    assert "The search for a PID stopped" in result.stdout


@pytest.mark.parametrize(
    ("kind", "fault"),
    [
        (Tank, None),
        (Overflowing, None),
        (GlobalStart, "ignores its seed"),
        (GlobalNoise, "ignores its seed"),
        (OneEpisode, "the same episode whatever the seed"),
        (TimeAsEnd, f"`time_limit: {STEPS}`"),
        (BothFlags, f"`time_limit: {STEPS}`"),
    ],
)
def test_a_faulty_simulator_is_named(kind, fault):
    faults = check_simulator(simulator(kind), plant_with()).faults
    assert [fault in each for each in faults] == ([True] if fault else [])


def test_a_time_limit_that_only_the_policy_reaches_is_named_too():
    options = {"kind": OverflowingOrLate, "fallback": "valve: {constant: 0}", "corrects": False}
    assert f"`time_limit: {STEPS}`" in run("evaluate", "--no-search", **options).stdout


@pytest.mark.parametrize("command", ["evaluate", "stress"])
def test_no_paired_comparison_is_claimed_where_the_seed_is_ignored(command):
    data = json.loads(run(command, "--json", "--no-search", kind=GlobalStart).stdout)
    assert data["paired"] is False
    assert "ignores its seed" in data["caveats"][0]


def test_the_time_limit_key_makes_a_cut_off_and_leaves_true_endings():
    def last_step(valve):
        tank = Environment(simulator(BothFlags, time_limit=STEPS))
        tank.reset(0)
        while not any(flags := tank.step(np.array([valve]))[2:4]):
            pass
        return flags

    assert (last_step(50.0), last_step(100.0)) == ((False, True), (True, False))
    assert "Warning: " in train(env=env(TimeAsEnd)).stderr
    mended = train("--json", env=env(TimeAsEnd), time_limit=STEPS)
    again = ["evaluate", json.loads(mended.stdout)["bundle"], "--env", env(TimeAsEnd), "--episodes", "6"]
    assert "terminated" not in mended.output + CliRunner().invoke(main, again).output


@pytest.mark.parametrize("wrapped", [{}, {"max_episode_steps": 9}])
@pytest.mark.parametrize("kind", [NoSeed, NoInfo, FourAnswers])
def test_gyms_old_interface_is_named_in_one_line_before_any_work(kind, wrapped):
    results = [train(env=env(kind), env_args=wrapped), CliRunner().invoke(main, ["compare", "train.yaml"])]
    assert not Path("runs").exists()
    for result in (*results, run("evaluate", kind=kind), run("stress", kind=kind)):
        [line] = result.stderr.splitlines()
        assert (result.exit_code, "Gym's old interface" in line) == (1, True)


def test_a_comparison_names_a_faulty_simulator_once():
    keys = {"env": env(GlobalStart), "steps": 20, "hidden_sizes": [8], "eval_episodes": 2}
    Path("train.yaml").write_text(json.dumps(keys))
    result = CliRunner().invoke(main, ["compare", "train.yaml", "--seeds", "2", "--jobs", "1"])
    assert result.stdout.count("ignores its seed") == 1
    assert "ignores its seed" in Path("runs/comparison-1/report.html").read_text()
