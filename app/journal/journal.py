"""The events, kept in the data folder so that control goes on without the database."""

import asyncio
import secrets
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path
from typing import Any

import msgspec

from bumpless.app import service_log
from bumpless.app.disk import DiskThread, open_synced
from bumpless.app.journal.event import Event
from bumpless.app.problems import Problems
from bumpless.app.store import Store

SAVE_TIMEOUT_S = 1.0


class Journal:
    def __init__(self, path: Path, store: Store, problems: Problems) -> None:
        self._file = open_synced(path, "CREATE TABLE IF NOT EXISTS events (id INTEGER PRIMARY KEY, event BLOB)")
        self._disk, self._store, self._problems = DiskThread("journal"), store, problems
        rows = self._file.execute("SELECT event FROM events ORDER BY id")
        self.events = [msgspec.json.decode(content, type=Event) for (content,) in rows]
        self._unsaved: list[Event] = []
        self.unsaved_files: dict[str, bytes] = {}
        self._followers: defaultdict[str, list[Callable[[Event], None]]] = defaultdict(list)
        self.spread: Callable[[Event], Awaitable[bool]] | None = None  # to the other replicas

    @property
    def is_saved(self) -> bool:
        return not self._unsaved

    def follow(self, kind: str, apply: Callable[[Event], None]) -> None:
        """Calls `apply` with each event of a kind, past and future, in order.

        When an event arrives late, those after it come again.
        """
        self._followers[kind].append(apply)
        for event in self.events:
            if event.kind == kind:
                apply(event)

    async def record(
        self, kind: str, plant: str | None, subject: str, action: str, who: str, why: str | None, state: Any
    ) -> bool:
        """Takes effect at once, so that a full disk cannot hold up a stop. Says whether it will last."""
        number = max(time.time_ns(), self.events[-1].id + 1 if self.events else 0)
        number += secrets.randbelow(1000)  # replicas whose clocks are behind would all take the same one
        event = Event(number, kind, plant, subject, action, who, why, msgspec.to_builtins(state))
        self.events.append(event)
        self._unsaved.append(event)
        self._announce([event])
        service_log.announce(event)
        saving = self._problems.attempt("journal", self.save)
        return all(await asyncio.gather(saving, self.spread(event))) if self.spread else await saving

    def merge(self, events: list[Event]) -> None:
        """Takes in what the database or another replica knows, and this data folder does not."""
        known = {event.id for event in self.events} if events else ()
        if new := {event.id: event for event in events if event.id not in known}:
            self.events, first = sorted([*self.events, *new.values()], key=lambda event: event.id), min(new)
            self._unsaved += new.values()
            self._announce([event for event in self.events if event.id >= first])

    async def save(self) -> None:
        events, files = list(self._unsaved), dict(self.unsaved_files)
        if events or files:
            await self._disk.run(self._write, events, files, timeout_s=SAVE_TIMEOUT_S)
            saved = {event.id for event in events}
            self._unsaved = [event for event in self._unsaved if event.id not in saved]
            self.unsaved_files = {key: content for key, content in self.unsaved_files.items() if key not in files}

    def history(self, plant: str, most: int = 200) -> list[Event]:
        """Newest first."""
        return [event for event in reversed(self.events) if event.plant == plant][:most]

    def _announce(self, events: Iterable[Event]) -> None:
        for event in events:
            for apply in self._followers[event.kind]:
                apply(event)

    def _write(self, events: list[Event], files: dict[str, bytes]) -> None:
        for digest, content in files.items():
            self._store.write(digest, content)
        with self._file:
            self._file.execute("BEGIN")
            rows = [(event.id, msgspec.json.encode(event)) for event in events]
            self._file.executemany("INSERT OR IGNORE INTO events VALUES (?, ?)", rows)
