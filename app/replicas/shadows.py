"""A shadow candidate's memory of each device, which must follow the device too. Runs in the shadow process."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

from valkey import Valkey
from valkey.exceptions import ValkeyError

from bumpless.app.decisions.record import Record
from bumpless.app.decisions.rerun import Rerun
from bumpless.app.replicas.connection import client_options

KEEP_S = 86_400


@cache
def _client(url: str) -> Any:
    return Valkey.from_url(url, socket_timeout=1, **client_options(url))


@contextmanager
def shared(url: str, prefix: str, rerun: Rerun, records: Sequence[Record]) -> Iterator[None]:
    """Reads the memory before the block and writes it after. If Valkey fails, this replica's own has to do."""
    versions = {(record.plant, record.device): record.shadow_version for record in records}
    keys = {device: f"{prefix}shadow:{version}:{device[1]}" for device, version in versions.items()}
    with suppress(ValkeyError):
        for device, learned in zip(keys, _client(url).mget(keys.values()), strict=True):
            if learned is not None:
                rerun.learned[device] = versions[device], learned
    yield
    with suppress(ValkeyError), _client(url).pipeline(transaction=False) as writes:
        for device, key in keys.items():
            version, learned = rerun.learned.get(device, (None, b""))
            if learned and version == versions[device]:
                writes.set(key, learned, ex=KEEP_S)
        writes.execute()
