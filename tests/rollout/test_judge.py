"""The judge on made-up sums, where many rollouts and odd rewards cost little."""

import math
from contextlib import closing

import numpy as np
import pytest
from scipy import stats

from bumpless.app.rollout import metrics as columns
from bumpless.app.rollout.judge import judge, reward_margin
from bumpless.app.rollout.metrics import BlockSums, Observation, OutcomeRow, StageMetrics
from bumpless.app.rollout.sequential import as_t_score, boundary, surprise
from bumpless.app.rollout.stages import Rollout, Stage
from bumpless.errors import BumplessError
from bumpless.plant import parse_plant
from bumpless.plant.schema import RolloutRules
from tests.support.plants import OVEN
from tests.support.rollout_trials import simulate

ON_CANDIDATE = 20  # the first of the devices


def judged(rewards, decisions=10, **rules):
    """`rewards` has a mean for each block and device, and NaN where the device was silent."""
    block, unit = np.nonzero(~np.isnan(rewards))
    sums = np.zeros((len(unit), columns.COLUMNS))
    counts = np.broadcast_to(decisions, rewards.shape)[block, unit]
    sums[:, [columns.DECISIONS, columns.ACTED, columns.REWARDED]] = counts[:, None]
    sums[:, columns.BLOCKS], sums[:, columns.REWARD] = 1, counts * rewards[block, unit]
    stage = Stage("oven", "", Rollout(live="old", candidate="new", percent=10), RolloutRules(**rules), 10)
    return judge(stage, BlockSums(unit, block, unit < ON_CANDIDATE, sums))


def noise(gain=0.0, blocks=20):
    return np.random.default_rng(1).normal(size=(blocks, 200)) + gain * (np.arange(200) < ON_CANDIDATE)


@pytest.mark.parametrize(("gain", "verdict"), [(0, "advance"), (-0.1, "advance"), (-1, "roll_back")])
@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-9, 0), (1e6, -1e11)])
def test_the_verdict_does_not_depend_on_the_reward_s_unit(gain, verdict, scale, offset):
    evidence = judged(noise(gain, blocks=100) * scale + offset)
    assert evidence.verdict == verdict
    assert evidence.measures[0].margin == pytest.approx(0.45 * scale, rel=0.05)


@pytest.mark.parametrize("scale", [1e-3, 0.01, 100, 1e3])
@pytest.mark.parametrize("changed_at", [3, 50])
def test_the_margin_follows_rewards_that_change_their_scale_in_mid_stage(scale, changed_at):
    for gain, verdict in [(0, "advance"), (-2, "roll_back")]:
        rewards = noise(blocks=changed_at + 20) - 5
        rewards[changed_at:] = scale * (noise(gain) - 5)
        evidence = judged(rewards)
        assert evidence.verdict == verdict
        assert evidence.measures[0].margin == pytest.approx(0.45 * scale, rel=0.1)
    assert judged(rewards, margin={"reward": 0.5}).verdict == "roll_back"


def test_a_quiet_spell_does_not_clear_a_candidate_that_is_in_doubt():
    rewards = noise(-0.35) - 5
    assert judged(rewards).verdict == "hold"
    assert judged(np.concatenate([rewards, (noise(blocks=12) - 5) / 8])).verdict != "advance"


def test_a_long_stage_keeps_its_latest_blocks_apart_and_its_sums_right(tmp_path, monkeypatch):
    monkeypatch.setattr(columns, "CELLS_APART", 40)
    stage = Stage(
        "oven", "", Rollout(live="old", candidate="new", percent=10), RolloutRules(block_s=10, washout_s=1), 1
    )
    with closing(StageMetrics(stage, tmp_path)) as metrics:
        for block in range(101):
            ids = [f"{block:08}{unit:08}".encode() for unit in range(4)]
            metrics.add([Observation(key, 1, None, key[-1:].decode(), False, 10 * block, 1, 0, 0) for key in ids])
        metrics.revise([OutcomeRow(f"{5:08}{2:08}".encode(), 7, None)])
        sums = metrics.block_sums()
    assert sums.by_unit()[0][:, columns.REWARD].tolist() == [100, 100, 106, 100]
    assert (sums.block.max(), len(sums.block) <= 44) == (100, True)


def test_neither_the_candidate_nor_the_fleet_nor_a_glitch_widens_the_margin():
    rewards = noise()
    usual = judged(rewards).measures[0].margin
    rewards[:, :ON_CANDIDATE] *= 100
    rewards += 1000 * np.arange(200) + 3 * np.sin(np.arange(20))[:, None]
    rewards[5, 100] = 1e12
    assert judged(rewards).measures[0].margin == pytest.approx(usual, rel=0.15)


def test_a_stated_margin_decides_what_is_tolerated():
    assert judged(noise(-1), margin={"reward": 2}).verdict == "advance"
    assert judged(noise(-0.2, blocks=100), margin={"reward": 0.01}).verdict == "roll_back"


def test_a_constant_reward_is_no_evidence_until_a_margin_is_stated():
    constant, counts = np.full((10, 200), 0.1), np.random.default_rng(0).integers(5, 50, (10, 200))
    assert "gives no margin" in judged(constant, counts).summary
    assert judged(constant, counts, margin={"reward": 0.01}).verdict == "advance"
    constant[:, :ON_CANDIDATE] = 0.09
    assert judged(constant, counts).verdict == "roll_back"


