import json
import ssl

import httpx
import pytest
import trustme
from cryptography.hazmat.primitives import serialization

from bumpless.app.server import server_context
from bumpless.client import Client, ServiceError
from bumpless.errors import BumplessError
from tests.support.plants import oven


@pytest.fixture(scope="module")
def pem(tmp_path_factory):
    folder, authority = tmp_path_factory.mktemp("pem"), trustme.CA()
    issued = authority.issue_cert("127.0.0.1")
    key = serialization.load_pem_private_key(issued.private_key_pem.bytes(), None)
    locked = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.BestAvailableEncryption(b"x")
    files = {
        "ca": authority.cert_pem.bytes(),
        "cert": issued.cert_chain_pems[0].bytes(),
        "key": issued.private_key_pem.bytes(),
        "other-key": authority.private_key_pem.bytes(),
        "locked-key": key.private_bytes(*locked),
    }
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return folder


@pytest.fixture(scope="module")
def server(serve_for_module, pem, tmp_path_factory):
    return serve_for_module(oven(tmp_path_factory.mktemp("oven")), "--tls-cert", pem / "cert", "--tls-key", pem / "key")


def test_the_client_and_the_commands_trust_a_private_ca_only_when_told_to(server, pem):
    assert server.url.startswith("https://")
    with Client(server.url, server.key, pem / "ca") as client:
        assert client.device("oven", "secure").act([40, 50]).source == "fallback"
    with Client(server.url, server.key) as client, pytest.raises(ServiceError, match="set BUMPLESS_CA"):
        client.status("oven")
    assert server.run("keys", "list", "--ca", pem / "ca").returncode == 0
    with pytest.raises(BumplessError, match="not a readable PEM certificate"):
        Client(server.url, server.key, pem / "key")


def test_nothing_is_served_in_the_clear(server, pem):
    with pytest.raises(httpx.TransportError):
        httpx.get(f"http://127.0.0.1:{server.port}/healthz")
    key, trusted = {"Authorization": f"Bearer {server.key}"}, ssl.create_default_context(cafile=pem / "ca")
    assert "Secure" in httpx.post(f"{server.url}/console/session", headers=key, verify=trusted).headers["set-cookie"]


@pytest.mark.parametrize(
    ("certificate", "key", "message"),
    [
        (None, "key", "needs --tls-cert"),
        ("cert", None, "not a PEM certificate with its private key"),
        ("cert", "other-key", "KEY_VALUES_MISMATCH"),
        ("cert", "locked-key", "locked with a passphrase"),
    ],
)
def test_files_that_cannot_serve_are_refused_with_the_cause(pem, certificate, key, message):
    with pytest.raises(BumplessError, match=message):
        server_context(certificate and pem / certificate, key and pem / key)


def test_the_log_is_one_json_object_a_line_and_says_who_changed_what(server, pem):
    with Client(server.url, server.key, pem / "ca") as client:
        client.set_mode("oven", "stop", device='line "4"', reason="smoke\nseen")
        secret = client.create_key("logged", "act")["key"]
    lines = [json.loads(line) for line in server.log.splitlines()]
    assert all(line.keys() >= {"time", "level", "logger", "message"} for line in lines)
    (stop,) = [line for line in lines if line.get("kind") == "mode"]
    fields = {"plant": "oven", "subject": 'line "4"', "action": "stop", "who": "environment", "why": "smoke\nseen"}
    assert stop.items() >= fields.items()
    assert secret not in server.log
    assert "digest" not in server.log
