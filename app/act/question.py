"""A request that has been checked and waits for its decision."""

import asyncio
from collections.abc import Callable, Iterable

import msgspec

from bumpless.app.decisions.inputs import check_length
from bumpless.app.decisions.record import DeviceKey, retry_key_of
from bumpless.app.decisions.request import MAX_BYTES, ActRequest, Fields, parse_request
from bumpless.app.plants.catalog import ServedPlant
from bumpless.app.times import parse_time
from bumpless.errors import BumplessError, TooLargeError

PARSED_AT_A_TIME = 250

PlantFinder = Callable[[str | None], ServedPlant]  # from the request's `plant`


class Question(msgspec.Struct, gc=False):
    served: ServedPlant  # as it was on arrival, since the request was checked against it
    key: DeviceKey
    request: ActRequest
    body: bytes
    caller_time: float | None
    retry_key: int | None


def to_question(body: bytes, find: PlantFinder, caller_clock: bool, fields: Fields | None = None) -> Question:
    request = parse_request(body, fields)
    served = find(request.get("plant"))
    check_length(served.plant, request)
    caller_time = None
    if caller_clock and request.get("time") is not None:
        try:
            caller_time = parse_time(request["time"])
        except ValueError as error:
            raise BumplessError(f"time: {error}") from None
    retry_key = retry_key_of(body) if request.get("request_id") else None
    return Question(served, (served.name, request["device"]), request, body, caller_time, retry_key)


async def to_questions(
    bodies: Iterable[tuple[bytes, Fields | None]], find: PlantFinder, caller_clock: bool
) -> list[Question | BumplessError]:
    checked: list[Question | BumplessError] = []
    for body, fields in bodies:
        try:
            if len(body) > MAX_BYTES:
                raise TooLargeError(f"the request is larger than {MAX_BYTES:,} bytes")
            checked.append(to_question(body, find, caller_clock, fields))
        except BumplessError as error:
            checked.append(type(error)(str(error)))  # without the traceback, which holds on to all that was parsed
        if not len(checked) % PARSED_AT_A_TIME:
            await asyncio.sleep(0)  # single requests need not wait for all of this
    return checked
