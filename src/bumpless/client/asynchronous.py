"""The client for asyncio."""

import asyncio
from pathlib import Path
from typing import Any, Self, Unpack

import httpx

from bumpless.client.calls import Call, ServiceError, connection, read_reply, unanswered
from bumpless.client.loop import Extras, Loop, State
from bumpless.client.watchdog import Decision


class AsyncClient:
    """Takes what `Client` takes."""

    def __init__(self, url: str | None = None, key: str | None = None, ca: Path | str | None = None) -> None:
        self._http = httpx.AsyncClient(**connection(url, key, ca))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._http.aclose()

    def device(
        self, plant: str, name: str, *, group: str | None = None, plant_file: Path | str | None = None
    ) -> "AsyncDevice":
        """As `Client.device`."""
        return AsyncDevice(self, Loop(plant, name, group, plant_file))

    async def send(self, call: Call) -> Any:
        try:
            async with asyncio.timeout(call.timeout_s):
                return read_reply(await self._http.send(call.request(self._http)))
        except (httpx.HTTPError, TimeoutError) as error:
            raise unanswered(self._http, error) from None


class AsyncDevice:
    def __init__(self, client: AsyncClient, loop: Loop) -> None:
        self._client, self._loop = client, loop

    async def act(self, state: State, **extras: Unpack[Extras]) -> Decision:
        """As `Device.act`."""
        steps = self._loop.act(state, extras)
        try:
            step = next(steps)
            while True:
                try:
                    reply = await (self._client.send(step) if isinstance(step, Call) else asyncio.sleep(step))
                except ServiceError as error:
                    step = steps.throw(error)
                else:
                    step = steps.send(reply)
        except StopIteration as end:
            decision: Decision = end.value
            return decision
