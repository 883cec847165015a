"""Times as the API shows and takes them."""

import math
from datetime import UTC, datetime
from typing import Annotated, Any

from pydantic import BeforeValidator, WithJsonSchema

from bumpless.control.reading import to_seconds

LATEST_S = 32_503_680_000  # the year 3000


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def parse_time(sent: Any) -> float:
    seconds = to_seconds(sent)
    if math.isnan(seconds) and isinstance(sent, str):
        # The `+` of a zone that was not escaped in a URL arrives as a space.
        seconds = to_seconds("+".join(sent.rsplit(" ", 1)))
    if not 0 <= seconds <= LATEST_S:
        raise ValueError("expected a time from 1970 on: ISO 8601, or epoch seconds or milliseconds")
    return seconds


Seconds = Annotated[
    float,
    BeforeValidator(parse_time),
    WithJsonSchema({"type": "string", "description": "ISO 8601, or epoch seconds or milliseconds"}),
]
