import json
import socket

import pytest

from tests.support.server import ADMIN_KEY


def status_with(server, key, method, path):
    headers = {"Authorization": f"Bearer {key}" if key else ""}
    return server.http.request(method, path, headers=headers).status_code


def test_a_revoked_key_is_out_at_once(server):
    key = server.post("/keys", {"name": "plc", "role": "act"})["key"]
    assert server.http.post("/keys", json={"name": "plc", "role": "act"}).status_code == 409
    assert status_with(server, key, "POST", "/act") == 422
    server.call("DELETE", "/keys/plc")
    assert status_with(server, key, "POST", "/act") == 401


@pytest.mark.parametrize("path", ["/act", "/act/batch", "/v2/models/oven/infer"])
def test_a_request_that_began_before_the_revocation_is_out_too(server, path):
    key = server.post("/keys", {"name": "slow", "role": "act"})["key"]
    with socket.create_connection(("127.0.0.1", server.port), timeout=30) as connection:
        head = f"POST {path} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {key}\r\nContent-Length: 2\r\n\r\n{{"
        connection.sendall(head.encode())
        server.get("/healthz")  # by now the service has read the headers
        server.call("DELETE", "/keys/slow")
        connection.sendall(b"}")
        assert connection.recv(100).startswith(b"HTTP/1.1 401")


def test_the_first_start_makes_keys_for_the_owner_alone_and_stores_only_their_hashes(serve, plant):
    server = serve(plant, admin_key=None)
    path = server.data / "keys.json"
    keys = json.loads(path.read_text())
    assert str(path) in server.log
    assert (path.stat().st_mode & 0o777, server.data.stat().st_mode & 0o777) == (0o600, 0o700)
    assert not any(file.stat().st_mode & 0o077 for file in server.data.glob("*.db"))
    assert status_with(server, keys["admin"], "DELETE", "/keys/admin") == 409  # the last admin key

    path.unlink()
    server.restart()
    assert not path.exists()
    assert status_with(server, keys["view"], "GET", "/plants") == 200
    stored = server.log.encode() + b"".join(file.read_bytes() for file in server.data.rglob("*") if file.is_file())
    assert not any(key.encode() in stored for key in keys.values())


def test_a_new_key_in_the_environment_replaces_the_old_and_a_revoked_one_stays_out(serve, plant):
    server = serve(plant)
    server.key = server.environment["BUMPLESS_ADMIN_KEY"] = "the-second-key"
    server.restart()
    assert status_with(server, ADMIN_KEY, "GET", "/keys") == 401
    server.key = server.post("/keys", {"name": "ops", "role": "admin"})["key"]
    server.call("DELETE", "/keys/environment")
    server.restart()
    assert [status_with(server, key, "GET", "/keys") for key in ("the-second-key", server.key)] == [401, 200]


@pytest.mark.parametrize(("method", "path", "status"), [("GET", "/act", 405), ("GET", "/nowhere", 404)])
def test_routing_errors_are_problem_documents_too(server, method, path, status):
    response = server.http.request(method, path)
    assert (response.status_code, response.headers["content-type"]) == (status, "application/problem+json")


def test_an_outsize_body_is_refused(server):
    assert server.http.put("/plants/oven/mode", content=b" " * (2 << 20)).status_code == 413
