import contextlib
from datetime import UTC, datetime, timedelta
from pathlib import Path

import duckdb
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bumpless.errors import BumplessError
from bumpless.plant import Signal
from bumpless.tables import read_table
from tests.support.tables import write_workbook

DATA = Path(__file__).parents[3] / "shared" / "data"
PLAIN = "time,flow,level\n0,1.5,-2\n1,1234.25,3\n2,0.5,4\n"
VALUES = [[1.5, -2], [1234.25, 3], [0.5, 4]]


@pytest.fixture
def read(tmp_path):
    def read(content, name="log.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(path)

    return read


SPELLINGS = {
    "plain": PLAIN,
    "byte-order mark and CR CR LF": "\ufeff" + PLAIN.replace("\n", "\r\r\n"),
    "decimal commas": PLAIN.replace(",", ";").replace(".", ",").replace("1234", "1.234"),
    "quoted decimal commas": 'time,flow,level\n0,"1,5",-2\n1,"1234,25",3\n2,"0,5",4\n',
    "thousands": PLAIN.replace("1234.25", '"1,234.25"'),
    "tabs": PLAIN.replace(",", "\t"),
    "aligned by spaces": "# time  flow level\n   0   1.5e0 -2\n 1  1234.25   3\n 2  0.5   4\n",
    "title": "Pump 7\nExported,2024-01-31\n\n" + PLAIN,
    "padded title and groups": "Pump 7,,\n,Values,Values\n" + PLAIN,
    "units": PLAIN.replace("level\n", "level\ns,l/min,m\n"),
    "blank rows and a total": PLAIN.replace("\n1,", "\n  \n,,\n1,") + "Total,1236.25,5\n",
    "trailing separator": PLAIN.replace("\n", ",\n"),
    "case and spaces": PLAIN.replace("flow", " FLOW ").replace(",", ", "),
    "typographic minus": PLAIN.replace("-", "\N{MINUS SIGN}"),
    "Excel's hint": "sep=,\n" + PLAIN,
    "units in the cells": "time,flow,level\n0,1.5 m³/h,-2%\n1,1234.25 m³/h,3%\n2,0.5 m³/h,4%\n",
    "units and decimal commas": "time;flow;level\n0;1,5 kW;-2\n1;1.234,25 kW;3\n2;0,5 kW;4\n",
    "spaces between thousands": PLAIN.replace(",", ";").replace(".", ",").replace("1234", "1\u202f234"),
    "units in brackets": "time,flow,level\n0,1.5 [1/min],-2\n1,1234.25 [1/min],3\n2,0.5 [1/min],4\n",
    "Niagara's marks": PLAIN.replace("\n", " {ok}\n").replace("level {ok}", "level"),
    "full-width digits": PLAIN.replace("4", "\N{FULLWIDTH DIGIT FOUR}"),
    "a logger's header": "TOA5,Station,CR1000,Std,CPU\n" + PLAIN.replace("level\n", "level\nTS,l/min,m\n,Avg,Smp\n"),
    "Swiss thousands": PLAIN.replace("1234", "1'234"),
    "InfluxDB's annotations": "#group,false,false\n#datatype,long,double\n#default,,\n" + PLAIN,
    "Windows-1252": PLAIN.replace("time", "°C").encode("cp1252"),
}


@pytest.mark.parametrize("content", SPELLINGS.values(), ids=SPELLINGS)
def test_every_spelling_gives_the_same_numbers(read, content):
    assert read(content).numbers(["flow", " Level"]).tolist() == VALUES


def test_cells_that_are_not_numbers_become_nan_and_switches_become_numbers(read):
    table = read("time,a,b\n0,1,TRUE\n1,Bad,off\n2,,On\n3,#DIV/0!,false\n4,inf,\n5,,\n")
    nan = np.nan
    np.testing.assert_equal(table.numbers(["a", "b"]).T, [[1, nan, nan, nan, nan, nan], [1, 0, 1, 0, nan, nan]])
    assert table.column("a").text_example in ("Bad", "#DIV/0!")


@pytest.mark.parametrize("content", ["1.5,Bad\n2.5,4\n3.5,5\n", "1,5;Bad\n2,5;4\n3,5;5\n"])
def test_a_file_with_no_header_keeps_its_first_row(read, content):
    table = read(content)
    assert not table.has_header
    np.testing.assert_equal(table.numbers(["column1", "column2"]), [[1.5, np.nan], [2.5, 4], [3.5, 5]])


def test_time_columns_are_found_by_name_or_by_their_values(read):
    rows = (f"{i},31.01.2024 10:{i:02},{i * i},{i % 24},{20 + i % 3}\n" for i in range(30))
    table = read(",Zeit,Time (sec),time_of_day,T\n" + "".join(rows))
    assert [column.is_time for column in table.columns] == [True, True, True, False, False]
    assert table.column("zeit").dates.seconds[1] == 1706695260


@pytest.mark.parametrize("names", [["10-FIC-101", "10-TI-102", "20TT3"], ["Time", "101", "102"], ["0", "1", "2"]])
def test_names_may_start_with_digits(read, names):
    assert read(",".join(names) + "\n4,5,6\n").numbers(names).tolist() == [[4, 5, 6]]


def test_an_exact_name_comes_before_another_case(read):
    assert read("t,T\n1,20\n2,21\n").numbers(["T"]).tolist() == [[20], [21]]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        ("time,flow\n", "no rows of data"),
        (PLAIN.encode("utf-16"), "not UTF-8"),
        ("time,level\n0,1\n", "no column 'flow'. Its columns: time, level"),
        ("1,2\n3,4\n", "no header row"),
        ("flow,flow,level\n1,2,3\n", "2 columns named 'flow'"),
        (PLAIN + "3,1,5,7\n", "more cells than there are columns: 3 | 1 | 5 | 7"),
        (PLAIN + "3,(1.5),7\n", "'(1.5)' cannot be read as a number"),
        ("time;flow\n0;1,234\n1;2,500\n", "'1,234' cannot be read as a number"),
        ("time,flow\n0,950.5 W\n1,1.2 kW\n", "several units: W, kW"),
        ("a," * 5001, "the most is 5,000"),
    ],
)
def test_the_error_names_the_cause(read, content, cause):
    with pytest.raises(BumplessError) as error:
        read(content).numbers(["flow"])
    assert cause in str(error.value)


