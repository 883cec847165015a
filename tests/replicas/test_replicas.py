"""Three replicas act as one service, whichever of them, Valkey or Postgres fails."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from tests.support.fleet import SHORT_BLOCKS, Fleet, counted
from tests.support.plants import linear_model, write_version, zipped
from tests.support.postgres import query
from tests.support.ramp import FIRST_PROPOSAL, STRIDE, counting, is_sharing
from tests.support.server import Server, hung_spool, paused
from tests.support.waiting import eventually


def writers(answers):
    return {answer["id"][12:20] for answer in answers}


def who_acted(answers):
    return {(answer["source"], "unshared" in answer["reasons"]) for answer in answers}


def drain(three):
    for replica in three.replicas:
        replica.drain()


def logged(three, device):
    drain(three)
    return three.front.get("/decisions", device=device.name, order="oldest", limit=10_000)["decisions"]


def on_each(three, device="anyone"):
    return [replica.act(device, [0], plant="ramp", dry_run=True) for replica in three.replicas]


def judges(three):
    return [
        replica for replica in three.replicas if replica.process.poll() is None and replica.metric("bumpless_judging")
    ]


@contextmanager
def down(three, *servers):
    """Valkey comes back with whatever it last saved."""
    for name in servers:
        {"valkey": three.valkey.kill, "postgres": three.postgres.stop}[name]()
    try:
        yield
    finally:
        for name in servers:
            getattr(three, name).start()
        for replica in three.replicas:
            eventually(lambda replica=replica: not replica.get("/plants")["problems"])


def test_the_rate_limit_the_policy_s_memory_and_rewards_follow_a_device_from_replica_to_replica(three, ramp):
    device = ramp()
    assert len(writers(device.climb(9))) == 3
    three.front.post("/act", device.request() | {"reward": 7})
    records = logged(three, device)
    assert [record["proposed"]["height"] - FIRST_PROPOSAL for record in records] == [
        STRIDE * step for step in range(10)
    ]
    assert [record["reward"] for record in records[-3:]] == [None, 7, None]


def test_a_request_sent_to_all_replicas_at_once_is_decided_once(three, ramp):
    device = ramp()
    with ThreadPoolExecutor(6) as pool:
        for _ in range(15):
            answers = list(pool.map(lambda replica: replica.post("/act", device.request()), three.replicas * 2))
            assert answers == device.climb(1) * 6
    assert len(logged(three, device)) == 15


def test_batches_that_overlap_are_decided_in_turn(three, ramp):
    devices = [ramp() for _ in range(2100)]
    requests = [device.request() | {"request_id": None} for device in devices]
    with ThreadPoolExecutor(3) as pool:
        orders = requests, requests[::-1], requests[1000:] + requests[:1000]
        list(pool.map(lambda replica, order: replica.post("/act/batch", {"requests": order}), three.replicas, orders))
    drain(three)
    counts = "SELECT array_agg((proposed->>'height')::float - %s ORDER BY id) FROM decisions WHERE device = ANY(%s)"
    seen = query(three.database, f"{counts} GROUP BY device", FIRST_PROPOSAL, [device.name for device in devices])
    assert seen == [([0, STRIDE, 2 * STRIDE],)] * len(devices)


def test_a_batch_takes_two_round_trips(three, ramp):
    requests = [ramp().request() for _ in range(50)]
    with three.valkey.client.monitor() as monitor:
        three.front.post("/act/batch", {"requests": requests})
        three.valkey.client.echo("done")
        commands = []
        while (command := monitor.next_command())["command"] != "ECHO done":
            commands.append(command)
    sent = [each["command"] for each in commands if each["client_type"] != "lua"]
    assert sum(text.startswith("EVALSHA") and requests[0]["device"] in text for text in sent) == 2


def test_on_the_servers_clock_the_moves_of_all_replicas_add_up_to_the_time_that_passed(three, ramp):
    device = ramp()
    three.front.act(device.name, [0], plant="ramp", applied=0)
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda _: three.front.act(device.name, [0], plant="ramp"), range(60)))
    records = logged(three, device)
    heights = [1 + (record["clock"] - records[0]["clock"]) / 10 for record in records]
    assert [record["action"]["height"] for record in records] == pytest.approx(heights)
    assert (len(records), heights) == (61, sorted(heights))


def test_a_shadow_s_memory_follows_the_device_too(three, ramp, tmp_path):
    bundle = write_version(three.front.policies / "ramp", "shadowed", counting(), into=tmp_path)
    three.front.http.put("/policies/shadowed", content=zipped(bundle))
    three.front.promote("shadowed", shadow=True)
    device = ramp()
    for replica in three.replicas[1:] * 2:
        device.climb(1, replica)
        replica.drain()
    three.front.post("/policies/shadowed/rollback")
    records = logged(three, device)
    assert [record["shadow"]["proposed"] for record in records] == [record["proposed"] for record in records]


def test_each_replica_shows_the_whole_fleet(three, ramp):
    device = ramp()
    (answer,) = device.climb(1, three.replicas[0])
    shown = eventually(lambda: three.replicas[2].get("/plants/ramp", device=device.name)["devices"])
    assert (shown[0]["decision"], shown[0]["silent"]) == (answer["id"], False)


@pytest.mark.parametrize("failing", [(), ("postgres",), ("valkey",)], ids=str)
def test_a_change_is_in_force_on_all_when_its_call_returns(three, ramp, failing, tmp_path):
    first, second, third = three.replicas
    name = "-".join(("uploaded", *failing))
    bundle = zipped(write_version(first.policies / "ramp", name, linear_model([0], 5), into=tmp_path))
    key = {"Authorization": f"Bearer {first.post('/keys', {'name': name, 'role': 'view'})['key']}"}
    assert [each.http.get("/policies", headers=key).status_code for each in three.replicas] == [200] * 3

    def settles(look, wanted):
        """Through the database, the call waits for the others only so long."""
        eventually(lambda: look() == [wanted] * 3, timeout_s=10 if "valkey" in failing else 0)

    with down(three, *failing):
        assert first.http.put(f"/policies/{name}", content=bundle).status_code == 201
        settles(lambda: [each.http.get(f"/policies/{name}").status_code for each in three.replicas], 200)
        assert second.promote(name)["saved"]
        settles(lambda: [each["version"] for each in on_each(three)], name)
        third.post(f"/policies/{name}/rollback")
        settles(lambda: [each["version"] for each in on_each(three)], "ramp-v1")
        first.set_mode("ramp", "stop", device=name)
        settles(lambda: [each["source"] for each in on_each(three, name)], "safe")
        second.call("DELETE", f"/keys/{name}")
        settles(lambda: [each.http.get("/policies", headers=key).status_code for each in three.replicas], 401)


def test_cut_off_from_each_other_they_say_so_and_a_rollback_beats_a_later_promotion(three, ramp):
    first, second, _ = three.replicas
    first.promote("ramp-v2", percent=25)
    with down(three, "valkey", "postgres"):
        assert first.post("/policies/ramp-v2/rollback")["saved"] is False
        assert second.promote("ramp-v2", percent=100)["saved"] is False
        answer = three.front.act("cut-off", [0], plant="ramp", applied=40)
        assert (answer["action"], who_acted([answer])) == ({"height": 41}, {("fallback", True)})
    for replica in three.replicas:
        eventually(lambda replica=replica: replica.get("/policies/ramp-v2")["stage"] == "rolled_back")
    assert {each["version"] for each in on_each(three)} == {"ramp-v1"}


def test_with_valkey_down_the_fallback_goes_on_from_the_log_and_stale_memory_is_not_believed(three, ramp):
    device, absent = ramp(), ramp()
    device.climb(3), absent.climb(3)
    three.valkey.client.save()
    absent.climb(2, three.replicas[0]), device.climb(2)
    with down(three, "valkey"):
        request = device.request()
        assert who_acted(device.climb(1)) == {("fallback", True)}
        assert [three.front.post("/act", request) for _ in range(3)] == device.answers[-1:] * 3
        assert len(writers(device.climb(4))) == 3
        assert three.front.http.get("/readyz").is_success
        assert not judges(three)
    (three.valkey.folder / "dump.rdb").unlink()
    assert who_acted(device.climb(3) + absent.climb(3, three.replicas[1])) == {("policy", False)}


def test_valkey_emptied_or_hung_causes_no_jump(three, ramp):
    device = ramp()
    device.climb(3)
    three.valkey.client.flushall()
    assert who_acted(device.climb(4)) == {("policy", False)}
    with paused(three.valkey.process):
        assert who_acted(device.climb(4)) == {("fallback", True)}
    eventually(lambda: who_acted(device.climb(3)) == {("policy", False)})


def test_with_postgres_down_an_emptied_valkey_is_filled_again_by_the_replicas(three, ramp):
    device, (first, second, third) = ramp(), three.replicas
    device.climb(2, first)
    with down(three, "postgres"):
        for before, after in ((second, first), (third, second)):
            device.climb(3, before)
            three.valkey.client.flushall()
            (answer,) = device.climb(1, after)
            assert (answer["source"], "no_history" in answer["reasons"]) == ("policy", False)
        new = first.act("never-seen", [0], plant="ramp")
        assert (new["source"], new["reasons"]) == ("policy", ["no_history"])


def test_memory_that_no_living_replica_has_is_announced_and_left_to_the_fallback(three, ramp):
    device, (first, second, _) = ramp(), three.replicas
    device.climb(2, first)
    with down(three, "postgres"):
        device.climb(1, second)
        with paused(second.process):
            three.valkey.client.flushall()
            answers = [first.post("/act", device.request() | {"request_id": None})]
            eventually(lambda: first.metric("bumpless_replicas") == 2)
            answers += [first.post("/act", device.request() | {"request_id": None}) for _ in range(2)]
    assert (answers[0]["source"], "no_history" in answers[0]["reasons"]) == ("fallback", True)
    assert (answers[-1]["source"], "no_history" in answers[-1]["reasons"]) == ("policy", False)


def test_a_replica_that_alone_has_lost_valkey_causes_no_jump(three, ramp):
    device, (first, second, _) = ramp(), three.replicas
    device.climb(2, second)
    three.relay.hang()
    try:
        assert who_acted(device.climb(3, first)) == {("fallback", True)}
        assert who_acted(device.climb(1, second)) == {("policy", False)}
    finally:
        three.relay.resume()


def test_a_replica_that_stalls_loses_its_hold_and_sends_no_outdated_answer(three, ramp):
    device, other, (_, second, third) = ramp(), ramp(), three.replicas
    device.climb(2)
    request = device.request()
    with ThreadPoolExecutor(1) as pool:
        with hung_spool(second):
            late = pool.submit(second.post, "/act", request)
            eventually(lambda: three.valkey.client.keys("*:held"))
            second.process.send_signal(signal.SIGSTOP)
        try:
            other.climb(1, third)
            device.climb(1, third)
        finally:
            second.process.send_signal(signal.SIGCONT)
        assert late.result() == device.answers[-1]
    device.climb(3)


def test_one_judges_on_everyone_s_decisions_and_killing_it_loses_nothing(three, ramp):
    plant = Fleet(three.front, "judged", f"rollout: {{{SHORT_BLOCKS}}}")
    eventually(lambda: all(replica.http.get("/plants/judged").is_success for replica in three.replicas))
    plant.with_versions("new").with_devices(60).promote("new", percent=50, auto=True)
    plant.run(4, plant.earning(new=3))
    for replica in three.replicas:  # all but each device's first, which is its wash-out
        shown = lambda replica=replica: replica.get("/plants/judged", limit=0)["rollout"]["evidence"]  # noqa: E731
        eventually(lambda shown=shown: (evidence := shown()) and counted(evidence) == 3 * 60)
    (judge,) = judges(three)

    devices, done = [ramp() for _ in range(4)], threading.Event()

    def keep_climbing(device):
        while not done.wait(0.005):
            device.climb(1)

    with ThreadPoolExecutor(4) as pool:
        climbing = [pool.submit(keep_climbing, device) for device in devices]
        try:
            eventually(lambda: len(devices[0].answers) > 20)
            judge.kill()
            before = len(devices[0].answers)
            eventually(lambda: len(devices[0].answers) > before + 20 or climbing[0].done())
        finally:
            done.set()
    assert [each.result() for each in climbing] == [None] * 4
    assert len(eventually(lambda: judges(three))) == 1

    judge.start()
    plant.run(13, plant.earning(new=3))
    plant.reaches("new", "live")
    assert eventually(lambda: [step["who"] for step in plant.steps()].count("auto")) == 1
    for device in devices:
        assert {answer["id"] for answer in device.answers} <= {record["id"] for record in logged(three, device)}


def test_the_log_of_all_that_has_no_gap_and_replays(three, ramp):
    device = ramp()
    for replica in three.replicas * 2:  # within reach, so that the action itself shows the policy's memory
        for _ in range(2):
            device.answers.append(
                replica.post("/act", device.request() | {"applied": FIRST_PROPOSAL + len(device.answers) * STRIDE})
            )
    drain(three)
    assert three.front.get("/log/verify")["ok"]
    report = three.front.get("/log/replay", plant="ramp")
    assert (report["different"], report["failed"]) == (0, 0), report
    assert report["replayed"] > 0


def test_a_service_that_would_not_share_refuses_to_start(three, tmp_path):
    policies, memory = three.front.policies, three.valkey.url
    for number, (settings, cause) in enumerate(
        [
            ({"database_url": three.database}, "all need BUMPLESS_MEMORY_URL"),
            ({"BUMPLESS_MEMORY_URL": memory}, "needs BUMPLESS_DATABASE_URL"),
            ({"database_url": three.database, "BUMPLESS_MEMORY_URL": "http://:secret@127.0.0.1"}, "should look like"),
        ]
    ):
        server = Server(policies, tmp_path / f"data-{number}", **settings)
        assert server.launch().wait(60) == 1
        assert cause in server.log
        assert "secret" not in server.log


def test_an_excitation_runs_and_ends_on_every_replica_alike(three):
    plant = Fleet(three.front, "excited").with_devices(1)
    for replica in three.replicas:
        eventually(lambda replica=replica: replica.http.get("/plants/excited").is_success and is_sharing(replica))
    plant.run(3)
    plant.server.post("/plants/excited/excitations", {"device": "d0", "size": {"power": 5}, "for_s": 1000})
    for replica in three.replicas:
        eventually(lambda replica=replica: replica.get("/plants/excited/excitations")["excitations"])
    answers = plant.run(6) + plant.run(1, fields=lambda _: {"state": [20, 50]}) + plant.run(6)
    assert ["excited" in answer["reasons"] for answer in answers] == [True] * 6 + [False] * 7
    assert len(writers(answers)) == 3
    for replica in three.replicas:
        eventually(lambda replica=replica: not replica.get("/plants/excited")["excited"])
    latest = plant.run(3)[-1]["id"]
    drain(three)
    # A replica that had yet to hear of the end would go by this record alone.
    [(ended,)] = query(three.database, "SELECT excitation->>'ended' FROM decisions WHERE id = %s", latest)
    assert "max_error" in (ended or "")
    assert three.front.get(f"/decisions/{latest}")["causes"]["excitation"] is None
    replay = three.front.get("/log/replay", plant="excited")
    assert (replay["replayed"], replay["different"]) == (19, 0)
    assert three.front.get("/plants/excited/scorecard")["left_out"] == 6
