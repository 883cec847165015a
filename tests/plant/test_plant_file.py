import json

import pytest
from hypothesis import example, given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

from bumpless.errors import BumplessError
from bumpless.plant import load_plant, parse_plant
from bumpless.plant.draft import Line, draft_text
from bumpless.yamlfile import parse_yaml
from tests.support.plants import EXPECT, OVEN

TEXT = OVEN + EXPECT
PID = "{pid: {measure: temperature, target: target, kp: 2, ki: 0.01}}"


def test_the_order_of_the_file_is_the_order_of_the_state():
    plant = parse_plant(TEXT)
    assert (plant.signals, plant.actions) == (("temperature", "target"), ("power",))
    assert (plant.validity_s, plant.recover_after) == (30, 3)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("max_step", "maxstep", "line 7: action.power.maxstep: unknown key"),
        ("period_s", "Period_s", "line 2: Period_s: unknown key; did you mean `period_s`?"),
        ("period_s: 10", "period_s: 10\nperiod_s: 5", 'line 3: found duplicate key "period_s"'),
        ("plant: oven", "plant:\u00a0oven", "Line 1 has a no-break space"),
        ("period_s: 10", "period_s: 0", "line 2: period_s: Input should be greater than 0"),
        ("period_s: 10", "period_s: .nan", "line 2: period_s"),
        ("period_s: 10", "period_s: true", "line 2: period_s: expected a number"),
        ("period_s: 10", "period_s: 10\nvalid_for_s: 5", "period_s 10 is above valid_for_s 5"),
        ("plant: oven", "plant: ../oven", "line 1: plant"),
        (", safe: 0", "", "line 7: action.power.safe: is required"),
        ("safe: 0", "safe: 101", "line 7: action.power.safe: 101 is outside the bounds 0..100"),
        ("safe: 0", "safe: 1, resolution: 2", "1 is not a multiple of resolution 2"),
        ("safe: 0", "safe: 0, resolution: 25", "resolution 25 is above max_step 20"),
        ("min: 20, max: 70", "min: 70, max: 20", "line 5: state.target: min 70 is above max 20"),
        ("max: 70", "max: 70, impute_for_s: 5", "`impute_for_s` needs `impute: true`"),
        ("{temperature: {above: 75}}", "{temp: {above: 75}}", "line 10: interlocks.0.when: there is no signal `temp`"),
        ("{above: 75}", "{above: 100}", "can never hold: `temperature` ranges over 0..100"),
        ("{above: 75}", "{above: 75, below: 60}", "nothing is above 75 and below 60"),
        ("{above: 75}", "{}", "needs `above`, `below` or both"),
        ("{temperature: {above: 75}}", "temperature > 75", "line 10: interlocks.0.when"),
        ("{max: 0}", "{max: -1}", "line 11: interlocks.0.then.power: leaves nothing of the bounds"),
        ("{max: 0}", "{min: 5, max: 0}", "min 5 is above max 0"),
        ("{max: 0}", "{max: {signal: cap}}", "there is no signal `cap`"),
        ("{power: {max: 0}}", "{fan: {max: 0}}", "there is no action `fan`"),
        (f"power: {PID}", "{}", "fallback: the action `power` has none"),
        (PID, "pid", "line 13: fallback.power: expected {pid: ...}"),
        (PID, "{hold: true}", "line 13: fallback.power: expected {pid: ...}"),
        (PID, "{constant: 200}", "200 is outside the bounds"),
        (PID, "{rules: [{when: {target: {above: 30}}, set: 5}]}", "the last rule must have no `when`"),
        (PID, "{rules: [{set: 5}, {set: 0}]}", "never reached"),
        ("measure: temperature", "measure: heat", "there is no signal `heat`"),
        ("kp: 2", "kp: -2", "the gains differ in sign"),
        ("    then: {power: {max: 5}}\n", "", "needs exactly one of `then`, `falls` and `rises`"),
        ("then: {power: {max: 5}}", "falls: {action: power, with: heat}", "there is no signal `heat`"),
        ("expect:", "expect:\n  - {name: off-when-hot, then: {power: {max: 9}}}", "is used twice"),
        ("max: 70", "max: 70, role: setpoint", "state.target.role: Input should be 'measurement', 'target' or"),
        ("safe: 0", "safe: 0, idle: 0", "line 7: action.power.idle: needs `active_when`"),
        ("safe: 0", "safe: 0, idle: 101", "action.power.idle: 101 is outside the bounds"),
        ("safe: 0", "safe: 0, idle: 1, resolution: 2", "action.power.idle: 1 is not a multiple"),
        ("safe: 0", "safe: 0, deadband: 100", "deadband 100 is not below the whole range"),
        ("safe: 0", "safe: 0, max_correction: 0", "max_correction: Input should be greater than 0"),
        ("safe: 0", "safe: 0, max_correction: 1, resolution: 5", "must be at least half of resolution 5"),
        ("expect:", "active_when: {fan: {is: on}}\nexpect:", "line 14: active_when: there is no signal `fan`"),
        ("max_age_s: 30", "frozen: {action: fan, moved: 5, for_s: 60}", "frozen.action: there is no action `fan`"),
        ("max_age_s: 30", "frozen: {action: power, moved: 101, for_s: 60}", "can never move by more than 100"),
        ("max: 70", "max: 70, role: target, frozen: {action: power, moved: 5, for_s: 60}", "no action moves a target"),
        ("expect:", "reward: {}\nexpect:", "reward: needs some of `tracking`"),
        ("expect:", "reward: {moves: {fan: 1}}\nexpect:", "reward.moves: there is no action `fan`"),
        ("expect:", "reward: {tracking: {temperature: {target: aim}}}\nexpect:", "there is no signal `aim`"),
        (PID, "{external: {track: true}}", "line 13: fallback.power.external.track: unknown key"),
        ("state:\n", "state:\n\t", "line 4"),
        ("plant: oven", "plant: 2024-13-45", "a value cannot be read"),
        ("plant: oven", "plant: !!python/object/apply:os.getcwd []", "line 1: plant"),
    ],
)
def test_a_mistake_is_refused_with_its_place_and_cause(old, new, message):
    assert old in TEXT
    with pytest.raises(BumplessError) as refusal:
        parse_plant(TEXT.replace(old, new, 1))
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    "saved",
    [
        TEXT.replace("\n", "\r\n").encode(),
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        f"---\n# the oven\n\n{TEXT}\n\n".encode(),
        TEXT.replace("ki: 0.01", "ki: 1e-2").replace("period_s: 10", "period_s: '10'").encode(),
        json.dumps(parse_plant(TEXT).model_dump(exclude_defaults=True)).encode(),
    ],
    ids=["crlf", "bom", "utf-16", "comments", "number spellings", "json"],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, saved):
    (tmp_path / "plant.yaml").write_bytes(saved)
    assert load_plant(tmp_path / "plant.yaml").model_dump() == parse_plant(TEXT).model_dump()


