"""Many requests for one plant, given as columns. Each row becomes the request that `POST /act` would have taken."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
from pydantic_core import to_json

from bumpless.app.act.question import Question, to_questions
from bumpless.app.act.round import Answer
from bumpless.app.service import Service

_encode = msgspec.json.Encoder().encode


async def decide_rows(service: Service, plant: str, columns: Mapping[str, Sequence[Any]]) -> list[Answer]:
    """`columns` are fields of a request, each with a plain Python value for every row.

    If this raises, nothing was decided.
    """
    served, questions = service.catalog.get(plant), []
    with service.admission.room_for(len(columns["device"])):
        bodies = (_body(dict(zip(columns, row))) for row in zip(*columns.values(), strict=True))  # noqa: B905
        for row, each in enumerate(await to_questions(bodies, lambda _: served, service.settings.caller_clock)):
            if not isinstance(each, Question):
                raise type(each)(f"row {row}: {each}")
            questions.append(each)
        return await service.desk.ask(questions)


def _body(request: dict[str, Any]) -> bytes:
    body = _encode(request)
    return to_json(request) if b"null" in body else body  # the quicker writer turns NaN into null
