"""One room, as historians export it. Each layout must give the episodes of the plain table, or name its fault."""

import json
from datetime import datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from bumpless.errors import BumplessError
from bumpless.plant import Plant
from bumpless.trainer.logs import LogsSection, load_logs
from tests.logs.exports import episodes_of, exports
from tests.support.tables import write_workbook

RELEASED = json.loads(Path(__file__).with_name("released.json").read_text())
ROOM = {
    "plant": "room",
    "period_s": 300,
    "state": {"temp": {}},
    "action": {"valve": {"min": 0, "max": 100, "safe": 0}},
    "fallback": {"valve": "hold"},
}
START = datetime.fromisoformat("2025-11-02T01:00Z")  # six hours before Chicago's clocks go back
STEPS = range(120)
TEMP, VALVE = [20 + step / 100 for step in STEPS], [step * 7 % 100 for step in STEPS]


def utc(step):
    return f"{START + timedelta(minutes=5 * step):%Y-%m-%d %H:%M:%S}"


def chicago(step, spelling="%Y-%m-%d %H:%M:%S"):
    return f"{(START + timedelta(minutes=5 * step)).astimezone(ZoneInfo('America/Chicago')):{spelling}}"


def table(header, row, steps=STEPS):
    return [header, *(",".join(map(str, row(step))) for step in steps)]


def long(time, mark=lambda name, step: ()):
    return [
        ",".join(map(str, (name, time(step), values[step], *mark(name, step))))
        for name, values in (("temp", TEMP), ("valve", VALVE))
        for step in STEPS
    ]


@pytest.fixture
def load(tmp_path):
    def load(files, plant=None, /, **section):
        for name, lines in (files if isinstance(files, dict) else {"log": files}).items():
            (tmp_path / f"{name}.csv").write_text("\n".join(lines))
        section = LogsSection.model_validate({"files": "*.csv", **section}).relative_to(tmp_path)
        return load_logs(section, Plant.model_validate(ROOM | (plant or {})))

    return load


def spans(logs):
    """The first and last step of each episode, once its actions are known to go with its readings."""
    found = []
    for episode in logs.episodes:
        first = TEMP.index(episode.states[0, 0])
        assert episode.states[:, 0].tolist() == TEMP[first : first + len(episode) + 1]
        assert episode.actions[:, 0].tolist() == VALVE[first : first + len(episode)]
        found.append((first, first + len(episode)))
    return found


@pytest.mark.parametrize("name", RELEASED)
def test_a_released_config_gives_the_released_episodes(name, tmp_path):
    found = episodes_of(*exports()[name], tmp_path)
    assert [each[:3] for each in found] == [each[:3] for each in RELEASED[name]]
    np.testing.assert_allclose([each[3:] for each in found], [each[3:] for each in RELEASED[name]], rtol=1e-12)


