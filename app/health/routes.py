"""Alive, ready, and the metrics."""

import asyncio

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, PROCESS_COLLECTOR, generate_latest
from pydantic import BaseModel

from bumpless.app.access.guard import VIEW, TheService
from bumpless.app.health.metrics import ServiceMetrics
from bumpless.app.plants.status import summarize_all
from bumpless.errors import UnavailableError

router = APIRouter(tags=["health"])


class Health(BaseModel):
    status: str = "ok"


@router.get("/healthz", summary="Alive")
async def alive() -> Health:
    return Health()


@router.get("/readyz", summary="Able to decide and record")
async def ready(service: TheService) -> Health:
    """A database that is down does not count: records wait in the spool."""
    if not service.recorder.healthy:
        raise UnavailableError("the spool is failing: the fallback acts, and answers are marked `unlogged`")
    return Health()


@router.get("/metrics", summary="Prometheus metrics", dependencies=[VIEW], response_class=PlainTextResponse)
async def metrics(service: TheService) -> Response:
    plants = await asyncio.to_thread(summarize_all, service)
    content = generate_latest(ServiceMetrics(service, plants)) + generate_latest(PROCESS_COLLECTOR)
    return Response(content, media_type=CONTENT_TYPE_LATEST)
