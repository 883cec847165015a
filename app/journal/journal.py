"""Each change to what control needs is an event, kept in the data folder so that control needs no database."""

import asyncio
import os
import secrets
import sqlite3
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import msgspec

from bumpless.app import disk
from bumpless.app.decisions.ids import LATEST_NS, LogClock
from bumpless.app.problems import Problems, log
from bumpless.app.store import Store
from bumpless.errors import BumplessError, ConflictError

SCHEMA = "CREATE TABLE IF NOT EXISTS events (id INTEGER PRIMARY KEY, event BLOB)"
ALL_EVENTS = "SELECT CAST(event AS BLOB) FROM events"
SAVE_TIMEOUT_S = 1.0
ROOM_FOR_A_SAVE = 64 << 10

RESTORE_ADVICE = (
    "Keys revoked since work again, and later stops, rollbacks and alarms are forgotten. "
    "Check `bumpless keys list` and `bumpless status`, then run `bumpless confirm-restore`"
)


class Event(msgspec.Struct, frozen=True):
    """Carries the whole new state of its subject, so the latest event about a subject is all there is to know."""

    id: int  # gives the order: nanoseconds since 1970, made to rise whatever the clock does
    kind: str  # key, plant, version, rollout, mode, ...
    plant: str | None
    subject: str
    action: str
    who: str
    why: str | None
    state: dict[str, Any]  # its `hash`, if any, names a file in the store
    time: float = 0.0  # by the wall clock, so it orders nothing

    def __post_init__(self) -> None:
        if not self.time:  # version 1 stored none
            msgspec.structs.force_setattr(self, "time", self.id / 1e9)


class Journal:
    def __init__(self, path: Path, store: Store, problems: Problems) -> None:
        self._path, self._store, self._problems = path, store, problems
        self._disk = disk.DiskThread("journal")
        self._incomplete = path.with_suffix(".incomplete")  # exists from a repair until the database has filled it in
        self._has_merged = False
        self._unsaved: list[Event] = []
        self.events = self._open()
        self.clock = LogClock()
        self.clock.move_past(self.events[-1].id / 1e9 if self.events else 0)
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
        number = max(min(int(self.clock.now() * 1e9), LATEST_NS), self.events[-1].id + 1 if self.events else 0)
        number += secrets.randbelow(1000)  # replicas whose clocks are behind would all take the same one
        event = Event(number, kind, plant, subject, action, who, why, msgspec.to_builtins(state), time.time())
        self.events.append(event)
        self._unsaved.append(event)
        self._announce([event])
        _log(event)
        saving = self._problems.attempt("journal", self.save)
        return all(await asyncio.gather(saving, self.spread(event))) if self.spread else await saving

    def merge(self, events: list[Event]) -> None:
        """Takes in what the database or another replica knows, and this data folder does not."""
        self._has_merged = True
        known = {event.id for event in self.events} if events else ()
        if new := {event.id: event for event in events if event.id not in known}:
            self.events, first = sorted([*self.events, *new.values()], key=lambda event: event.id), min(new)
            self._unsaved += new.values()
            self.clock.move_past(max(new) / 1e9)
            self._announce([event for event in self.events if event.id >= first])

    async def check_complete(self) -> None:
        """At start, once the database has had its chance. A stop may be among the events that damage took."""
        if not self._incomplete.exists():
            return
        if not self._has_merged:
            raise BumplessError(
                f"{self._path} was damaged, and the database that has its copy cannot be reached. Start again when it "
                f"can. To start without the stops, rollbacks and revocations that were lost, delete {self._incomplete}"
            )
        if await self._problems.attempt("journal", self.save):
            self._incomplete.unlink()

    async def save(self) -> None:
        events, files = list(self._unsaved), dict(self.unsaved_files)
        if events or files:
            await self._disk.run(self._write, events, files, timeout_s=SAVE_TIMEOUT_S)
            saved = {event.id for event in events}
            self._unsaved = [event for event in self._unsaved if event.id not in saved]
            self.unsaved_files = {key: content for key, content in self.unsaved_files.items() if key not in files}

    def close(self) -> None:
        self._file.close()

    def history(self, plant: str, most: int = 200) -> list[Event]:
        """Newest first."""
        return [event for event in reversed(self.events) if event.plant == plant][:most]

    def _announce(self, events: Iterable[Event]) -> None:
        for event in events:
            for apply in self._followers[event.kind]:
                apply(event)

    def _open(self) -> list[Event]:
        """A damaged file is set aside, and the events that can be read go into a new one."""
        try:
            if self._path.exists() and not self._path.stat().st_size:
                raise disk.DamagedError("it is empty")
            self._file = disk.open_with_wal_checked(self._path, SCHEMA)
            disk.check_whole(self._file)
            return sorted(map(_decode, self._file.execute(ALL_EVENTS)), key=lambda event: event.id)
        except Exception as error:
            if not disk.is_damage(error):
                raise
            self._incomplete.touch()
            events = _salvage(self._start_afresh(error))
            self._insert(events)
            return events

    def _start_afresh(self, cause: Exception) -> Path:
        if hasattr(self, "_file"):
            self._file.close()
        aside = disk.set_aside(self._path, cause)
        self._file = disk.open_synced(self._path, SCHEMA)
        return aside

    def _write(self, events: list[Event], files: dict[str, bytes]) -> None:
        """Files come first, since events name them. But one that finds no room must not keep a stop off the disk."""
        try:
            for digest, content in files.items():
                self._store.write(digest, content)
        finally:
            self._write_events(events)

    def _write_events(self, events: list[Event]) -> None:
        try:
            self._insert(events)
        except sqlite3.Error as error:
            if disk.is_damage(error):
                self._start_afresh(error)
                events = list(self.events)
            elif error.sqlite_errorname == "SQLITE_FULL":
                ballast = self._path.with_name("ballast")
                with suppress(OSError):
                    os.truncate(ballast, max(ballast.stat().st_size - ROOM_FOR_A_SAVE, 0))
            else:
                raise
            self._insert(events)

    def _insert(self, events: list[Event]) -> None:
        with self._file:
            self._file.execute("BEGIN")
            rows = [(event.id, disk.seal(msgspec.json.encode(event))) for event in events]
            self._file.executemany("INSERT OR IGNORE INTO events VALUES (?, ?)", rows)


