"""uvicorn's HTTP protocol, with a shorter way to `ActEndpoint` for an ordinary `POST /act`.

ASGI's task, scope and messages cost as much as the decision does. Whatever is out of the ordinary, an error included,
is handed back to uvicorn and reaches the same endpoint through the application.
"""

import asyncio
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from bumpless.app.act.endpoint import ActEndpoint, to_json
from bumpless.app.act.round import Answer
from bumpless.app.decisions.request import MAX_BYTES
from bumpless.errors import BumplessError

RESPONSE = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n%b\r\n%b"
MAX_HEAD_BYTES = 128 << 10  # uvicorn would gather headers without end, before any key is checked


class Exchange:
    """As much of uvicorn's own request-response cycle as its pipelining and shutdown look at."""

    response_started = response_complete = disconnected = False
    keep_alive = True
    message_event = asyncio.Event()


class ShortcutProtocol(HttpToolsProtocol):
    def __init__(self, endpoint: ActEndpoint, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._endpoint = endpoint
        self._body: bytearray | None = None  # of a request that uvicorn has not been told about
        self._exchange = Exchange()
        self._head_bytes = 0
        self._heard = True  # since the last look

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._close_if_idle()

    def connection_lost(self, error: Exception | None) -> None:
        self._next_look.cancel()
        super().connection_lost(error)

    def data_received(self, data: bytes) -> None:
        self._heard = True
        self._head_bytes += len(data)
        super().data_received(data)
        if self._head_bytes > MAX_HEAD_BYTES and not self.transport.is_closing():
            self.send_400_response(f"the request's headers are larger than {MAX_HEAD_BYTES >> 10} KB")

    def on_headers_complete(self) -> None:
        parser, self._head_bytes = self.parser, 0
        is_act = self.url == b"/act" and parser.get_method() == b"POST"
        is_ordinary = parser.should_keep_alive() and parser.get_http_version() == "1.1" and not parser.should_upgrade()
        if is_act and is_ordinary and self._has_answered_all and not self.expect_100_continue:
            self._body = bytearray()
        else:
            super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        if self._body is None:
            super().on_body(body)
            return
        self._body += body
        if len(self._body) > MAX_BYTES:
            self._hand_back(self._body)

    def on_message_complete(self) -> None:
        if self._body is not None:
            try:
                answered = self._endpoint.ask(self.headers, bytes(self._body))
            except BumplessError:
                self._hand_back(self._body)
            else:
                self._body = None
                self.cycle = self._exchange = Exchange()  # type: ignore[assignment]
                answered.add_done_callback(self._answer)
                return
        super().on_message_complete()

    def _hand_back(self, body: bytearray) -> None:
        self._body = None
        super().on_headers_complete()
        super().on_body(bytes(body))

    def _answer(self, answered: asyncio.Future[list[Answer]]) -> None:
        exchange = self._exchange
        if failure := answered.exception():
            self.logger.error("a decision failed", exc_info=failure)
            self.transport.close()
        if self.transport.is_closing():
            return
        content = to_json(answered.result()[0])
        self.transport.write(
            RESPONSE % (len(content), b"" if exchange.keep_alive else b"connection: close\r\n", content)
        )
        exchange.response_complete = True
        if not exchange.keep_alive:
            self.transport.close()
        if self.pipeline:
            self.on_response_complete()

    def _close_if_idle(self) -> None:
        """One timer for the connection's life, in place of uvicorn's new one after each answer."""
        if self._heard or not self._has_answered_all:
            self._heard = False
            self._next_look = self.loop.call_later(self.timeout_keep_alive, self._close_if_idle)
        else:
            self.transport.close()

    @property
    def _has_answered_all(self) -> bool:
        return self.cycle is None or self.cycle.response_complete