@pytest.mark.parametrize("glitch", [1e9, -1e9])
@pytest.mark.parametrize("device", [0, 100])
def test_one_wild_reward_proves_nothing_and_hides_no_harm(glitch, device):
    for gain, verdict in [(0, "hold"), (-1, "roll_back")]:
        rewards = noise(gain)
        rewards[5, device] = glitch
        assert judged(rewards).verdict == verdict


def test_ruin_of_a_few_devices_is_harm():
    rewards = noise()
    rewards[:, :6] -= 100
    assert judged(rewards).verdict == "roll_back"


def test_devices_that_fall_silent_on_the_candidate_hold_it_back():
    rewards = noise(gain=2)
    rewards[2:, :7] = np.nan
    assert "fall silent" in judged(rewards).summary


def test_gross_harm_is_found_in_the_first_block_but_an_advance_takes_time():
    assert judged(noise(-5, blocks=1)).verdict == "roll_back"
    assert judged(noise(5, blocks=3)).lacking == ["more time: 1 of the 2 whole blocks of 240 s that it takes"]


def test_simulated_rollouts_end_as_they_should():
    ends = {row["candidate"]: row for row in simulate("200", 6, ["Bumpless"])}
    assert (ends["identical"]["rolled_back"], ends["worse"]["rolled_back"]) == (0, 1)
    assert ends["better"]["live"] > 0.8


def test_a_random_walk_seldom_crosses_the_boundary_however_often_it_is_read():
    steps = np.arange(1, 2001)
    scores = np.random.default_rng(0).normal(size=(2000, len(steps))).cumsum(axis=1) / np.sqrt(steps)
    assert (scores > 1.645).any(axis=1).mean() > 0.3
    assert 0.02 < (scores > [boundary(step / 2, 0.05) for step in steps]).any(axis=1).mean() < 0.05


@pytest.mark.parametrize("freedom", [2, 4, 9, 30, 1000])
def test_t_scores_are_close_and_never_too_narrow(freedom):
    exact = stats.t.isf(stats.norm.sf(2.8), freedom)
    assert exact <= as_t_score(2.8, freedom) < exact * (1 + 1 / freedom)


def test_twelve_heads_in_a_row_are_as_surprising_as_their_odds():
    score = surprise(np.ones(12), np.ones(12, bool), 0.5)
    assert math.exp(-(score**2) / 2) == pytest.approx(0.5**12)


@pytest.mark.parametrize(
    ("rules", "cause"),
    [("{by: week}", "rollout.by"), ("{block_s: 60, washout_s: 60}", "shorter"), ("{margin: {reward: 0}}", "margin")],
)
def test_rules_that_cannot_work_are_refused(rules, cause):
    with pytest.raises(BumplessError, match=cause):
        parse_plant(f"{OVEN}rollout: {rules}")


def judged_by_time(gains, percent, fresh=2, conditions=None):
    """Each pair's candidate earns its gain, and a stage's ends hold half a pair each."""
    block = np.arange(1, 2 * len(gains) + 3)
    arm = block % 4 // 2 == block % 2
    sums = np.zeros((len(block), columns.COLUMNS))
    sums[:, [columns.DECISIONS, columns.ACTED, columns.REWARDED, columns.BLOCKS]] = 1
    sums[1:-1, columns.REWARD] = arm[1:-1] * np.repeat(gains, 2)
    rules = RolloutRules(by="time", margin={"reward": 0.5})
    stage = Stage("oven", "", Rollout(live="old", candidate="new", percent=percent), rules, 10)
    return judge(stage, BlockSums(0 * block, block, arm, sums, block > 2 * (len(gains) - fresh) + 1, conditions))


@pytest.mark.parametrize(
    ("gains", "percent", "fresh", "verdict"),
    [
        ([1, -1], 5, 2, "advance"),
        ([0, -2], 5, 2, "hold"),
        ([1] * 30, 25, 1, "hold"),
        ([1] * 30, 50, 7, "hold"),
        ([1] * 30, 50, 8, "advance"),
        ([2, -2] * 5, 50, 8, "hold"),
        ([-1] * 30, 25, 0, "roll_back"),
    ],
)
def test_by_time_a_stage_needs_pairs_of_its_own_and_only_the_last_needs_proof(gains, percent, fresh, verdict):
    assert judged_by_time(gains, percent, fresh).verdict == verdict


@pytest.mark.parametrize(("pairs", "width"), [(8, 2), (12, 2), (12, 8), (24, 8)])
def test_conditions_that_explain_nothing_take_up_none_of_the_effect(pairs, width):
    draws = np.random.default_rng(0).normal(size=(100, 2 * pairs + 2, width))
    found = [judged_by_time([-1] * pairs, 50, pairs, each).measures[0].difference for each in draws]
    assert np.mean(found) == pytest.approx(-1, abs=0.05)


def test_a_disturbance_that_is_allowed_for_does_not_widen_the_margin():
    own, weather = np.random.default_rng(0).normal(size=(2, 400))
    sums, block = np.ones((400, columns.COLUMNS)), np.arange(400)
    sums[:, columns.REWARD] = own + 5 * weather
    cells = BlockSums(0 * block, block, block < 0, sums, None, weather[:, None])
    assert reward_margin(cells, across_units=False) == pytest.approx(0.45, rel=0.15)
