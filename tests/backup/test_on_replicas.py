"""One replica's backup, brought back onto new replicas."""

from contextlib import ExitStack

from tests.support.ramp import Ramp, is_sharing, write_ramp
from tests.support.replicas import Valkey
from tests.support.server import Server, run_bumpless
from tests.support.waiting import eventually


def test_replicas_go_on_from_one_restored_folder_whichever_starts_first(postgres, tmp_path):
    policies, file = write_ramp(tmp_path / "ramp"), tmp_path / "backup.zip"
    old, new = postgres.new_database(), postgres.new_database()
    with ExitStack() as stack:
        valkey = stack.enter_context(Valkey(tmp_path))  # it outlives the restore, with later memory than the backup's

        def replica(name, url):
            server = Server(
                policies, tmp_path / name, "--caller-clock", database_url=url, BUMPLESS_MEMORY_URL=valkey.url
            )
            stack.callback(server.kill)
            return server.start()

        def succeed(*words, url):
            done = run_bumpless(*words, BUMPLESS_DATABASE_URL=url, BUMPLESS_MEMORY_URL=valkey.url)
            assert done.returncode == 0, done.stderr

        one, other = replica("one", old), replica("other", old)
        other.promote("ramp-v1")
        other.set_mode("ramp", "stop", device="stopped")
        eventually(lambda: is_sharing(one) and is_sharing(other))
        devices = [Ramp(f"of-{name}", each) for name, each in (("one", one), ("other", other))]
        for device in devices:
            device.climb(3)
        one.drain(), other.drain()
        succeed("backup", file, "--data", one.data, url=old)
        for device in devices:
            device.climb(2)
        one.kill(), other.kill()

        succeed("restore", file, "--data", tmp_path / "restored", "--policies", policies, url=new)
        both = empty, restored = replica("empty", new), replica("restored", new)
        eventually(lambda: all(map(is_sharing, both)))
        for device, first, second in zip(devices, both[::-1], both, strict=True):
            told, following = (each.act(device.name, [0], time=at) for each, at in ((first, 50), (second, 60)))
            assert (told["source"], "no_history" in told["reasons"]) == ("fallback", True)
            assert (told["action"], following["action"]) == ({"height": 4}, {"height": 5})
            assert (following["source"], following["version"]) == ("policy", "ramp-v1")
        assert empty.act("stopped", [0], time=0)["source"] == "safe"

        restored.drain(), empty.drain()
        report = empty.get("/log/verify")
        assert (report["ok"], report["decisions"]) == (True, 6 + 5)
        assert empty.get("/log/replay")["different"] == 0
        assert all("restore" in each.get("/plants")["problems"] for each in both)
        empty.post("/restore/confirm")
        eventually(lambda: all(each.get("/plants")["problems"] == {} for each in both))
    assert "Traceback" not in empty.log + restored.log
