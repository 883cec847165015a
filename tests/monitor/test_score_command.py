import csv
import io
import json

import numpy as np
import pytest
from click.testing import CliRunner

from bumpless.cli import main
from tests.support.monitor_data import DATA, fit, process, scores

NAMES = ["flow", "twin", "=pressure", "tilt"]


def write_log(path, rows, names=NAMES, order=1):
    lines = [f"2024-03-01 10:{i // 60:02}:{i % 60:02};{';'.join(map(str, row))};0;ok" for i, row in enumerate(rows)]
    path.write_text("\n".join([f"datetime;{';'.join(names)};anomaly;note", *lines[::order]]))
    return path


def run(*arguments):
    return CliRunner().invoke(main, ["score", *map(str, arguments)], catch_exceptions=False)


def printed(result):
    assert result.exit_code == 0, result.stderr
    return list(csv.DictReader(io.StringIO(result.stdout)))


@pytest.fixture
def normal(tmp_path):
    return write_log(tmp_path / "normal.csv", process(200, seed=0))


@pytest.mark.parametrize("order", [1, -1], ids=["oldest first", "newest first"])
def test_prints_the_monitors_score_for_each_row(normal, tmp_path, order):
    rows = process(20, seed=1)
    rows[7, 2] = 0
    result = run("--normal", normal, write_log(tmp_path / "b.csv", rows, order=order))
    lines = printed(result)[::order]
    assert [float(line["score"]) for line in lines] == pytest.approx(scores(fit(process(200, seed=0)), rows))
    assert (lines[7]["datetime"], lines[7]["suspects"]) == ("2024-03-01 10:00:07", "'=pressure")
    assert "Left out: datetime (time), anomaly (label), note (no numbers)" in result.stderr
    assert "1 of 20 rows score above 1" in result.stderr


def test_empty_and_text_cells_are_filled_and_reported(normal, tmp_path):
    rows = process(5, seed=1).tolist()
    rows[1][0], rows[3][0], rows[3][3] = "", "Bad", "#N/A"
    result = run("--normal", normal, write_log(tmp_path / "b.csv", rows), "--json")
    report = json.loads(result.stdout)
    assert report["filled"] == [[], ["flow"], [], ["flow", "tilt"], []]
    assert max(report["score"]) < 1
    assert "flow is filled in for 2 of 5 rows, where it is empty or text, such as 'Bad'" in result.stderr


@pytest.mark.parametrize(
    ("heading", "good", "bad", "reading"),
    [("remark", "none", "none", -9999), ("Quality", "Good", "Bad", 0), ("flow_quality", 192, 0, 0)],
    ids=["wild", "marked in words", "marked in codes"],
)
def test_false_values_in_the_normal_log_count_as_gaps(tmp_path, heading, good, bad, reading):
    def scored(cell):
        rows = [[*row, good] for row in process(200, seed=0).tolist()]
        for row in rows[50:53]:
            row[0], row[-1] = cell, bad
        normal = write_log(tmp_path / "normal.csv", rows, [*NAMES, heading])
        result = run("--normal", normal, write_log(tmp_path / "b.csv", process(20, seed=1)))
        return printed(result), result.stderr

    (found, said), (expected, _) = scored(reading), scored("")
    assert found == expected
    assert "set aside" in said.lower()


def test_the_user_chooses_columns(normal):
    assert (
        "Signals: tilt, anomaly." in run("--normal", normal, normal, "--signal", "TILT", "--signal", "anomaly").stderr
    )
    assert "Signals: twin, =pressure, tilt." in run("--normal", normal, normal, "--ignore", "flow").stderr


@pytest.mark.parametrize(
    ("names", "cell", "cause"),
    [(["level", *NAMES[1:]], 1, "has no column 'flow'"), (NAMES, "Bad", "every cell of 'flow' is empty or text")],
)
def test_a_signal_absent_from_the_log_is_an_error(normal, tmp_path, names, cell, cause):
    result = run("--normal", normal, write_log(tmp_path / "b.csv", [[cell, 2, 3, 4]] * 3, names))
    assert (result.exit_code, result.stdout) == (1, "")
    assert cause in result.stderr


def test_files_with_no_header_must_match(tmp_path):
    np.savetxt(tmp_path / "a.dat", process(60, seed=0)[:, :3])
    np.savetxt(tmp_path / "b.dat", process(60, seed=1))
    assert "must have the same columns" in run("--normal", tmp_path / "a.dat", tmp_path / "b.dat").stderr


@pytest.mark.skipif(not DATA.exists(), reason="the public data sets are not here")
def test_tennessee_eastman_unedited():
    lines = printed(run("--normal", DATA / "tennessee_eastman/d00.dat", DATA / "tennessee_eastman/d04_te.dat"))
    assert len(lines) == 960
    assert not any(line["suspects"] for line in lines[:160])
    assert sum("column51" in line["suspects"] for line in lines[160:]) > 750  # the reactor's cooling water
