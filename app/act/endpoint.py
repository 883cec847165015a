"""`POST /act` as a bare ASGI endpoint: FastAPI's routing and injection would cost more than the decision does."""

import msgspec
from starlette.types import Receive, Scope, Send

from bumpless.app.act.question import to_question
from bumpless.app.act.request import MAX_BYTES
from bumpless.app.http import problem_for, read_body
from bumpless.app.service import Service
from bumpless.errors import BumplessError

JSON = (b"content-type", b"application/json")
to_json = msgspec.json.Encoder().encode


class ActEndpoint:
    def __init__(self, service: Service) -> None:
        self._service = service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        service = self._service
        try:
            service.keys.admit(dict(scope["headers"]).get(b"authorization"), "act")
            body = await read_body(receive, MAX_BYTES)
            question = to_question(body, service.catalog, service.settings.caller_clock)
            (answer,) = await service.desk.ask([question])
        except BumplessError as error:
            return await problem_for(error)(scope, receive, send)
        content = to_json(answer)
        headers = [JSON, (b"content-length", b"%d" % len(content))]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        return await send({"type": "http.response.body", "body": content})
