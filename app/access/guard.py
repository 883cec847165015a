"""What a route asks for: the service, and a key of some role."""

from collections.abc import Awaitable, Callable
from typing import Annotated

from fastapi import Depends, Request
from fastapi.security import HTTPBearer

from bumpless.app.access.keys import Key, Role
from bumpless.app.service import Service


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


TheService = Annotated[Service, Depends(_service)]
_documented = Depends(HTTPBearer(auto_error=False))


def _needs(role: Role) -> Callable[..., Awaitable[Key]]:
    async def admit(request: Request, service: TheService, _: Annotated[object, _documented]) -> Key:
        return service.keys.admit(dict(request.scope["headers"]).get(b"authorization"), role)

    return admit


ACT, VIEW, ADMIN = Depends(_needs("act")), Depends(_needs("view")), Depends(_needs("admin"))
Admin = Annotated[Key, ADMIN]
