import subprocess
import sys

import numpy as np
import pytest

from bumpless.control.monitor import Monitor
from tests.support.monitor_data import first_sight, fit, last_verdict, process, scores


def ring(count, seed):
    angle = np.random.default_rng(seed).uniform(0, 2 * np.pi, count)
    return np.column_stack([np.cos(angle), np.sin(angle)])


def warming(count, seed):
    """A temperature that never comes back, two sensors on it, and a steady flow."""
    noise = np.random.default_rng(seed).normal(size=(count, 3))
    temperature = 20 + 0.01 * np.arange(count) + 0.05 * noise[:, 0]
    return np.column_stack([temperature, temperature + 0.02 * noise[:, 1], 30 + noise[:, 2]])


@pytest.fixture(scope="module", params=[300, 3000], ids=["one ellipsoid", "clusters"])
def monitor(request):
    return fit(process(request.param, seed=0))


def test_healthy_rows_stay_quiet(monitor):
    assert (scores(monitor, process(2000, seed=1)) > 1).mean() < 0.003


def test_an_unseen_combination_alarms_at_once_and_names_its_signals(monitor):
    verdict = first_sight(monitor, [[55, 110, 1e6, 0], [55, 90, 1e6, 0]])
    assert verdict.score[0] < 1 < verdict.score[1]
    assert verdict.suspects.tolist() == [[False] * 4, [True, True, False, False]]


def test_two_faults_of_different_size_are_both_named(monitor):
    assert first_sight(monitor, [[50, 100, 1e6 + 6000, 0.5]]).suspects.tolist() == [[False, False, True, True]]


def test_states_off_a_curved_surface_alarm():
    monitor = fit(ring(3000, seed=0))
    assert (first_sight(monitor, ring(500, seed=1)).score < 1).all()
    assert (first_sight(monitor, [[0, 0], [0.3, -0.3], [1, 1]]).score > 1).all()


def test_a_shift_too_small_for_one_row_shows_over_many(monitor):
    shifted = process(60, seed=2) + np.array([0, 0, 700, 0])
    assert np.median(first_sight(monitor, shifted).score) < 1
    assert last_verdict(monitor, shifted).suspects.tolist() == [[False, False, True, False]]


def test_a_frozen_sensor_is_named_after_thirty_equal_readings(monitor):
    rows = process(40, seed=3)
    rows[:35, 2] = 1e6 + 12.3
    assert np.flatnonzero(scores(monitor, rows) > 1).tolist() == [30, 31, 32, 33, 34]
    assert last_verdict(monitor, rows[:35]).suspects.tolist() == [[False, False, True, False]]


@pytest.mark.parametrize("spike", [1e4, -1e39, np.finfo(float).max])
def test_a_spike_alarms_for_one_row(monitor, spike):
    rows = process(30, seed=4)
    rows[10, 3] = spike
    verdicts = list(monitor.follow(rows))
    assert [row for row, verdict in enumerate(verdicts) if verdict.score > 1] == [10]
    assert all(np.isfinite(verdict.score) and np.isfinite(verdict.memory).all() for verdict in verdicts)


def test_the_alarm_ends_soon_after_a_long_fault(monitor):
    rows = process(240, seed=5)
    rows[:200, 2] += 1e5
    alarms = scores(monitor, rows) > 1
    assert alarms[:200].all()
    assert not alarms[211:].any()


def test_a_row_is_judged_alone_and_nothing_is_modified(monitor):
    values = process(5000, seed=6)  # more than one block
    values[::7, 0] += 30
    memory = first_sight(monitor, values[::-1]).memory
    values.flags.writeable = memory.flags.writeable = False
    together = monitor.score(values, memory)
    assert together.memory.dtype == np.float32
    assert (together.suspects.any(axis=1) == (together.score > 1)).all()
    for row in (0, 1, 4096, 4097, 4998):
        alone = monitor.score(values[row : row + 1], memory[row : row + 1])
        for one, among_all in zip(alone, together, strict=True):
            assert np.array_equal(one[0], among_all[row])


def test_no_devices(monitor):
    assert first_sight(monitor, np.empty((0, 4))).memory.shape == (0, monitor.memory_size)


def test_a_warming_machine_may_warm_further_but_not_jump_or_split():
    rows = warming(800, seed=0)
    monitor, later = fit(rows[:400]), rows[400:]
    assert monitor.wandering == ["s0", "s1"]
    assert scores(monitor, later).max() < 1

    jumped, split = later.copy(), later.copy()
    jumped[200:, :2] += 2
    split[:, 1] += np.linspace(0, 3, len(later))
    assert np.flatnonzero(scores(monitor, jumped) > 1).tolist() == [200]
    assert scores(monitor, split)[-1] > 1


def test_a_noise_free_plant_may_settle_for_good():
    def settling(start, steps):
        return start * 0.97 ** np.arange(steps)[:, None] + [1, 5]

    starts = np.random.default_rng(0).uniform(-1, 1, (40, 2))
    monitor = Monitor.fit([settling(start, 200) for start in starts], ["x", "y"])
    assert scores(monitor, settling(np.array([0.5, -0.3]), 1500)).max() < 1


def test_scoring_needs_no_scipy(monitor):
    script = (
        "import sys, numpy; from bumpless.control.monitor import Monitor;"
        "list(Monitor.from_json(sys.stdin.buffer.read()).follow(numpy.array([[numpy.nan, 0, 0, 0]])));"
        "sys.exit('scipy' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], input=monitor.to_json(), check=True)