@pytest.mark.parametrize(
    "cells",
    [
        ("2025-11-02 01:55:00 EDT", "2025-11-02 01:00:00 EST"),
        ("02-Nov-25 12:55:00 AM CDT", "02-Nov-25 12:00:00 AM CST"),
        ("2025-11-02 13:55 +08:00", "2025-11-02T06:00:00Z"),
        ("11/2/2025 11:25 AM GMT+5:30", "11/2/2025 1:00 AM -0500"),
        ("Sun Nov 02 00:55:00 CDT 2025", "Sun Nov 02 00:00:00 CST 2025"),
        ("2025-11-02T06:55:00+01:00[Europe/Berlin]", "2025-11-02 01:00:00 -0500 EST"),
        ("02.11.2025 06:55:00 MEZ", "02.11.2025 07:00:00 Europe/Berlin"),
    ],
)
def test_zones_in_any_spelling(read, cells):
    dates = read("time,a\n" + "".join(f"{cell},1\n" for cell in cells)).column("time").dates
    assert (dates.seconds % 86_400).tolist() == [5 * 3600 + 55 * 60, 6 * 3600]
    assert not dates.is_local.any()


@pytest.mark.parametrize(
    "spelling",
    [
        *("%d. %m. %Y %H:%M", "%Y年%m月%d日 %H:%M", "%Y%m%d%H%M%S", "%Y-%m-%d_%H-%M-%S", "%d/%m/%Y %H:%M:%S:000"),
        *("%y-%m-%d %H:%M", "%d. Okt %Y %H:%M Uhr", "%a %m/%d/%Y %I:%M%p", "%H:%M:%S %d/%m/%Y", "%d.%m.%y %H.%M"),
    ],
)
def test_dates_in_any_spelling(read, spelling):
    moments = [datetime(2025, 10, 13, tzinfo=UTC) + timedelta(hours=5 * step, minutes=7) for step in range(12)]
    dates = read("time;a\n" + "".join(f"{each:{spelling}};1\n" for each in moments)).column("time").dates
    assert dates.seconds.tolist() == [each.timestamp() for each in moments]


