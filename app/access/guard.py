"""What a route asks for: the service, and a key of some role and scope.

A key that is for one plant is kept within that plant. A route that has not thought about it refuses such a key.
"""

import asyncio
import re
from collections.abc import Awaitable, Callable, Collection
from typing import TYPE_CHECKING, Annotated

from fastapi import Depends, Request
from fastapi.security import HTTPBearer

from bumpless.app.access.keys import Key, Keys, Role
from bumpless.app.service import Service
from bumpless.app.workers.worker import WorkerModule
from bumpless.audit.target import FALLBACK
from bumpless.errors import NotFoundError, UnavailableError, listed

SESSION_HEADER = "X-Bumpless-Session"
_documented = Depends(HTTPBearer(auto_error=False))

if TYPE_CHECKING:
    from bumpless.app.decisions import queries
else:
    queries = WorkerModule("bumpless.app.decisions.queries")

VERSION_PARAMETERS = ("version", "with_version", "against")
SHIPPING_S = 0.5  # time enough for another replica to ship what it has just answered
CATCHING_UP_S = 0.3  # and for a process that has woken to read who has hung up


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


TheService = Annotated[Service, Depends(_service)]


def cookie_name(request: Request) -> str:
    """A browser shares cookies between ports, and two services on one machine must not sign each other out."""
    return "bumpless_" + re.sub(r"\W", "_", request.headers.get("host", ""), flags=re.ASCII)


def session_cookie(request: Request) -> str:
    return request.cookies.get(cookie_name(request), "")


def authorization(request: Request) -> bytes | None:
    return dict(request.scope["headers"]).get(b"authorization")


def identify(request: Request) -> Key:
    keys: Keys = request.app.state.service.keys
    if token := request.headers.get(SESSION_HEADER):
        return keys.of_session(session_cookie(request), token)
    return keys.recognize(authorization(request))


def admit(request: Request, service: Service, role: Role, *, narrows: bool = False) -> Key:
    key = identify(request).in_role(role)
    if key.plant is not None:
        check_request(service, key, request, narrows=narrows)
    return key


def _needs(role: Role, *, narrows: bool = False) -> Callable[..., Awaitable[Key]]:
    async def admitted(request: Request, service: TheService, _: Annotated[object, _documented]) -> Key:
        return admit(request, service, role, narrows=narrows)

    return admitted


# These admit a key that is scoped to a plant only where the path names that plant, or a version of it.
ACT, VIEW, ADMIN = Depends(_needs("act")), Depends(_needs("view")), Depends(_needs("admin"))
Admin = Annotated[Key, ADMIN]
Operator = Annotated[Key, Depends(_needs("operator"))]

# With these, the route itself undertakes to keep within `key.plant`.
ScopedActor = Annotated[Key, Depends(_needs("act", narrows=True))]
ScopedViewer = Annotated[Key, Depends(_needs("view", narrows=True))]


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


async def check_still_wanted(request: Request, service: Service, plant: str, *, is_stop: bool = False) -> None:
    """A frozen service finds requests waiting when it wakes. Their callers may have given up, and gone elsewhere.

    A change is refused if its caller has gone, or if the plant was changed through another replica meanwhile.
    A stop is refused only for both. Nothing may be awaited between this and the change.
    """
    is_overtaken = False
    if stall := await service.stalls.just_ended():
        if service.replica or not is_stop:
            await asyncio.sleep(CATCHING_UP_S)
        if replica := service.replica:
            is_informed = await replica.peers.catch_up()
            is_overtaken = replica.was_changed_elsewhere(plant, *stall) or not (is_informed or is_stop)
    if (all if is_stop else any)([is_overtaken, await request.is_disconnected()]):
        raise UnavailableError(
            "the service stood still, so this request may be an old one; if it is meant, send it again"
        )


async def hear_other_replicas(service: Service, revision: str | None) -> None:
    """Before a revision is compared. What cannot be heard now is settled when it arrives, where a stop wins."""
    if revision is not None and service.replica:
        await service.replica.peers.catch_up()


async def check_decisions(service: Service, key: Key, ids: Collection[str]) -> None:
    """An id does not tell its plant, so this asks the database, and fails while that is down."""
    if key.plant is None or not ids:
        return
    for wait_s in (0, SHIPPING_S):
        await asyncio.sleep(wait_s)
        await service.database.wait_for_shipping()
        ids = await service.database.read(queries.not_of_plant, key.plant, ids)
        if not ids:
            return
    raise NotFoundError(f"the plant `{key.plant}` has no such decision: {listed(ids)}")
