import json
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from bumpless.cli import main
from bumpless.control.controller import Controller
from bumpless.control.types import Inputs, Source
from bumpless.plant import load_plant
from bumpless.trainer.config import load_config
from bumpless.trainer.logs import load_logs
from tests.support.loops import Loop, run_under_pi, write_rows
from tests.support.tables import write_workbook

DATA = Path(__file__).parents[3] / "shared" / "data"
needs_data = pytest.mark.skipif(not DATA.exists(), reason="the public data sets are not here")


@pytest.fixture
def init(tmp_path):
    def init(*arguments):
        """The report, with the plant and the logs as training would load them."""
        result = CliRunner().invoke(main, ["init", *map(str, arguments), "--out", tmp_path / "tank", "--json"])
        assert result.exit_code == 0, f"{result.output} {result.exception!r}"
        return json.loads(result.stdout), load_plant(tmp_path / "tank" / "plant.yaml")

    return init


def reloaded(report, plant):
    logs = load_logs(load_config(Path(report["files"][1])).logs, plant)
    assert logs.account.report() == report["account"]
    return logs


def operate(path, control, header="time,level,outside,valve"):
    """A tank with a gain of 0.5 and a lag of 100 s, under `control(step, level, random)`."""
    random, level, lines = np.random.default_rng(0), 20.0, [header] if header else []
    for step in range(400):
        valve = float(np.clip(control(step, level, random), 0, 100))
        lines.append(f"{10 * step},{level:.3f},{10 + np.sin(step / 40) + random.normal(0, 0.1):.3f},{valve:.3f}")
        level += (0.5 * valve - level) * (1 - np.exp(-0.1)) + random.normal(0, 0.1)
    path.write_text("\n".join(lines))
    return path


def steps(step, level, random):
    return [0, 30, 60, 100, 70, 40][step // 25 % 6]


def test_roles_limits_and_a_pi_come_from_values_alone(init, tmp_path):
    report, plant = init(operate(tmp_path / "log.csv", steps, header=None), "--track", "column2:10:40")
    assert (plant.plant, plant.period_s, report["warnings"]) == ("tank", 10, [])
    assert plant.signals == ("column2", "column3", "column2_target")
    assert plant.action["column4"].model_dump(exclude_defaults=True) == {
        "min": 0,
        "max": 100,
        "safe": 0,
        "max_step": 40,
    }
    gains = plant.fallback["column4"].pid
    assert (gains.kp, gains.ki) == pytest.approx((100 / (0.5 * 15), 100 / (0.5 * 15) / 60), rel=0.1)
    targets = reloaded(report, plant).episodes[0].states[:, 2]
    assert 10 <= targets.min() < targets.max() <= 40


def test_options_replace_guesses_and_their_marks(init, tmp_path):
    log = operate(tmp_path / "log.csv", steps)
    report, plant = init(log, "--action", "outside", "--period", 20, "--ignore", "valve", "--plant", "t7")
    assert (plant.plant, plant.period_s, plant.signals, plant.actions) == ("t7", 20, ("level",), ("outside",))
    assert "period_s: 20\n" in Path(report["files"][0]).read_text()
    assert load_config(Path(report["files"][1])).algo == "bc"

    again = CliRunner().invoke(main, ["init", str(log), "--out", tmp_path / "tank"])
    assert "is there already" in again.output


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--reward", "valve"], "valve: the column of --reward or --terminal cannot be an action"),
        (["--terminal", "valve"], "valve: the column of --reward or --terminal cannot be an action"),
        (["--reward", "level", "--track", "level"], "level: the column of --reward or --terminal cannot be"),
        (["--reward", "outside", "--track", "level"], "Give --track or --reward, not both"),
    ],
)
def test_options_that_contradict_each_other_are_refused(tmp_path, options, cause):
    log = operate(tmp_path / "log.csv", steps)
    result = CliRunner().invoke(main, ["init", str(log), "--out", tmp_path / "tank", "--action", "valve", *options])
    assert cause in result.output
    assert not (tmp_path / "tank").exists()


def pi(integral):
    def control(step, level, random):
        integral[0] += 0.3 * (25 - level)
        return 2 * (25 - level) + integral[0]

    return control


@pytest.mark.parametrize(
    ("control", "warns"),
    [
        (lambda step, level, random: 50 + 3 * (25 - level), True),
        (lambda step, level, random: 100 * (level < 25), True),
        (pi([40.0]), True),
        (lambda step, level, random: 50, True),
        (lambda step, level, random: 50 + 3 * (25 - level) + random.normal(0, 5), False),
    ],
    ids=["proportional", "thermostat", "PI", "constant", "noisy"],
)
def test_a_warning_when_the_state_settles_the_action(init, tmp_path, control, warns):
    report, _ = init(operate(tmp_path / "log.csv", control), "--action", "valve")
    assert any("barely varies" in warning for warning in report["warnings"]) == warns


