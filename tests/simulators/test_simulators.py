import random

import gymnasium
import numpy as np
import pytest
import tclab
from gymnasium.utils.env_checker import check_env

import bumpless.simulators  # noqa: F401
from bumpless.plant import load_plant

PLANTS = {"heater": "tclab-heater", "setpoint": "example-setpoint-control", "coil": "air-handler-coil"}


def held_at(env, action, steps, seed=0):
    """The observations, rewards and broken limits under one action."""
    env.reset(seed=seed)
    outcomes = [env.step(np.array([action])) for _ in range(steps)]
    observations, rewards, _, _, infos = zip(*outcomes, strict=True)
    return np.array(observations), np.array(rewards), np.array([info["limit_broken"] for info in infos])


@pytest.mark.filterwarnings("ignore:.*symmetric and normalized space")  # actions are in engineering units
@pytest.mark.parametrize("name", PLANTS)
def test_a_simulator_is_a_sound_environment_with_its_plants_ranges(name, shipped_policies):
    env = gymnasium.make(PLANTS[name]).unwrapped
    check_env(env, skip_render_check=True)
    plant = load_plant(shipped_policies / name / "plant.yaml")
    ranges = [each.range for each in plant.state.values()], [(each.min, each.max) for each in plant.action.values()]
    for space, declared in zip((env.observation_space, env.action_space), ranges, strict=True):
        assert list(zip(space.low, space.high, strict=True)) == declared
    for action in (env.action_space.low[0], env.action_space.high[0]):
        assert all(observation in env.observation_space for observation in held_at(env, action, 1000)[0])


@pytest.mark.parametrize("env_id", PLANTS.values())
def test_simulators_in_one_process_share_no_noise_and_print_nothing(env_id, capsys):
    one, twin, other = (gymnasium.make(env_id) for _ in range(3))
    shared = random.getstate()
    for env, seed in ((one, 1), (twin, 1), (other, 2)):
        env.reset(seed=seed)
    runs = np.array([[env.step(np.array([5.0]))[0] for env in (one, other, twin)] for _ in range(50)])
    np.testing.assert_array_equal(runs[:, 0], runs[:, 2])
    assert not np.array_equal(runs[:, 0], runs[:, 1])
    assert random.getstate() == shared
    assert capsys.readouterr().out == ""


def test_the_heater_warms_as_tclabs_own_model_does():
    model = tclab.TCLabModel(synced=False)
    model.tlast = 0
    model.Q1(60)
    model.update(300)
    observations, _, _ = held_at(gymnasium.make("tclab-heater"), 60, steps=30)
    assert observations[-1, 0] == pytest.approx(model.T1, abs=0.7)  # two steps of the sensor


def test_full_power_passes_the_interlock_and_the_boards_limit():
    observations, _, broken = held_at(gymnasium.make("tclab-heater"), 100, steps=200)
    assert observations[-1, 0] == pytest.approx(80.9, abs=0.5)
    assert broken[-1]
    assert not broken[observations[:, 0] < 77].any()


def test_the_heaters_parameters_shift_where_it_settles():
    observations, _, _ = held_at(gymnasium.make("tclab-heater", ambient_c=10.0, strength=1.5), 50, steps=200)
    assert observations[-1, 0] == pytest.approx(10 + 1.5 * 59.9 / 2, abs=0.5)


def test_the_main_breaks_limits_at_both_ends_and_pays_best_between():
    env = gymnasium.make("example-setpoint-control")
    low, middle, high = (held_at(env, bar, steps=1000) for bar in (3.0, 5.8, 8.0))
    assert middle[1].sum() > max(low[1].sum(), high[1].sum())
    assert middle[2].mean() < 0.2 < min(low[2].mean(), high[2].mean())


def test_the_coil_runs_by_day_and_is_scored_only_then():
    observations, rewards, _ = held_at(gymnasium.make("air-handler-coil"), 30, steps=2 * 1440)
    running = observations[:, 3] == 0
    assert running.sum() == 2 * 720
    np.testing.assert_array_equal(rewards[1:] < 0, running[:-1])


def coil_response(opened_to, **parameters):
    """What moving the valve from 30% adds to the supply air, minute by minute, under the same weather."""
    runs = []
    for valve in (30, opened_to):
        env = gymnasium.make("air-handler-coil", **parameters)
        held_at(env, 30, steps=100)
        runs.append([env.step(np.array([valve]))[0][0] for _ in range(40)])
    return np.subtract(runs[1], runs[0])


@pytest.mark.parametrize(("delay_s", "lag_s"), [(120, 180), (300, 180), (0, 480)])
def test_the_coil_answers_after_its_dead_time_and_at_the_pace_of_its_lag(delay_s, lag_s):
    response = coil_response(40, delay_s=delay_s, lag_s=lag_s)
    assert np.flatnonzero(response)[0] == delay_s // 60
    minutes = 1 + np.argmax(response > 0.63 * response[-1])
    assert 60 * minutes == pytest.approx(delay_s + lag_s + 30, abs=90)


def test_the_coils_valve_sticks_and_its_gain_can_be_shifted():
    assert not coil_response(30.5).any()
    assert coil_response(30.5, stiction=0.0)[-1] > 0.1
    assert 0 < coil_response(40, gain=0.5)[-1] < 0.7 * coil_response(40)[-1]
