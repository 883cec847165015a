import numpy as np
import pytest

from bumpless.trainer.config import TrainConfig
from bumpless.trainer.encoding import Normalization
from bumpless.trainer.envs.training import EnvStep
from bumpless.trainer.td3.replay import LEAST_ERROR, Priorities, ReplayBuffer


def filled(count, ends=(), time_limits=(), **settings):
    """Step n goes from input n to input n + 1, and pays 8."""
    config = TrainConfig(env="unused", **{"gamma": 0.5, "n_step": 1, "smoothness": 1, "buffer_size": 1000, **settings})
    replay = ReplayBuffer(1, 1, config, np.random.default_rng(0), config.buffer_size)
    for n in range(count):
        replay.add(np.array([n]), np.array([0.5]), EnvStep(8, np.array([n + 1]), n in ends, n in (*ends, *time_limits)))
    return replay


def stretches(replay):
    """From each input: the reward, the input reached and its discount."""
    _, batch = replay.sample(200, Normalization.none(1))
    assert np.array_equal(batch.following, batch.inputs + 1)
    rows = np.hstack([batch.inputs, batch.reward, batch.next_inputs, batch.discount]).tolist()
    return {start: tuple(rest) for start, *rest in rows}


def test_a_full_buffer_forgets_its_oldest_rows():
    assert stretches(filled(5, buffer_size=3)) == {2: (8, 3, 0.5), 3: (8, 4, 0.5), 4: (8, 5, 0.5)}


def test_n_steps_stop_at_an_ending_a_time_limit_and_the_newest_row():
    assert stretches(filled(8, time_limits=[3], ends=[5], n_step=3)) == {
        0: (8 + 4 + 2, 3, 0.125),
        1: (8 + 4 + 2, 4, 0.125),
        2: (8 + 4, 4, 0.25),
        3: (8, 4, 0.5),
        4: (8 + 4, 6, 0),
        5: (8, 6, 0),
        6: (8 + 4, 8, 0.25),
        7: (8, 8, 0.5),
    }


def test_n_steps_cross_the_tables_end_but_never_into_older_rows():
    assert stretches(filled(5, buffer_size=3, n_step=3)) == {2: (14, 5, 0.125), 3: (12, 5, 0.25), 4: (8, 5, 0.5)}


def test_n_steps_stop_where_an_episode_was_dropped():
    replay = filled(1, n_step=2)
    replay.cut_episode()
    replay.add(np.array([7]), np.array([0.5]), EnvStep(8, np.array([8]), False, False))
    assert stretches(replay) == {0: (8, 1, 0.5), 7: (8, 8, 0.5)}


def test_rows_are_drawn_by_a_power_of_their_error_and_weighted_against_it():
    priorities = Priorities(1000, power=0.5)
    priorities.revise(np.array([0, 127, 700]), np.array([1, 4, 16]) - LEAST_ERROR)
    priorities.add(999)  # as high as the highest
    rows, weight = priorities.draw(20_000, 1.0, np.random.default_rng(0))
    assert dict(zip(rows, weight[:, 0], strict=True)) == pytest.approx({0: 1, 127: 0.5, 700: 0.25, 999: 0.25})
    np.testing.assert_allclose(np.unique_counts(rows).counts / 20_000, np.array([1, 2, 4, 4]) / 11, atol=0.01)


@pytest.mark.parametrize(("updates", "least_weight"), [(0, 0.5), (100, 0.25)])
def test_the_correction_grows_to_be_whole(updates, least_weight):
    replay = filled(2, priority=1, priority_correction=0.5, steps=100, start_steps=0)
    replay.learnt(np.array([0, 1]), np.array([[[1.0], [-2.0]], [[-1.0], [6.0]]]))  # mean sizes 1 and 4
    _, batch = replay.sample(1000, Normalization.none(1), updates)
    assert batch.inputs.mean().item() == pytest.approx(0.8, abs=0.04)
    assert np.unique(batch.weight[batch.inputs == 1]).item() == pytest.approx(least_weight)


def test_episodes_added_at_once_give_the_same_stretches():
    replay, steps = filled(0, n_step=3), np.arange(8)
    replay.add_many(steps, np.full(8, 0.5), np.full(8, 8), steps + 1, steps == 5, np.isin(steps, [3, 5]))
    assert stretches(replay) == stretches(filled(8, time_limits=[3], ends=[5], n_step=3))


def test_a_window_keeps_to_its_episode_and_starts_from_the_memory_of_the_time():
    config = TrainConfig(env="unused", recurrent=True, memory_size=1, memory_window=2, n_step=2, buffer_size=6)
    replay = ReplayBuffer(1, 1, config, np.random.default_rng(0), config.buffer_size)
    for n in range(8):  # steps 0 and 1 are overwritten, and an episode ends with step 5
        replay.add(np.array([n]), np.array([0.5]), EnvStep(8, np.array([n + 1]), False, n == 5), np.array([10 * n]))
    _, batch = replay.sample(200, Normalization.none(1))
    memory, inputs, real = batch.sequence
    steps = np.where(real, inputs, -1)[:-1, :, 0].T.tolist()
    assert np.array_equal(inputs[-1], batch.next_inputs)
    assert dict(zip(batch.inputs[:, 0], zip(memory[:, 0], steps, strict=True), strict=True)) == {
        2: (20, [-1, -1, 2, 3]),
        3: (20, [-1, 2, 3, 4]),
        4: (20, [2, 3, 4, 5]),
        5: (30, [3, 4, 5, -1]),
        6: (60, [-1, -1, 6, 7]),
        7: (60, [-1, 6, 7, -1]),
    }