def test_a_price_log_with_devices_categories_and_awkward_names(init, tmp_path):
    random, lines = np.random.default_rng(0), ['Datum;Filiale;Artikel;"Saison: #1\nx";Preis (€);null;Land;Gewinn']
    for day in range(1, 29):
        for store, item in np.ndindex(3, 4):
            numbers = f"{random.uniform(5, 9):.2f};{random.normal():.3f};DE;{random.normal():.2f}".replace(".", ",")
            lines.append(f"{day:02}.02.2024;{store};A-{item};{'no' if day < 15 else '[ja]'};{numbers}")
    (log := tmp_path / "[prices].csv").write_text("\n".join(lines))
    report, plant = init(log, "--action", "Preis", "--reward", "Gewinn")

    assert (plant.period_s, plant.signals) == (86_400, ("Saison: #1 x", "null"))
    assert plant.categories == {"Saison: #1 x": ("[ja]", "no")}
    assert report["left_out"] == {"Land": "constant"}
    logs = reloaded(report, plant)
    assert [len(each) for each in logs.episodes] == [27] * 12
    assert logs.has_rewards


def coil(path, *, kp=-2.5, ki=-0.01, target="steps", deadband=0, names="time,supply,setpoint,outdoor,Fan,valve"):
    """Three days of a cooling coil under a PI, with a delay, a load that no one measures, and nights off."""
    random, supply, load, integral, pipe = np.random.default_rng(1), 24.0, 0.0, 40.0, [0.0] * 2
    lines = [names]
    for minute in range(3 * 1440):
        is_on, outdoor = 360 <= minute % 1440 < 1200, 26 + 4 * np.sin(minute / 229) + random.normal(0, 0.1)
        setpoint = 16 + (minute // 200 % 3 if target == "steps" else 0)
        reading = round(supply + random.normal(0, 0.05), 2)
        integral = np.clip(integral + ki * 60 * (setpoint - reading), 0, 100) if is_on else 40.0
        wanted = round(float(np.clip(integral + kp * (setpoint - reading), 0, 100)), 1)
        valve = (wanted if abs(wanted - pipe[-1]) >= deadband else pipe[-1]) * is_on
        time = f"{datetime(2025, 6, 2) + timedelta(minutes=minute)}"
        lines.append(f"{time},{reading},{setpoint if target else ''},{outdoor:.1f},{'On' if is_on else 'Off'},{valve}")
        pipe, load = [*pipe[1:], valve], 0.98 * load + random.normal(0, 0.15)
        supply += (0.5 * outdoor + 12 + load - 0.2 * pipe[0] - supply) / 5
    path.write_text("\n".join(lines))
    return path


@pytest.mark.parametrize("target", ["steps", "constant", None])
def test_a_loop_is_drafted_as_it_is_run(init, tmp_path, target):
    report, plant = init(coil(tmp_path / "log.csv", target=target))
    name = "setpoint" if target else "supply_target"
    assert (plant.actions, plant.period_s) == (("valve",), 60)
    assert (plant.with_role("target"), plant.with_role("disturbance")) == ((name,), ("outdoor",))
    assert (plant.categories, plant.active_when["Fan"].among) == ({"Fan": ("On", "Off")}, ["On"])
    valve, pid = plant.action["valve"], plant.fallback["valve"].pid
    assert (valve.min, valve.max, valve.idle) == (0, 100, 0)
    assert (pid.measure, pid.target, plant.reward.tracking["supply"].target) == ("supply", name, name)
    assert (pid.kp, pid.ki, pid.kd) == pytest.approx((-2.5, -0.01, 0), rel=0.03)
    assert pid.bias == pytest.approx(40, abs=1)

    episodes = reloaded(report, plant).episodes
    assert [len(each) for each in episodes] == [839] * 3
    assert episodes[0].states[100, plant.signals.index(name)] == pytest.approx(
        18 if target == "steps" else 16, abs=0.02
    )


def test_the_running_hours_are_found_for_a_valve_that_seldom_moves(init, tmp_path):
    report, plant = init(coil(tmp_path / "log.csv", deadband=5), "--action", "valve")
    assert plant.active_when["Fan"].among == ["On"]
    assert all(np.mean(np.diff(each.actions[:, 0]) == 0) > 0.85 for each in reloaded(report, plant).episodes)


def rewritten(path, header, row):
    """The coil's log, with `row(time, supply, setpoint, outdoor, is_on, valve)` for each row."""
    cells = [line.split(",") for line in coil(path).read_text().splitlines()[1:]]
    rows = [row(time, *map(float, numbers), fan == "On", float(valve)) for time, *numbers, fan, valve in cells]
    path.write_text("\n".join([header, *(",".join(map(str, each)) for each in rows)]))
    return path


@pytest.mark.parametrize(
    ("name", "status", "lengths"),
    [
        ("fan_speed", lambda is_on, outdoor, valve: is_on * (44 + outdoor), [839] * 3),
        ("mode", lambda is_on, outdoor, valve: 1 + 2 * is_on, [839] * 3),
        ("pump_stopped", lambda is_on, outdoor, valve: int(not is_on), [839] * 3),
        ("airflow", lambda is_on, outdoor, valve: 30 * valve, [4319]),  # it would never start
    ],
)
def test_other_signs_that_the_unit_runs(init, tmp_path, name, status, lengths):
    header = f"time,supply,setpoint,{name},valve"
    log = rewritten(tmp_path / "log.csv", header, lambda *row: (*row[:3], status(row[4], row[3], row[5]), row[5]))
    assert [len(each) for each in reloaded(*init(log, "--action", "valve")).episodes] == lengths


def test_a_target_is_drawn_as_it_is_set_while_running_and_a_valve_may_run_to_one(init, tmp_path):
    header = "time,supply,setpoint,fan,valve"
    log = rewritten(tmp_path / "log.csv", header, lambda *row: (*row[:2], row[2] * row[4], row[4], row[5] / 100))
    report, plant = init(log)
    targets = reloaded(report, plant).targets
    assert (targets.low[0], targets.high[0], plant.action["valve"].max) == (16, 18, 1)


def test_names_are_not_needed_and_stay_text_on_the_page(init, tmp_path):
    report, plant = init(coil(tmp_path / "log.csv", names="time,a,b,c,<img src=x>,e"))
    assert (plant.fallback["e"].pid.target, list(plant.active_when)) == ("b", ["<img src=x>"])
    assert "<img src=x>" not in Path(report["files"][2]).read_text()


def test_options_say_how_the_loop_is_run(init, tmp_path):
    log = coil(tmp_path / "log.csv", names="time,supply,setpoint,x,Run,valve")
    options = "--active-when", "run=ON", "--active-when", "x>24", "--disturbance", "x", "--timezone", "Asia/Tokyo"
    report, plant = init(log, *options)
    assert (plant.active_when["x"].above, plant.with_role("disturbance")) == (24, ("x",))
    assert reloaded(report, plant).episodes[0].start_s % 86_400 == 21 * 3600


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--action", "Fan"], "`Fan` is a status"),
        (["--active-when", "Fan=Auto"], "`Fan` is only ever On, Off"),
        (["--active-when", "outdoor=3"], "write outdoor>NUMBER"),
        (["--active-when", "outdoor>99"], "never holds"),
        (["--timezone", "Central"], "`Central` is no time zone"),
    ],
)
def test_options_that_do_not_fit_the_logs_are_refused(tmp_path, options, cause):
    result = CliRunner().invoke(main, ["init", str(coil(tmp_path / "log.csv")), "--out", tmp_path / "out", *options])
    assert cause in result.output


