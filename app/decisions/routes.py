"""Reading, verifying and replaying the log."""

import asyncio
from typing import TYPE_CHECKING, Annotated

from fastapi import APIRouter, Query, Response
from pydantic import TypeAdapter, ValidationError

from bumpless.app.access.guard import VIEW, ScopedViewer, TheService, check_decisions
from bumpless.app.decisions.explanation import explain
from bumpless.app.decisions.filters import DecisionId, Page, ReplayWanted
from bumpless.app.decisions.views import DecisionPage, Explained, Replay, Verification
from bumpless.app.http import json_response
from bumpless.app.workers.worker import WorkerModule
from bumpless.errors import BumplessError, NotFoundError

if TYPE_CHECKING:
    from bumpless.app.decisions import queries, replay, verify
else:
    queries = WorkerModule("bumpless.app.decisions.queries")
    replay = WorkerModule("bumpless.app.decisions.replay")
    verify = WorkerModule("bumpless.app.decisions.verify")

EXPLAINING_TIMEOUT_S, WHOLE_LOG_TIMEOUT_S = 30.0, 3600.0

router = APIRouter(tags=["log"])


@router.get("/decisions", summary="List decisions", response_model=DecisionPage)
async def list_decisions(wanted: Annotated[Page, Query()], service: TheService, key: ScopedViewer) -> Response:
    wanted.plant = key.narrow(wanted.plant)
    await service.database.freshen()
    return json_response(await service.database.read(queries.page, service.store, wanted))


@router.get("/decisions/{id}", summary="Explain one decision", response_model=Explained)
async def show_decision(id: str, service: TheService, key: ScopedViewer) -> Response:
    try:
        decision_id = TypeAdapter(DecisionId).validate_python(id)
    except ValidationError:
        raise NotFoundError("there is no such decision: an id is 32 hex digits") from None
    await check_decisions(service, key, [decision_id])
    await service.database.freshen()
    described, history = await service.database.read(queries.with_history, service.store, decision_id)
    # Loading a version would hold up decisions. One that is loaded is quicker to run here than to start a process for.
    served = service.catalog.served.get(described["plant"])
    is_loaded = served and all(each.version in (None, *served.controllers) for each in history)
    run = asyncio.to_thread if is_loaded else service.analyst.within(EXPLAINING_TIMEOUT_S).run
    return json_response(await run(explain, described, history, service.store, service.versions.hashes))


@router.get("/log/verify", summary="Check the log for gaps", dependencies=[VIEW])
async def verify_log(service: TheService) -> Verification:
    dammed_by = await service.database.dammed_by()
    report = await service.analyst.within(WHOLE_LOG_TIMEOUT_S).run(verify.verify, service.settings.database)
    report["ok"] &= dammed_by is None
    return Verification(**report, backlog=service.database.backlog, dammed_by=dammed_by)


@router.get("/log/replay", summary="Recompute stored decisions")
async def replay_log(wanted: Annotated[ReplayWanted, Query()], service: TheService, key: ScopedViewer) -> Replay:
    """With `with_version`, each decision starts from the state and the last action that were really there."""
    wanted.plant = key.narrow(wanted.plant)
    if wanted.with_version:
        plant = service.versions.get(wanted.with_version).plant
        if wanted.plant not in (None, plant):
            raise BumplessError(f"`{wanted.with_version}` is a version of `{plant}`, not of `{wanted.plant}`")
        wanted.plant = plant
    await service.database.freshen()
    arguments = service.settings.database, service.store, service.versions.hashes, wanted
    return Replay(**await service.analyst.within(WHOLE_LOG_TIMEOUT_S).run(replay.replay, *arguments))