def _log(event: Event) -> None:
    """Who changed what. The event's state stays out: a key's holds its hashes."""
    fields = {name: getattr(event, name) for name in ("kind", "plant", "subject", "action", "who", "why")}
    log.info("%s %r: %s, by %s", event.kind, event.subject, event.action, event.who, extra={"fields": fields})


def _decode(row: tuple[bytes | None]) -> Event:
    return msgspec.json.decode(disk.unseal(row[0] or b""), type=Event)


def _salvage(path: Path) -> list[Event]:
    events = {}
    with suppress(sqlite3.Error, *disk.DECODING_ERRORS), closing(disk.open_for_salvage(path)) as file:
        for row in file.execute(ALL_EVENTS):
            with suppress(*disk.DECODING_ERRORS):
                event = _decode(row)
                events[event.id] = event
    return [events[number] for number in sorted(events)]


class Restores:
    """A data folder that comes from a backup or a copy cannot know what happened after that was made.

    So each restore is a problem, on every replica, until an admin has looked.
    """

    def __init__(self, journal: Journal, problems: Problems) -> None:
        self._journal, self._problems = journal, problems
        self.latest_s = 0.0  # by the log's clock; a device may have had answers between its last record and then
        self.is_copy = False  # the latest is a copy made by hand, which is more often a move than a step back
        self._unconfirmed: str | None = None
        journal.follow("restore", self._apply)

    async def note(self, what: str, who: str, *, is_copy: bool = False) -> bool:
        return await self._journal.record("restore", None, "data", "restore", who, what, {"is_copy": is_copy})

    async def confirm(self, who: str, why: str | None) -> bool:
        if self._unconfirmed is None:
            raise ConflictError("there is no restore to confirm")
        saved = await self._journal.record("restore", None, "data", "confirm", who, why, {})
        await self.show()
        return saved

    async def show(self) -> None:
        if self._unconfirmed is None:
            self._problems.clear("restore")
        else:
            self._problems.report("restore", f"{self._unconfirmed}. {RESTORE_ADVICE}")

    def _apply(self, event: Event) -> None:
        self._unconfirmed = event.why if event.action == "restore" else None
        if event.action == "restore":
            self.latest_s, self.is_copy = event.id / 1e9, event.state.get("is_copy", False)
