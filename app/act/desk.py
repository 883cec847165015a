"""Where requests wait. Those that arrive together are decided as one batch, written with one sync, then answered."""

import asyncio
import time

from bumpless.app.act.devices import Devices
from bumpless.app.act.question import Question
from bumpless.app.act.round import Answer, Round
from bumpless.app.decisions.recorder import Recorder
from bumpless.app.health.tally import Tally
from bumpless.app.plants.modes import Modes
from bumpless.app.rollout.rollouts import Rollouts
from bumpless.errors import UnavailableError

MAX_WAITING = 30_000


class Desk:
    def __init__(self, devices: Devices, modes: Modes, rollouts: Rollouts, recorder: Recorder, tally: Tally) -> None:
        self._devices, self._modes, self._rollouts = devices, modes, rollouts
        self._recorder, self._tally = recorder, tally
        self._loop = asyncio.get_running_loop()
        self._questions: list[Question] = []
        self._callers: list[tuple[asyncio.Future[list[Answer]], int]] = []
        self._first_arrival = 0.0
        self._worker: asyncio.Task[None] | None = None

    def ask(self, questions: list[Question]) -> asyncio.Future[list[Answer]]:
        if len(self._questions) + len(questions) > MAX_WAITING:
            self._tally.shed += len(questions)
            raise UnavailableError(f"overloaded: {len(self._questions):,} decisions are already waiting")
        if not self._callers:
            self._first_arrival = time.perf_counter()
        answered = self._loop.create_future()
        self._questions += questions
        self._callers.append((answered, len(questions)))
        if self._worker is None:
            # It starts after every request that the loop has already read, so they share the batch with no timer.
            self._worker = self._loop.create_task(self._work())
        return answered

    async def _work(self) -> None:
        while self._callers:
            questions, callers, arrival = self._questions, self._callers, self._first_arrival
            self._questions, self._callers = [], []
            try:
                answers = await self._settle(questions)
            except Exception as error:
                for answered, _ in callers:
                    if not answered.done():
                        answered.set_exception(error)
                continue
            start = 0
            for answered, count in callers:
                if not answered.done():
                    answered.set_result(answers[start : start + count])
                start += count
            self._tally.batch_seconds.observe(time.perf_counter() - arrival)
        self._worker = None

    async def _settle(self, questions: list[Question]) -> list[Answer]:
        batch = self._round(logged=self._recorder.healthy)
        answers = batch.decide(questions)
        if not batch.records:
            return answers
        if not batch.logged or not await self._recorder.append(batch.records, batch.outcomes):
            if batch.logged:
                batch = self._round(logged=False)
                answers = batch.decide(questions)
            self._recorder.hold(batch.records, batch.outcomes)
        self._devices.remember(batch.records)
        self._tally.count(batch.records)
        return answers

    def _round(self, *, logged: bool) -> Round:
        recorder = self._recorder
        return Round(
            self._devices, self._modes, self._rollouts, recorder.writer, recorder.seq, time.time(), logged=logged
        )
