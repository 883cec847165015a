"""Plant files that change, and devices that come and go."""

import signal
import time

import pytest

from tests.support.plants import OVEN, write_plant
from tests.support.server import Server
from tests.support.waiting import eventually

STATE = [40, 50]


def edit(server, plant, text, applied_when):
    (plant / "plant.yaml").write_text(text)
    return eventually(lambda: (status := server.get("/plants/oven")) and applied_when(status) and status)


def test_a_changed_file_takes_effect_and_a_broken_one_leaves_the_old_limits_in_force(serve, plant):
    server = serve(plant, "--caller-clock")
    server.promote("oven-v2")
    first = server.act("d", STATE, time=0, request_id="1")
    old_hash = server.get("/plants/oven")["plant_hash"]

    tight = OVEN.replace("min: 0, max: 100, max_step", "min: 0, max: 30, max_step")
    status = edit(server, plant, tight, lambda status: status["plant_hash"] != old_hash)
    assert (status["history"][0]["kind"], status["history"][0]["state"]["hash"]) == ("plant", status["plant_hash"])
    second = server.act("d", STATE, time=0, request_id="1")  # no retry, since the limits changed
    assert (first["action"], second["action"]) == ({"power": 70}, {"power": 30})
    hashes = [record["plant_hash"] for record in server.get("/decisions")["decisions"]]
    assert hashes == [status["plant_hash"], old_hash]

    broken = edit(server, plant, tight.replace("max_step", "maxstep"), lambda status: status["problems"])
    assert "line 7: action.power.maxstep: unknown key (the earlier limits stay in force)" in broken["problems"][0]
    assert server.metric('bumpless_plant_problems{plant="oven"}') == 1
    server.restart()
    assert server.get("/plants/oven")["problems"] == broken["problems"]
    assert server.act("d", STATE, time=10)["action"] == {"power": 30}

    edit(server, plant, OVEN, lambda status: not status["problems"])
    assert server.act("d", STATE, time=20)["action"] == {"power": 50}  # a new file is a handover like any other
    assert server.get("/log/replay")["different"] == 0


def test_a_version_that_no_longer_fits_its_plant_gives_way_to_the_fallback(serve, plant):
    server = serve(plant)
    server.promote("oven-v2")
    status = edit(server, plant, OVEN.replace("temperature", "heat"), lambda status: status["problems"])
    assert "reads signals that the plant lacks: temperature" in status["problems"][0]
    assert server.act("d", STATE)["source"] == "fallback"


def test_a_new_plant_is_picked_up_and_then_requests_must_name_theirs(serve, plant):
    server = serve(plant.parent)
    write_plant(plant.with_name("kiln"), OVEN.replace("oven", "kiln"))
    eventually(lambda: len(server.get("/plants")["plants"]) == 2)
    assert "oven, kiln" in server.http.post("/act", json={"device": "d", "state": STATE}).json()["detail"]
    assert all("no_history" in server.act("d", STATE, plant=name)["reasons"] for name in ("kiln", "oven"))


@pytest.mark.parametrize(
    ("text", "cause"), [(OVEN.replace("safe: 0", "safe: -1"), "line 7"), (None, "holds no plant.yaml")]
)
def test_with_no_limits_to_keep_the_service_does_not_start(tmp_path, text, cause):
    if text:
        write_plant(tmp_path, text)
    server = Server(tmp_path, tmp_path / "data")
    assert server.launch().wait(60) == 1
    assert cause in server.log
    assert "Traceback" not in server.log


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_restart_changes_no_decision(serve, plant, how):
    """One device lives through it, and its twin runs the same course afterwards."""
    server = serve(plant, "--caller-clock")
    server.promote("oven-v1")
    server.set_mode("oven", "manual", device="by-hand", action={"power": 12})
    course = [[40, 50], [41, 50], [42, None], [43, 50], [44, 50], [45, 50]]

    def run(device, steps):
        return [server.act(device, course[step], time=10 * step, request_id=step) for step in steps]

    before = run("survivor", range(3))
    time.sleep(2.5)  # so that memory comes partly from the device file, and partly from the spool
    before += run("survivor", [3])
    server.restart(how)
    assert run("survivor", [3]) == before[-1:]
    lived, twin = before + run("survivor", [4, 5]), run("twin", range(6))
    assert [answer | {"id": 0} for answer in lived] == [answer | {"id": 0} for answer in twin]
    assert [answer["source"] for answer in lived] == ["policy", "policy", "safe", "fallback", "fallback", "policy"]
    assert server.act("by-hand", STATE)["action"] == {"power": 12}


def test_memory_is_bounded_and_a_forgotten_device_is_told_so(serve, plant):
    server = serve(plant, "--max-devices", "3")
    server.promote("oven-v2")
    for device in "abcad":
        server.act(device, STATE, applied=0)
    assert [each["device"] for each in server.get("/plants/oven")["devices"]] == ["a", "c", "d"]
    assert server.act("b", STATE)["reasons"] == ["no_history"]
    assert server.act("c", STATE, applied=0)["action"] == {"power": 20}
    assert server.metric("bumpless_devices_forgotten_total") == 3


def test_a_device_that_goes_silent_or_does_not_follow_shows_as_such(serve, plant):
    write_plant(plant, OVEN.replace("period_s: 10", "period_s: 0.5"))
    server = serve(plant)
    server.promote("oven-v2")
    server.act("quiet", STATE)

    def flags():
        server.act("stuck", STATE, applied=0)
        return {each["device"]: (each["silent"], each["not_applied"]) for each in server.get("/plants/oven")["devices"]}

    assert flags()["quiet"] == (False, False)
    time.sleep(1.6)
    flags()
    assert flags() == {"quiet": (True, False), "stuck": (False, True)}
    assert server.metric('bumpless_devices{plant="oven",state="silent"}') == 1
