import json

import numpy as np
import pytest

from bumpless.control.monitor import Monitor
from bumpless.errors import BumplessError
from tests.support.monitor_data import first_sight, fit, process, scores


def test_one_glitch_in_the_normal_data_does_not_deafen_the_monitor():
    normal = process(300, seed=0)
    normal[100, 2] = -9999
    assert first_sight(fit(normal), [[50, 100, 1e6 + 3000, 0]]).score > 1


def test_a_single_event_in_the_normal_data_does_not_deafen_the_monitor():
    normal = np.column_stack([process(300, seed=0), np.zeros(300)])
    normal[100:115, 4] = 1
    assert first_sight(fit(normal), [[50, 100, 1e6 + 6000, 0, 0]]).score > 1


def test_gaps_in_the_normal_data_do_not_blur_relations():
    normal = process(600, seed=0)
    normal[np.random.default_rng(1).random(normal.shape) < 0.1] = np.nan
    quiet, odd = first_sight(fit(normal), [[55, 110, 1e6, 0], [55, 100, 1e6, 0]]).score
    assert quiet < 1 < odd


def test_a_signal_measured_seldom_is_held_between_its_readings():
    normal = process(600, seed=0)
    normal[np.arange(600) % 10 != 3, 3] = np.nan
    quiet, odd = first_sight(fit(normal), [[50, 100, 1e6, 0], [50, 100, 1e6, 0.02]]).score
    assert quiet < 1 < odd


@pytest.mark.parametrize("level", [0.0, 0.1, 23.0])
def test_a_constant_signal_may_stay_constant_but_not_move(level):
    monitor = fit(np.column_stack([process(200, seed=0), np.full(200, level)]))
    assert scores(monitor, np.column_stack([process(200, seed=1), np.full(200, level)])).max() < 1
    assert first_sight(monitor, [[50, 100, 1e6, 0, level + 5]]).suspects.tolist() == [[False] * 4 + [True]]


ODD_RECORDS = {
    "one row an episode": list(process(400, seed=0)[:, None]),
    "all constant": [np.ones((500, 2))],
    "one signal": [process(50, seed=0)[:, :1]],
    "two states only": [np.tile([[0.0, 1.0], [1.0, 0.0]], (300, 1))],
    "copies of a ramp": [np.outer(np.arange(300.0), [1, 2, 3])],
    "more signals than rows": [np.random.default_rng(0).normal(size=(60, 100))],
    "float32 with an empty episode": [process(100, seed=0).astype(np.float32), np.empty((0, 4))],
}


@pytest.mark.parametrize("episodes", ODD_RECORDS.values(), ids=ODD_RECORDS)
def test_odd_records_fit_and_survive_json(episodes):
    monitor = Monitor.fit(episodes, [str(i) for i in range(episodes[0].shape[1])])
    loaded = Monitor.from_json(monitor.to_json())
    rows = np.concatenate(episodes)[:20]
    assert scores(monitor, rows).max() < 1
    rows[5:8, 0] = np.nan
    assert np.array_equal(scores(loaded, rows), scores(monitor, rows))


def test_the_same_data_gives_the_same_monitor():
    assert fit(process(1000, seed=0)).to_json() == fit(process(1000, seed=0)).to_json()


@pytest.mark.parametrize(
    ("episodes", "signals", "cause"),
    [
        ([], ["a"], "at least 50 rows"),
        ([np.ones((49, 1))], ["a"], "not 49"),
        ([np.full((60, 2), [1, np.nan])], ["a", "b"], "Too few: b"),
        ([np.ones((60, 2))], ["a"], r"should be \(time, 1\)"),
        ([np.ones((60, 2))], ["a", "a"], "named once"),
        ([], [str(i) for i in range(901)], "at most 900"),
    ],
)
def test_unusable_records_are_refused(episodes, signals, cause):
    with pytest.raises(BumplessError, match=cause):
        Monitor.fit(episodes, signals)


@pytest.fixture
def document():
    return json.loads(fit(process(100, seed=0)).to_json())


@pytest.mark.parametrize("data", [b"", b"[]", b"{}", b"\xff", b'{"format": 1, "signals": [], "arrays": {}}'])
def test_other_files_are_refused(data):
    with pytest.raises(BumplessError, match="not valid"):
        Monitor.from_json(data)


def test_a_later_format_is_refused(document):
    with pytest.raises(BumplessError, match="format 3"):
        Monitor.from_json(json.dumps({**document, "format": 3}).encode())


def test_a_damaged_file_is_refused_or_still_gives_finite_answers(document):
    rows = np.array([[1e308, np.nan, -1e308, 0], [np.nan, 1, 1, np.nan], [50, 100, 1e6, 0]])
    for name, numbers in document["arrays"].items():
        for broken in (numbers[1:], [float("nan"), *numbers[1:]], [1e300] * len(numbers)):
            with pytest.raises(BumplessError, match="not valid"):
                Monitor.from_json(json.dumps({**document, "arrays": {**document["arrays"], name: broken}}).encode())
        for factor in (0, -1, 1e-300, 1e-25, 1e23):
            arrays = {**document["arrays"], name: [factor * number for number in numbers]}
            try:
                monitor = Monitor.from_json(json.dumps({**document, "arrays": arrays}).encode())
            except BumplessError:
                continue
            assert np.isfinite(scores(monitor, rows)).all()
