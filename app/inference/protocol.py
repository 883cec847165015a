"""The protocol's messages and tensors: from a request's body to the fields of `/act`, and from answers to a response.

Fields and parameters that mean nothing here are passed over, as the protocol asks.
"""

import struct
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain
from math import prod
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
import numpy as np
from pydantic import BaseModel, Field, ValidationError

from bumpless.app.act.admission import MAX_BATCH_BYTES, check_count
from bumpless.app.act.batch import Answer
from bumpless.app.act.endpoint import AS_JSON, Reply
from bumpless.app.act.parsing import MAX_VALUES
from bumpless.app.decisions.request import describe
from bumpless.errors import BumplessError, TooLargeError, listed
from bumpless.plant import Limits
from bumpless.text import check_value_count

Datatype = Literal[
    "BOOL", "UINT8", "UINT16", "UINT32", "UINT64", "INT8", "INT16", "INT32", "INT64", "FP16", "FP32", "FP64", "BYTES"
]
Size = Annotated[int, Field(ge=0, le=1 << 40)]
Short = Annotated[str, Field(max_length=256)]

JSON_LENGTH = "Inference-Header-Content-Length"
ENCODING, _JSON_LENGTH = b"content-encoding", JSON_LENGTH.lower().encode()
REQUIRED = ("state", "device")
MAY_BE_BLANK = ("reward", "time", "group", "request_id")

Columns = dict[str, list[Any]]

LENGTH = struct.Struct("<I")  # before each element of a BYTES tensor
NUMPY_TYPES = {
    "BOOL": "?",
    **{f"UINT{8 * size}": f"<u{size}" for size in (1, 2, 4, 8)},
    **{f"INT{8 * size}": f"<i{size}" for size in (1, 2, 4, 8)},
    **{f"FP{8 * size}": f"<f{size}" for size in (2, 4, 8)},
}

_to_json = msgspec.json.Encoder().encode


class TensorParameters(BaseModel):
    binary_data_size: Size | None = Field(None, description="The tensor's bytes follow the JSON, in place of `data`.")


class Tensor(BaseModel):
    name: Short
    shape: list[Size] = Field(max_length=2)
    datatype: Datatype
    parameters: TensorParameters | None = None
    data: list[Any] | None = Field(None, description="Flat in row order, or a list for each row.")


class OutputParameters(BaseModel):
    binary_data: bool | None = None


class OutputWanted(BaseModel):
    name: Short
    parameters: OutputParameters | None = None


class RequestParameters(BaseModel):
    binary_data_output: bool = False
    dry_run: bool = Field(False, description="Preview the decisions: nothing is remembered or logged.")


class InferRequest(BaseModel):
    id: Short | None = Field(None, description="Comes back in the answer. Retries go by the input `request_id`.")
    parameters: RequestParameters | None = None
    inputs: list[Tensor] = Field(max_length=32)
    outputs: list[OutputWanted] | None = Field(None, max_length=32, description="By default all.")


class InferResponse(BaseModel):
    model_name: str
    model_version: str | None = Field(None, description="Present if every device has the same version.")
    id: str | None = None
    parameters: dict[str, float] = Field(description="`valid_for_s`")
    outputs: list[Tensor]


class TensorMetadata(BaseModel):
    name: str
    datatype: Datatype
    shape: list[int]


class ModelMetadata(BaseModel):
    name: str
    versions: list[str]
    platform: str
    inputs: list[TensorMetadata] = Field(description="Those that every request needs.")
    outputs: list[TensorMetadata]
    parameters: dict[str, list[str]] = Field(description="The columns' names: `signals` and `actions`.")


class ServerMetadata(BaseModel):
    name: str
    version: str
    extensions: list[str]


class InferenceError(BaseModel):
    error: str


def read_request(body: bytes, headers: Mapping[bytes, bytes]) -> tuple[InferRequest, bytes]:
    """The JSON, and the bytes after it."""
    if headers.get(ENCODING, b"identity").lower() != b"identity":
        body = _inflated(body)
    length = headers.get(_JSON_LENGTH, b"%d" % len(body))
    if not (length.isdigit() and len(length) < 12 and int(length) <= len(body)):
        raise BumplessError(f"{JSON_LENGTH} must be a number of bytes, at most the body's {len(body)}")
    text = body[: int(length)]
    check_value_count(text, MAX_VALUES, "the request")
    try:
        return InferRequest.model_validate_json(text), body[len(text) :]
    except ValidationError as error:
        raise BumplessError(describe(error.errors())) from None


def to_columns(request: InferRequest, binary: bytes, plant: Limits) -> Columns:
    actions = len(plant.actions)
    widths: dict[str, int | None] = {"state": len(plant.signals), "applied": actions, "baseline": actions}
    widths |= dict.fromkeys(("device", *MAY_BE_BLANK))
    rows = _count_rows(request.inputs, widths)
    columns: Columns = {}
    for tensor, raw in _with_bytes(request.inputs, binary):
        try:
            _check_shape(tensor.shape, rows, widths[tensor.name] or 1)
            columns[tensor.name] = read_tensor(tensor, raw, widths[tensor.name])
        except BumplessError as error:
            raise BumplessError(f"the input `{tensor.name}`: {error}") from None
    for name in columns.keys() & MAY_BE_BLANK:  # a tensor has no null, so NaN and the empty text stand for it
        columns[name] = [None if cell != cell or cell == "" else cell for cell in columns[name]]
    if request.parameters and request.parameters.dry_run:
        columns["dry_run"] = [True] * rows
    return columns


