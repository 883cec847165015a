"""The body of `POST /act`, and its answer."""

from typing import Annotated, Any, Literal, Required

from pydantic import ConfigDict, Field, SkipValidation, StringConstraints, TypeAdapter, ValidationError, with_config
from pydantic_core import ErrorDetails
from typing_extensions import TypedDict

from bumpless.errors import BumplessError, TooLargeError
from bumpless.plant.limits import NO_CONTROL_CHARACTERS

MAX_BYTES = 512 << 10

Label = Annotated[str, StringConstraints(min_length=1, max_length=256, pattern=NO_CONTROL_CHARACTERS)]
SourceName = Literal["policy", "fallback", "safe", "manual"]


@with_config(ConfigDict(extra="forbid", coerce_numbers_to_str=True))
class ActRequest(TypedDict, total=False):
    """Readings are taken as they come: a bad one changes who decides, never the status code."""

    plant: Annotated[Label | None, Field(description="Needed when several plants are served.")]
    device: Required[Label]
    state: Required[
        Annotated[
            SkipValidation[dict[str, Any] | list[Any]],  # trying both would copy it; `parse_request` checks
            Field(
                description="By name, or in the plant file's order. "
                'Each a number, one of the signal\'s `values`, or {"value", "time", "good"}.'
            ),
        ]
    ]
    applied: Annotated[Any, Field(description="Where each actuator really is.")]
    baseline: Annotated[Any, Field(description="Your own controller's action, for an `external` fallback.")]
    reward: Annotated[Any, Field(description="For this device's previous decision.")]
    request_id: Annotated[Label | None, Field(description="A repeat of the latest request gets the same answer.")]
    group: Annotated[Label | None, Field(description="Devices of one group always get the same version.")]
    time: Annotated[Any, Field(description="The time of the decision, under `serve --caller-clock`.")]
    local: Annotated[bool | None, Field(description="A person at the panel has the actuator: follow `applied`.")]
    dry_run: Annotated[bool | None, Field(description="Preview the decision: nothing is remembered or logged.")]


class ActAnswer(TypedDict):
    id: Annotated[str | None, Field(description="Null for a dry run.")]
    action: dict[str, float]
    source: SourceName
    version: Annotated[str | None, Field(description="The version assigned to the device, whoever acted.")]
    reasons: list[str]
    anomaly: Annotated[float | None, Field(description="The monitor's score; above 1 is anomalous.")]
    valid_for_s: float


Fields = dict[str, Any]

_validator = TypeAdapter(ActRequest).validator
_from_json, _from_fields = _validator.validate_json, _validator.validate_python


def parse_request(body: bytes, fields: Fields | None = None) -> ActRequest:
    """`fields` are what the body was written from, where they are at hand."""
    if len(body) > MAX_BYTES:
        raise TooLargeError(f"the request is larger than {MAX_BYTES:,} bytes")
    try:
        request: ActRequest = _from_json(body) if fields is None else _from_fields(fields)
    except ValidationError as error:
        raise BumplessError(describe(error.errors())) from None
    if not isinstance(request["state"], (dict, list)):
        raise BumplessError("state: expected an object or a list")
    return request


def describe(problems: list[ErrorDetails]) -> str:
    """pydantic's findings in one line."""
    return "; ".join(dict.fromkeys(_describe(problem) for problem in problems[:10]))


def _describe(problem: ErrorDetails) -> str:
    place, message = problem["loc"], problem["msg"].removeprefix("Value error, ")
    if problem["type"] == "extra_forbidden":
        message = "unknown field"
    elif problem.get("ctx", {}).get("pattern") == NO_CONTROL_CHARACTERS:
        message = "must not hold control characters"
    return f"{'.'.join(str(step)[:100] for step in place)}: {message}" if place else message