def test_a_short_file_takes_the_order_of_day_and_month_from_the_others(init, tmp_path):
    hours = [datetime(2025, 6, 10) + timedelta(hours=hour) for hour in range(100)]
    for name in ("level", "valve"):
        rows = "".join(f"{at:%m/%d/%Y %H:%M},{at.hour}\n" for at in hours)
        (tmp_path / f"{name}.csv").write_text("Time,Value\n" + rows)
    (tmp_path / "level-sp.csv").write_text("Time,Value\n05/11/2025 00:00,5\n06/11/2025 00:00,7\n")
    report, plant = init(*sorted(tmp_path.glob("*.csv")), "--action", "valve")
    assert reloaded(report, plant).episodes[0].states[23:25, plant.signals.index("level-sp")].tolist() == [5, 7]


def test_what_is_guessed_of_a_clock_for_each_signal_is_obeyed(init, tmp_path):
    rows = "".join(f"A,{10 * row},{row / 4},{10 * row + 50},{row % 7}\n" for row in range(100))
    (log := tmp_path / "log.csv").write_text("site,Time (s),level,Time (s),valve\n" + rows)
    [episode] = reloaded(*init(log, "--period", 10)).episodes
    assert (episode.states[0].tolist(), episode.actions[:3, 0].tolist()) == ([5 / 4], [0, 1, 2])


