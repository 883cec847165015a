"""What a loop's own logs show of its plant, and what they do not."""

import re
from pathlib import Path

import numpy as np
import pytest

from bumpless.plant import parse_plant
from bumpless.trainer.config import LearntSimulator, TrainConfig
from bumpless.trainer.envs.factory import Environment
from bumpless.trainer.envs.identified import IdentifiedPlant
from bumpless.trainer.evaluation.simulate import Guarded, simulate
from bumpless.trainer.logs import Episode, Transitions
from bumpless.trainer.offline.channel import Channel, Running, stem_positions, step_response
from bumpless.trainer.offline.dataset import model_spec
from bumpless.trainer.offline.experience import HELD_OUT, Experience
from bumpless.trainer.offline.identification import identify
from bumpless.trainer.offline.prediction_error import respond
from tests.support.loops import KINDS, PAIR, Loop, coin_flips, run_pair, run_under_pi


def loop_of(kind):
    return Loop(KINDS.index(kind))


def experience_of(rows, signals=3):
    episode = Episode(rows[:, :signals], rows[:-1, signals:], None, False, "", "", 0)
    return Experience.of(Transitions.of([episode]), None, 0, np.random.default_rng(0), 750)


def identified(text, experience, *, unlogged=(), tested=False):
    plant = parse_plant(text)
    task = model_spec(TrainConfig(plant="p", logs="l"), plant)
    return identify(plant, task, experience, None, 0, unlogged, tested=tested)


def found_in(loop, rows, text=None, **options):
    return identified(text or loop.plant_text(), experience_of(rows.round(2)), **options)[1]


def external(loop):
    return loop.plant_text().replace("valve: {pid:", "valve: external #")


@pytest.mark.parametrize("kind", ["plain", "integrating", "reverse", "delayed", "hidden"])
def test_changes_of_target_alone_show_the_gain_lag_and_delay(kind):
    loop = loop_of(kind)
    found = found_in(loop, run_under_pi(loop, 6_000))
    [response] = found.responses
    assert (found.objection, response.integrates) == (None, kind == "integrating")
    for name, truth in loop.truth(integrates=response.integrates).items():
        interval = getattr(response, name)
        assert interval.low <= truth <= interval.high < interval.low + 2 * abs(truth) + 20 * (name == "delay_s")


def test_logs_that_show_only_the_controller_are_refused_with_the_test_that_settles_it():
    loop = loop_of("steady")
    rows = run_under_pi(loop, 6_000)
    refused = found_in(loop, rows)
    assert "only the inverse of the controller" in refused.objection
    assert refused.test == "bumpless excite loop --size valve=5 --for 6h"
    assert refused.lines() == []
    # A tenth of so narrow a range, which is the default limit, would end the test at once.
    narrow = found_in(loop, rows, loop.plant_text().replace("min: 0, max: 200", "min: 90, max: 110"))
    largest, limit = np.abs(rows[:, 0] - 100).max(), re.search(r"--max-error reading=(\S+)", narrow.test)[1]
    assert 2 < largest < float(limit) < 3 * largest
    # A PI with a low gain is the sign of a strong plant, which the usual size would push past that limit.
    timid = loop.plant_text().replace(f"kp: {loop.kp:.6f}", "kp: 0.2")
    assert 2 < float(re.search(r"valve=(\S+)", found_in(loop, rows, timid).test)[1]) < 3

    tested = run_under_pi(loop, 2_160, added=coin_flips(loop, 5, 2_160))
    assert found_in(loop, tested).signs == {("valve", "reading"): "raises"}
    assert found_in(loop, tested).objection is None
    # With a controller that is not known, moves are free only if its own output was logged beside them.
    assert found_in(loop, tested, external(loop)).objection
    assert found_in(loop, tested, external(loop), tested=True).objection is None


def test_a_controller_that_runs_between_the_rows_is_not_taken_for_the_plant():
    loop = loop_of("coarse")
    assert "inverse of the controller" in found_in(loop, run_under_pi(loop, 3_000), external(loop)).objection


def test_a_fallback_of_the_wrong_sign_is_named_and_no_test_is_asked_for():
    loop = loop_of("reverse")
    rows = run_under_pi(loop, 3_000)
    loop.kp, loop.ki = -loop.kp, -loop.ki
    found = found_in(loop, rows)
    assert "more `valve` lowers `reading`, and the fallback's PID takes it that it raises it" in found.objection
    assert found.test is None


def test_the_correction_shrinks_as_the_logs_show_less():
    loop, sizes = loop_of("steady"), []
    for size in (8, 0.7):
        flips = np.repeat(np.random.default_rng(0).choice([-size, size], 300), 10)
        sizes.append(found_in(loop, run_under_pi(loop, 3_000, added=flips)).largest["valve"])
    assert sizes[0] == 20
    assert 5 <= sizes[1] < 15


