"""From an inference request's body to the fields of `/act`, a column for each."""

import zlib
from collections.abc import Iterator, Mapping
from math import prod
from typing import Any

from pydantic import ValidationError

from bumpless.app.act.admission import MAX_BATCH_BYTES, check_count
from bumpless.app.act.batch import MAX_VALUES
from bumpless.app.decisions.request import describe
from bumpless.app.inference.messages import InferRequest, Tensor
from bumpless.app.inference.tensors import read_tensor
from bumpless.errors import BumplessError, TooLargeError, listed
from bumpless.jsontext import check_value_count
from bumpless.plant import Limits

JSON_LENGTH = "Inference-Header-Content-Length"
REQUIRED = ("state", "device")
MAY_BE_BLANK = ("reward", "time", "group", "request_id")

Columns = dict[str, list[Any]]


def read_request(body: bytes, headers: Mapping[str, str]) -> tuple[InferRequest, bytes]:
    """The JSON, and the bytes after it."""
    body = _inflated(body, headers.get("content-encoding", "identity").lower())
    length = headers.get(JSON_LENGTH, str(len(body)))
    if not (length.isdecimal() and len(length) < 12 and int(length) <= len(body)):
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


def _inflated(body: bytes, encoding: str) -> bytes:
    if encoding == "identity":
        return body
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
