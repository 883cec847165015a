"""Where requests come in. `POST /act` is a bare ASGI endpoint: FastAPI's injection would cost more than a decision."""

import asyncio
from codecs import BOM_UTF8
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import msgspec
import pydantic_core
from starlette.types import Receive, Scope, Send

from bumpless.app.access.keys import Key
from bumpless.app.act.batch import Answer
from bumpless.app.act.parsing import ParsedRequest, parse, parse_each
from bumpless.app.decisions.request import MAX_BYTES
from bumpless.app.http import json_response, read_body
from bumpless.app.plants.catalog import Catalog, ServedPlant
from bumpless.app.service import Service
from bumpless.errors import BumplessError

to_json = msgspec.json.Encoder().encode


def plant_for(catalog: Catalog, key: Key, name: str | None) -> ServedPlant:
    return catalog.get(key.narrow(name))


class ActEndpoint:
    def __init__(self, service: Service) -> None:
        self._keys, self._catalog, self._batcher = service.keys, service.catalog, service.batcher
        self._caller_clock = service.settings.caller_clock

    def ask(self, headers: list[tuple[bytes, bytes]], body: bytes) -> asyncio.Future[list[Answer]]:
        """If this raises, nothing has happened."""
        key = self._keys.admit(dict(headers).get(b"authorization"), "act")
        request = parse(partial(plant_for, self._catalog, key), self._caller_clock, body.removeprefix(BOM_UTF8))
        return self._batcher.ask([request])

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        (answer,) = await self.ask(scope["headers"], await read_body(receive, MAX_BYTES))
        await json_response(to_json(answer))(scope, receive, send)


async def decide_rows(service: Service, plant: str, columns: Mapping[str, Sequence[Any]]) -> list[Answer]:
    """`columns` are fields of a request, each with a plain Python value for every row.

    Each row becomes the request that `POST /act` would have taken. If this raises, nothing was decided.
    """
    served, caller_clock, requests = service.catalog.get(plant), service.settings.caller_clock, []

    def find(_: str | None) -> ServedPlant:
        return served

    def parse_row(row: tuple[Any, ...]) -> ParsedRequest:
        body = to_json(fields := dict(zip(columns, row)))  # noqa: B905
        if b"null" in body:  # the quicker writer turns NaN into null
            body = pydantic_core.to_json(fields)
        return parse(find, caller_clock, body, fields)

    with service.admission.room_for(len(columns["device"])):
        for number, each in enumerate(await parse_each(parse_row, zip(*columns.values(), strict=True))):
            if isinstance(each, BumplessError):
                raise type(each)(f"row {number}: {each}")
            requests.append(each)
        return await service.batcher.ask(requests)
