import numpy as np
import pytest

from tests.support.monitor_data import fit, last_verdict, process


@pytest.fixture(scope="module")
def monitor():
    return fit(process(1000, seed=0))


@pytest.mark.parametrize("history", [0, 20])
def test_a_missing_sensor_is_predicted_from_its_twin(monitor, history):
    memory = np.zeros((1, monitor.memory_size), np.float32)
    if history:
        memory = last_verdict(monitor, process(history, seed=1)).memory
    filled = monitor.fill(np.array([[58.0, np.nan, 1e6 + 0.1, 0.0]]), memory)
    assert filled[0, 1] == pytest.approx(116, abs=0.5)
    assert filled[0, [0, 2, 3]].tolist() == [58.0, 1e6 + 0.1, 0.0]


def test_a_moving_signal_keeps_moving():
    wave = np.sin(np.arange(1003) / 10)[:, None]
    monitor = fit(wave[:900])
    filled = monitor.fill(np.array([[np.nan]]), last_verdict(monitor, wave[900:-1]).memory)
    assert abs(filled - wave[-1]) < 0.1 * abs(wave[-2] - wave[-1])


def test_rows_with_different_gaps_are_filled_as_if_alone(monitor):
    values = process(16, seed=2)
    values[(np.arange(16)[:, None] >> np.arange(4)) & 1 == 1] = np.nan  # every pattern of gaps
    memory = np.concatenate([verdict.memory for verdict in monitor.follow(process(16, seed=3))])
    memory[::3] = 0
    values.flags.writeable = memory.flags.writeable = False
    together = monitor.fill(values, memory)
    assert np.isfinite(together).all()
    assert np.array_equal(together, np.concatenate([monitor.fill(values[[i]], memory[[i]]) for i in range(16)]))


def test_a_spike_elsewhere_does_not_throw_the_prediction(monitor):
    rows = process(10, seed=4)
    rows[-1, 2] = 1e300
    filled = monitor.fill(np.array([[50, np.nan, -1e300, 0]]), last_verdict(monitor, rows).memory)
    assert filled[0, 1] == pytest.approx(100, abs=2)


def test_a_long_gap_is_not_taken_for_a_frozen_sensor(monitor):
    rows = process(50, seed=5)
    rows[:, 2] = 1e6
    memory, imputed = np.zeros((1, monitor.memory_size), np.float32), np.array([[False, False, True, False]])
    for row in rows:
        score, _, memory = monitor.score(row[None], memory, imputed)
        assert score < 1
