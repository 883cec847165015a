"""Where an inference request comes in. Each of its rows becomes the request that `POST /act` would have taken."""

import re
from codecs import BOM_UTF8
from collections.abc import Mapping
from typing import Any

import pydantic_core

from bumpless.app.access.keys import Keys
from bumpless.app.act.batch import Answer
from bumpless.app.act.endpoint import Headers, Replier, Reply, to_json
from bumpless.app.act.parsing import ParsedRequest, for_plant
from bumpless.app.decisions.request import parse_request
from bumpless.app.http import INFERENCE
from bumpless.app.inference.protocol import ENCODING, outputs_wanted, read_request, respond, to_columns
from bumpless.app.plants.catalog import Catalog, ServedPlant
from bumpless.errors import BumplessError


class Inference:
    """One request, read as far as its rows."""

    def __init__(self, served: ServedPlant, caller_clock: bool, headers: Mapping[bytes, bytes], body: bytes) -> None:
        self._served, self._caller_clock = served, caller_clock
        asked, binary = read_request(body, headers)
        self._id, self._wanted = asked.id, outputs_wanted(asked)
        self._columns = to_columns(asked, binary, served.plant)
        self.count = len(self._columns["device"])
        self.rows = zip(*self._columns.values(), strict=True)

    def parse_row(self, row: tuple[Any, ...]) -> ParsedRequest:
        body = to_json(fields := dict(zip(self._columns, row)))  # noqa: B905
        if b"null" in body:  # the quicker writer turns NaN into null
            body = pydantic_core.to_json(fields)
        return for_plant(self._served, self._caller_clock, body, parse_request(body, fields))

    def reply(self, answers: list[Answer]) -> Reply:
        return respond(self._served.name, self._id, self._wanted, answers)


class InferEndpoint:
    """For the shortcut. A request of several rows is a batch, and is left to the route, where it waits for room."""

    path, max_bytes = re.compile(rf"{INFERENCE}/models/([\w.-]+)/infer".encode()), 16 << 10

    def __init__(self, keys: Keys, catalog: Catalog, caller_clock: bool) -> None:
        self._keys, self._catalog, self._caller_clock = keys, catalog, caller_clock

    def read(self, path: re.Match[bytes], headers: Headers, body: bytes) -> tuple[ParsedRequest, Replier]:
        served = self._catalog.get(self._keys.admit(headers.get(b"authorization"), "act").narrow(path[1].decode()))
        if ENCODING not in headers:
            inference = Inference(served, self._caller_clock, headers, body.removeprefix(BOM_UTF8))
            if inference.count == 1:
                return inference.parse_row(next(inference.rows)), inference.reply
        raise BumplessError("it may be a batch")
