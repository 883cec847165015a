"""`GET /audit`. This checks the request and waits; the analysis process does the work."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache
from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response

from bumpless.app.access.guard import ScopedViewer, TheService
from bumpless.app.audit.job import AuditJob, AuditQuery, run_audit
from bumpless.app.plants.catalog import ServedPlant
from bumpless.app.rollout.versions import Version
from bumpless.app.service import Service
from bumpless.audit.result import Audit
from bumpless.audit.states import Plan, check_size, most_listed, plan_sweep
from bumpless.audit.target import FALLBACK
from bumpless.errors import BumplessError, TooLargeError, UnavailableError

TIMEOUT_S = 300.0
MOST_RUNNING, MOST_ADMITTED = 2, 16
MEDIA_TYPES = {"json": "application/json", "csv": "text/csv"}

router = APIRouter(tags=["audit"])


class Queue:
    """Lets a few audits run and a few more wait."""

    def __init__(self) -> None:
        self._running, self._admitted = asyncio.Semaphore(MOST_RUNNING), 0

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        if self._admitted >= MOST_ADMITTED:
            raise UnavailableError(f"{MOST_ADMITTED} audits are under way; try again soon")
        self._admitted += 1
        try:
            async with self._running:
                yield
        finally:
            self._admitted -= 1


@cache
def _queue_of(service: Service) -> Queue:
    return Queue()


async def _send_browsers_to_the_page(request: Request) -> None:
    """Comes before the key is checked: a browser's address bar sends none, and the page has its own sign-in."""
    if "text/html" in request.headers.get("accept", "") and "format" not in request.query_params:
        page = f"/console/audit?{request.url.query}".removesuffix("?")
        raise HTTPException(303, "browsers get the page; ask for `format=json` or `format=csv`", {"Location": page})


@router.get(
    "/audit",
    summary="Show what a version would do",
    dependencies=[Depends(_send_browsers_to_the_page)],
    response_model=Audit,
    responses={200: {"content": {"text/csv": {}}}, 303: {"description": "A browser is sent to the console's page."}},
)
async def audit(query: Annotated[AuditQuery, Query()], service: TheService, key: ScopedViewer) -> Response:
    """Each state is decided by the code of `/act`, as for a device with no history. Nothing is logged or moved."""
    query.plant = key.narrow(query.plant)
    served, version = _audited(service, query)
    against = query.against
    if against not in (None, FALLBACK):
        against = _version_of(service, served, str(against)).hash
    plan = await _plan(service, served, version, query)

    async with _queue_of(service).turn():
        findings = await service.versions.findings(served, version) if version and query.format == "json" else []
        if query.visited:
            await service.database.wait_for_shipping()
        job = AuditJob(query, served.plant, version.hash if version else None, against, plan, findings)
        content = await service.analyst.within(TIMEOUT_S).run(run_audit, job, service.store, service.settings.database)

    filename = f"audit-{version.name if version else served.name}.csv"
    headers = {"Content-Disposition": f'attachment; filename="{filename}"'} if query.format == "csv" else None
    return Response(content, media_type=MEDIA_TYPES[query.format], headers=headers)


def _audited(service: Service, query: AuditQuery) -> tuple[ServedPlant, Version | None]:
    versions = service.versions
    if query.version == FALLBACK and FALLBACK not in versions.by_name:
        return service.catalog.get(query.plant), None
    served = service.catalog.get(query.plant or (versions.get(query.version).plant if query.version else None))
    rollout = service.rollouts.of(served.name)
    if name := query.version or rollout.live or rollout.candidate:
        return served, _version_of(service, served, name)
    registered = (each for each in versions.by_name.values() if each.plant == served.name)
    return served, max(registered, key=lambda each: each.registered, default=None)


def _version_of(service: Service, served: ServedPlant, name: str) -> Version:
    version = service.versions.get(name)
    if version.plant != served.name:
        raise BumplessError(f"`{name}` is a version of `{version.plant}`, not of `{served.name}`")
    return version


async def _plan(service: Service, served: ServedPlant, version: Version | None, query: AuditQuery) -> Plan | None:
    """None where the states come from the log."""
    plant, plan = served.plant, None
    if query.visited:
        check_size(plant, count := query.visited)
    else:
        manifest = await service.versions.manifest(version) if version else None
        asked = query.axis, query.fix, query.others, query.sample, query.focus
        plan = await asyncio.to_thread(plan_sweep, plant, manifest, *asked)
        count = plan.count
    if query.format == "csv" and count > most_listed(plant):
        raise TooLargeError(
            f"a CSV of `{served.name}` holds at most {most_listed(plant):,} states; JSON summarizes more"
        )
    return plan
