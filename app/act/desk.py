"""Where requests wait. Those that arrive together are decided as one batch, written with one sync, then answered."""

import asyncio
import time
from collections import deque
from collections.abc import Mapping

import msgspec

from bumpless.app.act.devices import Devices
from bumpless.app.act.question import Question
from bumpless.app.act.round import Answer, Round
from bumpless.app.decisions.record import UNLOGGED, DeviceKey, Record
from bumpless.app.decisions.recorder import Recorder
from bumpless.app.health.tally import Tally
from bumpless.app.plants.modes import Modes
from bumpless.app.rollout.rollouts import Rollouts
from bumpless.errors import UnavailableError

MAX_WAITING = 40_000  # batches may take three quarters of it
ROUND_SIZE = 2_000  # no caller joins a round past this, so that a stop never waits long for the event loop
DRAINING_TURNS = 4  # of the event loop, at most


class Caller(msgspec.Struct, gc=False):
    questions: list[Question]
    answered: asyncio.Future[list[Answer]]
    arrival: float

    def fail(self, error: Exception) -> None:
        if not self.answered.done():
            self.answered.set_exception(error)


class Desk:
    def __init__(self, devices: Devices, modes: Modes, rollouts: Rollouts, recorder: Recorder, tally: Tally) -> None:
        self._devices, self._modes, self._rollouts = devices, modes, rollouts
        self._recorder, self._tally = recorder, tally
        self._loop = asyncio.get_running_loop()
        self._callers: deque[Caller] = deque()
        self._waiting = 0
        self._worker: asyncio.Task[None] | None = None

    def ask(self, questions: list[Question]) -> asyncio.Future[list[Answer]]:
        if self._waiting + len(questions) > MAX_WAITING:
            self._tally.shed += 1
            raise UnavailableError(f"overloaded: {self._waiting:,} decisions are already waiting")
        return self._queue(questions, time.perf_counter())

    def _queue(self, questions: list[Question], arrival: float) -> asyncio.Future[list[Answer]]:
        answered = self._loop.create_future()
        self._callers.append(Caller(questions, answered, arrival))
        self._waiting += len(questions)
        if self._worker is None:
            # It starts after every request that the loop has already read, so they share the batch with no timer.
            self._worker = self._loop.create_task(self._work())
        return answered

    async def _work(self) -> None:
        while self._callers:
            callers: list[Caller] = []
            questions: list[Question] = []
            while self._callers and len(questions) < ROUND_SIZE:
                callers.append(caller := self._callers.popleft())
                questions += caller.questions
            self._waiting -= len(questions)
            try:
                answers = await self._settle(questions)
            except Exception as error:
                for caller in callers:
                    caller.fail(error)
                continue
            end = 0
            for caller in callers:
                start, end = end, end + len(caller.questions)
                self._deliver(caller, answers[start:end])
            self._tally.batch_seconds.observe(time.perf_counter() - callers[0].arrival)
            if self._callers:
                await self._drain()
        self._worker = None

    def _deliver(self, caller: Caller, answers: list[Answer]) -> None:
        if not caller.answered.done():
            caller.answered.set_result(answers)

    async def _drain(self) -> None:
        """Under load, the answers go out first, and what arrives meanwhile shares the next round's fixed costs."""
        await asyncio.sleep(0)
        for _ in range(DRAINING_TURNS):
            known = self._waiting
            await asyncio.sleep(0)
            if self._waiting == known:
                return

    async def _settle(self, questions: list[Question]) -> list[Answer]:
        records, answers = await self._decide(questions, self._devices.latest, time.time(), ())
        self._devices.remember(records)
        return answers

    async def _decide(
        self, questions: list[Question], lasts: Mapping[DeviceKey, Record], now: float, faults: tuple[str, ...]
    ) -> tuple[list[Record], list[Answer]]:
        """No learned action may leave without its record: while the disk fails, the fallback acts."""
        recorder, logged = self._recorder, self._recorder.healthy
        all_faults = faults if logged else (*faults, UNLOGGED)
        batch = Round(lasts, self._modes, self._rollouts, recorder, now, all_faults)
        answers = await batch.decide(questions)
        if not batch.records:
            return [], answers
        if not logged and not recorder.healthy:
            await recorder.hold(batch.records, batch.outcomes)
        elif not logged or not await recorder.append(batch.records, batch.outcomes):
            recorder.clock.move_past(batch.log_time)  # those ids may be on disk, with other actions
            return await self._decide(questions, lasts, now, faults)  # the disk has failed, or mended, meanwhile
        self._tally.count(batch.records)
        for record in batch.records:
            record.trim()
        return batch.records, answers