LAYOUTS = {
    "a clock for each signal": (
        table("Time,temp,Time,valve", lambda i: (utc(i), TEMP[i], utc(119 - i), VALVE[119 - i])),
        {},
    ),
    "clocks in seconds, after their signals": (
        table(
            "temp,temp time,valve,valve time",
            lambda i: (TEMP[i], 300 * i, *((VALVE[i - 9], 300 * (i - 9)) if i > 8 else ("", ""))),
        )
        + [f",,{VALVE[i]},{300 * i}" for i in range(111, 120)],
        {},
    ),
    "files for each point and month, in two zones": (
        {
            "temp_2025-10": table("Timestamp,Value", lambda i: (chicago(i), TEMP[i]), STEPS[:40]),
            "temp_2025-11": table("Timestamp,Value", lambda i: (chicago(i), TEMP[i]), STEPS[40:]),
            "other": table("Date,valve", lambda i: (chicago(i, "%d-%b-%y %I:%M:%S %p %Z"), VALVE[i])),
            "none": ["Timestamp,Value"],
        },
        {"join": True},
    ),
    "a time and a value under each name": (
        [
            "temp,,,valve,,",
            *table("Time,Value,Quality," * 2, lambda i: (utc(i), TEMP[i], 192, utc(119 - i), VALVE[119 - i], 192)),
        ],
        {},
    ),
    "clocks that are named after their signals": (
        table("site,time_valve,time_temp,temp,valve", lambda i: ("A", utc(119 - i), utc(i), TEMP[i], VALVE[119 - i])),
        {},
    ),
    "other times, which are no signal's clock": (
        table("time,temp,run time,received,valve", lambda i: (utc(i), TEMP[i], i / 12, utc(i + 0.01), VALVE[i])),
        {},
    ),
    "clocks that are numbered, in units of their own": (
        table("t1 (s),temp,t2 (min),valve", lambda i: (300 * i, TEMP[i], 5 * i - 45, VALVE[i - 9]), range(129 - 9))
        + [f",,{5 * i},{VALVE[i]}" for i in range(111, 120)],
        {},
    ),
    **{
        header: (table(header, lambda i: (300 * i, TEMP[i], 300 * (119 - i), VALVE[119 - i]), [0, *STEPS]), {})
        for header in ("t1,temp,t2,valve", "tempTime,temp,valveTime,valve")
    },
    "numbered clocks before their signals, and a row number": (
        table(",t1,t2,temp,valve", lambda i: (i, 300 * i, 300 * (119 - i), TEMP[i], VALVE[119 - i])),
        {},
    ),
    "a temperature that is named like a clock": (
        table("time,temp,t1,valve", lambda i: (300 * i, TEMP[i], i**0.5, VALVE[i])),
        {},
    ),
    "a unit in only some cells": (
        table("time,temp,valve", lambda i: (utc(i), f"{TEMP[i]}{' °C' * (i < 20)}", VALVE[i])),
        {},
    ),
    "one signal with a clock of its own": (
        table("time,temp,valve,valve_time", lambda i: (utc(i), TEMP[i], VALVE[119 - i], utc(119 - i))),
        {},
    ),
    "a name over each pair of columns": (
        table(
            "temp,,valve,\nNumber of Values:,120,Number of Values:,120", lambda i: (utc(i), TEMP[i], utc(i), VALVE[i])
        ),
        {},
    ),
    "zones in the headers": (
        {
            "a": table("time_utc,temp", lambda i: (utc(i), TEMP[i])),
            "b": table('"Date Time, GMT-05:00",valve', lambda i: (utc(i - 60), VALVE[i])),
        },
        {"join": True},
    ),
    "local time beside UTC": (
        table("Local,UTC Time,temp,valve", lambda i: (chicago(i), utc(i), TEMP[i], VALVE[i])),
        {},
    ),
    "a zone that only the config knows": (
        table("time,temp,valve", lambda i: (chicago(i) + " CT", TEMP[i], VALVE[i])),
        {"timezone": "America/Chicago"},
    ),
    "points with all that a historian writes beside them": (
        {
            f"{name}-data-2025-11-02 19_02_11": table(
                "Timestamp,Trend Flags,Status,Wert,Max",
                lambda i, values=values: (utc(i), "{ }" if i else "{start}", ["{ok}", "{alarm}"][i % 2], values[i], 99),
            )
            for name, values in (("temp", TEMP), ("valve", VALVE))
        },
        {"join": True},
    ),
    "local time, wide": (
        table("time,temp,valve", lambda i: (chicago(i), TEMP[i], VALVE[i]), STEPS[::-1]),
        {"timezone": "America/Chicago"},
    ),
    "local time, long": (["tag,time,value", *long(chicago)], {"timezone": "America/Chicago"}),
    "a unit in each cell of a long table": (
        ["tag,time,value", *(line + (" °C" if "temp" in line else " %") for line in long(utc))],
        {},
    ),
}


@pytest.mark.parametrize(("files", "section"), LAYOUTS.values(), ids=LAYOUTS)
def test_a_layout_gives_one_whole_episode(load, files, section):
    assert spans(load(files, **section)) == [(0, 119)]


@pytest.mark.parametrize(
    ("lines", "kept"),
    [
        (["tag,time,value", *long(chicago)], [(0, 59), (84, 119)]),
        (sorted(table("0time,temp,valve", lambda i: (chicago(i), TEMP[i], VALVE[i]))), [(0, 59), (84, 119)]),
        (table("time,temp,valve", lambda i: (chicago(i), TEMP[i], VALVE[i])), [(0, 71), (72, 119)]),
    ],
    ids=["tag after tag", "sorted", "as written"],
)
def test_no_step_spans_an_hour_that_came_twice(load, lines, kept):
    logs = load(lines)
    assert spans(logs) == kept
    assert "The hour from 2025-11-02 01:00 comes twice" in logs.account.notes[0]


