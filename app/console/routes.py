"""The console's files."""

from urllib.parse import urlencode

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import RedirectResponse
from fastapi.staticfiles import StaticFiles

from bumpless.app.access.guard import TheService, session_cookie
from bumpless.app.access.keys import UnknownKeyError

PAGES = ("plants", "plant", "device", "rollout", "scorecard", "audit", "decisions", "decision")
HEADERS = {
    # plotly.js writes style sheets and draws heat maps as data URLs.
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; connect-src 'self'; img-src 'self' data:; "
    "style-src 'self' 'unsafe-inline'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "private, no-cache",
}

OPEN_FILES = StaticFiles(packages=[("bumpless.app.console", "open")])
PAGE_FILES = StaticFiles(packages=[("bumpless.app.console", "pages")])
SHARED_FILES = {
    "plotly.min.js": StaticFiles(packages=[("plotly", "package_data")]),  # finds the package without importing it
    "figures.js": StaticFiles(packages=[("bumpless.audit", "templates")]),
    "scores.js": StaticFiles(packages=[("bumpless.app.scorecard", "templates")]),
}

router = APIRouter(include_in_schema=False)


@router.get("/")
async def front_door() -> Response:
    return RedirectResponse("/console", 303)


@router.get("/console/sign-in")
async def sign_in_page(request: Request) -> Response:
    return await _send(OPEN_FILES, "sign-in.html", request)


@router.get("/console/open/{name}")
async def open_file(name: str, request: Request) -> Response:
    return await _send(OPEN_FILES, name, request)


@router.get("/console/pages/{name:path}")
async def page_file(name: str, request: Request, service: TheService) -> Response:
    if not service.keys.is_signed_in(session_cookie(request)):
        raise UnknownKeyError("sign in at /console/sign-in")
    return await _send(SHARED_FILES.get(name, PAGE_FILES), name, request)


@router.get("/console")
@router.get("/console/{page}")
async def show_page(request: Request, service: TheService) -> Response:
    if request.path_params.get("page", "plants") not in PAGES:
        raise HTTPException(404)
    if not service.keys.is_signed_in(session_cookie(request)):
        wanted = f"{request.url.path}?{request.url.query}".removesuffix("?")
        return RedirectResponse(f"/console/sign-in?{urlencode({'next': wanted})}", 303)
    return await _send(PAGE_FILES, "frame.html", request)


async def _send(folder: StaticFiles, name: str, request: Request) -> Response:
    response = await folder.get_response(name, request.scope)
    response.headers.update(HEADERS)
    return response
