"""Past its limits the service refuses batches at once, and goes on taking single requests and an operator's calls."""

import json
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from http.client import HTTPConnection

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bumpless.app.act.parsing import split_batch
from bumpless.errors import BumplessError
from tests.support.server import hung_spool
from tests.support.waiting import eventually

STATE = [40, 50]


def batch_of(count):
    return json.dumps({"requests": [{"device": f"flood-{number}", "state": STATE} for number in range(count)]})


def start_body(server, path, announced, sent, key=None):
    caller = socket.create_connection(("127.0.0.1", server.port), 30)
    head = f"POST {path} HTTP/1.1\r\nAuthorization: Bearer {key or server.key}\r\nContent-Length: {announced}\r\n\r\n"
    caller.sendall(head.encode() + b" " * sent)
    return caller


def test_stalled_batches_hold_up_nobody_and_the_longest_stalled_gives_up_its_memory(server):
    with ExitStack() as stack:
        stalled = [stack.enter_context(start_body(server, "/act/batch", 60 << 20, 58 << 20)) for _ in range(3)]
        assert stalled[0].recv(1000).startswith(b"HTTP/1.1 408 ")
        assert server.http.post("/act/batch", content=batch_of(1)).status_code == 200


@pytest.mark.parametrize("path", ["/act", "/outcomes", "/act/batch"])
def test_a_long_body_with_a_wrong_key_is_refused_before_its_end(server, path):
    with start_body(server, path, 500_000, 100_000, key="wrong") as caller:
        assert caller.recv(1000).startswith(b"HTTP/1.1 401 ")


def test_a_flood_is_shed_while_stop_and_rollback_get_through(server, device):
    server.promote("oven-v2", devices=[device])
    body, shed = batch_of(10_000), server.metric("bumpless_shed_total")
    with ThreadPoolExecutor(5) as pool:
        with hung_spool(server):  # so that the batches pile up, however fast the machine
            flood = [pool.submit(server.http.post, "/act/batch", content=body) for _ in range(5)]
            eventually(lambda: any(each.done() for each in flood))
        server.set_mode("oven", "stop", device=device)
        server.post("/policies/oven-v2/rollback")
        answer = server.act(device, STATE)
    assert (answer["source"], answer["version"]) == ("safe", "oven-v1")
    statuses = [each.result().status_code for each in flood]
    assert set(statuses) == {200, 503}
    assert server.metric("bumpless_shed_total") - shed == statuses.count(503)


def test_a_batch_of_too_many_values_is_refused_unparsed(server):
    response = server.http.post("/act/batch", content='{"requests": [' + "[]," * 3_100_000 + "[]]}")
    assert (response.status_code, "6,000,000 values" in response.text) == (413, True)


texts = st.sampled_from(["NaN", "-Infinity", "1e0", "requests", "[", '"', "\\", ","])
values = st.recursive(
    st.floats() | texts | st.none(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner),
    max_leaves=6,
)


@given(st.lists(values, max_size=5), st.sampled_from([",", " ,\n"]))
def test_a_batch_is_split_into_the_very_bytes_that_were_sent(requests, separator):
    sent = [json.dumps(each) for each in requests]
    assert split_batch(f' {{"requests": [ {separator.join(sent)}]}}'.encode()) == [each.encode() for each in sent]


@pytest.mark.parametrize(
    "body",
    [b"", b"[]", b'{"requests": 1}', b'{"requests": [], "\xff": 1}', b'{"requests": [' + b"[" * 100_000],
    ids=len,
)
def test_a_body_that_is_no_batch_is_refused(body):
    with pytest.raises(BumplessError, match="expected"):
        split_batch(body)


def test_a_connection_is_kept_while_it_is_used_and_closed_once_idle(serve, plant):
    hasty = "import bumpless.app.server, bumpless.cli; bumpless.app.server.KEEP_ALIVE_S = 2; bumpless.cli.main()"
    server = serve(plant, command=[sys.executable, "-c", hasty])
    body, key = json.dumps({"device": "d", "state": [40, 50]}), {"Authorization": f"Bearer {server.key}"}
    with closing(HTTPConnection("127.0.0.1", server.port, timeout=30)) as caller:
        until = time.monotonic() + 4.5
        while time.monotonic() < until:
            caller.request("POST", "/act", body, key)
            assert json.load(caller.getresponse())["source"] == "fallback"
            time.sleep(0.05)
        assert caller.sock.recv(1) == b""