def test_an_abbreviation_that_places_share_is_named_and_can_be_settled(load):
    files = {
        "a": table("time,temp", lambda i: (f"{utc(i + 96)} CST", TEMP[i])),
        "b": table("time,valve", lambda i: (f"{utc(i)}Z", VALVE[i])),
    }
    assert spans(load(files, join=True, timezone="Asia/Shanghai")) == [(0, 119)]
    with pytest.raises(BumplessError, match="zone is taken for that of America/Chicago"):
        load(files, join=True)


def is_bad(step):
    return 50 <= step < 60


@pytest.mark.parametrize(
    ("column", "good", "bad"),
    [
        ("Good", "True", "False"),
        ("Quality", 192, 24),
        ("quality", 1, 0),
        ("StatusCode", 0, 2150694912),
        ("Status", "{ok}", "{fault}"),
        ("Questionable", "false", "true"),
        ("Qualität", "Gut", "Schlecht"),
        ("Reliability", "Reliable", "Unreliable"),
        ("IP_TREND_QSTATUS", "Good", "Bad"),
        ("Status", "", "E"),
        ("Quality", "0x80", "0x1C"),
        ("Calidad", "Buena", "Mala"),
        ("health", "ok", "failed"),
    ],
)
def test_marks_of_quality_in_a_long_table(load, column, good, bad):
    lines = long(utc, lambda name, step: [bad if name == "temp" and is_bad(step) else good])
    assert spans(load([f"tag,time,value,{column}", *lines])) == [(0, 49), (60, 119)]


@pytest.mark.parametrize(
    "header",
    [
        "time,temp,temp.Quality,valve,valve.Quality",
        "time,temp,Quality,valve,Quality",
        "time,temp,Status,valve,note",
        "time,temp,quality_temp,valve,Quality (valve)",
    ],
)
def test_marks_of_quality_beside_the_signals(load, header):
    lines = table(header, lambda i: (utc(i), *((0, "Bad") if is_bad(i) else (TEMP[i], "Good")), VALVE[i], "Good"))
    assert spans(load(lines)) == [(0, 49), (60, 119)]


@pytest.mark.parametrize(
    ("column", "good", "bad"),
    [
        ("temp_status", "OK", "Fault"),
        ("Quality", "Good", "No Sensor"),
        ("temp_valid", "Yes", "No"),
        ("temp.qual", "", "Bad"),
        ("Status", "OK", "ERR"),
        ("temp_error", "", "timeout"),
        ("flag", "", "*"),
        ("Status Flags", '"{F,F,F,F}"', '"{F,T,F,F}"'),
    ],
)
def test_marks_in_other_words(load, column, good, bad):
    lines = table(f"time,temp,valve,{column}", lambda i: (utc(i), TEMP[i], VALVE[i], bad if is_bad(i) else good))
    assert spans(load(lines)) == [(0, 49), (60, 119)]


@pytest.mark.parametrize(
    ("header", "good", "bad"),
    [
        ("time,Quality,temp,Quality,valve", "Good", "Bad"),
        ("time,Q1,temp,Q2,valve", "Good", "Uncertain"),
        ("time,q1,temp,q2,valve", 192, 0),
        ("time,temp Status,temp,valve Status,valve", "Normal", "Fault"),
        ("time,temp_fault,temp,valve_fault,valve", 0, 1),
        ("time,Sts_00,temp,Sts_01,valve", "", "E"),
    ],
)
def test_marks_that_each_signal_has(load, header, good, bad):
    lines = table(header, lambda i: (utc(i), bad if is_bad(i) else good, TEMP[i], good, VALVE[i]))
    assert spans(load(lines)) == [(0, 49), (60, 119)]


def test_a_config_that_names_no_marks_uses_values_that_have_none_and_says_so(load):
    lines = ["tag,time,value,Quality", *long(utc, lambda name, step: ["" if is_bad(step) else "Good"])]
    logs = load(lines)
    assert spans(logs) == [(0, 119)]
    assert "Values with no mark in 'Quality' are used" in logs.account.notes[0]
    assert spans(load(lines, quality={"Quality": "Good"})) == [(0, 49), (60, 119)]


