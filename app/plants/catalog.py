"""The plants being served, kept in step with their files."""

import asyncio
from dataclasses import dataclass, field
from pathlib import Path

from bumpless.app.journal.event import Event
from bumpless.app.journal.journal import Journal
from bumpless.app.problems import Problems
from bumpless.app.store import Store
from bumpless.bundle.archive import sha256
from bumpless.control.controller import Controller
from bumpless.errors import BumplessError, NotFoundError, listed
from bumpless.plant import PLANT_FILE, Plant, parse_plant
from bumpless.yamlfile import read_bounded


@dataclass(frozen=True, eq=False, slots=True)
class ServedPlant:
    """One plant under one content of its file."""

    name: str
    plant: Plant
    hash: str
    path: Path
    controllers: dict[str | None, Controller] = field(default_factory=dict)  # by version


class Catalog:
    def __init__(self, policies: Path, journal: Journal, store: Store, problems: Problems) -> None:
        self._policies, self._journal, self._store, self._problems = policies.resolve(), journal, store, problems
        self.served: dict[str, ServedPlant] = {}
        self._recorded: dict[str, Event] = {}
        self._last_seen: dict[Path, bytes | str] = {}
        self._last_tried: dict[Path, bytes | str] = {}
        journal.follow("plant", lambda event: self._recorded.update({event.subject: event}))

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

    async def load(self) -> None:
        """At start. A broken file is fatal only if there are no earlier limits to keep."""
        self._last_seen = self._read_files()
        self._last_tried = dict(self._last_seen)
        if not self._last_seen:
            raise BumplessError(f"{self._policies} holds no {PLANT_FILE}, and nor do the folders in it")
        for path, content in self._last_seen.items():
            try:
                await self._adopt(path, content)
            except BumplessError as error:
                earlier = [event for event in self._recorded.values() if event.state["folder"] == path.parent.name]
                if not earlier:
                    raise
                await self._adopt(path, self._store.read(max(earlier, key=lambda event: event.id).state["hash"]))
                self._refuse(path, error)

    async def refresh(self) -> list[ServedPlant]:
        """Takes in the files that changed, and returns their plants."""
        before, seen = set(self.served.values()), await asyncio.to_thread(self._read_files)
        # A file counts once it reads the same twice: half of one may be valid, and lack its interlocks.
        steady = {path: content for path, content in seen.items() if self._last_seen.get(path) == content}
        self._last_seen = seen
        for path, content in steady.items():
            if self._last_tried.get(path) != content:
                self._last_tried[path] = content
                try:
                    await self._adopt(path, content)
                except BumplessError as error:
                    self._refuse(path, error)
        return [served for served in self.served.values() if served not in before]

    def _read_files(self) -> dict[Path, bytes | str]:
        """Each file's content, or why it cannot be read."""
        own = self._policies / PLANT_FILE
        found = [own] if own.is_file() else sorted(self._policies.glob(f"[!.]*/{PLANT_FILE}"))
        contents: dict[Path, bytes | str] = {}
        for path in dict.fromkeys([*found, *self._last_seen]):
            try:
                contents[path] = read_bounded(path)
            except (OSError, BumplessError) as error:
                contents[path] = str(error)
        return contents

    async def _adopt(self, path: Path, content: bytes | str) -> None:
        if isinstance(content, str):
            raise BumplessError(content)
        plant = await asyncio.to_thread(parse_plant, content, f"{path.parent.name}/{PLANT_FILE}")
        name, digest = plant.plant, sha256(content)
        for other in self.served.values():
            if other.name == name and other.path != path and other.path.exists():
                raise BumplessError(f"{other.path} and {path} both describe the plant `{name}`")
            if other.name != name and other.path == path:
                raise BumplessError(f"the plant `{other.name}` cannot be renamed to `{name}` without a restart")
        self._problems.clear(self._topic(path))
        if name in self.served and (self.served[name].hash, self.served[name].path) == (digest, path):
            return
        self.served[name] = ServedPlant(name, plant, digest, path)
        self._journal.unsaved_files[digest] = content
        state = {"hash": digest, "folder": path.parent.name}
        if name in self._recorded and self._recorded[name].state == state:
            await self._problems.attempt("journal", self._journal.save)
        else:
            await self._journal.record("plant", name, name, "load", PLANT_FILE, None, state)

    def _refuse(self, path: Path, error: BumplessError) -> None:
        serving = any(served.path == path for served in self.served.values())
        outcome = "the earlier limits stay in force" if serving else "the plant is not served"
        self._problems.report(self._topic(path), f"{error} ({outcome})")

    @staticmethod
    def _topic(path: Path) -> str:
        return f"{path.parent.name}/{PLANT_FILE}"
