"""Many decisions in one call, and late rewards. `POST /act` itself is in `endpoint`."""

import asyncio
from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError
from pydantic_core import to_json

from bumpless.app.access.guard import ACT, TheService
from bumpless.app.act.question import Question, to_question
from bumpless.app.act.request import MAX_BYTES, ActAnswer, ActRequest, describe
from bumpless.app.decisions.filters import DecisionId
from bumpless.app.decisions.record import Outcome
from bumpless.app.http import Problem, json_response, large_body, problem_document
from bumpless.app.service import Service
from bumpless.errors import BumplessError, TooLargeError, UnavailableError

MAX_BATCH = 10_000
MAX_BATCH_BYTES = 64 << 20
PARSED_AT_A_TIME = 200

router = APIRouter(tags=["act"], dependencies=[ACT])

EXAMPLE = {"plant": "heater", "device": "lab-3", "state": {"temperature": 41.2, "target": 50}, "applied": {"power": 30}}
REQUEST_SCHEMA = TypeAdapter(ActRequest).json_schema()


def json_body(schema: dict[str, Any], example: object) -> dict[str, Any]:
    """For OpenAPI, where a route reads its own body."""
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": schema, "example": example}}}}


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


class BatchRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    requests: list[Any]  # each is checked by itself, so that a bad one costs the others nothing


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


@router.post(
    "/act/batch",
    summary="Decide for many devices",
    response_model=BatchAnswer,
    openapi_extra=json_body(BATCH_SCHEMA, {"requests": [EXAMPLE, {**EXAMPLE, "device": "lab-4"}]}),
)
async def act_batch(request: Request, service: TheService) -> Response:
    """Answers come in the order of the requests. A request that is not well formed gets an `error` in its place."""
    try:
        items = BatchRequest.model_validate_json(await large_body(request, MAX_BATCH_BYTES)).requests
    except ValidationError as error:
        raise BumplessError(describe(error.errors())) from None
    if len(items) > MAX_BATCH:
        raise TooLargeError(f"a batch holds at most {MAX_BATCH:,} requests, and this has {len(items):,}")
    checked: list[Question | dict[str, Any]] = []
    for start in range(0, len(items), PARSED_AT_A_TIME):
        checked += [_check(to_json(item), service) for item in items[start : start + PARSED_AT_A_TIME]]
        await asyncio.sleep(0)  # single requests need not wait for all of this
    answers = iter(await service.desk.ask([item for item in checked if isinstance(item, Question)]))
    decisions = [next(answers) if isinstance(item, Question) else item for item in checked]
    return json_response(msgspec.json.encode({"decisions": decisions}))


def _check(body: bytes, service: Service) -> Question | dict[str, Any]:
    try:
        if len(body) > MAX_BYTES:
            raise TooLargeError(f"the request is larger than {MAX_BYTES:,} bytes")
        return to_question(body, service.catalog, service.settings.caller_clock)
    except BumplessError as error:
        return {"error": problem_document(error.status, str(error))}


@router.post("/outcomes", summary="Report late rewards")
async def outcomes(rewards: Annotated[list[LateReward], Field(max_length=MAX_BATCH)], service: TheService) -> Accepted:
    """A later reward for a decision replaces an earlier one."""
    if not await service.recorder.append([], [Outcome(each.id, each.reward) for each in rewards]):
        raise UnavailableError("the spool is failing, so the rewards were not stored; send them again later")
    return Accepted(accepted=len(rewards))
