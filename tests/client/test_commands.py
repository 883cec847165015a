"""The operator's commands, in the order of a day's work."""

import json

import pytest
from click.testing import CliRunner

from bumpless.cli import main
from tests.support.plants import linear_model, oven, write_version
from tests.support.waiting import eventually, free_port


@pytest.fixture(scope="module")
def server(serve_for_module, tmp_path_factory):
    return serve_for_module(oven(tmp_path_factory.mktemp("oven")), admin_key=None)


@pytest.fixture
def bumpless(server):
    """Runs with no key given, beside the data folder of a service that made its own."""
    server.http.headers["Authorization"] = f"Bearer {json.loads((server.data / 'keys.json').read_text())['admin']}"
    environment = {
        "BUMPLESS_URL": server.url,
        "BUMPLESS_DATA": str(server.data),
        "BUMPLESS_KEY": None,
        "BUMPLESS_ADMIN_KEY": None,
    }

    def run(*arguments, fails=False):
        result = CliRunner().invoke(main, list(map(str, arguments)), env=environment, catch_exceptions=False)
        assert bool(result.exit_code) == fails, result.output
        return result.output

    return run


def test_push_promote_sign_off_and_roll_back(bumpless, server, tmp_path):
    server.act("lab-1", [40, 50])
    bundle = write_version(server.policies, "oven-v3", linear_model([0, 0], 33), into=tmp_path)
    assert bumpless("push", bundle) == "oven-v3 is on the service for oven, at the stage registered.\n"
    assert "at the stage shadow" in bumpless("promote", "oven-v3")
    eventually(lambda: "Evidence (for you to act on): hold" in bumpless("status", "oven"))
    assert "signed off" in bumpless("sign-off", "oven-v3", "--note", "looked at the grid")
    assert "reaches 1 of 1 known devices" in bumpless("promote", "oven-v3", "--device", "lab-1", "--from", "shadow")
    assert "not `shadow`" in bumpless("promote", "oven-v3", "--from", "shadow", fails=True)
    assert "greater than 0" in bumpless("promote", "oven-v3", "--percent", 0, fails=True)
    assert json.loads(bumpless("promote", "oven-v3", "--percent", 100, "--json"))["stage"] == "live"
    assert server.act("lab-1", [40, 50])["version"] == "oven-v3"
    assert "1 known devices return to the fallback" in bumpless("rollback", "oven-v3", "--reason", "too timid")
    assert "too timid" in bumpless("status", "oven")


def test_mode_and_status(bumpless, server):
    assert bumpless("mode", "oven", "manual", "--device", "lab-2", "--action", "power=12").splitlines() == [
        "lab-2 is in manual mode at power=12.",
        "Note: no device named `lab-2` has called; the mode will hold if one does.",
    ]
    server.act("lab-2", {"temperature": 40, "target": 50, "\x1b[2J": 1})
    assert "1 manual" in bumpless("status")
    for shown in (bumpless("status", "oven"), bumpless("log", "show", "--device", "lab-2")):
        assert "power=12" in shown
        assert "ignored:\\x1b[2J" in shown
    assert "not NAME=VALUE" in bumpless("mode", "oven", "manual", "--action", "12", fails=True)
    assert "there is no plant `a?b`" in bumpless("status", "a?b", fails=True)


def test_keys(bumpless):
    key = bumpless("keys", "create", "night-shift", "--role", "view").strip()
    assert "night-shift" in bumpless("keys", "list")
    assert "needs the role `operator`" in bumpless("mode", "oven", "stop", "--key", key, fails=True)
    bumpless("keys", "revoke", "night-shift")
    assert "revoked" in bumpless("status", "--key", key, fails=True)


def test_a_service_that_is_not_there_and_a_saved_key_that_stays_at_home(bumpless):
    assert "no answer from" in bumpless("status", "--url", f"127.0.0.1:{free_port()}", fails=True)
    assert "a key is needed" in bumpless("status", "--url", f"http://127.0.0.2:{free_port()}", fails=True)
