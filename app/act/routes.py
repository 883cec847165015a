"""Many decisions in one call, and late rewards. `POST /act` itself is in `endpoint`."""

from functools import partial
from typing import Annotated

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from bumpless.app.access.guard import ScopedActor, TheService, check_decisions
from bumpless.app.act.admission import MAX_BATCH
from bumpless.app.act.endpoint import to_json
from bumpless.app.act.parsing import ParsedRequest, parse, parse_each, split_batch
from bumpless.app.decisions.filters import DecisionId
from bumpless.app.decisions.record import Outcome
from bumpless.app.decisions.request import MAX_BYTES, ActAnswer, ActRequest
from bumpless.app.http import Problem, json_body, json_response, problem_document, read_body
from bumpless.errors import UnavailableError

router = APIRouter(tags=["act"])

EXAMPLE = {"plant": "heater", "device": "lab-3", "state": {"temperature": 41.2, "target": 50}, "applied": {"power": 30}}
REQUEST_SCHEMA = TypeAdapter(ActRequest).json_schema()


ACT_OPERATION = {
    "tags": ["act"],
    "summary": "Decide for one device",
    "operationId": "act",
    "security": [{"HTTPBearer": []}],
    **json_body(REQUEST_SCHEMA, EXAMPLE),
    "responses": {
        "200": {
            "description": "The action, which is on record",
            "content": {"application/json": {"schema": {"$ref": "#/components/schemas/ActAnswer"}}},
        }
    },
}


class ItemError(BaseModel):
    error: Problem


class BatchAnswer(BaseModel):
    decisions: list[ActAnswer | ItemError]


class LateReward(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    id: DecisionId
    reward: float


class Accepted(BaseModel):
    accepted: int


BATCH_SCHEMA = {
    "type": "object",
    "required": ["requests"],
    "properties": {"requests": {"type": "array", "maxItems": MAX_BATCH, "items": REQUEST_SCHEMA}},
}


async def act(request: Request) -> Response:
    """For what the shortcut hands back."""
    body = await read_body(request.receive, MAX_BYTES)
    service = request.app.state.service
    parsed, reply = service.endpoint.read(None, dict(request.scope["headers"]), body)
    content, headers = reply(await service.batcher.ask([parsed]))
    return Response(content, headers=dict(headers))


@router.post(
    "/act/batch",
    summary="Decide for many devices",
    response_model=BatchAnswer,
    openapi_extra=json_body(BATCH_SCHEMA, {"requests": [EXAMPLE, {**EXAMPLE, "device": "lab-4"}]}),
)
async def act_batch(request: Request, service: TheService, key: ScopedActor) -> Response:
    """Answers come in the order of the requests. A request that is not well formed gets an `error` in its place."""
    async with service.admission.body_of(request) as body:
        bodies = split_batch(body)
        with service.admission.room_for(len(bodies)):
            parsed = await parse_each(partial(parse, service.catalog, key, service.settings.caller_clock), bodies)
            answers = iter(await service.batcher.ask([each for each in parsed if isinstance(each, ParsedRequest)]))
    decisions = [
        next(answers) if isinstance(each, ParsedRequest) else {"error": problem_document(each.status, str(each))}
        for each in parsed
    ]
    return json_response(to_json({"decisions": decisions}))


@router.post("/outcomes", summary="Report late rewards")
async def outcomes(
    rewards: Annotated[list[LateReward], Field(max_length=MAX_BATCH)], service: TheService, key: ScopedActor
) -> Accepted:
    """A later reward for a decision replaces an earlier one."""
    await check_decisions(service, key, [each.id for each in rewards])
    if not await service.recorder.append([], [Outcome(each.id, each.reward) for each in rewards]):
        raise UnavailableError("the spool is failing, so the rewards were not stored; send them again later")
    return Accepted(accepted=len(rewards))
