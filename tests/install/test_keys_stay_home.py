"""No command hands a key to a proxy for this machine's service, to where a redirect points, or to another host."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from click.testing import CliRunner

from bumpless.cli import main
from bumpless.ownership import CHALLENGE_HEADER, PROOF_HEADER, proof, renew_secret
from tests.support.plants import oven
from tests.support.relay import Relay

COMMANDS = ["status", "mode oven stop", "keys list", "log export", "log verify", "rollback v1", "promote v1"]


class Listener(BaseHTTPRequestHandler):
    """Notes the key of each request, and redirects it if it has somewhere to. It proves what its `secret` can."""

    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.keys += self.headers.get_all("Authorization", [])
        self.send_response(307 if self.server.onward else 503)
        if challenge := self.headers[CHALLENGE_HEADER]:
            self.send_header(PROOF_HEADER, proof(self.server.secret, challenge, self.server.server_port))
        self.send_header("Location", self.server.onward)
        self.end_headers()

    do_POST = do_PUT = do_GET  # noqa: N815

    def log_message(self, *_):
        pass


@pytest.fixture
def listeners():
    """A service that redirects to the second, which is also named as the proxy."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Listener) as one, ThreadingHTTPServer(("127.0.0.1", 0), Listener) as two:
        for server in (two, one):
            server.keys, server.onward = [], "" if server is two else f"http://127.0.0.1:{two.server_port}/plants"
            server.secret = b"of another data folder"
            threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield one, two
        one.shutdown()
        two.shutdown()


@pytest.fixture
def run(listeners, tmp_path):
    (tmp_path / "keys.json").write_text(json.dumps({"admin": "the-saved-key"}))
    listeners[0].secret = renew_secret(tmp_path)
    proxies = dict.fromkeys(("HTTP_PROXY", "http_proxy", "ALL_PROXY"), f"http://127.0.0.1:{listeners[1].server_port}")
    unset = dict.fromkeys(("NO_PROXY", "no_proxy", "BUMPLESS_KEY", "BUMPLESS_ADMIN_KEY"))
    environment = proxies | unset | {"BUMPLESS_DATA": str(tmp_path)}
    return lambda line: CliRunner().invoke(main, line.split(), env=environment, catch_exceptions=False)


@pytest.mark.parametrize("command", COMMANDS)
def test_the_saved_key_goes_to_this_machines_service_and_no_further(listeners, run, command):
    service, other = listeners
    assert run(f"{command} --url localhost:{service.server_port}").exit_code == 1
    assert (set(service.keys), other.keys) == ({"Bearer the-saved-key"}, [])


@pytest.mark.parametrize(
    "host", ["plant.invalid", "localhost.invalid", "127.0.0.1@plant.invalid", "plant.invalid#@localhost"]
)
def test_the_saved_key_goes_to_no_other_host(listeners, run, host):
    assert "a key is needed" in run(f"status --url http://{host}").output
    assert listeners[1].keys == []


@pytest.mark.parametrize("command", COMMANDS)
def test_the_saved_key_goes_to_no_other_service_on_this_machine(listeners, run, command):
    assert (
        "is not the service of the data folder" in run(f"{command} --url localhost:{listeners[1].server_port}").output
    )
    assert listeners[1].keys == []


def test_a_real_service_gets_the_saved_key_but_not_through_a_tunnel(serve, tmp_path):
    server = serve(oven(tmp_path / "oven"), admin_key=None)
    with Relay(server.port) as tunnel:
        direct, tunnelled = (
            CliRunner().invoke(main, ["status", "--url", url], env={"BUMPLESS_DATA": str(server.data)})
            for url in (server.url, f"127.0.0.1:{tunnel.port}")
        )
    assert (direct.exit_code, "oven" in direct.output) == (0, True)
    assert (tunnelled.exit_code, "is not sent" in tunnelled.output) == (1, True)


def test_a_damaged_file_of_keys_is_named(run, tmp_path):
    (tmp_path / "keys.json").write_text('{"adm')
    assert "keys.json holds no admin key" in run("status").output
