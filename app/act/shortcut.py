"""uvicorn's HTTP protocol, with a shorter way to each `PlainEndpoint` for an ordinary POST.

ASGI's task, scope and messages cost as much as the decision does. Whatever is out of the ordinary, an error included,
is handed back to uvicorn and reaches the same code through the application.

It also bounds what a connection can hold, and serves a request that offers an upgrade as plain HTTP/1.1.
"""

import asyncio
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import httptools
import msgspec
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from bumpless.app.act.batch import Answer
from bumpless.app.act.batcher import Batcher
from bumpless.app.act.endpoint import PlainEndpoint, Replier
from bumpless.app.http import PROBLEM, problem_document
from bumpless.errors import BumplessError

RESPONSE = b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n%b%b\r\n%b"
REFUSAL = b"HTTP/1.1 400 Bad Request\r\ncontent-type: %b\r\ncontent-length: %d\r\nconnection: close\r\n\r\n%b"
MAX_HEAD_BYTES = 128 << 10  # uvicorn would gather headers without end, before any key is checked
MAX_PARTIAL_BYTES = 16 << 10  # of a body that is still arriving; the application checks the key before it takes more


class Exchange:
    """As much of uvicorn's own request-response cycle as its pipelining and shutdown look at."""

    response_started = response_complete = disconnected = False
    keep_alive = True
    message_event = asyncio.Event()


class ShortcutProtocol(HttpToolsProtocol):
    _endpoint: PlainEndpoint  # these three are of the latest request that took the shortcut
    _path: re.Match[bytes]
    _replier: Replier

    def __init__(self, batcher: Batcher, endpoints: Sequence[PlainEndpoint], **arguments: Any) -> None:
        super().__init__(**arguments)
        self._batcher, self._endpoints = batcher, endpoints
        self._body: bytearray | None = None  # of a request that uvicorn has not been told about
        self._exchange = Exchange()
        self._head_bytes = 0
        self._receiving = False
        self.heard = self.loop.time()

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._close_if_idle()

    def connection_lost(self, error: Exception | None) -> None:
        self._next_look.cancel()
        super().connection_lost(error)

    def data_received(self, data: bytes) -> None:
        self.heard = self.loop.time()
        self._head_bytes += len(data)
        if self.timeout_keep_alive_task:
            self._unset_keepalive_if_required()
        while data:
            try:
                self.parser.feed_data(data)
                break
            except httptools.HttpParserUpgrade as upgrade:
                data = self._without_upgrade(data[upgrade.args[0] :])
            except httptools.HttpParserError:
                return self.send_400_response("this is not valid HTTP, or its address is longer than 64 KB")
        if self._body is not None and len(self._body) > MAX_PARTIAL_BYTES:
            self._hand_back(self._body)
        if self._head_bytes > MAX_HEAD_BYTES and not self.transport.is_closing():
            self.send_400_response(f"the request's headers are larger than {MAX_HEAD_BYTES >> 10} KB")
        return None

    def send_400_response(self, msg: str) -> None:
        """As a problem document, like every other refusal."""
        content = msgspec.json.encode(problem_document(400, msg))
        self.transport.write(REFUSAL % (PROBLEM.encode(), len(content), content))
        self.transport.close()

    def _without_upgrade(self, rest: bytes) -> bytes:
        """The request again, for a new parser. Java's client offers `h2c`, and the parser then skips the body."""
        method, version = self.parser.get_method(), self.parser.get_http_version().encode()
        if method == b"CONNECT":
            self.send_400_response("this is not a proxy")
            return b""
        self.parser = httptools.HttpRequestParser(self)
        self.parser.set_dangerous_leniencies(lenient_data_after_close=True)  # as uvicorn does
        headers = b"".join(b"%b: %b\r\n" % header for header in self.headers if header[0] != b"upgrade")
        return b"%b %b HTTP/%b\r\n%b\r\n%b" % (method, self.url, version, headers, rest)

    def on_message_begin(self) -> None:
        """ASGI's scope is made only if it is needed."""
        self.url, self.headers, self.expect_100_continue = b"", [], False

    def on_headers_complete(self) -> None:
        parser, self._head_bytes = self.parser, 0
        if parser.should_upgrade():
            return
        self._receiving = True
        is_ordinary = parser.get_method() == b"POST" and parser.should_keep_alive() and not self.expect_100_continue
        if is_ordinary and parser.get_http_version() == "1.1" and self._has_answered_all:
            for endpoint in self._endpoints:
                if path := endpoint.path.fullmatch(self.url):
                    self._endpoint, self._path, self._body = endpoint, path, bytearray()
                    return
        self._begin_asgi()

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        if self._body is None:
            super().on_body(body)
            return
        self._body += body
        if len(self._body) > self._endpoint.max_bytes:
            self._hand_back(self._body)

    def on_message_complete(self) -> None:
        if not self._receiving:
            return  # it offered an upgrade, and comes again
        self._receiving = False
        if self._body is not None:
            try:
                request, self._replier = self._endpoint.read(self._path, dict(self.headers), bytes(self._body))
                self._batcher.submit([request], self._answer)
            except BumplessError:
                self._hand_back(self._body)
            else:
                self._body = None
                self.cycle = self._exchange = Exchange()  # type: ignore[assignment]
                return
        super().on_message_complete()

    def _begin_asgi(self) -> None:
        url, headers, expects = self.url, self.headers, self.expect_100_continue
        super().on_message_begin()
        self.url, self.headers[:], self.expect_100_continue = url, headers, expects
        super().on_headers_complete()

    def _hand_back(self, body: bytearray) -> None:
        self._body = None
        self._begin_asgi()
        super().on_body(bytes(body))

    def _answer(self, answers: list[Answer] | Exception) -> None:
        try:
            if isinstance(answers, Exception):
                raise answers
            if not self.transport.is_closing():
                self._respond(*self._replier(answers))
        except Exception:
            self.logger.exception("a decision failed")
            self.transport.close()

    def _respond(self, content: bytes, headers: tuple[tuple[str, str], ...]) -> None:
        exchange = self._exchange
        closing = b"" if exchange.keep_alive else b"connection: close\r\n"
        self.transport.write(RESPONSE % (len(content), _lines(headers), closing, content))
        exchange.response_complete = True
        if not exchange.keep_alive:
            self.transport.close()
        if self.pipeline:
            self.on_response_complete()

    def _close_if_idle(self) -> None:
        """One timer for the connection's life, in place of uvicorn's new one after each answer."""
        quiet_s = self.loop.time() - self.heard
        if quiet_s < self.timeout_keep_alive or self.is_owed_an_answer:
            self._next_look = self.loop.call_later(self.timeout_keep_alive, self._close_if_idle)
        else:
            self.transport.close()

    @property
    def is_owed_an_answer(self) -> bool:
        return not (self._receiving or self._has_answered_all)

    @property
    def _has_answered_all(self) -> bool:
        return self.cycle is None or self.cycle.response_complete


@lru_cache(maxsize=64)
def _lines(headers: tuple[tuple[str, str], ...]) -> bytes:
    return "".join(f"{name}: {value}\r\n" for name, value in headers).encode()
