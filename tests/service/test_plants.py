"""Plant files that change, and devices that come and go."""

import signal
import time
from contextlib import suppress

import pytest

from bumpless.app.plants.edits import cut_short, rescaled_actions
from bumpless.errors import BumplessError
from bumpless.plant import parse_plant
from tests.support.plants import OVEN, linear_model, write_plant, write_version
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


UNFITTING = {
    "reads signals that the plant lacks: temperature": OVEN.replace("temperature", "heat"),
    "`temperature` has changed from 0..100 degC to 0..100 degF": OVEN.replace("degC", "degF"),
}


def test_a_version_that_no_longer_fits_keeps_its_name_and_its_retries_and_is_not_ready(serve, plant):
    server = serve(plant)
    server.promote("oven-v2")
    probes = ["/readyz", "/v2/health/ready", "/v2/models/oven/ready", "/v2/models/oven/versions/oven-v2/ready"]
    for number, (cause, text) in enumerate(UNFITTING.items()):
        edit(server, plant, text, lambda status, cause=cause: cause in " ".join(status["problems"]))
        answer = server.act("d", STATE, request_id=number)
        assert (answer["source"], answer["version"], "no_policy" in answer["reasons"]) == ("fallback", "oven-v2", True)
        assert server.act("d", STATE, request_id=number) == answer
        assert {server.http.get(path).status_code for path in probes} == {503}
    edit(server, plant, OVEN, lambda status: not status["problems"])
    assert server.act("d", STATE)["source"] == "policy"
    assert {server.http.get(path).status_code for path in probes} == {200}
    eventually(lambda: not server.get("/plants")["problems"])
    assert server.get("/log/replay")["different"] == 0


def test_an_action_on_a_new_scale_is_not_driven_by_numbers_from_the_old(serve, plant):
    steady = OVEN[: OVEN.index("fallback:")] + "fallback: {power: {constant: 0.2}}\n"
    fraction = steady.replace('"%", min: 0, max: 100, max_step: 20', '"%", min: 0, max: 1, max_step: 0.2')
    server = serve(write_plant(plant, steady), "--caller-clock")
    server.promote("oven-v2")
    server.set_mode("oven", "manual", device="by-hand", action={"power": 40})
    assert server.act("d", STATE, time=0)["action"] == {"power": 70}

    status = edit(server, plant, fraction, lambda status: status["problems"])
    assert "`power` has changed from 0..100 % to 0..1 %" in status["problems"][0]
    assert server.act("by-hand", STATE, applied=0.4)["action"] == {"power": 0.4}
    forgotten = server.act("d", STATE, time=1)
    assert (forgotten["action"], "no_history" in forgotten["reasons"]) == ({"power": 0.2}, True)
    server.restart()
    assert server.act("e", STATE, applied=0.3)["action"] == {"power": 0.2}
    assert server.http.post("/policies/oven-v1/promote").status_code == 409
    server.promote("oven-v2", percent=100, force=True, reason="it is the same scale after all")
    assert server.act("f", STATE)["source"] == "policy"


@pytest.mark.parametrize(
    ("limits", "rescaled"),
    [
        ("min: 0, max: 30, max_step: 20", False),
        ("min: 0, max: 10, max_step: 20", False),
        ("min: -20, max: 150, max_step: 5", False),
        ("min: 0, max: 1, max_step: 20", True),
        ("min: 0, max: 10, max_step: 2", True),
        ("min: 0, max: 255, max_step: 50", True),
        ("min: 0, max: 10", True),
    ],
)
def test_a_new_scale_is_told_from_a_new_limit(limits, rescaled):
    old, new = parse_plant(OVEN), parse_plant(OVEN.replace("min: 0, max: 100, max_step: 20", limits))
    assert bool(rescaled_actions(old, new)) == bool(rescaled_actions(new, old)) == rescaled


FALLBACK = OVEN[OVEN.index("fallback:") :]
COLD = "  - name: cold\n    when: {temperature: {below: 5}}\n    then:\n      power:\n        max: 10\n"
LOCKS_LAST = FALLBACK + OVEN.removesuffix(FALLBACK) + COLD


def test_no_beginning_of_a_plant_file_passes_for_the_whole():
    whole, valid = parse_plant(LOCKS_LAST), 0
    for length in range(LOCKS_LAST.index("max_step"), len(LOCKS_LAST)):
        with suppress(BumplessError):
            if parse_plant(part := LOCKS_LAST[:length].encode()) != whole:
                valid += 1
                assert cut_short(LOCKS_LAST.encode(), part), part
                assert not cut_short(LOCKS_LAST.encode(), part + b"\n...\n")
    assert valid >= 3
    assert not cut_short(OVEN.encode(), (OVEN[: OVEN.index("interlocks")] + FALLBACK).encode())


def test_a_half_written_file_loses_no_interlock(serve, plant):
    server, file = serve(write_plant(plant, LOCKS_LAST)), plant / "plant.yaml"
    server.promote("oven-v2")
    head = LOCKS_LAST[: LOCKS_LAST.index("interlocks")].replace("kp: 2", "kp: 3")

    def power_when_hot(problem):
        eventually(lambda: problem in " ".join(server.get("/plants/oven")["problems"]))
        return server.act(problem, [80, 50])["action"]["power"]

    with file.open("w") as writer:
        print(head, end="", file=writer, flush=True)
        assert power_when_hot("still being written") == 0
    assert power_when_hot("may be cut short") == 0
    server.restart()
    assert power_when_hot("without some of the `interlocks`") == 0
    edit(server, plant, head + "...\n", lambda status: not status["problems"])
    assert server.act("meant", [80, 50])["action"] == {"power": 70}

    edit(server, plant, LOCKS_LAST, lambda status: status["definition"]["interlocks"])
    plant.joinpath("draft").write_text(head)
    plant.joinpath("draft").replace(file)  # what is moved into place is whole
    eventually(lambda: not server.get("/plants/oven")["definition"]["interlocks"])


def test_a_swapped_link_to_the_folder_brings_its_limits_and_its_bundles(serve, plant, tmp_path):
    def swap(to):
        (tmp_path / "new").symlink_to(to)
        return (tmp_path / "new").replace(tmp_path / "current")

    server = serve(swap(plant))
    server.promote("oven-v2")
    tight = OVEN.replace("max: 100, max_step", "max: 30, max_step")
    swap(write_plant(tmp_path / "second", tight))
    eventually(lambda: server.act("d", STATE)["action"] == {"power": 30})
    swap(write_version(write_plant(tmp_path / "third", tight), "oven-v3", linear_model([0, 0], 9)).parent)
    eventually(lambda: server.http.get("/policies/oven-v3").is_success)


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
