"""Uploading, listing, promoting and rolling back versions."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Body, Request, Response
from pydantic import Field

from bumpless.app.access.guard import VIEW, Admin, ScopedViewer, TheService
from bumpless.app.http import large_body
from bumpless.app.journal.views import Reason
from bumpless.app.rollout import promotion
from bumpless.app.rollout.promotion import Promotion
from bumpless.app.rollout.steps import Step, promotion_view, rollback_view
from bumpless.app.rollout.views import Signed, VersionDetail, VersionList, VersionView, version_view
from bumpless.bundle import archive
from bumpless.errors import ConflictError
from bumpless.yamlfile import Section

router = APIRouter(prefix="/policies", tags=["policies"])

ZIP_BODY = {
    "requestBody": {
        "required": True,
        "content": {"application/zip": {"schema": {"type": "string", "format": "binary"}}},
    }
}


class Rollback(Section):
    reason: Reason | None = None


class Approval(Section):
    note: Reason = Field(min_length=1, description="What was reviewed, and what was found.")
    bundle_hash: str | None = Field(None, description="Of what was reviewed. If it is not the version's: 409.")
    plant_hash: str | None = Field(None, description="Of what was reviewed. If another file is in force: 409.")


@router.get("", summary="List versions")
async def list_versions(service: TheService, key: ScopedViewer, plant: str | None = None) -> VersionList:
    if (plant := key.narrow(plant)) is not None:
        service.catalog.get(plant)
    versions = [version for version in service.versions.by_name.values() if plant in (None, version.plant)]
    return VersionList(policies=[version_view(service, version) for version in versions])


@router.get("/{version}", summary="Show a version", dependencies=[VIEW])
async def show_version(version: str, service: TheService) -> VersionDetail:
    found = service.versions.get(version)
    served = service.catalog.served.get(found.plant)
    return VersionDetail(
        **dict(version_view(service, found)),
        manifest=await service.versions.manifest(found),
        expect=service.versions.known_findings(served, found) if served else None,
    )


@router.put("/{version}", summary="Upload a zipped bundle", status_code=201, openapi_extra=ZIP_BODY)
async def upload(version: str, request: Request, response: Response, service: TheService, admin: Admin) -> VersionView:
    """Never promotes. The same bundle again answers 200, and another under the same name 409."""
    content = await large_body(request, archive.MAX_BYTES)
    found, is_new = await service.versions.register(content, version, admin.name, admin.plant)
    response.status_code = 201 if is_new else 200
    return version_view(service, found)


@router.post("/{version}/promote", summary="Promote a version")
async def promote(
    version: str,
    service: TheService,
    admin: Admin,
    wanted: Annotated[Promotion | None, Body(examples=[{"percent": 10, "reason": "first trial"}])] = None,
) -> Step:
    found = service.versions.get(version)
    before = service.rollouts.of(found.plant)
    saved = await promotion.promote(service, found, wanted or Promotion.model_validate({}), admin.name)
    return await asyncio.to_thread(promotion_view, service, found, before, saved)


@router.post("/{version}/rollback", summary="Roll a version back")
async def rollback(version: str, service: TheService, admin: Admin, wanted: Rollback | None = None) -> Step:
    """Its devices return to the previous live version, else to the fallback."""
    found = service.versions.get(version)
    service.catalog.get(found.plant)
    before = service.rollouts.of(found.plant)
    saved = await promotion.roll_back(service, found, admin.name, wanted.reason if wanted else None)
    return await asyncio.to_thread(rollback_view, service, found, before, saved)


@router.post("/{version}/sign-off", summary="Sign a version off")
async def sign_off(
    version: str,
    approval: Annotated[Approval, Body(examples=[{"note": "audit read; power is off above 72 degC"}])],
    service: TheService,
    admin: Admin,
) -> Signed:
    """It holds for this bundle under the plant file now in force, and lapses when that file changes."""
    found = service.versions.get(version)
    served = service.catalog.get(found.plant)
    if approval.bundle_hash not in (None, found.hash):
        raise ConflictError(f"another bundle was reviewed: that of `{version}` has the hash {found.hash}")
    if approval.plant_hash not in (None, served.hash):
        raise ConflictError(f"another plant file was reviewed: the one in force has the hash {served.hash}")
    saved = await service.sign_offs.add(served, found, admin.name, approval.note)
    return Signed(**dict(version_view(service, found)), saved=saved)
