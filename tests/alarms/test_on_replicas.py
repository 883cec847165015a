"""Two replicas share alarms and acknowledgements, send each message once, and apply no change that has gone stale."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from types import SimpleNamespace

import httpx
import pytest

from tests.support.plants import oven
from tests.support.receivers import Webhook, receiving
from tests.support.replicas import Valkey
from tests.support.server import Server, paused
from tests.support.waiting import eventually
from tests.support.watched import CHILLY, OFF, WATCHED, WELL, Oven


@pytest.fixture(scope="module")
def two(postgres, tmp_path_factory):
    folder = tmp_path_factory.mktemp("replicas")
    policies = oven(folder / "oven", WATCHED.replace("period_s: 10", "period_s: 10\nvalid_for_s: 600"))
    with ExitStack() as stack:
        valkey, webhook = stack.enter_context(Valkey(folder)), stack.enter_context(receiving(Webhook))
        settings = {
            "database_url": postgres.new_database(),
            "BUMPLESS_MEMORY_URL": valkey.url,
            "BUMPLESS_NOTIFY_URLS": f"json://{webhook.address}",
            "BUMPLESS_NOTIFY_EVERY_S": 1,
        }
        replicas = [Server(policies, folder / name, "--caller-clock", **settings) for name in ("one", "other")]
        for replica in replicas:
            replica.launch()
            stack.callback(replica.kill)
        one, other = (replica.ready() for replica in replicas)
        one.promote("oven-v1")
        eventually(lambda: all(each.metric("bumpless_replicas") == 2 for each in replicas))
        yield SimpleNamespace(one=one, other=other, valkey=valkey, webhook=webhook)
        assert "Traceback" not in one.log + other.log


def told(two, words):
    return sum(words in each["message"] for each in two.webhook.received)


def test_a_timer_and_a_handover_follow_a_device_from_replica_to_replica(two):
    device = Oven(two.one, "wanderer")
    answers = [device.run(OFF, through=each) for each in (two.one, two.other, two.one)]
    assert [each["source"] for each in answers] == ["policy", "policy", "fallback"]
    assert device.run(WELL, through=two.other)["source"] == "fallback"
    eventually(lambda: told(two, "wanderer"), 90)
    two.other.post(f"/plants/oven/alarms/{device.alarms()[0]['id']}/acknowledge")
    assert device.run(WELL, through=two.one)["source"] == "policy"
    assert two.other.get("/log/replay")["different"] == 0


@pytest.mark.parametrize("caller", ["has gone", "still waits"])
def test_a_replica_that_wakes_does_not_lift_a_later_stop(two, caller):
    two.one.set_mode("oven", "fallback")
    with ThreadPoolExecutor(1) as callers:
        with paused(two.one.process):
            patience = {"timeout": 1.5} if caller == "has gone" else {}
            waiting = callers.submit(two.one.http.put, "/plants/oven/mode", json={"mode": "auto"}, **patience)
            with pytest.raises((TimeoutError, httpx.ReadTimeout)):
                waiting.result(2)
            two.other.set_mode("oven", "stop")
        if caller == "still waits":
            assert waiting.result().status_code == 503
    eventually(lambda: two.one.http.put("/plants/oven/mode", json={"mode": "auto", "device": "any"}).is_success)
    assert [each.get("/plants/oven")["mode"] for each in (two.one, two.other)] == ["stop", "stop"]
    two.one.set_mode("oven", "auto")


def test_a_stop_is_carried_out_though_its_caller_has_gone(two):
    with paused(two.one.process), pytest.raises(httpx.ReadTimeout):
        two.one.http.put("/plants/oven/mode", json={"mode": "stop", "device": "urgent"}, timeout=1.5)
    eventually(lambda: two.other.get("/plants/oven")["device_modes"].get("urgent") == "stop")


def test_without_valkey_a_handover_comes_from_the_log_and_each_message_is_still_sent_once(two):
    device = Oven(two.one, "held")
    device.run(OFF, 3)
    two.valkey.kill()
    assert "alarm:off-target" in device.run(WELL, through=two.other)["reasons"]
    assert two.other.get("/plants/oven/alarms", device="held")["alarms"][0]["holding"]
    eventually(lambda: told(two, "problem, shared memory:"), 90)
    two.valkey.start()
    Oven(two.other, "last").run(CHILLY)
    eventually(lambda: told(two, "last"), 90)
    assert [told(two, words) for words in ("wanderer", "held", "problem, shared memory:")] == [1, 1, 1]
