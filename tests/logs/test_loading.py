"""Logs whose right episodes can be worked out by hand."""

from datetime import datetime, timedelta

import numpy as np
import pytest

from bumpless.errors import BumplessError
from bumpless.plant import Plant
from bumpless.trainer.logs import LogsSection, Transitions, load_logs
from tests.support.plants import TANK

HEADER = "time,level,valve"


@pytest.fixture
def load(tmp_path):
    def load(*files, state=None, **section):
        for number, lines in enumerate(files):
            text = "\n".join(line if isinstance(line, str) else ",".join(map(str, line)) for line in lines)
            (tmp_path / f"log{number}.csv").write_text(text)
        plant = Plant.model_validate({**TANK, "state": TANK["state"] | (state or {})})
        logs = load_logs(LogsSection(files="log*.csv", **section).relative_to(tmp_path), plant)
        assert logs.account.rows == sum(len(lines) - 1 for lines in files)
        return logs

    return load


def ramp(times):
    """The level tells the time, and the valve a tenth of it."""
    return [(time, time, time / 10) for time in times]


def levels(logs):
    return [episode.states[:, 0].tolist() for episode in logs.episodes]


def test_readings_are_interpolated_and_an_action_is_its_mean_over_the_period(load):
    logs = load([HEADER, *[(time, time, 30 if time < 12 else 80) for time in range(0, 34, 3)]])
    assert levels(logs) == [[0, 10, 20, 30]]
    assert logs.episodes[0].actions[:, 0].tolist() == [30, 70, 80]
    assert logs.account.dropped == {"less than a period is left before a gap or the end": 1}


def test_rows_that_jitter_around_the_period_are_a_step_each(load):
    times = np.arange(40) * 10.1 + np.random.default_rng(0).uniform(-0.5, 0.5, 40)
    [episode] = load([f"{HEADER},reward", *[(time, row, 2 * row, -row) for row, time in enumerate(times)]]).episodes
    assert episode.states[:, 0].tolist() == list(range(40))
    assert episode.actions[:, 0].tolist() == list(range(0, 78, 2))
    assert episode.rewards.tolist() == list(range(0, -39, -1))


def test_a_gap_and_a_new_file_end_an_episode_but_one_missing_row_does_not(load):
    logs = load(
        [HEADER, *ramp([0, 10, 20, 40, 50, 60, 70, 300, 600, 610, 620, 630, 640, 650, 660, 670])],
        [HEADER, *ramp([680, 690])],
    )
    assert levels(logs) == [list(range(0, 80, 10)), list(range(600, 680, 10)), [680, 690]]
    assert [episode.start_s for episode in logs.episodes] == [0, 600, 680]
    assert not any(episode.terminal for episode in logs.episodes)
    assert (logs.account.gaps, logs.account.dropped.total()) == (2, 1)


@pytest.mark.parametrize("order", ["by time", "by device", "newest first", "shuffled"])
def test_devices_are_told_apart_in_any_order(load, order):
    rows = [(time, f"P-{pump}", 100 * pump + time, 1) for time in range(0, 100, 10) for pump in (1, 2)]
    shuffled = [rows[i] for i in np.random.default_rng(0).permutation(20)]
    rows = {"by time": rows, "by device": rows[::2] + rows[1::2], "newest first": rows[::-1], "shuffled": shuffled}[
        order
    ]
    logs = load(["time,pump,level,valve", *rows])
    found = {episode.device: episode.states[:, 0].tolist() for episode in logs.episodes}
    assert found == {"P-1": list(range(100, 200, 10)), "P-2": list(range(200, 300, 10))}


def test_irregular_sampling_is_bridged_and_a_real_gap_in_it_is_not(load):
    random = np.random.default_rng(0)
    times = np.cumsum(random.uniform(0.3, 2.5, 400) ** 2) + 600 * (np.arange(400) >= 200)
    logs = load([HEADER, *zip(times, 50 + random.normal(size=400), [5] * 400, strict=True)])
    assert [episode.start_s for episode in logs.episodes] == [times[0], times[200]]


def test_a_clock_that_goes_back_starts_an_episode_and_a_late_row_does_not(load):
    times = [0, 10, 30, 20, 40, 50, 60, 70, 80, 90, 40, 50, 60, 70, 80, 90, 100]
    assert levels(load([HEADER, *ramp(times)])) == [list(range(0, 100, 10)), list(range(40, 110, 10))]


