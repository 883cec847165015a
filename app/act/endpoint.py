"""Where a `POST /act` comes in, by the shortcut or by its route."""

import asyncio
import re
from codecs import BOM_UTF8
from collections.abc import Callable
from functools import partial
from typing import Protocol

import msgspec

from bumpless.app.access.keys import Key, Keys
from bumpless.app.act.batch import Answer
from bumpless.app.act.batcher import Batcher
from bumpless.app.act.parsing import parse
from bumpless.app.decisions.request import MAX_BYTES
from bumpless.app.plants.catalog import Catalog, ServedPlant

Headers = dict[bytes, bytes]  # of a request, by their names in lower case
Reply = tuple[bytes, tuple[tuple[str, str], ...]]  # a response's content and headers
Replier = Callable[[list[Answer]], Reply]
Pending = tuple[asyncio.Future[list[Answer]], Replier]

AS_JSON = (("content-type", "application/json"),)

to_json = msgspec.json.Encoder().encode


class PlainEndpoint(Protocol):
    """One that decides for a single device, and needs nothing of ASGI for it."""

    path: re.Pattern[bytes]
    max_bytes: int

    def ask(self, path: re.Match[bytes], headers: Headers, body: bytes) -> Pending:
        """If this raises, nothing has happened."""


def plant_for(catalog: Catalog, key: Key, name: str | None) -> ServedPlant:
    return catalog.get(key.narrow(name))


class ActEndpoint:
    path, max_bytes = re.compile(b"/act"), MAX_BYTES

    def __init__(self, keys: Keys, catalog: Catalog, batcher: Batcher, caller_clock: bool) -> None:
        self._keys, self._catalog, self._batcher, self._caller_clock = keys, catalog, batcher, caller_clock

    def ask(self, path: object, headers: Headers, body: bytes) -> Pending:
        key = self._keys.admit(headers.get(b"authorization"), "act")
        request = parse(partial(plant_for, self._catalog, key), self._caller_clock, body.removeprefix(BOM_UTF8))
        return self._batcher.ask([request]), _reply


def _reply(answers: list[Answer]) -> Reply:
    return to_json(answers[0]), AS_JSON