def test_a_correction_on_top_of_hold_is_refused():
    with pytest.raises(BumplessError, match=r"line 7: action\.power\.max_correction: a `hold` fallback"):
        parse_plant(TEXT.replace(PID, "hold").replace("safe: 0", "safe: 0, max_correction: 5"))


@pytest.mark.parametrize(
    ("written", "external"),
    [(PID, {}), ("external", {"power": False}), ("{external: {tracks: true}}", {"power": True})],
)
def test_an_external_fallback_may_track_the_actuator(written, external):
    plant = parse_plant(TEXT.replace(PID, written))
    assert plant.external == parse_plant(plant.model_dump_json(by_alias=True)).external == external


def test_the_reward_is_minus_the_sum_of_its_costs():
    terms = """reward:
      tracking: {temperature: {target: target, weight: 2, squared: true}}
      effort: {power: 0.1}
      moves: {power: 0.5}
      limits: {temperature: {above: 52, below: 10, weight: 7}}
    """
    reward = parse_plant(TEXT + terms).reward
    earned = reward({"target": 50}, {"power": 30}, {"power": 40}, {"temperature": 53, "target": 20})
    assert earned == -(2 * 3**2 + 0.1 * 30 + 0.5 * 10 + 7 * 1)


def test_anchors_and_merges_can_share_a_range():
    text = TEXT.replace("temperature: {unit", "temperature: &t {unit").replace(
        "target: {unit: degC,", "target: {<<: *t,"
    )
    assert parse_plant(text).state["target"].max_age_s == 30


@pytest.mark.parametrize(
    "content",
    [
        "a0: &a0 [1, 1]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}1]\n" for n in range(1, 12)),
        "a: " + "[" * 5000,
        "a: " + "[" * 30 + "]" * 30,
        "#" * (2 << 20),
    ],
    ids=["aliases", "very deep", "deep", "long"],
)
def test_an_outsize_file_is_refused(tmp_path, content):
    (tmp_path / "plant.yaml").write_text(content)
    with pytest.raises(BumplessError, match=r"more than|deeper than|larger than"):
        load_plant(tmp_path / "plant.yaml")


@hypothesis_settings(max_examples=200)
@given(st.integers(0, len(TEXT)), st.integers(0, 12), st.text(":{}[],-&*!#|>'\"\n\t 01e.x", max_size=5))
def test_no_slip_of_the_keyboard_gives_anything_but_a_plant_or_a_message(at, removed, typed):
    try:
        plant = parse_plant(TEXT[:at] + typed + TEXT[at + removed :])
    except BumplessError as error:
        assert str(error).startswith("plant.yaml")  # noqa: PT017
    else:
        assert all(action.min <= action.safe <= action.max for action in plant.action.values())


@given(st.text(max_size=40))
@example("\U0001f468\u200d\U0001f527 \x85\u2028.0")
def test_any_text_stays_text_in_a_draft(text):
    draft = draft_text([text], {text: Line({text: [text]}, text)})
    assert parse_yaml(draft.encode(), "draft") == {text: {text: [text]}}
