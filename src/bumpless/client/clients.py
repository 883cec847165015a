"""The blocking client, and the one for asyncio."""

import asyncio
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self

import httpx

from bumpless.client.calls import Call, connection, encode, read_reply, segment, unanswered
from bumpless.client.device import AsyncDevice, Device, KnownPlant, Transport

PAGE_SIZE = 2000
JUDGING_TIMEOUT_S = 330.0  # a promotion waits for the version's expectations to be judged


class Client:
    """`ca` is the certificate of a private CA. The defaults are BUMPLESS_URL, BUMPLESS_KEY and BUMPLESS_CA."""

    def __init__(self, url: str | None = None, key: str | None = None, ca: Path | str | None = None) -> None:
        self._http = httpx.Client(**connection(url, key, ca))
        self._senders = ThreadPoolExecutor(max_workers=256)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._senders.shutdown(wait=False, cancel_futures=True)
        self._http.close()

    def device(
        self, plant: str, name: str, *, group: str | None = None, plant_file: Path | str | None = None
    ) -> Device:
        """Keep the result: it remembers the last action. With `plant_file`, answers are checked against that file."""
        return Device(self._send_on_time, KnownPlant(plant, plant_file), name, group)

    def send(self, call: Call) -> Any:
        try:
            return read_reply(self._http.send(call.request(self._http)))
        except httpx.HTTPError as error:
            raise unanswered(self._http, error) from None

    def _send_on_time(self, call: Call) -> Any:
        """httpx times each read by itself and a name lookup not at all, so the whole call is timed from outside."""
        try:
            return self._senders.submit(self.send, call).result(call.timeout_s)
        except TimeoutError as error:
            raise unanswered(self._http, error) from None

    def get(self, path: str, **query: Any) -> Any:
        return self.send(Call("GET", path, query=query))

    def report_rewards(self, rewards: dict[str, float]) -> None:
        """Late rewards, by decision id."""
        self._change("POST", "/outcomes", [{"id": decision, "reward": reward} for decision, reward in rewards.items()])

    def push(self, version: str, zipped_bundle: bytes) -> dict[str, Any]:
        return dict(self.send(Call("PUT", f"/policies/{segment(version)}", zipped_bundle, timeout_s=JUDGING_TIMEOUT_S)))

    def promote(self, version: str, **body: Any) -> dict[str, Any]:
        return self._change("POST", f"/policies/{segment(version)}/promote", body)

    def rollback(self, version: str, reason: str | None = None) -> dict[str, Any]:
        return self._change("POST", f"/policies/{segment(version)}/rollback", {"reason": reason})

    def sign_off(self, version: str, note: str) -> dict[str, Any]:
        return self._change("POST", f"/policies/{segment(version)}/sign-off", {"note": note})

    def set_mode(self, plant: str, mode: str, **body: Any) -> dict[str, Any]:
        return self._change("PUT", f"/plants/{segment(plant)}/mode", {"mode": mode, **body})

    def excite(self, plant: str, size: dict[str, float], for_s: float, **body: Any) -> dict[str, Any]:
        return self._change("POST", f"/plants/{segment(plant)}/excitations", {"size": size, "for_s": for_s, **body})

    def excitations(self, plant: str, device: str | None = None) -> list[dict[str, Any]]:
        """Each device's latest, with what it has shown."""
        return list(self.get(f"/plants/{segment(plant)}/excitations", device=device)["excitations"])

    def stop_excitations(self, plant: str, device: str | None = None, reason: str | None = None) -> dict[str, Any]:
        return self._change("POST", f"/plants/{segment(plant)}/excitations/stop", {"device": device, "reason": reason})

    def scorecard(self, plant: str, **window: Any) -> dict[str, Any]:
        """`window` is `since` and `until`."""
        return dict(self.send(Call("GET", f"/plants/{segment(plant)}/scorecard", None, window, JUDGING_TIMEOUT_S)))

    def status(self, plant: str) -> dict[str, Any]:
        return dict(self.get(f"/plants/{segment(plant)}"))

    def alarms(self, plant: str, **filters: Any) -> dict[str, Any]:
        """Those that are active or unacknowledged; with `history=True`, those that have ended too."""
        return dict(self.get(f"/plants/{segment(plant)}/alarms", **filters))

    def acknowledge(self, plant: str, alarm_id: str, reason: str | None = None) -> dict[str, Any]:
        path = f"/plants/{segment(plant)}/alarms/{segment(alarm_id)}/acknowledge"
        return self._change("POST", path, {"reason": reason})

    def acknowledge_all(self, plant: str, name: str | None = None, reason: str | None = None) -> dict[str, Any]:
        return self._change("POST", f"/plants/{segment(plant)}/alarms/acknowledge", {"name": name, "reason": reason})

    def confirm_restore(self, reason: str | None = None) -> dict[str, Any]:
        return self._change("POST", "/restore/confirm", {"reason": reason})

    def create_key(self, name: str, role: str, plant: str | None = None) -> dict[str, Any]:
        return self._change("POST", "/keys", {"name": name, "role": role, "plant": plant})

    def revoke_key(self, name: str) -> dict[str, Any]:
        return dict(self.send(Call("DELETE", f"/keys/{segment(name)}")))

    def decisions(self, **filters: Any) -> Iterator[dict[str, Any]]:
        """Oldest first, up to the latest that was stored when the call began."""
        newest = self.get("/decisions", **filters, limit=1)["decisions"]
        if not newest:
            return
        last_id, query = newest[0]["id"], filters | {"order": "oldest", "limit": PAGE_SIZE}
        coming: Future[Any] | None = self._senders.submit(self.get, "/decisions", **query)
        while coming:
            page, coming = coming.result(), None
            if page["next"] and page["next"] < last_id:  # fetched while the caller works through this page
                coming = self._senders.submit(self.get, "/decisions", **query, cursor=page["next"])
            yield from (decision for decision in page["decisions"] if decision["id"] <= last_id)

    def verify_log(self) -> dict[str, Any]:
        return dict(self.send(Call("GET", "/log/verify", timeout_s=None)))

    def replay_log(self, **filters: Any) -> dict[str, Any]:
        return dict(self.send(Call("GET", "/log/replay", query=filters, timeout_s=None)))

    def _change(self, method: str, path: str, body: object) -> dict[str, Any]:
        return dict(self.send(Call(method, path, encode(body), timeout_s=JUDGING_TIMEOUT_S)))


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
    ) -> AsyncDevice:
        """As `Client.device`."""
        return AsyncDevice(Transport(self.send), KnownPlant(plant, plant_file), name, group)

    @property
    def url(self) -> httpx.URL:
        return self._http.base_url

    async def send(self, call: Call) -> Any:
        try:
            async with asyncio.timeout(call.timeout_s):
                return read_reply(await self._http.send(call.request(self._http)))
        except (httpx.HTTPError, TimeoutError) as error:
            raise unanswered(self._http, error) from None
