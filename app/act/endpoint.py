"""Where a `POST /act` comes in, by the shortcut or by its route."""

import re
from codecs import BOM_UTF8
from collections.abc import Callable
from typing import Protocol

import msgspec

from bumpless.app.access.keys import Keys
from bumpless.app.act.batch import Answer
from bumpless.app.act.parsing import ParsedRequest, parse
from bumpless.app.decisions.request import MAX_BYTES
from bumpless.app.plants.catalog import Catalog

Headers = dict[bytes, bytes]  # of a request, by their names in lower case
Reply = tuple[bytes, tuple[tuple[str, str], ...]]  # a response's content and headers
Replier = Callable[[list[Answer]], Reply]

AS_JSON = (("content-type", "application/json"),)

to_json = msgspec.json.Encoder().encode


class PlainEndpoint(Protocol):
    """One that decides for a single device, and needs nothing of ASGI for it."""

    path: re.Pattern[bytes]
    max_bytes: int

    def read(self, path: re.Match[bytes], headers: Headers, body: bytes) -> tuple[ParsedRequest, Replier]: ...


class ActEndpoint:
    path, max_bytes = re.compile(b"/act"), MAX_BYTES

    def __init__(self, keys: Keys, catalog: Catalog, caller_clock: bool) -> None:
        self._keys, self._catalog, self._caller_clock = keys, catalog, caller_clock

    def read(self, path: object, headers: Headers, body: bytes) -> tuple[ParsedRequest, Replier]:
        key = self._keys.admit(headers.get(b"authorization"), "act")
        return parse(self._catalog, key, self._caller_clock, body.removeprefix(BOM_UTF8)), _reply


def _reply(answers: list[Answer]) -> Reply:
    return to_json(answers[0]), AS_JSON