@pytest.mark.parametrize("forms", [["Caf\u00e9"], ["Cafe\u0301"], ["Caf\u00e9", "Cafe\u0301"]])
def test_the_forms_of_an_accent_are_one_value_unless_the_plant_lists_both(load, forms):
    lines = table("time,temp,valve,shop", lambda i: (utc(i), TEMP[i], VALVE[i], ["CAF\u00c9", "cafe\u0301"][i % 2]))
    [episode] = load(lines, {"state": {"temp": {}, "shop": {"values": ["bar", *forms]}}}).episodes
    assert episode.states[:2, 1].tolist() == [1, len(forms)]


def test_marks_in_a_file_of_their_own_hold_until_the_next(load):
    marks = ["time,Value", f"{utc(0)},Good", f"{utc(50)},Bad", f"{utc(60)},Good"]
    assert spans(load({"log": PLAIN, "temp.Quality": marks}, join=True)) == [(0, 49), (60, 119)]


def test_signals_that_are_named_like_marks_are_none(load):
    header = "time,temp,valve,air_quality,valve_status,status"
    lines = table(header, lambda i: (utc(i), TEMP[i], VALVE[i], ["Good", "Bad"][i % 2], i % 2, ["Run", "OK"][i % 2]))
    assert spans(load(lines)) == [(0, 119)]


def test_a_column_that_may_hold_marks_is_named(load):
    lines = ["tag,time,value,Zustand", *long(utc, lambda name, step: ["k" if is_bad(step) else "n"])]
    assert "'Zustand' is not taken to mark bad values" in load(lines).account.notes[0]
    assert spans(load(lines, quality={"Zustand": "n"})) == [(0, 49), (60, 119)]


def test_marks_that_could_mean_either_are_asked_about(load):
    lines = ["tag,time,value,status", *long(utc, lambda name, step: [int(is_bad(step))])]
    with pytest.raises(BumplessError, match="which of the marks in 'status' mean good"):
        load(lines)
    assert spans(load(lines, quality={"status": 0})) == [(0, 49), (60, 119)]


def test_losing_many_rows_is_a_refusal(load):
    lines = ["tag,time,value,quality", *long(utc, lambda name, step: [int(step < 40)])]
    with pytest.raises(BumplessError, match="which of the marks in 'quality' mean good"):
        load(lines)
    with pytest.raises(BumplessError, match=r"(?s)67% of the rows cannot be used.*`temp` has no good value"):
        load(lines, quality={"quality": 1})
    assert spans(load(lines, quality={"quality": 1}, max_dropped=0.7)) == [(0, 39)]


@pytest.mark.parametrize(
    ("wild", "count"), [(1e30, 2), (-9999, 10), (32767, 2), (5e4, 2), (850, 25), (-127, 10), (85, 25), (0, 10)]
)
def test_a_wild_value_is_named_and_set_aside(load, wild, count):
    logs = load(table("time,temp,valve", lambda i: (utc(i), wild if 50 <= i < 50 + count else TEMP[i], VALVE[i])))
    assert spans(logs) == [(0, 49), (50 + count, 119)]
    assert f"`temp` of {wild:g} at {utc(50)}, and {count - 1} more" in logs.account.notes[0]


def test_a_sensor_that_is_noisy_at_its_rail_is_set_aside(load):
    lines = table("time,temp,valve", lambda i: (utc(i), 850 + i / 100 if 50 <= i < 75 else TEMP[i], VALVE[i]))
    assert spans(load(lines)) == [(0, 49), (75, 119)]


@pytest.mark.parametrize(("name", "value"), [("flow", 0), ("flow", 60), ("setpoint_temp", 5)])
def test_a_value_that_a_signal_may_well_jump_to_is_kept(load, name, value):
    lines = table(f"time,temp,valve,{name}", lambda i: (utc(i), TEMP[i], VALVE[i], value if is_bad(i) else TEMP[i]))
    assert spans(load(lines, {"state": {"temp": {}, name: {}}})) == [(0, 119)]


def test_a_hand_on_the_actuator_holds_until_it_is_taken_off(load):
    hand = ["time,hand", *(f"{utc(i)},{i % 2}" for i in range(-30, 1)), f"{utc(50)},1", f"{utc(60)},0"]
    logs = load({"log": PLAIN, "hand": hand}, join=True, local="hand", guess=False, time="time", on_change=False)
    assert spans(logs) == [(0, 50), (60, 119)]


