"""Where a `POST /act` comes in, by the shortcut or by its route."""

import asyncio
from codecs import BOM_UTF8
from functools import partial

import msgspec

from bumpless.app.access.keys import Key, Keys
from bumpless.app.act.batch import Answer
from bumpless.app.act.batcher import Batcher
from bumpless.app.act.parsing import parse
from bumpless.app.plants.catalog import Catalog, ServedPlant

to_json = msgspec.json.Encoder().encode


def plant_for(catalog: Catalog, key: Key, name: str | None) -> ServedPlant:
    return catalog.get(key.narrow(name))


class ActEndpoint:
    def __init__(self, keys: Keys, catalog: Catalog, batcher: Batcher, caller_clock: bool) -> None:
        self._keys, self._catalog, self._batcher, self._caller_clock = keys, catalog, batcher, caller_clock

    def ask(self, headers: list[tuple[bytes, bytes]], body: bytes) -> asyncio.Future[list[Answer]]:
        """If this raises, nothing has happened."""
        key = self._keys.admit(dict(headers).get(b"authorization"), "act")
        request = parse(partial(plant_for, self._catalog, key), self._caller_clock, body.removeprefix(BOM_UTF8))
        return self._batcher.ask([request])
