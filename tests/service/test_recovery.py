"""No unannounced jump: a known device goes on from its last action, or says `no_history` and falls back once."""

import itertools
import shutil
import signal

from tests.support.disks import full_disk, slow_sync_shim
from tests.support.ramp import Ramp, write_ramp
from tests.support.relay import Relay


def told(answer):
    return answer["source"], "no_history" in answer["reasons"]


def restore(server, backup):
    server.stop(signal.SIGKILL)
    shutil.rmtree(server.data)
    shutil.copytree(backup, server.data)
    return server.start()


def test_an_older_data_folder_goes_on_from_the_log_and_says_so_when_it_cannot(serve, postgres, tmp_path):
    with Relay(postgres.port) as relay:
        url = postgres.new_database().replace(f":{postgres.port}/", f":{relay.port}/")
        server = serve(write_ramp(tmp_path / "ramp"), "--caller-clock", database_url=url)
        server.promote("ramp-v2")
        old, late, new, cut_off = (Ramp(name, server) for name in ("old", "late", "new", "cut-off"))
        for device in (old, late, cut_off):
            device.climb(1)
        server.stop()
        shutil.copytree(server.data, tmp_path / "backup")
        server.start()
        for device in (old, late, new, cut_off):
            device.climb(4)
        server.drain()

        restore(server, tmp_path / "backup")
        assert set(map(told, old.climb(2) + new.climb(2))) == {("policy", False)}
        assert told(server.act("never-seen", [0])) == ("policy", True)
        server.restart()
        assert told(late.climb(1)[0]) == ("policy", False)

        relay.hang()
        assert told(server.post("/act", cut_off.request())) == ("fallback", True)
        assert told(server.act("cut-off", [0], time=100)) == ("policy", False)
        relay.resume()
        server.drain()
        assert server.get("/log/replay")["different"] == 0


def test_a_copied_data_folder_is_not_believed_until_the_log_has_been_seen(serve, postgres, tmp_path):
    server = serve(write_ramp(tmp_path / "ramp"), "--caller-clock", database_url=postgres.new_database())
    server.promote("ramp-v2")
    device = Ramp("d", server)
    device.climb(1)
    server.stop()
    shutil.copytree(server.data, tmp_path / "backup")
    with Relay(postgres.port) as relay:
        closed_port = relay.port
    server.environment["BUMPLESS_DATABASE_URL"] = f"postgresql://bumpless@127.0.0.1:{closed_port}/down"
    server.start()
    assert told(device.climb(1)[0]) == ("policy", False)
    restore(server, tmp_path / "backup")
    assert told(server.post("/act", device.request())) == ("fallback", True)


def test_a_data_folder_put_back_with_its_log_says_so_and_moves_on_from_what_it_remembers(serve, tmp_path):
    server = serve(write_ramp(tmp_path / "ramp"), "--caller-clock")
    server.promote("ramp-v2")
    soon, late = Ramp("soon", server), Ramp("late", server)
    soon.climb(2), late.climb(2)
    server.stop()
    shutil.copytree(server.data, tmp_path / "backup")

    restore(server, tmp_path / "backup")
    assert list(map(told, soon.climb(2))) == [("policy", True), ("policy", False)]
    server.restart()
    assert list(map(told, late.climb(2) + soon.climb(1))) == [("policy", True), ("policy", False), ("policy", False)]
    assert "Keys revoked since work again" in server.get("/plants")["problems"]["restore"]


def test_after_a_kill_on_a_full_disk_each_device_is_told_once(serve, plant):
    server = serve(plant, "--caller-clock", PYTHONDONTWRITEBYTECODE=1)
    server.promote("oven-v2")
    clock = itertools.count(0, 10)

    def act(device, **fields):
        return server.act(device, [50, 50], time=next(clock), **fields)

    for device in ("soon", "late", "reports"):
        act(device)
    with full_disk(server):
        assert "unlogged" in act("soon")["reasons"]
        server.kill()
    server.start()
    assert [told(act("soon")), told(act("soon"))] == [("fallback", True), ("policy", False)]
    assert (act("reports", applied=5)["action"], told(act("never-seen"))) == ({"power": 5}, ("policy", True))
    server.restart(signal.SIGKILL)
    assert [told(act("late")), told(act("soon"))] == [("fallback", True), ("policy", False)]
    assert (server.get("/log/replay")["different"], server.get("/log/verify")["ok"]) == (0, True)


def test_a_sync_that_times_out_and_then_succeeds_gives_no_id_two_actions(serve, plant, tmp_path):
    slow = tmp_path / "slow"
    server = serve(plant, LD_PRELOAD=slow_sync_shim(tmp_path), SLOW_WHILE=slow)
    server.promote("oven-v2")
    server.act("d", [50, 50], applied=0)
    slow.touch()
    answer = server.act("d", [50, 50])
    server.kill()
    slow.unlink()
    server.start()
    stored = server.get("/decisions")["decisions"]
    assert ("unlogged" in answer["reasons"], [each["source"] for each in stored]) == (True, ["policy"] * 2)
    assert answer["id"] not in [each["id"] for each in stored]
    assert told(server.act("d", [50, 50])) == ("fallback", True)


def test_with_every_file_but_the_database_damaged_the_service_comes_back_as_it_was(serve, tmp_path):
    server = serve(write_ramp(tmp_path / "ramp"), "--caller-clock")
    server.promote("ramp-v2")
    server.set_mode("ramp", "stop", device="halted")
    device = Ramp("d", server)
    device.climb(3)
    server.stop()
    for path in [
        *(server.data / "files").iterdir(),
        *(server.data / f"{name}.db" for name in ("journal", "devices", "spool")),
    ]:
        path.write_bytes(b"damaged" * 1000)
        path.with_name(f"{path.name}-wal").unlink(missing_ok=True)
    server.start()
    assert (told(device.climb(1)[0]), server.act("halted", [0])["source"]) == (("policy", False), "safe")
    assert (server.log.count("was set aside"), "Traceback" in server.log) == (3, False)
