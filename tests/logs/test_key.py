"""A config names a service, but only the environment says where the key may go."""

import http.server
import threading
from contextlib import contextmanager

import pytest

from bumpless.errors import BumplessError
from bumpless.plant import Plant
from bumpless.trainer.logs import LogsSection, load_logs
from tests.support.plants import TANK


@contextmanager
def listening():
    """A server with an empty decision log. Yields its port, and the keys that it was sent."""
    keys = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            keys.append(self.headers["Authorization"])
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b'{"decisions": [], "next": null}')

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server.server_port, keys
        finally:
            server.shutdown()


@pytest.mark.parametrize(
    ("url", "is_own"),
    [
        ("http://127.0.0.1:{own}?device=a", True),
        ("http://localhost:{own}/", True),
        ("http://127.0.0.1:{other}", False),
        ("http://127.0.0.1:{own}@127.0.0.1:{other}", False),
        ("http://127.0.0.1:{own}/another-application", False),
    ],
)
def test_the_key_goes_only_to_the_service_that_the_environment_names(monkeypatch, url, is_own):
    with listening() as (own, sent_to_own), listening() as (other, sent_to_other):
        monkeypatch.setenv("BUMPLESS_KEY", "made-up")
        monkeypatch.setenv("BUMPLESS_URL", f"127.0.0.1:{own}")
        with pytest.raises(BumplessError, match="no such decision" if is_own else "sent only to BUMPLESS_URL"):
            load_logs(LogsSection(files=url.format(own=own, other=other)), Plant.model_validate(TANK))
    assert (sent_to_own, sent_to_other) == (["Bearer made-up"] * is_own, [])
