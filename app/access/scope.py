"""Keeps a key that is for one plant within that plant. A route that has not thought about it refuses such a key."""

import asyncio
from collections.abc import Collection
from typing import TYPE_CHECKING

from fastapi import Request

from bumpless.app.access.keys import Key
from bumpless.app.service import Service
from bumpless.app.workers.worker import WorkerModule
from bumpless.audit.target import FALLBACK
from bumpless.errors import NotFoundError, listed

if TYPE_CHECKING:
    from bumpless.app.decisions import queries
else:
    queries = WorkerModule("bumpless.app.decisions.queries")

VERSION_PARAMETERS = ("version", "with_version", "against")
SHIPPING_S = 0.5  # time enough for another replica to ship what it has just answered


def check_request(service: Service, key: Key, request: Request, *, narrows: bool) -> None:
    """Each plant and version in the address must be the key's. Unless the route narrows, the path must name one."""
    if not narrows and not request.path_params.keys() & {"plant", "version"}:
        raise key.refusal()
    for parameter, name in (*request.path_params.items(), *request.query_params.multi_items()):
        if parameter == "plant":
            key.narrow(name)
        elif parameter in VERSION_PARAMETERS and (parameter, name) != ("against", FALLBACK):
            _check_version(service, key, name, may_be_new=request.method == "PUT")


def _check_version(service: Service, key: Key, name: str, *, may_be_new: bool) -> None:
    versions = service.versions.by_name
    if name in versions:
        key.narrow(versions[name].plant)
    elif not may_be_new:
        own = (version.name for version in versions.values() if key.sees(version.plant))
        raise NotFoundError(f"there is no version `{name}`; there are: {listed(own)}")


async def check_decisions(service: Service, key: Key, ids: Collection[str]) -> None:
    """An id does not tell its plant, so this asks the database, and fails while that is down."""
    if key.plant is None or not ids:
        return
    for wait_s in (0, SHIPPING_S):
        await asyncio.sleep(wait_s)
        await service.database.freshen()
        ids = await service.database.read(queries.not_of_plant, key.plant, ids)
        if not ids:
            return
    raise NotFoundError(f"the plant `{key.plant}` has no such decision: {listed(ids)}")
