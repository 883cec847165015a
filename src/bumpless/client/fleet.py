"""Many devices of one plant. Each has its own watchdog, and those that ask together share a call of `/act/batch`."""

import asyncio
import time
from typing import Any

from bumpless.client.calls import Call, ServiceError
from bumpless.client.clients import AsyncClient
from bumpless.client.device import DEFAULT_DEADLINE_S, AsyncDevice, KnownPlant, Transport
from bumpless.plant import Limits

GATHER_S = 0.005  # how long a request waits for others
MAX_BATCH = 1000

Waiting = list[tuple[Call, asyncio.Future[Any]]]


class Fleet:
    def __init__(self, client: AsyncClient, plant: str) -> None:
        self._client, self._plant = client, KnownPlant(plant)
        self._waiting: dict[str, Waiting] = {}  # by path
        self._senders: set[asyncio.Task[None]] = set()

    @property
    def limits(self) -> Limits:
        """Known once `fetch_limits` has succeeded. The devices' calls keep them fresh."""
        assert self._plant.limits is not None
        return self._plant.limits

    @property
    def external(self) -> list[str]:
        """The actions whose fallback is the caller's `baseline`."""
        return self._plant.external

    async def fetch_limits(self, within_s: float = DEFAULT_DEADLINE_S) -> Limits:
        return await self._plant.fetch(Transport(self._client.send), time.monotonic() + within_s)

    def device(self, name: str, group: str | None = None) -> AsyncDevice:
        return AsyncDevice(Transport(self._send), self._plant, name, group)

    async def _send(self, call: Call) -> Any:
        waiting = self._waiting.get(call.path)
        if waiting is None or len(waiting) == MAX_BATCH:
            waiting = self._waiting[call.path] = []
            self._senders.add(sender := asyncio.create_task(self._send_together(call.path, waiting)))
            sender.add_done_callback(self._senders.discard)
        waiting.append((call, reply := asyncio.get_running_loop().create_future()))
        try:
            async with asyncio.timeout(call.timeout_s):
                return await reply
        except TimeoutError:
            raise ServiceError(f"no answer from {self._client.url}: timed out") from None

    async def _send_together(self, path: str, waiting: Waiting) -> None:
        await asyncio.sleep(GATHER_S)
        if self._waiting.get(path) is waiting:
            del self._waiting[path]
        if not (waiting := [(call, reply) for call, reply in waiting if not reply.done()]):
            return
        try:
            results = await self._results([call for call, _ in waiting])
        except ServiceError as error:
            results = [error] * len(waiting)
        for (_, reply), result in zip(waiting, results, strict=True):
            if reply.done():  # its time is up
                continue
            if isinstance(result, ServiceError):
                reply.set_exception(ServiceError(str(result), result.status))  # a shared one would gather tracebacks
            else:
                reply.set_result(result)

    async def _results(self, calls: list[Call]) -> list[Any]:
        timeout_s = max(call.timeout_s or 0.0 for call in calls)
        if calls[0].method == "GET":
            return [await self._client.send(calls[0]._replace(timeout_s=timeout_s))] * len(calls)
        body = b'{"requests":[%b]}' % b",".join(call.body or b"" for call in calls)
        match await self._client.send(Call("POST", "/act/batch", body, timeout_s=timeout_s)):
            case {"decisions": list(decisions)} if len(decisions) == len(calls):
                return list(map(_answer_or_error, decisions))
        raise ServiceError("the reply is not a batch of decisions")


def _answer_or_error(item: Any) -> Any:
    match item:
        case {"error": {"detail": str(detail), "status": int(status)}}:
            return ServiceError(detail, status)
    return item
