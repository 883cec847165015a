"""What logged requests said, for readers of the log that do not decide them again."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Row

from bumpless.app.decisions.inputs import to_inputs
from bumpless.app.decisions.request import parse_request
from bumpless.control.types import Inputs
from bumpless.plant import Plant


def logged_inputs(plant: Plant, rows: Sequence[Row[Any]]) -> Inputs:
    """`plant` is the file that they were sent under. Modes and elapsed times are no part of a request."""
    requests, clocks = [parse_request(row.request) for row in rows], [row.clock for row in rows]
    inputs, _ = to_inputs(plant, requests, clocks, elapsed_s=[0.0] * len(rows), modes=[])
    return inputs
