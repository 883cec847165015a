"""Who gets in, over plain HTTP."""

import asyncio
import subprocess
import sys
from contextlib import contextmanager
from unittest.mock import ANY
from urllib.parse import parse_qs, urlsplit

import httpx
import pytest

from bumpless.app.access.guard import SESSION_HEADER
from bumpless.app.access.keys import Keys, Session
from bumpless.app.journal.journal import Journal
from bumpless.app.problems import Problems
from bumpless.app.store import Store
from bumpless.errors import BumplessError
from tests.support.plants import oven

STOP = {"mode": "stop"}


@pytest.fixture(scope="module")
def server(serve_for_module, tmp_path_factory):
    return serve_for_module(oven(tmp_path_factory.mktemp("oven")))


def new_key(server, name, role):
    return server.post("/keys", {"name": name, "role": role})["key"]


def sign_in(server, key):
    return httpx.post(f"{server.url}/console/session", headers={"Authorization": f"Bearer {key}"})


@contextmanager
def session(server, key):
    reply = sign_in(server, key)
    headers = {SESSION_HEADER: reply.json()["token"]}
    with httpx.Client(base_url=server.url, cookies=reply.cookies, headers=headers) as client:
        yield client


def test_only_the_sign_in_page_is_open(server):
    with httpx.Client(base_url=server.url) as stranger:
        assert stranger.get("/").headers["location"] == "/console"
        arrival = stranger.get("/console/device?plant=oven&device=a%26b", follow_redirects=True)
        assert (arrival.status_code, arrival.url.path) == (200, "/console/sign-in")
        assert parse_qs(urlsplit(str(arrival.url)).query) == {"next": ["/console/device?plant=oven&device=a%26b"]}
        assert "frame-ancestors 'none'" in arrival.headers["content-security-policy"]
        assert stranger.get("/console/pages/frame.js").status_code == 401
        assert stranger.get("/console/session").status_code == 401
        assert stranger.get("/console/no-such-page").status_code == 404


def test_a_session_serves_the_console_and_no_other_file(server):
    with session(server, server.key) as client:
        assert "script-src 'self';" in client.get("/console").headers["content-security-policy"]
        plotly = client.get("/console/pages/plotly.min.js")
        assert "plotly.js" in plotly.text[:100]
        again = client.get("/console/pages/plotly.min.js", headers={"If-None-Match": plotly.headers["etag"]})
        assert again.status_code == 304
        for name in ("pages/%2e%2e/routes.py", "open/%2e%2e", "pages/parts", "pages/a%00b", f"open/{'a' * 5000}"):
            assert client.get(f"/console/{name}").status_code == 404, name


def test_unknown_and_act_keys_cannot_sign_in(server):
    replies = [sign_in(server, key) for key in ("wrong", new_key(server, "plc", "act"))]
    assert [reply.status_code for reply in replies] == [401, 403]
    assert not any(reply.cookies for reply in replies)


def test_the_browser_keeps_no_key_and_scripts_cannot_read_the_cookie(server):
    reply = sign_in(server, server.key)
    assert server.key not in reply.text + reply.headers["set-cookie"]
    assert "HttpOnly" in reply.headers["set-cookie"]
    assert httpx.post(f"{server.url}/console/session", cookies=reply.cookies).status_code == 401


def test_half_a_session_authorises_nothing(server):
    ours, another = sign_in(server, server.key), sign_in(server, server.key)
    halves = [
        {"cookies": ours.cookies},
        {"headers": {SESSION_HEADER: ours.json()["token"]}},
        {"cookies": ours.cookies, "headers": {SESSION_HEADER: another.json()["token"]}},
        {"cookies": ours.cookies, "headers": {SESSION_HEADER: "é".encode()}},
    ]
    for half in halves:
        assert httpx.put(f"{server.url}/plants/oven/mode", json=STOP, **half).status_code == 401
        assert httpx.post(f"{server.url}/policies/oven-v1/promote", **half).status_code == 401
        assert httpx.get(f"{server.url}/plants", **half).status_code == 401
    assert server.get("/plants/oven")["mode"] == "auto"


def test_a_view_session_changes_nothing(server):
    operations = server.get("/openapi.json")["paths"]
    changes = [(method, path) for path, methods in operations.items() for method in methods if method != "get"]
    assert len(changes) > 8
    with session(server, new_key(server, "auditor", "view")) as client:
        assert client.get("/plants/oven").status_code == 200
        for method, path in changes:
            reply = client.request(method, path.format(plant="oven", version="oven-v1", name="auditor", id=1), json={})
            assert reply.status_code == (401 if path == "/act" else 403), path


def test_a_revoked_key_is_out_even_when_its_name_is_used_again(server):
    with session(server, new_key(server, "shift", "admin")) as client:
        assert client.get("/console/session").json() == {"name": "shift", "role": "admin", "plant": None, "now": ANY}
        server.call("DELETE", "/keys/shift")
        new_key(server, "shift", "admin")
        assert client.get("/plants").status_code == 401
        assert client.get("/console").status_code == 303


def test_signing_out_ends_the_session_on_the_server(server):
    with session(server, server.key) as client:
        copied = dict(client.cookies)
        client.delete("/console/session")
        assert httpx.get(f"{server.url}/plants", cookies=copied, headers=client.headers).status_code == 401


def test_a_session_and_its_end_outlast_the_process(server):
    with session(server, server.key) as kept, session(server, server.key) as ended:
        copied = dict(ended.cookies)
        ended.delete("/console/session")
        server.restart()
        assert kept.get("/plants").status_code == 200
        assert httpx.get(f"{server.url}/plants", cookies=copied, headers=ended.headers).status_code == 401


@pytest.fixture
def keys(tmp_path):
    return Keys(Journal(tmp_path / "journal.db", Store(tmp_path), Problems()))


def test_a_session_expires_and_neither_its_holder_nor_a_reader_of_the_database_can_make_another(keys, monkeypatch):
    secret, _ = asyncio.run(keys.create("shift", "view", "test"))
    cookie, _ = keys.sign_in(f"Bearer {secret}".encode())
    honest, stored = Session.claimed_by(cookie), keys.by_name["shift"]
    prolonged = cookie.replace(str(honest.expires), str(honest.expires + 1))
    from_stored = [
        honest._replace(voucher=each).cookie(stored.digest) for each in (stored.digest, stored.voucher_digest)
    ]
    assert keys.is_signed_in(cookie)
    assert not any(map(keys.is_signed_in, [prolonged, *from_stored, "", "a.b.c.d", "é.é.1.é"]))
    monkeypatch.setattr("time.time", lambda: honest.expires)
    assert not keys.is_signed_in(cookie)


def test_one_key_cannot_fill_the_journal_with_sign_outs(keys, monkeypatch):
    monkeypatch.setattr("bumpless.app.access.keys.MOST_SIGN_OUTS", 2)

    async def sign_out_too_often():
        busy, other = [f"Bearer {(await keys.create(name, 'view', 'test'))[0]}".encode() for name in ("busy", "other")]
        cookies = [keys.sign_in(key)[0] for key in (busy, busy, busy, other)]
        for cookie in cookies[:2]:
            await keys.sign_out(cookie)
        assert list(map(keys.is_signed_in, cookies)) == [False, False, False, True]
        keys.sign_in(busy)

    with pytest.raises(BumplessError, match="signed out too often"):
        asyncio.run(sign_out_too_often())


def test_the_deciding_process_imports_no_plotting():
    code = "import sys, bumpless.app.server; print(sorted({'plotly', 'gymnasium'} & sys.modules.keys()))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"