def test_a_short_sheet_of_data_is_not_taken_for_a_cover(tmp_path):
    rows = [["time", "flow"], *([row, 1] for row in range(9))]
    with pytest.raises(BumplessError, match="has the sheets May, June"):
        read_table(write_workbook(tmp_path / "two.ods", May=rows, June=rows[:3]))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("temp (°F),fan\n70,on\n", "is in °F, and the plant's `temp` in degC"),
        ("temp,fan\n20,Ein\n", "'fan' holds Ein, and the plant takes on, off"),
    ],
)
def test_readings_that_do_not_fit_the_plant_are_refused(read, text, cause):
    with pytest.raises(BumplessError, match=cause):
        read(text).readings({"temp": Signal(unit="degC"), "fan": Signal(values=("on", "off"))})


def test_an_unknown_zone_is_named(read):
    assert "'XYZT' is not known" in read("time,a\n2025-11-02 01:55 XYZT,1\n").column("time").unreadable


def test_labels_that_start_with_a_number_stay_labels_and_an_accent_has_one_spelling(read):
    table = read("time,fan,shop\n0,1 Low,Caf\u00e9\n1,2 High,Cafe\u0301\n")
    assert np.isnan(table.numbers(["fan"])).all()
    assert table.column("shop").distinct()[0] == ["Caf\u00e9"]


def test_a_workbook_is_read_from_its_sheet_of_data(read, tmp_path):
    rows = [["Pump 7"], ["time", "flow"], [0, 1.234], [1, "Bad"], [2, 2.5]]
    table = read_table(write_workbook(tmp_path / "one.ods", Cover=[["Export"]], Data=rows))
    np.testing.assert_equal(table.numbers(["flow"]).T, [[1.234, np.nan, 2.5]])
    with pytest.raises(BumplessError, match="has the sheets May, June"):
        read_table(write_workbook(tmp_path / "two.ods", May=rows, June=rows))
    with pytest.raises(BumplessError, match="cannot be read as a workbook"):
        read(PLAIN, name="text.xlsx")


def test_parquet(read, tmp_path):
    source = tmp_path / "source.parquet"
    duckdb.sql(
        'select timestamp \'2024-01-31 10:00\' as at, flow::double as flow, flow > 1 as "is ""on""", \'1,5\' as note '
        "from (values (1.234), (null)) rows(flow)"
    ).write_parquet(str(source))
    table = read(source.read_bytes(), name="run [1]*.PARQUET")
    np.testing.assert_equal(table.numbers(["flow", 'is "on"']), [[1.234, 1], [np.nan, np.nan]])
    assert table.column("at").is_time
    with pytest.raises(BumplessError, match="cannot be read as a table"):
        read(PLAIN, name="text.parquet")


@pytest.mark.skipif(not DATA.exists(), reason="the public data sets are not here")
@pytest.mark.parametrize(
    ("name", "rows", "signals"),
    [
        ("skab/other/1.csv", 745, 10),
        ("tclab/dowling/tclab_step_test.csv", 901, 4),
        ("tclab/apmonitor/energy_balance_mimo.txt", 599, 6),
        ("tclab/apmonitor/hybrid_mimo.csv", 201, 4),
        ("tclab/apmonitor/mhe_nonlinear_no_header.txt", 200, 4),
    ],
)
def test_public_files_unedited(name, rows, signals):
    table = read_table(DATA / name)
    values = table.numbers([column.name for column in table.columns if not column.is_time])
    assert values.shape == (rows, signals)
    assert np.isfinite(values).all()


QUICK = settings(max_examples=20, derandomize=True, deadline=None, database=None)
NUMBERS = st.floats(allow_nan=False, allow_infinity=False)


@QUICK
@given(st.lists(st.tuples(NUMBERS, NUMBERS), min_size=1, max_size=6), st.sampled_from([",", ";", "\t", "|", "  "]))
def test_numbers_come_back_exactly(tmp_path_factory, rows, separator):
    path = tmp_path_factory.getbasetemp() / "numbers.csv"
    path.write_text("\n".join(separator.join(map(str, row)) for row in [("a", "b"), *rows]))
    assert read_table(path).numbers(["a", "b"]).tolist() == [list(row) for row in rows]


@QUICK
@given(st.text('01a.,;"\t\n -#', max_size=40))
def test_any_text_is_read_or_refused_with_a_message(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "text.csv"
    path.write_text(text)
    with contextlib.suppress(BumplessError):
        table = read_table(path)
        assert 0 < len(table) <= text.count("\n") + 1
