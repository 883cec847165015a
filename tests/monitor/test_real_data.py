"""The published figures hold. The benchmarks measure them with the same code."""

import numpy as np
import pytest

from tests.support import monitor_data

pytestmark = pytest.mark.skipif(not monitor_data.DATA.exists(), reason="the public data sets are not here")


def test_skab_beats_the_leaderboard_on_both_counts():
    f1, false_alarms, _ = monitor_data.rates(*monitor_data.skab_alarms(monitor_data.skab()))
    assert f1 > 0.8
    assert false_alarms < 0.11


@pytest.mark.parametrize("false_alarms", [None, 0.01])
def test_tennessee_eastman_beats_pca(false_alarms):
    rate, ours, pca = monitor_data.tennessee_comparison(false_alarms)
    assert rate < 0.011
    assert (ours >= pca).all()
    assert ours.mean() > pca.mean() + 0.1


@pytest.mark.parametrize("name", ["SKAB", "TCLab"])
def test_predictions_beat_the_last_value_and_the_mean_at_every_depth(name):
    errors = [monitor_data.gap_errors(*pair) for pair in monitor_data.healthy_pairs()[name][::3]]
    ours, last, mean = np.mean(errors, axis=(0, 3))
    assert (ours < np.minimum(last, mean)).all()
