"""What all routes share: errors as problem documents, and bounded bodies."""

from codecs import BOM_UTF8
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
ADVICE = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}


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


class JsonBodies:
    """Has FastAPI read each body as JSON, whatever its label, and no more of it than a small body needs.

    Routes that take large bodies read `scope["unbounded_receive"]` with a limit of their own, once the key is checked.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        others = [header for header in scope["headers"] if header[0] != b"content-type"]
        scope["headers"] = [*others, (b"content-type", b"application/json")]
        scope["unbounded_receive"] = receive
        unread = True

        async def bounded() -> Message:
            nonlocal unread
            if not unread:
                return await receive()
            unread = False
            return {"type": "http.request", "body": await read_body(receive, SMALL_BODY_BYTES)}

        return await self._app(scope, bounded, send)


async def large_body(request: Request, limit: int) -> bytes:
    if int(request.headers.get("content-length", 0)) > limit:
        raise TooLargeError(f"the body is larger than {limit:,} bytes")
    body = await read_body(request.scope["unbounded_receive"], limit)
    request.app.state.service.keys.confirm(request.state.key)  # a caller can take as long as it likes over a body
    return body