def test_every_dropped_row_is_explained(load):
    rows = [list(row) for row in ramp(range(0, 200, 10))]
    rows[2][1] = "Bad"  # bridged
    rows[6][1], rows[7][1], rows[8][1] = "Bad", "", -9999
    rows[12][2] = ""
    logs = load(["Tank 7", HEADER, *rows[:4], (40, 999, 0), *rows[4:], ("never", 1, 1), ("Total", 5, 5)])
    assert levels(logs) == [list(range(0, 60, 10)), [90, 100, 110, 120], list(range(130, 200, 10))]
    assert logs.account.dropped == {
        "a title or units, above the data": 1,
        "a total or an average": 1,
        "the time is empty or cannot be read": 1,
        "a later row has the same time": 1,
        "`level` has no good value in this period": 3,
    }
    assert logs.account.bad_cells == {"level": 3}


def test_only_a_real_ending_is_terminal_and_its_reward_is_kept(load):
    rows = [(0, 1, 5, -1, 0), (10, 2, 6, -50, "true"), (20, 3, 7, -1, 0), (30, 4, 8, -1, 0)]
    logs = load([f"{HEADER},reward,trip", *rows], terminal="trip")
    assert [(each.rewards.tolist(), each.terminal) for each in logs.episodes] == [([-1, -50], True), ([-1], False)]
    assert Transitions.of(logs.episodes).terminal.tolist() == [False, True, False]

    logs = load([f"{HEADER},trip", *[(*row, row[0] == 24) for row in ramp(range(0, 26, 2))]], terminal="trip")
    assert (levels(logs), logs.episodes[0].terminal) == ([[0, 10, 20, 24]], True)


@pytest.mark.parametrize("by_tag", [False, True])
def test_a_long_table_stored_on_change_is_held_while_steady_and_cut_at_an_outage(load, by_tag):
    walk = 50 + np.cumsum(np.random.default_rng(0).choice([-1, 1], 180))
    walk[120:] += 40
    times = np.concatenate([np.arange(60), 100 + np.arange(60), 200 + np.arange(60)]) * 10
    rows = [(time, "LT1", level, "Good") for time, level in zip(times, walk, strict=True)]
    rows += [(0, "valve", 20, "Good"), (1100, "valve", 70, "Good"), (2500, "valve", 0, "Bad"), (5, "other", 1, "Good")]
    logs = load(["time,tag,value,quality", *(rows if by_tag else sorted(rows))], columns={"level": "LT1"})

    first, second = logs.episodes
    assert first.states[59:100, 0].tolist() == [walk[59]] * 41
    assert first.actions[:, 0].tolist() == [20] * 110 + [70] * 49
    assert (second.start_s, second.actions[:, 0].tolist()) == (2000, [70] * 50)
    assert logs.account.dropped["it is of a tag that is not used"] == 1


def test_an_action_written_only_when_it_changes_is_held(load):
    logs = load([HEADER, *[(time, time, {0: 20, 30: 70}.get(time, "")) for time in range(0, 200, 10)]])
    assert logs.episodes[0].actions[:, 0].tolist() == [20] * 3 + [70] * 16


START = datetime(2024, 2, 1, 23, 59, 40)
SPELLINGS = ["%d.%m.%Y %H:%M:%S", "%d/%m/%y %H:%M:%S", "%m/%d/%Y %I:%M:%S %p", "%d-%b-%Y %H:%M:%S.%f", "%H:%M:%S"]
CLOCKS = {spelling: ("time", lambda at, spelling=spelling: f"{at:{spelling}}") for spelling in SPELLINGS} | {
    "two columns": ("Date,Time", lambda at: f"{at:%d.%m.%Y,%H:%M:%S}"),
    "a zone that changes": ("ts", lambda at: f"{at + timedelta(hours=at.day)}+0{at.day}:00"),
    "milliseconds": ("timestamp", lambda at: int(at.timestamp() * 1000)),
    "minutes": ("Time (min)", lambda at: (at - START).seconds / 60),
    "a spreadsheet's days": ("Date", lambda at: f"{45_323 + (at - START).seconds / 86_400:.8f}"),
}


@pytest.mark.parametrize(("header", "spell"), CLOCKS.values(), ids=CLOCKS)
def test_time_in_any_spelling_runs_through_midnight(load, header, spell):
    rows = [(spell(START + timedelta(seconds=time)), time, 1) for time in range(0, 45, 5)]
    [found] = levels(load([f"{header},level,valve", *rows]))
    assert found == pytest.approx([0, 10, 20, 30, 40], abs=0.01)