def _inflated(body: bytes) -> bytes:
    stream = zlib.decompressobj(zlib.MAX_WBITS | 32)  # takes gzip and deflate alike
    try:
        body = stream.decompress(body, MAX_BATCH_BYTES + 1)
    except zlib.error:
        raise BumplessError("the body has a Content-Encoding, and is neither gzip nor deflate") from None
    if len(body) > MAX_BATCH_BYTES:
        raise TooLargeError(f"unpacked, the body is larger than {MAX_BATCH_BYTES:,} bytes")
    if not stream.eof:
        raise BumplessError("the compressed body is cut short")
    return body


def _count_rows(inputs: list[Tensor], known: Mapping[str, object]) -> int:
    sizes = {tensor.name: prod(tensor.shape) for tensor in inputs}
    if unknown := [name for name in sizes if name not in known]:
        raise BumplessError(f"there is no input `{unknown[0]}`; there are: {listed(known)}")
    if len(sizes) < len(inputs):
        raise BumplessError("an input is given twice")
    if lacking := [name for name in REQUIRED if not sizes.get(name)]:
        raise BumplessError(f"the input `{lacking[0]}` is needed, with a row for each device")
    check_count(sizes["device"])
    if sum(sizes.values()) > MAX_VALUES:
        raise TooLargeError(f"the request holds more than {MAX_VALUES:,} values")
    return sizes["device"]


def _check_shape(shape: list[int], rows: int, width: int) -> None:
    """An axis of length 1 may be left out."""
    if shape != [rows, width] and not (shape == [rows * width] and 1 in (rows, width)):
        raise BumplessError(f"its shape is {shape}, and {rows} device(s) of this plant need {[rows, width]}")


def _with_bytes(inputs: list[Tensor], binary: bytes) -> Iterator[tuple[Tensor, bytes | None]]:
    sizes = [tensor.parameters.binary_data_size if tensor.parameters else None for tensor in inputs]
    if (promised := sum(filter(None, sizes))) != len(binary):
        raise BumplessError(
            f"the inputs' `binary_data_size` come to {promised} bytes, and {len(binary)} follow the JSON"
        )
    end = 0
    for tensor, size in zip(inputs, sizes, strict=True):
        yield tensor, None if size is None else binary[end : (end := end + size)]


def read_tensor(tensor: Tensor, raw: bytes | None, width: int | None) -> list[Any]:
    """A list of `width` plain values for each row, or with no `width` one value for each."""
    count = prod(tensor.shape)
    if raw is None:
        cells = _from_json(tensor, count)
    elif tensor.datatype == "BYTES":
        cells = _texts(raw, count)
    else:
        kind = np.dtype(NUMPY_TYPES[tensor.datatype])
        if len(raw) != count * kind.itemsize:
            raise BumplessError(f"its shape and datatype need {count * kind.itemsize} bytes, and it has {len(raw)}")
        numbers = np.frombuffer(raw, kind)
        return list((numbers if width is None else numbers.reshape(-1, width)).tolist())
    return cells if width is None else [cells[start : start + width] for start in range(0, count, width)]


def to_bytes(datatype: Datatype, cells: Sequence[Any]) -> bytes:
    if datatype != "BYTES":
        return np.fromiter(cells, NUMPY_TYPES[datatype], len(cells)).tobytes()
    framed = {text: LENGTH.pack(len(content := text.encode())) + content for text in set(cells)}
    return b"".join(map(framed.__getitem__, cells))


def _from_json(tensor: Tensor, count: int) -> list[Any]:
    cells = tensor.data
    if cells is None:
        raise BumplessError("it has neither `data` nor a `binary_data_size`")
    if cells and type(cells[0]) is list:
        if not all(type(row) is list and len(row) == tensor.shape[-1] for row in cells):
            raise BumplessError(f"each row of its `data` needs {tensor.shape[-1]} values")
        cells = list(chain.from_iterable(cells))
    if len(cells) != count:
        raise BumplessError(f"its shape needs {count} values, and it has {len(cells)}")
    return cells


def _texts(raw: bytes, count: int) -> list[str]:
    texts, end, length_at = [], 0, LENGTH.unpack_from
    try:
        for _ in range(count):
            start = end + LENGTH.size
            end = start + length_at(raw, end)[0]
            texts.append(raw[start:end].decode())
    except struct.error:
        end = -1
    except UnicodeDecodeError:
        raise BumplessError(f"element {len(texts)} is not UTF-8") from None
    if end != len(raw):
        raise BumplessError(f"its bytes are not {count} elements, each after its length in four bytes")
    return texts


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


def respond(plant: str, request_id: str | None, wanted: dict[str, bool], answers: list[Answer]) -> Reply:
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
        return text, AS_JSON
    return b"".join([text, *binary]), (("content-type", "application/octet-stream"), (JSON_LENGTH, str(len(text))))
