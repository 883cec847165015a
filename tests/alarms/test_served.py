"""Alarms through a real service: recorded, listed, acknowledged, and kept."""

import signal

import pytest
from click.testing import CliRunner

from bumpless.cli import main
from tests.support.plants import oven
from tests.support.waiting import eventually
from tests.support.watched import CHILLY, OFF, SCORCHING, WATCHED, WELL, Oven, flood


@pytest.fixture(scope="module")
def server(serve_for_module, tmp_path_factory):
    server = serve_for_module(oven(tmp_path_factory.mktemp("oven"), WATCHED), "--caller-clock")
    server.promote("oven-v1")
    return server


@pytest.fixture(scope="module")
def operator(server):
    """Runs a command with an operator's key."""
    environment = {"BUMPLESS_URL": server.url, "BUMPLESS_KEY": server.post("/keys", OPERATOR)["key"]}
    return lambda *words: CliRunner().invoke(main, words, env=environment, catch_exceptions=False)


OPERATOR = {"name": "night-shift", "role": "operator"}


def test_an_alarm_is_listed_acknowledged_and_kept_on_record(server, operator):
    device = Oven(server)
    assert device.run(OFF, 2)["source"] == "policy"
    assert device.run(OFF, dry_run=True)["source"] == "fallback"
    assert device.alarms() == []
    answer = device.run(OFF)
    (alarm,) = device.alarms()
    assert (answer["source"], answer["reasons"][:2]) == ("fallback", ["alarm:off-target", "handover"])
    assert (alarm["decision"], alarm["version"], alarm["active"]) == (answer["id"], "oven-v1", True)
    assert server.metric('bumpless_alarms{alarm="off-target",plant="oven",state="holding"}') == 1
    assert "Alarm: off-target in oven: 1 active, 1 unacknowledged, 1 handed over" in operator("status").output
    assert alarm["id"] in operator("status", "oven").output

    assert device.run(WELL, 3)["source"] == "fallback"
    assert "night-shift" in operator("acknowledge", "oven", alarm["id"], "--reason", "valve freed").output
    assert device.alarms() == []
    assert device.run(WELL)["source"] == "policy"
    (ended,) = device.alarms(history=True)
    assert (ended["id"], ended["holding"], ended["reason"]) == (alarm["id"], False, "valve freed")
    assert server.post(f"/plants/oven/alarms/{alarm['id']}/acknowledge")["acknowledged_by"] == "night-shift"

    assert device.run(OFF, 3)["source"] == "fallback"  # the old acknowledgement does not cover a new alarm
    assert [each["acknowledged"] is None for each in device.alarms(history=True)] == [True, False]
    page = server.get("/plants/oven/alarms", device=device.name, history=True, limit=1)
    assert device.alarms(history=True, cursor=page["next"]) == [ended]


def test_an_alarm_that_comes_and_goes_unacknowledged_is_one_alarm(server):
    device = Oven(server)
    for _ in range(3):
        assert "alarm:chilly" in device.run(CHILLY)["reasons"]
        assert device.run(WELL)["source"] == "policy"
    assert [(each["name"], each["active"]) for each in device.alarms(history=True)] == [("chilly", False)]


def test_a_handover_outlasts_a_kill_an_edit_of_the_plant_file_and_a_new_version(server):
    device, timing = Oven(server), Oven(server)
    assert device.run(SCORCHING, applied=60)["action"] == {"power": 40}
    timing.run(OFF, 2)
    server.restart(signal.SIGKILL)
    assert timing.run(OFF)["source"] == "fallback"
    assert device.run(WELL, local=True)["source"] == "safe"

    before = server.get("/plants/oven")["plant_hash"]
    reordered = WATCHED.replace("alarms:\n", "alarms:\n  - {name: new, when: {temperature: {above: 99}}}\n")
    (server.policies / "plant.yaml").write_text(reordered)
    eventually(lambda: server.get("/plants/oven")["plant_hash"] != before)
    assert device.run(WELL)["reasons"] == ["alarm:scorching", "handover"]
    server.promote("oven-v2", devices=[device.name])
    assert device.run(WELL)["reasons"] == ["alarm:scorching", "inherited_handover"]
    device.acknowledge()
    server.restart()
    assert device.run(WELL)["source"] == "policy"
    assert server.get("/log/replay")["different"] == 0


def test_an_operator_rolls_back_and_sets_modes_and_cannot_promote(server, operator):
    server.promote("oven-v2", percent=50, force=True, reason="again")
    assert "needs the role `admin`" in operator("promote", "oven-v2").output
    assert operator("rollback", "oven-v2").exit_code == 0
    assert operator("mode", "oven", "stop", "--device", "any").exit_code == 0


def test_a_flood_is_acknowledged_with_one_event_that_spares_later_alarms(server, operator):
    def events():
        return len(server.get("/plants/oven", limit=0)["history"])

    before = events()
    flood(server, 2000, CHILLY)
    seen = server.get("/plants/oven/alarms", name="chilly", limit=5)
    (later := Oven(server)).run(CHILLY)
    reply = server.post("/plants/oven/alarms/acknowledge", {"name": "chilly", "up_to": seen["latest"]})
    assert reply["acknowledged"] >= 2000
    assert events() == before + 1
    flood(server, 2000, WELL)
    assert [each["device"] for each in server.get("/plants/oven/alarms", name="chilly")["alarms"]] == [later.name]
    assert operator("acknowledge", "oven", "--all").exit_code == 0
    assert later.alarms()[0]["acknowledged_by"] == "night-shift"
    assert server.get("/log/replay")["different"] == 0


def test_mistakes_are_named(server, operator):
    assert "has no alarm with the id `7`" in operator("acknowledge", "oven", "7").output
    assert "there is no alarm `chily`" in operator("acknowledge", "oven", "--all", "--name", "chily").output
    assert "or else --all" in operator("acknowledge", "oven").output


def test_a_handover_counts_against_the_version_that_was_acting(serve, tmp_path):
    server = serve(oven(tmp_path / "oven", WATCHED + "rollout: {washout_s: 0}\n"), "--caller-clock")
    server.promote("oven-v1", percent=50)
    devices = [Oven(server) for _ in range(16)]
    for device in devices:
        on_candidate = device.run(WELL)["version"] == "oven-v1"
        device.run(OFF if on_candidate else WELL, 9, reward=0)

    def rate():
        evidence = server.get("/plants/oven")["rollout"]["evidence"] or {"measures": []}
        found = next((each for each in evidence["measures"] if each["name"] == "fallback_rate"), {})
        return found.get("candidate"), found.get("control")

    eventually(lambda: rate() == (pytest.approx(0.7), 0))


def test_retention_removes_the_alarms_that_have_ended_and_no_others(serve, tmp_path):
    server = serve(oven(tmp_path / "oven", WATCHED), "--caller-clock", "--retention-days", 1e-5)
    ended, standing = Oven(server), Oven(server)
    standing.run(CHILLY), ended.run(CHILLY)
    ended.acknowledge(), ended.run(WELL)
    eventually(lambda: ended.alarms(history=True) == [])
    assert len(standing.alarms(history=True)) == 1
