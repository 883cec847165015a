"""A request that has been checked and waits for its decision."""

import hashlib

import msgspec

from bumpless.app.act.devices import DeviceKey
from bumpless.app.act.inputs import check_length
from bumpless.app.act.request import ActRequest, parse_request
from bumpless.app.plants.catalog import Catalog, ServedPlant
from bumpless.app.times import parse_time
from bumpless.errors import BumplessError


class Question(msgspec.Struct, gc=False):
    served: ServedPlant  # as it was on arrival, since the request was checked against it
    key: DeviceKey
    request: ActRequest
    body: bytes
    caller_time: float | None
    retry_key: int | None


def to_question(body: bytes, catalog: Catalog, caller_clock: bool) -> Question:
    request = parse_request(body)
    served = catalog.get(request.get("plant"))
    check_length(served.plant, request)
    caller_time = None
    if caller_clock and request.get("time") is not None:
        try:
            caller_time = parse_time(request["time"])
        except ValueError as error:
            raise BumplessError(f"time: {error}") from None
    retry_key = None
    if request.get("request_id"):
        retry_key = int.from_bytes(hashlib.blake2b(body, digest_size=7).digest())
    return Question(served, (served.name, request["device"]), request, body, caller_time, retry_key)
