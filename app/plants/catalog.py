"""The plants being served, kept in step with their files."""

import asyncio
import os
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from bumpless.app.journal.journal import Event, Journal
from bumpless.app.plants import edits
from bumpless.app.plants.modes import Modes
from bumpless.app.problems import Problems
from bumpless.app.store import Store
from bumpless.bundle.archive import sha256
from bumpless.control.controller import Controller
from bumpless.errors import BumplessError, NotFoundError, listed
from bumpless.plant import PLANT_FILE, Plant, parse_plant
from bumpless.yamlfile import read_bounded

PREPARING_S = 0.5  # new limits wait no longer for a version to load
EARLIER_FILES = 32  # of each plant, that are compared with a new one


@dataclass(frozen=True, eq=False, slots=True)
class ServedPlant:
    """One plant under one content of its file."""

    name: str
    plant: Plant
    hash: str
    path: Path
    other_scales: frozenset[str]  # the hashes of earlier files under which an action meant something else
    # By version, as `Rollouts` loads them:
    controllers: dict[str | None, Controller] = field(default_factory=dict)
    unfit: dict[str, str] = field(default_factory=dict)  # why it does not load, or does not fit
    slow: dict[str, float] = field(default_factory=dict)  # processor seconds for each decision


class Snapshot(NamedTuple):
    """A plant file at one moment."""

    content: bytes | str  # or why it cannot be read
    inode: int = 0
    folder: Path | None = None  # with links followed


Prepare = Callable[[ServedPlant], Awaitable[None]]  # runs before a new file comes into force


