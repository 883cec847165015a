"""The shipped nginx.conf in a real nginx, before stand-ins for the replicas."""

import socket
import socketserver
import threading
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest

from tests.support.replicas import Nginx, nginx_resolves
from tests.support.waiting import eventually, free_port


class Replica(BaseHTTPRequestHandler):
    """Answers with its address and the body that it got."""

    def do_POST(self):
        body = f"{self.server.server_address[0]} ".encode() + self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(body)

    def do_PUT(self):
        self.do_POST()

    def log_message(self, *_):
        pass


class NameServer(socketserver.BaseRequestHandler):
    """Gives `server.address` for every name."""

    def handle(self):
        query, connection = self.request
        header = query[:2] + bytes.fromhex("8180 0001 0001 0000 0000")
        answer = bytes.fromhex("c00c 0001 0001 00000258 0004") + socket.inet_aton(self.server.address)  # for 600 s
        connection.sendto(header + query[12:] + answer, self.client_address)


@contextmanager
def running(server):
    with server:
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        try:
            yield server
        finally:
            server.shutdown()


def replica(host="127.0.0.1", port=0):
    return running(ThreadingHTTPServer((host, port), Replica))


@pytest.fixture
def first_is_stalled(tmp_path):
    """As with a frozen process, the kernel still takes its connections."""
    with ExitStack() as stack:
        stalled = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        ports = [stalled.getsockname()[1], *(stack.enter_context(replica()).server_port for _ in range(2))]
        yield stack.enter_context(httpx.Client(base_url=stack.enter_context(Nginx(tmp_path, ports)).url, timeout=30))


def test_a_stop_gets_past_a_stalled_replica(first_is_stalled):
    answers = [first_is_stalled.put("/plants/oven/mode", content="stop").text for _ in range(3)]
    assert answers == ["127.0.0.1 stop"] * 3


def test_a_stalled_replica_is_left_out_even_if_callers_give_up_on_it_first(first_is_stalled):
    def all_are_answered():
        with suppress(httpx.TimeoutException):
            return all(first_is_stalled.post("/act", content="{}", timeout=1).is_success for _ in range(9))

    assert not all_are_answered()
    eventually(all_are_answered, timeout_s=30)


def test_a_replica_that_comes_back_is_used_at_once_if_the_others_are_down(tmp_path):
    ports = [free_port() for _ in range(3)]
    with Nginx(tmp_path, ports) as nginx:
        assert httpx.post(f"{nginx.url}/act", content="{}").status_code == 502
        with replica(port=ports[2]):
            assert httpx.post(f"{nginx.url}/act", content="{}").status_code == 200


def test_a_replica_is_followed_to_a_new_address(tmp_path):
    if not nginx_resolves():
        pytest.skip("this nginx is older than 1.27.3, and the image's is not")
    with ExitStack() as stack:
        port = stack.enter_context(replica("127.0.0.1")).server_port
        stack.enter_context(replica("127.0.0.2", port))
        names = socketserver.UDPServer(("127.0.0.1", 0), NameServer)
        names.address = "127.0.0.1"
        stack.enter_context(running(names))
        nginx = stack.enter_context(Nginx(tmp_path, [port] * 3, name_server=names.server_address[1]))
        for names.address in ("127.0.0.1", "127.0.0.2"):
            eventually(lambda: httpx.post(f"{nginx.url}/act", content="{}").text == f"{names.address} {{}}")
