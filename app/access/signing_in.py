"""Signing in to the console, and out."""

from fastapi import APIRouter, Request, Response

from bumpless.app.access.guard import ScopedViewer, TheService, authorization, cookie_name, session_cookie
from bumpless.app.access.sessions import LIFETIME_S

router = APIRouter(prefix="/console/session", include_in_schema=False)


@router.post("")
async def sign_in(request: Request, response: Response, service: TheService) -> dict[str, str]:
    """Takes the key itself, so that a session cannot prolong itself."""
    cookie, token = service.keys.sign_in(authorization(request))
    is_secure = request.url.scheme == "https" or request.headers.get("origin", "").startswith("https:")
    response.set_cookie(cookie_name(request), cookie, LIFETIME_S, httponly=True, secure=is_secure)
    return {"token": token}


@router.get("")
async def who_is_signed_in(key: ScopedViewer) -> dict[str, str | None]:
    return {"name": key.name, "role": key.role, "plant": key.plant}


@router.delete("")
async def sign_out(request: Request, response: Response, service: TheService, _: ScopedViewer) -> dict[str, str]:
    await service.keys.sign_out(session_cookie(request))
    response.delete_cookie(cookie_name(request))
    return {}