class Catalog:
    def __init__(self, policies: Path, journal: Journal, modes: Modes, store: Store, problems: Problems) -> None:
        self._policies = Path(os.path.abspath(policies))  # noqa: PTH100 - not resolved, since a link may be swapped
        self._journal, self._modes, self._store, self._problems = journal, modes, store, problems
        self.served: dict[str, ServedPlant] = {}
        self._recorded: defaultdict[str, dict[int, Event]] = defaultdict(dict)  # by plant and id
        self._last_seen: dict[Path, Snapshot] = {}
        self._last_tried: dict[Path, Snapshot] = {}
        self._in_force: dict[Path, Snapshot] = {}
        journal.follow("plant", lambda event: self._recorded[event.subject].update({event.id: event}))

    def get(self, name: str | None) -> ServedPlant:
        if name in self.served:
            return self.served[name]
        if name is not None:
            raise NotFoundError(f"there is no plant `{name}`; there are: {listed(self.served)}")
        if len(self.served) > 1:
            raise BumplessError(f"several plants are served, so name one as `plant`: {listed(self.served)}")
        return next(iter(self.served.values()))

    def problem(self, served: ServedPlant) -> str | None:
        return self._problems.current.get(self._topic(served.path))

    def hash_before(self, plant: str, event_id: int) -> str | None:
        """Of the file that was in force at an event."""
        earlier = [number for number in self._recorded[plant] if number < event_id]
        return self._recorded[plant][max(earlier)].state["hash"] if earlier else None

    async def load(self, prepare: Prepare) -> None:
        """At start. A broken file is fatal only if there are no earlier limits to keep."""
        self._last_seen = await asyncio.to_thread(self._read_files)
        if not self._last_seen:
            raise BumplessError(f"{self._policies} holds no {PLANT_FILE}, and nor do the folders in it")
        for path, snapshot in self._last_seen.items():
            if earlier := self._last_recorded(path):
                self._in_force[path] = earlier
            try:
                await self._try(path, snapshot, prepare)
            except BumplessError as error:
                if earlier is None:
                    raise
                await self._adopt(path, earlier, prepare)
                self._refuse(path, error)

    async def refresh(self, prepare: Prepare) -> list[ServedPlant]:
        """Takes in the files that changed or moved, once they read the same twice. Returns their plants."""
        before, self._last_seen = self._last_seen, await asyncio.to_thread(self._read_files)
        changed = []
        for path, snapshot in self._last_seen.items():
            if snapshot == before.get(path) and snapshot != self._last_tried.get(path):
                try:
                    changed.append(await self._try(path, snapshot, prepare))
                except BumplessError as error:
                    self._refuse(path, error)
        return changed

    def _read_files(self) -> dict[Path, Snapshot]:
        own = self._policies / PLANT_FILE
        found = [own] if own.is_file() else sorted(self._policies.glob(f"[!.]*/{PLANT_FILE}"))
        return {path: _read(path) for path in dict.fromkeys([*found, *self._last_seen])}

    def _last_recorded(self, path: Path) -> Snapshot | None:
        folders = path.parent.name, path.parent.resolve().name
        events = [each for own in self._recorded.values() for each in own.values() if each.state["folder"] in folders]
        with suppress(ValueError, BumplessError):  # there is none, or the data folder has lost its file
            return Snapshot(self._store.read(max(events, key=lambda event: event.id).state["hash"]))
        return None

    async def _try(self, path: Path, snapshot: Snapshot, prepare: Prepare) -> ServedPlant:
        if await asyncio.to_thread(lambda: edits.is_being_written(path) or _read(path) != snapshot):
            self._last_tried.pop(path, None)
            raise BumplessError(f"{self._topic(path)} is still being written")
        self._last_tried[path] = snapshot
        return await self._adopt(path, snapshot, prepare)

    async def _adopt(self, path: Path, snapshot: Snapshot, prepare: Prepare) -> ServedPlant:
        if isinstance(content := snapshot.content, str):
            raise BumplessError(content)
        plant = await asyncio.to_thread(parse_plant, content, self._topic(path))
        name, digest = plant.plant, sha256(content)
        self._check_name(name, path)
        if self._recorded[name]:  # else another plant has taken over the folder
            await asyncio.to_thread(self._check_whole, path, snapshot)
        self._in_force[path] = snapshot
        if (served := self.served.get(name)) and (served.hash, served.path) == (digest, path):
            self._problems.clear(self._topic(path))
            return served

        history = [event.state for _, event in sorted(self._recorded[name].items(), reverse=True)]
        hashes = list(dict.fromkeys(state["hash"] for state in history))[:EARLIER_FILES]
        served = ServedPlant(name, plant, digest, path, await asyncio.to_thread(self._other_scales, plant, hashes))
        with suppress(TimeoutError):
            async with asyncio.timeout(PREPARING_S):
                await prepare(served)
        if hashes and hashes[0] in served.other_scales:
            await self._modes.drop_manual_actions(name, PLANT_FILE, "an action's range or unit has changed")
        self.served[name] = served
        self._problems.clear(self._topic(path))  # only now, when its limits are in force
        self._journal.unsaved_files[digest] = content
        state = {"hash": digest, "folder": path.parent.name}
        if history[:1] == [state]:
            await self._problems.attempt("journal", self._journal.save)
        else:
            await self._journal.record("plant", name, name, "load", PLANT_FILE, None, state)
        return served

    def earlier_plant(self, digest: str) -> Plant | None:
        """None for another replica's file that never came here. This may read the disk."""
        if content := self._journal.unsaved_files.get(digest):
            return parse_plant(content)
        with suppress(BumplessError):
            return self._store.plant(digest)
        return None

    def _other_scales(self, plant: Plant, hashes: list[str]) -> frozenset[str]:
        earlier = {digest: self.earlier_plant(digest) for digest in hashes}
        return frozenset(digest for digest, old in earlier.items() if old and edits.rescaled_actions(old, plant))

    def _check_name(self, name: str, path: Path) -> None:
        for other in self.served.values():
            if other.name == name and other.path != path and other.path.exists():
                raise BumplessError(f"{other.path} and {path} both describe the plant `{name}`")
            if other.name != name and other.path == path:
                raise BumplessError(f"the plant `{other.name}` cannot be renamed to `{name}` without a restart")

    def _check_whole(self, path: Path, new: Snapshot) -> None:
        """A file that was moved into the place of the one in force is whole. One written in place may not be."""
        old = self._in_force.get(path)
        if old is None or old.content == new.content or old.inode not in (0, new.inode):
            return
        assert isinstance(old.content, bytes)
        assert isinstance(new.content, bytes)
        if section := edits.cut_short(old.content, new.content):
            raise BumplessError(
                f"{self._topic(path)} may be cut short: it ends without some of the `{section}` that it had. "
                "If that is meant, end it with a line of `...`"
            )

    def _refuse(self, path: Path, error: BumplessError) -> None:
        serving = any(served.path == path for served in self.served.values())
        outcome = "the earlier limits stay in force" if serving else "the plant is not served"
        self._problems.report(self._topic(path), f"{error} ({outcome})")

    @staticmethod
    def _topic(path: Path) -> str:
        return f"{path.parent.name}/{PLANT_FILE}"


def _read(path: Path) -> Snapshot:
    try:
        return Snapshot(read_bounded(path), path.stat().st_ino, path.parent.resolve())
    except (OSError, BumplessError) as error:
        return Snapshot(str(error))
