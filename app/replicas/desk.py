"""The desk of a replica. A round holds its devices from reading their memory until its records are on disk."""

import asyncio
import time
from typing import Any

from bumpless.app.act.desk import Caller, Desk
from bumpless.app.act.question import Question
from bumpless.app.decisions.record import UNSHARED
from bumpless.app.replicas.connection import Connection
from bumpless.app.replicas.memory import SharedMemory
from bumpless.app.replicas.standby import Standby

LONGEST_PAUSE_S = 0.05


class SharedDesk(Desk):
    def __init__(self, connection: Connection, standby: Standby, *parts: Any) -> None:
        super().__init__(*parts)
        self._connection, self._standby = connection, standby
        self._memory = SharedMemory(connection, standby, self._devices, self._recorder.writer)
        self._late: set[asyncio.Task[None]] = set()

    def _deliver(self, caller: Caller, answers: list[Any]) -> None:
        if self._connection.settled and all(answers):
            super()._deliver(caller, answers)
        else:
            self._late.add(task := self._loop.create_task(self._deliver_late(caller, answers)))
            task.add_done_callback(self._late.discard)

    async def _deliver_late(self, caller: Caller, answers: list[Any]) -> None:
        """A device that another replica holds goes into a later round, and keeps no other caller waiting."""
        try:
            if left := [place for place, answer in enumerate(answers) if answer is None]:
                await asyncio.sleep(min((time.perf_counter() - caller.arrival) / 2, LONGEST_PAUSE_S))
                later = await self._queue([caller.questions[place] for place in left], caller.arrival)
                for place, answer in zip(left, later, strict=True):
                    answers[place] = answer
            if not self._connection.settled:
                await self._standby.shipped()
        except Exception as error:
            caller.fail(error)
        super()._deliver(caller, answers)

    async def _settle(self, questions: list[Question]) -> list[Any]:
        """None for a question that has to wait."""
        if not questions:
            return []
        try:
            claim = await self._memory.claim(list(dict.fromkeys(question.key for question in questions)))
            held = set(claim.devices)
            asked = [question for question in questions if question.key in held]
            records, answers = await self._decide(asked, claim.lasts, claim.now, () if claim.round else (UNSHARED,))
            lost = await self._memory.commit(claim, records)
        finally:
            self._connection.round = ""
        self._devices.remember(record for record in records if not lost or (record.plant, record.device) not in lost)
        if len(asked) == len(questions) and not lost:
            return answers
        sent = (None if question.key in lost else answer for question, answer in zip(asked, answers, strict=True))
        return [next(sent) if question.key in held else None for question in questions]