def test_points_with_their_own_names_and_the_same_column_of_marks_are_joined(init, tmp_path):
    for name in ("level", "valve"):
        rows = (f"{10 * row},{row % 7},{'ERR' if name == 'level' and 40 <= row < 50 else 'OK'}\n" for row in range(100))
        (tmp_path / f"{name}.csv").write_text(f"time,{name},Status\n" + "".join(rows))
    logs = reloaded(*init(*tmp_path.glob("*.csv"), "--action", "valve", "--period", 10))
    assert [len(each) for each in logs.episodes] == [39, 49]


@pytest.mark.parametrize(("cell", "cause"), [("Bad", r"\)"), (-1, ", as -1 is taken for no value")])
def test_a_draft_that_would_lack_its_reading_is_refused(init, tmp_path, cell, cause):
    rows = "".join(f"{10 * row},{row if row < 50 else cell},{row % 9},{row % 7}\n" for row in range(100))
    (log := tmp_path / "log.csv").write_text("time,level,outdoor,valve\n" + rows)
    with pytest.raises(AssertionError, match=rf"No reading is left.*level \(known for only 5.% of the time{cause}"):
        init(log, "--action", "valve")


def written(path, header, row, steps=range(200)):
    path.write_text("\n".join([header, *(",".join(map(str, row(step))) for step in steps)]), encoding="utf-8")
    return path


def marked(path, column, usual, other, span=range(40, 50)):
    row = lambda i: (10 * i, 20 + i % 9 / 4, other if i in span else usual, i % 7)  # noqa: E731
    return written(path / "log.csv", f"time,level,{column},valve", row), "--action", "valve", "--period", 10


@pytest.mark.parametrize(
    ("usual", "other", "options", "lengths", "fate"),
    [
        ("Good", "", [], [39, 149], "set aside. To use them, give --good level_q=Good --good level_q= "),
        ("Good", "", ["--good", "level_q=Good", "--good", "level_q="], [199], "used"),
        ("", "Bad", [], [39, 149], "used"),
        ("", "{alarm}", [], [199], "used"),
        ("", "", [], [199], "used"),
    ],
)
def test_no_mark_is_good_only_where_none_says_good(init, tmp_path, usual, other, options, lengths, fate):
    logs = reloaded(*init(*marked(tmp_path, "level_q", usual, other), *options))
    assert [len(each) for each in logs.episodes] == lengths
    assert f"Values with no mark in 'level_q' are {fate}" in logs.account.notes[0]


def test_a_refusal_says_that_values_had_no_mark(init, tmp_path):
    with pytest.raises(AssertionError, match="Values with no mark in 'Quality' are set aside"):
        init(*marked(tmp_path, "Quality", "", "Good"))


@pytest.mark.parametrize(("column", "good", "bad"), [("Q", 1, 0), ("QC", "A", "M"), ("flag", 0, 1)])
def test_a_bare_column_of_codes_is_asked_about(init, tmp_path, column, good, bad):
    arguments = marked(tmp_path, column, good, bad)
    with pytest.raises(AssertionError, match=f"which of the marks in '{column}' mean good.*--good.*--disturbance"):
        init(*arguments)
    assert [len(each) for each in reloaded(*init(*arguments, "--good", f"{column}={good}")).episodes] == [39, 149]
    assert init(*arguments, "--disturbance", column, "--force")[1].signals == ("level", column)


@pytest.mark.parametrize("column", ["valve", "humidity"])
def test_minus_one_for_no_value_is_set_aside(init, tmp_path, column):
    def row(i):
        values = {"humidity": 2 + i % 60, "valve": i * 10 % 110} | ({column: -1} if 40 <= i < 50 else {})
        return 10 * i, *values.values()

    report, plant = init(written(tmp_path / "log.csv", "time,humidity,valve", row), "--action", "valve", "--period", 10)
    logs = reloaded(report, plant)
    assert (plant.action["valve"].min, logs.account.bad_cells) == (0, {column: 10})
    assert f"`{column}` of -1 at time 400, and 9 more" in logs.account.notes[0]


def test_minus_one_that_is_reached_step_by_step_is_a_value(init, tmp_path):
    log = written(tmp_path / "log.csv", "time,outdoor,valve", lambda i: (i, abs(i % 50 - 25) - 1, abs(i - 99) - 1))
    report, _ = init(log, "--action", "valve", "--period", 1)
    assert (report["steps"], report["account"]["bad_cells"]) == (199, {})


