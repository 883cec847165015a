"""No command hands a key to a proxy for this machine's service, to where a redirect points, or to another host."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from click.testing import CliRunner

from bumpless.cli import main

COMMANDS = ["status", "mode oven stop", "keys list", "log export", "log verify", "rollback v1", "promote v1"]


class Listener(BaseHTTPRequestHandler):
    """Notes the key of each request, and redirects it if it has somewhere to."""

    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.keys.append(self.headers["Authorization"])
        self.send_response(307 if self.server.onward else 503)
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
            threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield one, two
        one.shutdown()
        two.shutdown()


@pytest.fixture
def run(listeners, tmp_path):
    (tmp_path / "keys.json").write_text(json.dumps({"admin": "the-saved-key"}))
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


def test_a_damaged_file_of_keys_is_named(run, tmp_path):
    (tmp_path / "keys.json").write_text('{"adm')
    assert "keys.json holds no admin key" in run("status").output
