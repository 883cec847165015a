"""`POST /act`. It is a bare ASGI endpoint, since FastAPI's injection would cost more than the decision does."""

import asyncio
from codecs import BOM_UTF8
from functools import partial

import msgspec
from starlette.types import Receive, Scope, Send

from bumpless.app.access.keys import Key
from bumpless.app.act.question import to_question
from bumpless.app.act.round import Answer
from bumpless.app.decisions.request import MAX_BYTES
from bumpless.app.http import json_response, read_body
from bumpless.app.plants.catalog import ServedPlant
from bumpless.app.service import Service

to_json = msgspec.json.Encoder().encode


def plant_for(service: Service, key: Key, name: str | None) -> ServedPlant:
    return service.catalog.get(key.narrow(name))


class ActEndpoint:
    def __init__(self, service: Service) -> None:
        self._service = service

    def ask(self, headers: list[tuple[bytes, bytes]], body: bytes) -> asyncio.Future[list[Answer]]:
        """If this raises, nothing has happened."""
        service = self._service
        key = service.keys.admit(dict(headers).get(b"authorization"), "act")
        question = to_question(
            body.removeprefix(BOM_UTF8), partial(plant_for, service, key), service.settings.caller_clock
        )
        return service.desk.ask([question])

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        (answer,) = await self.ask(scope["headers"], await read_body(receive, MAX_BYTES))
        await json_response(to_json(answer))(scope, receive, send)
