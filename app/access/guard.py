"""What a route asks for: the service, and a key of some role."""

import re
from collections.abc import Awaitable, Callable
from typing import Annotated

from fastapi import Depends, Request
from fastapi.security import HTTPBearer

from bumpless.app.access.keys import Key, Role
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


def _needs(role: Role) -> Callable[..., Awaitable[Key]]:
    async def admit(request: Request, service: TheService, _: Annotated[object, _documented]) -> Key:
        if token := request.headers.get(SESSION_HEADER):
            return service.keys.admit_session(session_cookie(request), token, role)
        return service.keys.admit(dict(request.scope["headers"]).get(b"authorization"), role)

    return admit


ACT, VIEW, ADMIN = Depends(_needs("act")), Depends(_needs("view")), Depends(_needs("admin"))
Viewer = Annotated[Key, VIEW]
Admin = Annotated[Key, ADMIN]
