import json
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from bumpless.cli import main
from bumpless.plant import load_plant
from bumpless.trainer.config import load_config
from bumpless.trainer.logs import load_logs

DATA = Path(__file__).parents[3] / "shared" / "data"
needs_data = pytest.mark.skipif(not DATA.exists(), reason="the public data sets are not here")


@pytest.fixture
def init(tmp_path):
    def init(*arguments):
        """The report, with the plant and the logs as training would load them."""
        result = CliRunner().invoke(main, ["init", *map(str, arguments), "--out", tmp_path / "tank", "--json"])
        assert result.exit_code == 0, (result.output, result.exception)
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
