"""Reading, verifying and replaying the log."""

import asyncio
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any, Literal

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from bumpless.app.access.guard import VIEW, ScopedViewer, TheService, check_decisions
from bumpless.app.decisions.explain import Causes, Steps, Workings, causes_of, explain
from bumpless.app.decisions.filters import DecisionId, PageQuery, ReplayQuery
from bumpless.app.decisions.rerun import StoredControllers
from bumpless.app.http import json_response
from bumpless.app.workers.worker import WorkerModule
from bumpless.errors import BumplessError, NotFoundError

if TYPE_CHECKING:
    from bumpless.app.decisions import queries, verify
else:
    queries = WorkerModule("bumpless.app.decisions.queries")
    verify = WorkerModule("bumpless.app.decisions.verify")

EXPLAINING_TIMEOUT_S, WHOLE_LOG_TIMEOUT_S = 30.0, 3600.0

router = APIRouter(tags=["log"])


class DecisionView(BaseModel):
    id: str
    time: datetime
    plant: str
    device: str
    group: str | None
    version: str | None
    source: str
    mode: str
    reasons: list[str]
    anomaly: float | None
    state: dict[str, float | str | None] = Field(description="Each reading's value as sent; null if it was no value.")
    proposed: dict[str, float | None] | None = Field(description="The policy's own proposal, before any guard.")
    action: dict[str, float]
    last_correction: dict[str, float] | None = Field(
        description="What this version's policy added to the fallback's output in the device's decision before."
    )
    excitation: dict[str, float] | None = Field(description="The test signal as drawn, before any limit.")
    shadow: dict[str, Any] | None = Field(description="What the candidate in shadow would have sent.")
    reward: float | None
    not_applied: bool = Field(description="The device's next request showed that it had not followed this action.")
    request: dict[str, Any]
    clock: float
    elapsed_s: float
    plant_hash: str
    writer: str
    seq: int


class Explained(DecisionView):
    steps: Steps | None
    workings: Workings | None
    causes: Causes
    cannot_run: str | None = Field(description="Why there are no `steps`, or why the version took no part.")
    definition: dict[str, Any] | None = Field(description="The plant file that it was made under.")


class DecisionPage(BaseModel):
    decisions: list[DecisionView]
    next: str | None


class Gap(BaseModel):
    kind: Literal["missing", "doubled", "lost_unlogged", "damaged", "unknown_writer"]
    writer: str
    first_seq: int
    last_seq: int | None = Field(description="Null if damage to the spool hides how much it took.")


class Verification(BaseModel):
    ok: bool
    decisions: int
    writers: int
    expired: int
    gaps: list[Gap]
    backlog: int = Field(description="Decisions that are still in the spool, and so were not checked.")
    blocked_by: str | None = Field(description="Why decisions do not reach the database. Then `ok` is false.")


class ReplayReport(BaseModel):
    replayed: int
    different: int
    failed: int
    errors: dict[str, int]
    differences: list[dict[str, Any]]


@router.get("/decisions", summary="List decisions", response_model=DecisionPage)
async def list_decisions(wanted: Annotated[PageQuery, Query()], service: TheService, key: ScopedViewer) -> Response:
    wanted.plant = key.narrow(wanted.plant)
    await service.database.wait_for_shipping()
    return json_response(await service.database.read(queries.page, service.store, wanted))


@router.get("/decisions/{id}", summary="Explain one decision", response_model=Explained)
async def show_decision(id: str, service: TheService, key: ScopedViewer) -> Response:
    try:
        decision_id = TypeAdapter(DecisionId).validate_python(id)
    except ValidationError:
        raise NotFoundError("there is no such decision: an id is 32 hex digits") from None
    await check_decisions(service, key, [decision_id])
    await service.database.wait_for_shipping()
    described, history = await service.database.read(queries.with_history, service.store, decision_id)
    described["causes"] = causes_of(history[-1], service.journal.events).model_dump(mode="json")
    # Loading a version would hold up decisions. One that is loaded is quicker to run here than to start a process for.
    served, stored = (
        service.catalog.served.get(described["plant"]),
        StoredControllers(service.store, service.versions.hashes),
    )
    loaded = {(served.hash, version): each for version, each in served.controllers.items()} if served else {}
    if all(each.version is None or (each.plant_hash, each.version) in loaded for each in history):
        return json_response(
            await asyncio.to_thread(explain, described, history, lambda *key: loaded.get(key) or stored(*key))
        )
    return json_response(await service.analyst.within(EXPLAINING_TIMEOUT_S).run(explain, described, history, stored))


@router.get("/log/verify", summary="Check the log for gaps", dependencies=[VIEW])
async def verify_log(service: TheService) -> Verification:
    blocked_by = await service.database.blocked_by()
    report = await service.analyst.within(WHOLE_LOG_TIMEOUT_S).run(verify.verify, service.settings.database)
    report["ok"] &= blocked_by is None
    return Verification(**report, backlog=service.database.backlog, blocked_by=blocked_by)


@router.get("/log/replay", summary="Recompute stored decisions")
async def replay_log(wanted: Annotated[ReplayQuery, Query()], service: TheService, key: ScopedViewer) -> ReplayReport:
    """With `with_version`, each decision starts from the state and the last action that were really there."""
    wanted.plant = key.narrow(wanted.plant)
    if wanted.with_version:
        plant = service.versions.get(wanted.with_version).plant
        if wanted.plant not in (None, plant):
            raise BumplessError(f"`{wanted.with_version}` is a version of `{plant}`, not of `{wanted.plant}`")
        wanted.plant = plant
    await service.database.wait_for_shipping()
    arguments = service.settings.database, StoredControllers(service.store, service.versions.hashes), wanted
    return ReplayReport(**await service.analyst.within(WHOLE_LOG_TIMEOUT_S).run(verify.replay, *arguments))
