"""Many requests for one plant, given as columns. Each row becomes the request that `POST /act` would have taken."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic_core import to_json

from bumpless.app.act.question import Question, to_question
from bumpless.app.act.round import Answer
from bumpless.app.service import Service
from bumpless.errors import BumplessError, TooLargeError

MAX_ROWS = 10_000
PARSED_AT_A_TIME = 200


async def decide_rows(service: Service, plant: str, columns: Mapping[str, Sequence[Any]]) -> list[Answer]:
    """`columns` are fields of a request, each with a plain Python value for every row.

    If this raises, nothing was decided.
    """
    count = len(columns["device"])
    if count > MAX_ROWS:
        raise TooLargeError(f"a batch holds at most {MAX_ROWS:,} requests, and this has {count:,}")
    questions: list[Question] = []
    for row, values in enumerate(zip(*columns.values(), strict=True)):
        request = dict(zip(columns, values, strict=True), plant=plant)
        try:
            questions.append(to_question(to_json(request), service.catalog, service.settings.caller_clock))
        except BumplessError as error:
            raise type(error)(f"row {row}: {error}") from None
        if row % PARSED_AT_A_TIME == PARSED_AT_A_TIME - 1:
            await asyncio.sleep(0)  # single requests need not wait for all of this
    return await service.desk.ask(questions)
