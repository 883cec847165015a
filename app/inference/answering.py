"""From decisions to an inference response."""

from collections.abc import Callable
from itertools import chain
from typing import Any, NamedTuple

import msgspec
from fastapi import Response

from bumpless.app.act.round import Answer
from bumpless.app.http import json_response
from bumpless.app.inference.messages import Datatype, InferRequest
from bumpless.app.inference.reading import JSON_LENGTH
from bumpless.app.inference.tensors import to_bytes
from bumpless.errors import BumplessError, listed

_to_json = msgspec.json.Encoder().encode


class Output(NamedTuple):
    datatype: Datatype
    cells: Callable[[list[Answer]], list[Any]]


OUTPUTS = {
    # Limits hold exactly in float64, and rounding to float32 could cross one.
    "action": Output("FP64", lambda answers: list(chain.from_iterable([each.action.values() for each in answers]))),
    "source": Output("BYTES", lambda answers: [each.source for each in answers]),
    "version": Output("BYTES", lambda answers: [each.version or "" for each in answers]),
    "id": Output("BYTES", lambda answers: [each.id or "" for each in answers]),
    "reasons": Output("BYTES", lambda answers: [_to_json(each.reasons).decode() for each in answers]),
    "anomaly": Output("FP64", lambda answers: [each.anomaly for each in answers]),
}


def output_shape(name: str, rows: int, actions: int) -> list[int]:
    return [rows, actions] if name == "action" else [rows]


def outputs_wanted(request: InferRequest) -> dict[str, bool]:
    """Whether each is wanted as bytes. Ask this before deciding, so that a refusal moves nothing."""
    wanted, usual = {}, bool(request.parameters and request.parameters.binary_data_output)
    for output in request.outputs or ():
        if output.name not in OUTPUTS:
            raise BumplessError(f"there is no output `{output.name}`; there are: {listed(OUTPUTS)}")
        own = output.parameters.binary_data if output.parameters else None
        wanted[output.name] = usual if own is None else own
    return wanted or dict.fromkeys(OUTPUTS, usual)


def respond(plant: str, request_id: str | None, wanted: dict[str, bool], answers: list[Answer]) -> Response:
    tensors, binary = [], []
    for name, as_bytes in wanted.items():
        datatype, cells = OUTPUTS[name].datatype, OUTPUTS[name].cells(answers)
        shape = output_shape(name, len(answers), len(answers[0].action))
        if as_bytes:
            binary.append(to_bytes(datatype, cells))
        content = {"parameters": {"binary_data_size": len(binary[-1])}} if as_bytes else {"data": cells}
        tensors.append({"name": name, "shape": shape, "datatype": datatype, **content})

    versions = {each.version for each in answers}
    message = {
        "model_name": plant,
        "model_version": versions.pop() if len(versions) == 1 else None,
        "id": request_id,
        "parameters": {"valid_for_s": answers[0].valid_for_s},
        "outputs": tensors,
    }
    text = _to_json({field: value for field, value in message.items() if value is not None})
    if not binary:
        return json_response(text)
    return Response(b"".join([text, *binary]), 200, {JSON_LENGTH: str(len(text))}, "application/octet-stream")
