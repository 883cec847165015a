import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bumpless.control.reading import trusted
from bumpless.plant import Signal

NOW = 1_800_000_000.0  # 2027-01-15T08:00:00Z
SIGNAL = Signal(min=0, max=100, max_age_s=30)


@pytest.mark.parametrize(
    "sent",
    [
        1,
        1.0,
        "1",
        " 1.0 ",
        "1e0",
        True,
        {"value": 1},
        {"value": "1", "good": True},
        {"value": 1, "good": 1},
        {"value": 1, "good": "True"},
        {"value": 1, "time": NOW - 30},
        {"value": 1, "time": str(NOW)},
        {"value": 1, "time": NOW * 1000},
        {"value": 1, "time": "2027-01-15T08:00:00Z"},
        {"value": 1, "time": "2027-01-15 08:00:00.1234567"},
        {"value": 1, "time": "2027-01-15T09:00:00+01:00"},
    ],
    ids=repr,
)
def test_spellings_of_a_good_reading(sent):
    assert trusted(sent, SIGNAL, NOW) == 1


@pytest.mark.parametrize(
    "sent",
    [
        None,
        "",
        "NaN",
        "Bad",
        "1,5",
        math.inf,
        10**400,
        [1],
        {},
        101,
        {"value": 1, "good": False},
        {"value": 1, "good": "false"},
        {"value": 1, "good": None},
        {"value": 1, "quality": "Bad"},
        {"value": 1, "time": NOW - 31},
        {"value": 1, "time": NOW + 31},
        {"value": 1, "time": "yesterday"},
    ],
    ids=lambda sent: repr(sent)[:40],
)
def test_spellings_of_a_bad_reading(sent):
    assert math.isnan(trusted(sent, SIGNAL, NOW))


leaves = st.none() | st.booleans() | st.floats() | st.integers() | st.text() | st.datetimes().map(str)


@given(leaves | st.dictionaries(st.sampled_from(["value", "time", "good", "x"]), leaves | st.lists(leaves)))
def test_anything_sent_is_either_in_range_or_bad(sent):
    value = trusted(sent, SIGNAL, NOW)
    assert math.isnan(value) or 0 <= value <= 100
