"""What all routes share: errors as problem documents, and bounded bodies."""

import asyncio
from codecs import BOM_UTF8
from collections.abc import Callable
from http import HTTPStatus
from typing import Any

import msgspec
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from bumpless.app.decisions.request import describe
from bumpless.errors import BumplessError, TooLargeError

JSON, PROBLEM = "application/json", "application/problem+json"
INFERENCE = "/v2"
SMALL_BODY_BYTES = 1 << 20
ARRIVING_BYTES = 160 << 20  # of all the bodies that are not whole yet
STALL_S = 30
ADVICE = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}


class StalledError(BumplessError):
    status = 408


class Problem(BaseModel):
    title: str
    status: int
    detail: str


def problem_document(status: int, detail: str) -> dict[str, Any]:
    return {"title": HTTPStatus(status).phrase, "status": status, "detail": detail}


def _refusal(request: Request, status: int, detail: str, headers: Any = None) -> Response:
    detail, headers = detail.encode(errors="replace").decode(), headers or ADVICE.get(status)
    if speaks_inference(request.scope["path"]):
        return Response(msgspec.json.encode({"error": detail}), 400 if status == 422 else status, headers, JSON)
    return Response(msgspec.json.encode(problem_document(status, detail)), status, headers, PROBLEM)


def speaks_inference(path: str) -> bool:
    """The Open Inference Protocol has a form of its own for errors."""
    return f"{path}/".startswith(f"{INFERENCE}/")


def json_response(content: bytes) -> Response:
    """For JSON that is already encoded."""
    return Response(content, media_type=JSON)


def json_body(schema: dict[str, Any], example: object) -> dict[str, Any]:
    """For OpenAPI, where a route reads its own body."""
    return {"requestBody": {"required": True, "content": {JSON: {"schema": schema, "example": example}}}}


def answer_errors_as_problems(app: FastAPI) -> None:
    @app.exception_handler(BumplessError)
    async def refused(request: Request, error: BumplessError) -> Response:
        return _refusal(request, error.status, str(error))

    @app.exception_handler(RequestValidationError)
    async def invalid(request: Request, error: RequestValidationError) -> Response:
        findings: Any = [{**each, "loc": each["loc"][1:] or each["loc"]} for each in error.errors()]
        return _refusal(request, 422, describe(findings))

    @app.exception_handler(HTTPException)
    async def unroutable(request: Request, error: HTTPException) -> Response:
        if isinstance(cause := error.__cause__, BumplessError):  # raised while FastAPI read the body
            return _refusal(request, cause.status, str(cause))
        detail = f"{request.method} {request.url.path}: {error.detail}"
        return _refusal(request, error.status_code, detail, error.headers)

    @app.exception_handler(Exception)
    async def failed(request: Request, _: Exception) -> Response:
        return _refusal(request, 500, "the service failed; its log has the cause")


async def read_body(receive: Receive, limit: int) -> bytes:
    chunks, size = [], 0
    while True:
        message = await receive()
        if message["type"] != "http.request":
            raise BumplessError("the caller hung up")
        chunks.append(message["body"])
        if (size := size + len(message["body"])) > limit:
            raise TooLargeError(f"the body is larger than {limit:,} bytes")
        if not message.get("more_body"):
            return b"".join(chunks).removeprefix(BOM_UTF8)


class Uploads:
    """Bodies on their way in. They hold only what has arrived, and when room runs out the stalled ones lose theirs."""

    def __init__(self) -> None:
        self._sizes: dict[asyncio.Timeout, int] = {}

    async def read(self, receive: Receive, limit: int) -> bytes:
        deadline, size, now = asyncio.timeout(None), 0, asyncio.get_running_loop().time

        async def counted() -> Message:
            nonlocal size
            deadline.reschedule(now() + STALL_S)
            message = await receive()
            if message.get("more_body"):
                self._sizes[deadline] = size = size + len(message["body"])
                self._make_room(deadline)
            return message

        try:
            async with deadline:
                return await read_body(counted, limit)
        except TimeoutError:
            raise StalledError(f"the body stopped arriving after {size:,} bytes; send it again") from None
        finally:
            self._sizes.pop(deadline, None)

    def _make_room(self, own: asyncio.Timeout) -> None:
        while sum(self._sizes.values()) > ARRIVING_BYTES and len(self._sizes) > 1:
            quietest = min(self._sizes.keys() - {own}, key=lambda each: each.when() or 0)
            del self._sizes[quietest]
            if not quietest.expired():
                quietest.reschedule(0)


class JsonBodies:
    """Has FastAPI read each body as JSON, whatever its label, and no more of it than a small body needs.

    FastAPI reads a body before it checks the key, so `check_key` comes first for one that arrives in parts.
    Routes that take large bodies call `large_body`, once their key is checked.
    """

    def __init__(self, app: ASGIApp, check_key: Callable[[Request], object]) -> None:
        self._app, self._check_key, self._uploads = app, check_key, Uploads()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        others = [header for header in scope["headers"] if header[0] != b"content-type"]
        scope["headers"] = [*others, (b"content-type", b"application/json")]
        unread = True

        async def checked() -> Message:
            message = await receive()
            if message.get("more_body"):
                self._check_key(Request(scope))
            return message

        async def bounded() -> Message:
            nonlocal unread
            if not unread:
                return await receive()
            unread = False
            return {"type": "http.request", "body": await self._uploads.read(checked, SMALL_BODY_BYTES)}

        async def read_large(limit: int) -> bytes:
            body = await self._uploads.read(receive, limit)
            self._check_key(Request(scope))  # it may have been revoked meanwhile
            return body

        scope["read_large"] = read_large
        return await self._app(scope, bounded, send)


async def large_body(request: Request, limit: int) -> bytes:
    if int(request.headers.get("content-length", 0)) > limit:
        raise TooLargeError(f"the body is larger than {limit:,} bytes")
    body: bytes = await request.scope["read_large"](limit)
    return body