def test_the_correction_does_not_far_outrun_the_rate_limit_unless_the_plant_file_says_so():
    loop = loop_of("plain")
    rows = run_under_pi(loop, 2_000)
    for limits, largest in (("max_step: 1.5", 6), ("max_step: 1.5, max_correction: 10", 10)):
        text = loop.plant_text().replace("safe: 0", f"safe: 0, {limits}")
        assert found_in(loop, rows, text).largest == {"valve": largest}


def test_nothing_is_fitted_to_held_out_steps():
    loop = loop_of("plain")
    experience = experience_of(run_under_pi(loop, 2_000))
    before = identified(loop.plant_text(), experience)[0].links[0]
    held, steps = experience.part == HELD_OUT, experience.steps
    steps = Transitions(*(each.copy() for each in steps))
    steps.state[held] += 3
    steps.next_state[held] += 3
    steps.action[held] *= 1.1
    changed = Experience(steps, experience.old, experience.weight, experience.part, experience.ends_stretch)
    after = identified(loop.plant_text(), changed)[0].links[0]
    assert after.channel == before.channel
    assert (after.draws == before.draws).all()


def test_two_actions_are_told_apart_and_neither_moves_a_disturbance():
    model, found = identified(PAIR, experience_of(run_pair(), 5))
    assert {(each.action, each.reading): each.gain.value for each in found.responses} == pytest.approx(
        {("u", "a"): 1, ("v", "a"): 0.5, ("v", "b"): -2}, rel=0.15
    )
    assert {link.reading for link in model.links} == {0, 1}


def test_the_simulator_replays_the_logs_under_their_actions_and_draws_a_plant_for_each_episode():
    loop = loop_of("plain")
    rows = run_under_pi(loop, 4_000)
    model, _ = identified(loop.plant_text(), experience := experience_of(rows))
    model.save(Path("simulator.npz"))
    simulator, effects = LearntSimulator(env="simulator.npz"), []
    for seed in range(8):
        played = []
        for extra in (0, 1):
            env = Environment(simulator)
            first = np.flatnonzero(rows[:, 0] == env.reset(seed)[0]).item()
            played.append([env.step(rows[first + step, 3:] + extra)[0] for step in range(100)])
        assert experience.part[first] == HELD_OUT
        assert played[0] == pytest.approx(rows[first + 1 : first + 101, :3])
        effects.append(played[1][-1][0] - played[0][-1][0])
    assert np.mean(effects) == pytest.approx(loop.gain, rel=0.2)
    assert np.ptp(effects) > 0.15 * loop.gain

    env = Environment(simulator.used_for("selection"))
    assert not any(experience.part[rows[:-1, 0] == env.reset(seed)[0]] == HELD_OUT for seed in range(30))
    # Its PI takes over the running loop, and so does as it did in the logs.
    trace = simulate(simulator, range(8), Guarded(parse_plant(loop.plant_text()), None, 8))
    firsts = [np.flatnonzero(rows[:, 0] == reading).item() for reading in trace.state[0, :, 0]]
    logged = np.abs(rows[1:, 0] - rows[:-1, 1])[np.arange(100)[:, None] + firsts]
    assert -trace.reward[:100].mean() == pytest.approx(logged.mean(), rel=0.05)


def test_practice_on_the_logs_of_a_test_mostly_keeps_only_their_noise():
    loop = loop_of("hidden")
    model, _ = identified(loop.plant_text(), experience_of(run_under_pi(loop, 2_000)), unlogged=["setpoint"])
    spreads = {}
    for use in ("practice", "selection", "held_out"):
        env = IdentifiedPlant(model, use, 1.0, None)
        spreads[use] = np.array([env.draw(np.random.default_rng(seed)).states[:, 0].std() for seed in range(40)])
    calm = spreads["practice"] < 3 * loop.noise
    assert 0.5 < calm.mean() < 1
    assert spreads["practice"][calm].min() > 0.8 * loop.noise
    assert min(*spreads["selection"], *spreads["held_out"]) > 3 * loop.noise


def test_a_channel_answers_alike_in_the_fit_and_in_the_simulator():
    channel = Channel(0.3, 0.5, delay=2.4, second_pole=0.8, lead=-0.5, band=0.1, slip=0.5)
    fitted = respond(channel, np.eye(60)[0]).cumsum()
    assert step_response(channel, 60)[1:] == pytest.approx(fitted)
    assert step_response(channel.slower_first(), 60)[1:] == pytest.approx(fitted)

    commands = (0.5 + np.random.default_rng(0).normal(0, 0.08, 200).cumsum()).clip(0, 1)
    running = Running(Channel(1, 1, band=0.1, slip=0.5, centre=0), commands[0])
    assert [running.arriving(each) for each in commands] == pytest.approx(stem_positions(commands, 0.1, 0.5))