def test_a_rare_value_is_not_wild_and_a_constant_is_named(load):
    lines = table("time,temp,valve,pump,goal", lambda i: (utc(i), TEMP[i], VALVE[i], 1500 * (i == 7), 21))
    logs = load(lines, {"state": {"temp": {}, "pump": {}, "goal": {}}})
    assert logs.episodes[0].states[:, 1].max() == 1500
    assert logs.account.notes == ["`goal` never varied, so the logs cannot show what to do at another value of it."]


def test_idle_and_local_steps_are_left_out_and_the_baseline_is_kept(load):
    files = {
        "loop": table("time,temp,valve,baseline,hand", lambda i: (utc(i), TEMP[i], VALVE[i], i, 100 <= i < 105)),
        "fan": ["time,fan", f"{utc(-900)},On", f"{utc(20.1)},Off", f"{utc(80.1)},On", f"{utc(80.2)},On"],
    }
    plant = {
        "state": {"temp": {}, "fan": {"values": ["off", "on"]}},
        "active_when": {"fan": {"is": "on"}},
        "reward": {"effort": {"valve": 2}},
    }
    logs = load(files, plant, join=True, local="hand")
    assert spans(logs) == [(0, 20), (81, 100), (105, 119)]
    assert logs.episodes[1].baseline[:, 0].tolist() == list(range(81, 100))
    assert logs.episodes[0].rewards.tolist() == (-2 * np.array(VALVE[:20])).tolist()


PLAIN = table("time,temp,valve", lambda i: (utc(i), TEMP[i], VALVE[i]))
POINTS = {"temp": table("time,temp", lambda i: (utc(i), 1)), "valve": table("time,valve", lambda i: (utc(i) + "Z", 1))}


@pytest.mark.parametrize(
    ("files", "section", "cause"),
    [
        (
            table("utc,temp,wall,valve", lambda i: (utc(i), 1, chicago(i), 1)),
            {},
            "'utc' and 'wall' hold different times",
        ),
        (table("a,temp,b,valve", lambda i: (300 * i, 1, 300 * i + 900, 1)), {}, "'a' and 'b' hold different times"),
        (["time,temp,temp_unit,valve", "0,20,degC,1", "300,70,degF,1"], {}, "in several units"),
        (POINTS, {}, "set `logs.join: true`"),
        (POINTS, {"join": True}, "Say where those were written with --timezone"),
        (PLAIN, {"guess": False, "time": "stamp"}, "has no column 'stamp'"),
        (["tag,time,value", *long(utc)], {"guess": False, "time": "time"}, "no column for `temp`"),
        (["time,temp,valve", "0,1,1", "300,1,1"], {"guess": False, "time": "time"}, "no unit is given"),
        (["time,temp,valve", "01/02/24,1,1", "01/03/24,1,1"], {"guess": False, "time": "time"}, "Set `logs.day_first`"),
        (["Time (ticks),temp,valve", "0,1,1", "300,1,1"], {}, "the unit 'ticks' is not known"),
        (["time,temp,valve", "2025-01-01 10:00 XYZT,1,1"], {}, "the zone 'XYZT' is not known"),
        (["time,tag,value,unit", "0,temp,20,degC", "300,temp,70,degF", "0,valve,1,%"], {}, "in several units"),
        (["time,temp,valve", "0,70.5 °F,1", "300,71.5 °F,1"], {}, "is in °F, and the plant's `temp` in degC"),
    ],
)
def test_what_cannot_be_obeyed_or_known_is_refused(load, files, section, cause):
    with pytest.raises(BumplessError) as error:
        load(files, {"state": {"temp": {"unit": "degC"}}}, **section)
    assert cause in str(error.value)


def test_text_that_is_called_a_workbook_is_read(load, tmp_path):
    (tmp_path / "room.xls").write_text("\n".join(PLAIN).replace(",", "\t"))
    assert spans(load({}, files="room.xls")) == [(0, 119)]


def test_sheets_of_a_workbook_are_joined(load, tmp_path):
    sheets = {
        name: [["time", "Value"], *zip(map(utc, STEPS), values, strict=True)]
        for name, values in (("temp", TEMP), ("valve", VALVE))
    }
    write_workbook(tmp_path / "room.ods", **sheets)
    assert spans(load({}, join=True, files=[{"path": "room.ods", "sheet": name} for name in sheets])) == [(0, 119)]
