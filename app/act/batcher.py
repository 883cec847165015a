"""Where requests wait. Those that arrive together are decided as one batch, written with one sync, then answered."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from functools import partial

import msgspec

from bumpless.app.act.batch import Answer, DecisionBatch, Doubt, KnownDevices
from bumpless.app.act.devices import Devices, Recovery
from bumpless.app.act.parsing import ParsedRequest
from bumpless.app.act.tally import Tally
from bumpless.app.alarms.tracking import Acknowledgements
from bumpless.app.decisions.record import Record
from bumpless.app.decisions.recorder import Recorder
from bumpless.app.excite.excitations import Excitations
from bumpless.app.plants.modes import Modes
from bumpless.app.rollout.rollouts import Rollouts
from bumpless.errors import UnavailableError

MAX_WAITING = 40_000  # calls to /act/batch may take three quarters of it
BATCH_SIZE = 2_000  # no caller joins a batch past this, so that a stop never waits long for the event loop
BATCH_COST_S = 0.05  # the same, for versions that are slow
DRAINING_TURNS = 4  # of the event loop, at most


Receiver = Callable[[list[Answer] | Exception], None]  # called once, and must not raise


class Caller(msgspec.Struct, gc=False):
    requests: list[ParsedRequest]
    receive: Receiver
    arrival: float
    answers: list[Answer] = []  # so far


def settle(answered: asyncio.Future[list[Answer]], outcome: list[Answer] | Exception) -> None:
    if not answered.done():
        answered.set_exception(outcome) if isinstance(outcome, Exception) else answered.set_result(outcome)


class Batcher:
    def __init__(
        self,
        devices: Devices,
        recovery: Recovery,
        modes: Modes,
        acknowledgements: Acknowledgements,
        rollouts: Rollouts,
        excitations: Excitations,
        recorder: Recorder,
        tally: Tally,
    ) -> None:
        self._devices, self._recovery, self._modes, self._rollouts = devices, recovery, modes, rollouts
        self._acknowledgements, self._recorder, self._tally = acknowledgements, recorder, tally
        self._excitations = excitations
        self._loop = asyncio.get_running_loop()
        self._callers: deque[Caller] = deque()
        self._waiting = 0
        self._worker: asyncio.Task[None] | None = None

    async def ask(self, requests: list[ParsedRequest]) -> list[Answer]:
        answered: asyncio.Future[list[Answer]] = self._loop.create_future()
        self.submit(requests, partial(settle, answered))
        return await answered

    def submit(self, requests: list[ParsedRequest], receive: Receiver) -> None:
        """As `ask`, without the cost of a future. If this raises, nothing has happened."""
        if self._waiting + len(requests) > MAX_WAITING:
            self._tally.shed += 1
            raise UnavailableError(f"overloaded: {self._waiting:,} decisions are already waiting")
        self._queue(Caller(requests, receive, time.perf_counter()))

    def _queue(self, caller: Caller) -> None:
        self._callers.append(caller)
        self._waiting += len(caller.requests) - len(caller.answers)
        if self._worker is None:
            # It starts after every request that the loop has already read, so they share the batch with no timer.
            self._worker = self._loop.create_task(self._work())

    async def _work(self) -> None:
        while self._callers:
            if self._rollouts.loading:
                await self._rollouts.wait_for_loads()
            shares, requests = self._take_batch()
            try:
                answers = await self._answer(requests)
            except Exception as error:
                for caller, _ in shares:
                    caller.receive(error)
                continue
            end = 0
            for caller, count in shares:
                start, end = end, end + count
                caller.answers += answers[start:end]
                if len(caller.answers) < len(caller.requests):
                    self._queue(caller)
                else:
                    self._deliver(caller)
            self._tally.batch_seconds.observe(time.perf_counter() - shares[0][0].arrival)
            if self._callers:
                await self._drain()
        self._worker = None

    def _take_batch(self) -> tuple[list[tuple[Caller, int]], list[ParsedRequest]]:
        """The next requests, and how many are each caller's. Those for a slow version are spread over batches."""
        shares: list[tuple[Caller, int]] = []
        requests: list[ParsedRequest] = []
        cost_s = 0.0
        while self._callers and len(requests) < BATCH_SIZE and cost_s < BATCH_COST_S:
            caller, taken = self._callers.popleft(), len(requests)
            unanswered = caller.requests[len(caller.answers) :] if caller.answers else caller.requests
            self._waiting -= len(unanswered)
            for request in unanswered:
                requests.append(request)
                if request.served.slow:
                    cost_s += self._rollouts.row_cost_s(request.served)
                    if cost_s >= BATCH_COST_S:
                        break
            shares.append((caller, len(requests) - taken))
        return shares, requests

    async def _answer(self, requests: list[ParsedRequest]) -> list[Answer]:
        lost = await self._recovery.recover({each.key for each in requests}) if self._recovery.is_needed else ()
        history = KnownDevices(self._devices.latest, time.time(), dict.fromkeys(lost, Doubt.LOST))
        records, answers = await self._decide_and_record(requests, history)
        self._devices.remember(records)
        return answers

    async def _decide_and_record(
        self, requests: list[ParsedRequest], history: KnownDevices
    ) -> tuple[list[Record], list[Answer]]:
        """No learned action may leave without its record: while the disk fails, the fallback acts."""
        recorder = self._recorder
        if self._recovery.restores.latest_s:
            older = self._recovery.from_before_the_restore(history.latest, [request.key for request in requests])
            doubt = Doubt.COPIED if self._recovery.restores.is_copy else Doubt.UNSURE
            history.doubts = dict.fromkeys(older, doubt) | history.doubts
        while True:
            batch = DecisionBatch(
                history, self._modes, self._acknowledgements, self._rollouts, self._excitations, recorder
            )
            answers = await batch.decide(requests)
            if not batch.records:
                return [], answers
            if batch.logged and await recorder.append(batch.records, batch.outcomes):
                break
            if not batch.logged and not recorder.healthy:
                await recorder.hold(batch.records, batch.outcomes)
                break
            # The disk failed or recovered meanwhile. A write that timed out may yet succeed, so its ids are spent.
            recorder.clock.move_past(batch.log_time)
        self._tally.count(batch.records)
        for record in batch.records:
            record.trim()
        return batch.records, answers

    def _deliver(self, caller: Caller) -> None:
        caller.receive(caller.answers)

    async def _drain(self) -> None:
        """Under load, what arrives while the answers go out shares the next batch's fixed costs."""
        await asyncio.sleep(0)
        for _ in range(DRAINING_TURNS):
            known = self._waiting
            await asyncio.sleep(0)
            if self._waiting == known:
                return
