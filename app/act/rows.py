"""Many requests for one plant, given as columns. Each row becomes the request that `POST /act` would have taken."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
from pydantic_core import to_json

from bumpless.app.act.question import to_questions
from bumpless.app.act.round import Answer
from bumpless.app.decisions.request import Fields
from bumpless.app.service import Service
from bumpless.errors import BumplessError

_encode = msgspec.json.Encoder().encode


async def decide_rows(service: Service, plant: str, columns: Mapping[str, Sequence[Any]]) -> list[Answer]:
    """`columns` are fields of a request, each with a plain Python value for every row.

    If this raises, nothing was decided.
    """
    served, questions = service.catalog.get(plant), []
    with service.admission.room_for(len(columns["device"])):
        bodies = (_with_body(dict(zip(columns, row))) for row in zip(*columns.values(), strict=True))  # noqa: B905
        for row, each in enumerate(await to_questions(bodies, lambda _: served, service.settings.caller_clock)):
            if isinstance(each, BumplessError):
                raise type(each)(f"row {row}: {each}")
            questions.append(each)
        return await service.desk.ask(questions)


def _with_body(fields: Fields) -> tuple[bytes, Fields]:
    body = _encode(fields)
    return to_json(fields) if b"null" in body else body, fields  # the quicker writer turns NaN into null
