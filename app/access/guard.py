"""What a route asks for: the service, and a key of some role."""

import re
from collections.abc import Awaitable, Callable
from typing import Annotated

from fastapi import Depends, Request
from fastapi.security import HTTPBearer

from bumpless.app.access.keys import Key, Keys, Role
from bumpless.app.access.scope import check_request
from bumpless.app.service import Service

SESSION_HEADER = "X-Bumpless-Session"


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


TheService = Annotated[Service, Depends(_service)]
_documented = Depends(HTTPBearer(auto_error=False))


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
Viewer = Annotated[Key, VIEW]

# With these, the route itself undertakes to keep within `key.plant`.
ScopedActor = Annotated[Key, Depends(_needs("act", narrows=True))]
ScopedViewer = Annotated[Key, Depends(_needs("view", narrows=True))]
