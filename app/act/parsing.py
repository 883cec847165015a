"""From the bytes that were sent to requests that have been checked, each by itself, so a bad one costs no other."""

import asyncio
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import msgspec

from bumpless.app.access.keys import Key
from bumpless.app.act.admission import check_count
from bumpless.app.decisions.inputs import check_length
from bumpless.app.decisions.record import DeviceKey, retry_key_of
from bumpless.app.decisions.request import ActRequest, parse_request
from bumpless.app.plants.catalog import Catalog, ServedPlant
from bumpless.app.times import parse_time
from bumpless.errors import BumplessError
from bumpless.text import check_value_count

MAX_VALUES = 6_000_000  # in a batch
PARSED_AT_A_TIME = 250

Sent = TypeVar("Sent")


class ParsedRequest(msgspec.Struct, gc=False):
    served: ServedPlant  # as it was on arrival, since the request was checked against it
    key: DeviceKey
    fields: ActRequest
    body: bytes
    caller_time: float | None
    retry_key: int | None


def parse(catalog: Catalog, key: Key, caller_clock: bool, body: bytes) -> ParsedRequest:
    fields = parse_request(body)
    return for_plant(catalog.get(key.narrow(fields.get("plant"))), caller_clock, body, fields)


def for_plant(served: ServedPlant, caller_clock: bool, body: bytes, fields: ActRequest) -> ParsedRequest:
    check_length(served.plant, fields)
    caller_time = None
    if caller_clock and fields.get("time") is not None:
        try:
            caller_time = parse_time(fields["time"])
        except ValueError as error:
            raise BumplessError(f"time: {error}") from None
    retry_key = retry_key_of(body) if fields.get("request_id") else None
    return ParsedRequest(served, (served.name, fields["device"]), fields, body, caller_time, retry_key)


async def parse_each(
    parse_one: Callable[[Sent], ParsedRequest], sent: Iterable[Sent]
) -> list[ParsedRequest | BumplessError]:
    parsed: list[ParsedRequest | BumplessError] = []
    for each in sent:
        try:
            parsed.append(parse_one(each))
        except BumplessError as error:
            parsed.append(type(error)(str(error)))  # without the traceback, which holds on to all that was parsed
        if not len(parsed) % PARSED_AT_A_TIME:
            await asyncio.sleep(0)  # single requests need not wait for all of this
    return parsed


class BatchBody(msgspec.Struct, forbid_unknown_fields=True):
    requests: list[msgspec.Raw]


_decode = msgspec.json.Decoder(BatchBody).decode


def split_batch(body: bytes) -> list[bytes]:
    """Each request in the body of `POST /act/batch`, as it was sent."""
    check_value_count(body, MAX_VALUES, "the batch")
    # Dead sensors send these, which are no JSON. Numbers of the same length keep everything in its place.
    strict = body.replace(b"NaN", b"1e0").replace(b"Infinity", b"1e000000")
    try:
        requests = _decode(strict).requests
    except (msgspec.DecodeError, RecursionError, UnicodeDecodeError) as error:
        raise BumplessError(f'expected {{"requests": [...]}}: {error}') from None
    check_count(len(requests))
    return list(map(bytes, requests) if strict == body else _originals(requests, strict, body))


def _originals(requests: list[msgspec.Raw], strict: bytes, body: bytes) -> Iterator[bytes]:
    end = strict.index(b"[") + 1
    for request in requests:
        start = strict.index(request, end)
        end = start + len(request)
        yield body[start:end]
