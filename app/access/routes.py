"""Listing, making and revoking keys; signing in to the console, and out."""

from datetime import UTC, datetime

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field

from bumpless.app.access.guard import ADMIN, Admin, ScopedViewer, TheService, authorization, cookie_name, session_cookie
from bumpless.app.access.keys import LIFETIME_S, Role
from bumpless.app.journal.views import Reason, Saved
from bumpless.app.times import moment
from bumpless.plant.limits import Slug
from bumpless.yamlfile import Section

router = APIRouter(prefix="/keys", tags=["keys"], dependencies=[ADMIN])

restore_router = APIRouter(prefix="/restore", tags=["keys"])

session_router = APIRouter(prefix="/console/session", include_in_schema=False)


class KeyWanted(Section):
    name: Slug
    role: Role
    plant: Slug | None = Field(None, description="The one plant that the key is for. Without it, every plant.")


class Confirmation(Section):
    reason: Reason | None = None


class KeyView(BaseModel):
    name: str
    role: Role
    plant: str | None
    created: datetime


class KeyList(BaseModel):
    keys: list[KeyView]


class NewKey(Saved):
    name: str
    role: Role
    plant: str | None
    key: str


@router.get("", summary="List keys")
async def list_keys(service: TheService) -> KeyList:
    keys = service.keys.by_name.values()
    return KeyList(
        keys=[KeyView(name=key.name, role=key.role, plant=key.plant, created=moment(key.created)) for key in keys]
    )


@router.post("", summary="Make a key", status_code=201)
async def create_key(wanted: KeyWanted, service: TheService, admin: Admin) -> NewKey:
    """The key is shown this once."""
    if wanted.plant is not None:
        service.catalog.get(wanted.plant)
    secret, saved = await service.keys.create(wanted.name, wanted.role, admin.name, wanted.plant)
    return NewKey(name=wanted.name, role=wanted.role, plant=wanted.plant, key=secret, saved=saved)


@router.delete("/{name}", summary="Revoke a key")
async def revoke_key(name: str, service: TheService, admin: Admin) -> Saved:
    return Saved(saved=await service.keys.revoke(name, admin.name))


@restore_router.post("/confirm", summary="Confirm a restore")
async def confirm_restore(service: TheService, admin: Admin, wanted: Confirmation | None = None) -> Saved:
    """Says that the keys, modes and versions which came back have been checked. It ends the problem `restore`."""
    return Saved(saved=await service.restores.confirm(admin.name, wanted.reason if wanted else None))


@session_router.post("")
async def sign_in(request: Request, response: Response, service: TheService) -> dict[str, str]:
    """Takes the key itself, so that a session cannot prolong itself."""
    cookie, token = service.keys.sign_in(authorization(request))
    is_secure = request.url.scheme == "https" or request.headers.get("origin", "").startswith("https:")
    response.set_cookie(cookie_name(request), cookie, LIFETIME_S, httponly=True, secure=is_secure)
    return {"token": token}


@session_router.get("")
async def who_is_signed_in(key: ScopedViewer) -> dict[str, str | datetime | None]:
    return {"name": key.name, "role": key.role, "plant": key.plant, "now": datetime.now(UTC)}


@session_router.delete("")
async def sign_out(request: Request, response: Response, service: TheService, _: ScopedViewer) -> dict[str, str]:
    await service.keys.sign_out(session_cookie(request))
    response.delete_cookie(cookie_name(request))
    return {}