def test_other_names_units_in_headers_and_categories(load):
    logs = load(
        ["time,Level [m],valve,mode", (0, 1, 1, "Eco"), (10, 2, 1, "off"), (20, 3, 1, "2.0")],
        ["time,mode,V,h", (0, "eco", 1, 4), (10, "eco", 1, 5)],
        state={"mode": {"values": ["off", "eco", 2]}},
        columns={"level": "h", "valve": ["V"]},
    )
    assert [each.states.tolist() for each in logs.episodes] == [[[1, 1], [2, 0], [3, 2]], [[4, 1], [5, 1]]]


def test_declared_terms_add_up(load):
    reward = {
        "tracking": {"level": {"target": 5, "weight": 2}},
        "effort": {"valve": 0.1},
        "moves": {"valve": 1},
        "limits": {"level": {"above": 8, "below": 2, "weight": 100}},
    }
    [episode] = load([HEADER, (0, 0, 10), (10, 4, 30), (20, 9, 0)], reward=reward).episodes
    assert episode.rewards.tolist() == [-(2 + 1), -(8 + 3 + 20 + 100)]


def filled(state, action, previous, next_state):
    return next_state["level"] - state["level"] - action["valve"]


def test_the_users_own_reward(load):
    logs = load([HEADER, (0, 0, 1), (10, 4, 3), (20, 9, 0)], reward={"function": "tests.logs.test_loading:filled"})
    assert logs.episodes[0].rewards.tolist() == [3, 2]


def test_a_target_is_drawn_where_the_log_lacks_it(load):
    logs = load(
        [HEADER, *ramp(range(0, 1000, 10))],
        [f"{HEADER},goal", (0, 1, 1, 7), (10, 2, 1, 9)],
        state={"goal": {}},
        targets={"goal": {"measure": "level", "min": 20, "max": 30}},
        reward={"tracking": {"level": {"target": "goal"}}},
    )
    drawn, logged = logs.episodes
    assert len(set(drawn.states[:, 1])) > 1
    assert 20 <= drawn.states[:, 1].min() <= drawn.states[:, 1].max() <= 30
    assert drawn.rewards.tolist() == (-abs(drawn.states[1:, 0] - drawn.states[:-1, 1])).tolist()
    assert logged.rewards.tolist() == [-5]


@pytest.mark.parametrize(
    ("lines", "section", "cause"),
    [
        (["time,h,valve", *ramp([0, 10])], {}, "no column for `level`. It has: h, valve"),
        (["time,level (ft),valve", *ramp([0, 10])], {}, "is in ft, and the plant's `level` in m"),
        ([HEADER, *ramp([0, 60, 120])], {}, "60 s apart, too far for a period of 10 s"),
        ([HEADER, ("noon", 1, 1), ("one", 1, 1)], {}, "'noon' cannot be read as a time"),
        ([HEADER, *ramp([0, 10])], {"terminal": "trip"}, "logs.terminal: no file has a column named trip"),
        ([HEADER, *ramp([0, 10])], {"columns": {"levle": "h"}}, "`levle`, which is none of the plant's"),
        ([HEADER, *ramp([0, 10])], {"reward": {"effort": {"level": 1}}}, "there is no action `level`"),
        ([HEADER, *ramp([0, 10])], {"reward": {"function": "math:sqrt"}}, "It is called with state, action"),
        ([HEADER, (0, 1, 1), (1e10, 2, 2)], {"on_change": True, "max_gap_s": 1e11}, "Use a longer period"),
    ],
)
def test_the_error_names_the_cause(load, lines, section, cause):
    with pytest.raises(BumplessError) as error:
        load(lines, **section)
    assert cause in str(error.value)


def test_devices_with_clocks_of_their_own_are_told_apart_and_a_reading_is_no_device(load):
    rows = [(time + pump, f"P-{pump}", 100.5 * pump + time / 7, 1) for time in range(0, 200, 10) for pump in (1, 2)]
    assert [each.device for each in load(["time,pump,level,valve", *rows]).episodes] == ["P-1", "P-2"]

    logs = load([f"{HEADER},count", *[(row // 2 * 10, row % 2, 1, row % 19) for row in range(40)]])
    assert (len(logs.episodes), logs.account.dropped) == (1, {"a later row has the same time": 20})
    assert "several devices" in logs.account.notes[0]
