"""The scorecard, as JSON and as a file."""

import asyncio
import heapq
from typing import TYPE_CHECKING, Annotated, Self

from fastapi import APIRouter, Query
from fastapi.responses import HTMLResponse
from pydantic import BaseModel, ConfigDict, Field, model_validator

from bumpless.app.access.guard import VIEW, TheService
from bumpless.app.decisions.filters import Filter
from bumpless.app.rollout.stages import place
from bumpless.app.scorecard.views import MOST_DEVICES, DeviceSample, Scorecard, write_up
from bumpless.app.service import Service
from bumpless.app.times import Seconds
from bumpless.app.workers.worker import WorkerModule

if TYPE_CHECKING:
    from bumpless.app.scorecard import scoring
else:
    scoring = WorkerModule("bumpless.app.scorecard.scoring")

TIMEOUT_S = 300.0

router = APIRouter(prefix="/plants/{plant}", tags=["plants"], dependencies=[VIEW])


class ScorecardQuery(BaseModel):
    model_config = ConfigDict(extra="forbid")

    since: Seconds | None = Field(default=None, description="From this time on.")
    until: Seconds | None = Field(default=None, description="Before this time.")

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.since is not None and self.until is not None and self.since >= self.until:
            raise ValueError("`since` must be before `until`")
        return self


@router.get("/scorecard", summary="Each version beside the fallback")
async def show_scorecard(plant: str, window: Annotated[ScorecardQuery, Query()], service: TheService) -> Scorecard:
    served = service.catalog.get(plant)
    await service.database.wait_for_shipping()
    wanted, fleet = Filter(plant=plant).model_copy(update=dict(window)), await asyncio.to_thread(_fleet, service, plant)
    about = served.hash, served.other_scales, service.rollouts.history(plant), fleet, wanted
    return await service.analyst.within(TIMEOUT_S).run(scoring.score, service.settings.database, service.store, *about)


@router.get("/scorecard.html", summary="The scorecard as one file", response_class=HTMLResponse)
async def write_scorecard(plant: str, window: Annotated[ScorecardQuery, Query()], service: TheService) -> HTMLResponse:
    card = await show_scorecard(plant, window, service)
    page = await service.analyst.within(TIMEOUT_S).run(write_up, card.model_dump(mode="json"))
    return HTMLResponse(page, headers={"Content-Disposition": "attachment"})


def _fleet(service: Service, plant: str) -> DeviceSample:
    devices = [record.device for record in service.devices.by_plant()[plant]]
    return DeviceSample(
        heapq.nsmallest(MOST_DEVICES, devices, key=lambda device: place("scorecard", device)), len(devices)
    )