@pytest.mark.parametrize("header", [["time", "level", "valve"], ["Hour", "Avg level", "valve_max", "Rows"]])
def test_a_sheet_that_sums_up_the_others_is_left_out(init, tmp_path, header):
    rows = [[f"{datetime(2025, 5, 31) + timedelta(minutes=10 * i)}", 20 + i % 9 / 4, i % 7] for i in range(288)]
    months = {"May": [["time", "level", "valve"], *rows[:144]], "June": [["time", "level", "valve"], *rows[144:]]}
    hourly = [header, *([*row, 6][: len(header)] for row in rows[::6])]
    book = write_workbook(tmp_path / "log.ods", **months, Hourly=hourly + hourly[1:] * (len(header) > 3))
    report, plant = init(book, "--action", "valve")
    assert (plant.period_s, plant.signals, reloaded(report, plant).steps) == (600, ("level",), 286)
    assert "Hourly is left out as a summary" in report["warnings"][0]


def test_any_text_may_name_a_tag_or_a_value(init, tmp_path):
    name, modes = "level \U0001f468\u200d\U0001f527", ("a\u00a0b", "\u0645\u06cc\u200c\u0631\u0648\u062f")
    log = written(tmp_path / "log.csv", f"time,{name},mode,valve", lambda i: (i, i % 9 / 4, modes[i // 20 % 2], i % 7))
    report, plant = init(log, "--action", "valve", "--period", 1)
    assert (plant.signals, plant.categories, reloaded(report, plant).steps) == ((name, "mode"), {"mode": modes}, 199)


def test_the_drafted_pi_recovers_from_an_upset_far_beyond_what_was_logged(init, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_rows(rows := run_under_pi(loop := Loop(8), 3_000))
    _, plant = init("log.csv", "--action", "valve", "--track", "reading", "--period", 10, "--ignore", "ambient")
    controller, state = Controller(plant), loop.reset(seed=1)[0]
    loop.level = 2 * np.ptp(rows[:, 0])
    memory, sources = controller.fresh_memory(), set()
    for _ in range(300):
        decisions, memory = controller.decide(Inputs(state[None, :2]), memory)
        sources.add(decisions.source[0])
        state = loop.step(decisions.action[0])[0]
    assert sources == {Source.FALLBACK}
    assert rows[:, 0].min() < state[0] < rows[:, 0].max()


@needs_data
@pytest.mark.parametrize(("action", "reading"), [("SF_O", "duct_static"), ("CLG-O", "S-7_DA-T")])
def test_the_air_handler_unedited(init, action, reading):
    report, plant = init(*sorted(DATA.glob("air_handler/*.csv")), "--action", action)
    [(name, bounds)] = plant.action.items()
    assert (list(plant.reward.tracking), plant.period_s, plant.fallback[name]) == ([reading], 300, "external")
    assert (bounds.min, bounds.max, bounds.idle, len(plant.active_when)) == (0, 100, 0, 1)
    assert "S-7_OA-T" in plant.with_role("disturbance")
    starts = [each.start_s % 86_400 / 3600 for each in reloaded(report, plant).episodes]
    assert np.median(starts) == pytest.approx(12, abs=0.1)  # seven in the morning, in Chicago's summer


@needs_data
def test_the_tclab_logs_unedited(init):
    report, plant = init(*sorted(DATA.glob("tclab/*/*.[ct][sx][vt]")), "--track", "T1")
    assert (plant.period_s, plant.signals, plant.actions) == (10, ("T1", "T2", "T1_target"), ("Q1", "Q2"))
    assert 5 < plant.fallback["Q1"].pid.kp < 20
    [warning] = report["warnings"]
    assert "no_header.txt is ambiguous" in warning

    last = {
        Path(each.file).name: [*each.states[-1, :2], *each.actions[-1]] for each in reloaded(report, plant).episodes
    }
    assert len(last) == 9
    assert last["mhe_nonlinear_no_header.txt"] == pytest.approx([55, 42, 80, 25], abs=1)
    assert last["energy_balance_mimo.txt"] == pytest.approx([53, 38, 70, 10], abs=1)


@needs_data
def test_a_skab_log_unedited(init):
    with pytest.raises(AssertionError, match=r"No column looks much like an action.*--action"):
        init(DATA / "skab/other/2.csv")
    report, plant = init(DATA / "skab/other/2.csv", "--action", "Voltage")
    assert (report["account"]["used"], report["episodes"], plant.period_s) == (780, 2, 1)
    assert report["left_out"] == {"anomaly": "a label", "changepoint": "a label"}
