"""The versions that the service knows, and their sign-offs. Registering a version never promotes it."""

import asyncio
import importlib
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from bumpless.app.journal.journal import Event, Journal
from bumpless.app.plants.catalog import Catalog, ServedPlant
from bumpless.app.plants.edits import rescaled_actions, rescaled_signals
from bumpless.app.problems import Problems
from bumpless.app.store import Store
from bumpless.app.workers.worker import Worker
from bumpless.audit.result import Finding
from bumpless.bundle import Bundle, Manifest, archive, open_bundle
from bumpless.control.learned import check_fits
from bumpless.errors import BumplessError, ConflictError, NotFoundError, UnavailableError, listed
from bumpless.plant import Plant
from bumpless.plant.schema import Pid

VETTING_TIMEOUT_S = 60.0
JUDGING_TIMEOUT_S = 300.0
IDLE_S = 1.0  # the analysis process is large, and waits only for the next of several uploads


class Version(NamedTuple):
    name: str
    plant: str
    hash: str
    registered: float
    by: str
    event: int  # that registered it


class RescaledError(ConflictError):
    pass


class Versions:
    def __init__(self, journal: Journal, store: Store, catalog: Catalog, analyst: Worker, problems: Problems) -> None:
        self._journal, self._store, self._catalog = journal, store, catalog
        self._analyst, self._problems = analyst, problems
        self.by_name: dict[str, Version] = {}
        self.hashes: dict[str, str] = {}
        self._findings: dict[tuple[str, str], list[Finding]] = {}  # by plant hash and bundle hash
        self._unjudged: dict[tuple[str, str], str] = {}  # likewise: why there are none
        self._judging: asyncio.Task[None] | None = None
        self._accepted: dict[str, str] = {}  # by version: the plant file whose scales an operator has vouched for
        self.sign_offs = SignOffs(journal)
        journal.follow("version", self._apply)
        journal.follow("scales", lambda event: self._accepted.update({event.subject: event.state["plant_hash"]}))

    def get(self, name: str) -> Version:
        if name not in self.by_name:
            raise NotFoundError(f"there is no version `{name}`; there are: {listed(self.by_name)}")
        return self.by_name[name]

    async def manifest(self, version: Version) -> Manifest:
        files = await asyncio.to_thread(lambda: archive.unzip(self._store.read(version.hash)))
        return Manifest.model_validate_json(files[archive.MANIFEST])

    async def open(self, served: ServedPlant, version: Version) -> Bundle:
        """A bundle states no units, so it is taken to be made for the plant file that it was registered under."""
        made_for = self._accepted.get(version.name) or self._catalog.hash_before(version.plant, version.event)
        bundle = await asyncio.to_thread(self._store.bundle, version.hash)
        if (
            made_for
            and made_for != served.hash
            and (old := await asyncio.to_thread(self._catalog.earlier_plant, made_for))
        ):
            signals = {name: how for name, how in rescaled_signals(old, served.plant).items() if name in bundle.signals}
            if changes := rescaled_actions(old, served.plant) | signals:
                raise RescaledError(
                    f"`{version.name}` was made for another scale: "
                    + "; ".join(f"`{name}` has changed {how}" for name, how in changes.items())
                    + ". If its numbers still mean the same, promote it with `force` and a `reason`"
                )
        return bundle

    async def accept_scales(self, served: ServedPlant, version: Version, who: str, why: str | None) -> None:
        state = {"plant_hash": served.hash}
        await self._journal.record("scales", served.name, version.name, "accept scales", who, why, state)

    async def register(
        self, source: bytes | Path, name: str | None, who: str, within: str | None = None
    ) -> tuple[Version, bool]:
        """The version, and whether it is new. `within` is the only plant that it may be for."""
        plants = {each.name: each.plant for each in self._catalog.served.values() if within in (None, each.name)}
        manifest, content = await self._analyst.within(VETTING_TIMEOUT_S, idle_s=IDLE_S).run(vet, source, name, plants)
        name, digest = manifest.version, await asyncio.to_thread(archive.sha256, content)
        self._check_unchanged(name, digest)
        try:
            await asyncio.to_thread(self._store.write, digest, content)
        except OSError as error:
            raise UnavailableError(f"the bundle cannot be saved: {error}") from None
        self._check_unchanged(name, digest)
        if is_new := name not in self.by_name:
            await self._journal.record("version", manifest.plant, name, "register", who, None, {"hash": digest})
            self._check_unchanged(name, digest)  # another replica may have been first
        return self.by_name[name], is_new

    async def warm_up(self) -> None:
        """A first start has bundles to vet, and the process for that can start while the database is set up."""
        if not self.by_name:
            await self._analyst.within(VETTING_TIMEOUT_S).run(import_vetting)

    async def register_found(self, served: ServedPlant) -> None:
        """Registers the bundles beside a plant's file. One that is refused does not keep the service from starting."""
        for manifest in sorted(served.path.parent.glob(f"[!.]*/{archive.MANIFEST}")):
            folder = manifest.parent
            try:
                if not await asyncio.to_thread(self._is_stored, folder):
                    await self.register(folder, None, "start")
            except (BumplessError, OSError) as error:
                self._problems.report(f"{folder.parent.name}/{folder.name}", f"not registered: {error}")

    def known_findings(self, served: ServedPlant, version: Version) -> list[Finding] | None:
        has_rules = served.plant.expect or any(isinstance(each, Pid) for each in served.plant.fallback.values())
        return self._findings.get((served.hash, version.hash)) if has_rules else []

    async def findings(self, served: ServedPlant, version: Version) -> list[Finding]:
        """How a version meets the expectations of the plant file now in force."""
        if (known := self.known_findings(served, version)) is not None:
            return known
        calls = self._analyst.within(JUDGING_TIMEOUT_S, idle_s=IDLE_S)
        findings = await calls.run(judge_bundle, self._store, served.plant, version.hash)
        self._findings[served.hash, version.hash] = findings
        return findings

    def violations(self, served: ServedPlant, version: Version) -> list[str] | None:
        findings = self.known_findings(served, version)
        return None if findings is None else [each.name for each in findings if each.verdict == "violated"]

    def why_unjudged(self, served: ServedPlant, version: Version) -> str | None:
        return self._unjudged.get((served.hash, version.hash)) if self.violations(served, version) is None else None

    def judge_one_of(self, served: ServedPlant, versions: Iterable[Version]) -> None:
        """In the background, and one at a time, so that a promotion's own check waits for no more."""
        untried = (each for each in versions if (served.hash, each.hash) not in self._unjudged)
        version = next((each for each in untried if self.known_findings(served, each) is None), None)
        if version and (self._judging is None or self._judging.done()):
            self._judging = asyncio.create_task(self._try_judging(served, version))

    async def _try_judging(self, served: ServedPlant, version: Version) -> None:
        try:
            await self.findings(served, version)
        except Exception as error:  # whatever a damaged bundle leads to
            self._unjudged[served.hash, version.hash] = str(error)

    def _is_stored(self, folder: Path) -> bool:
        """Unzips what is stored, which takes a tenth as long as zipping the folder to learn its hash."""
        digest = self.hashes.get(folder.name)
        if digest is None or not self._store.has(digest):
            return False
        return archive.unzip(self._store.read(digest)) == archive.read_files(folder)

    def _check_unchanged(self, name: str, digest: str) -> None:
        if self.hashes.get(name, digest) != digest:
            raise ConflictError(f"another bundle is registered as `{name}`, and a version never changes")

    def _apply(self, event: Event) -> None:
        assert event.plant is not None
        if event.subject in self.by_name and self.by_name[event.subject].event < event.id:
            return  # the first to register a name keeps it
        self.by_name[event.subject] = Version(
            event.subject, event.plant, event.state["hash"], event.time, event.who, event.id
        )
        self.hashes = {**self.hashes, event.subject: event.state["hash"]}  # a new one, since other threads read it


class SignOff(NamedTuple):
    time: float
    who: str
    note: str
    bundle_hash: str
    plant_hash: str

    def covers(self, served: ServedPlant, version: Version) -> bool:
        return (self.bundle_hash, self.plant_hash) == (version.hash, served.hash)


class SignOffs:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._by_version: defaultdict[str, dict[int, SignOff]] = defaultdict(dict)
        journal.follow("sign_off", self._apply)

    def of(self, version: Version) -> list[SignOff]:
        """Newest first."""
        return [each for _, each in sorted(self._by_version[version.name].items(), reverse=True)]

    def cover(self, served: ServedPlant, version: Version) -> bool:
        return any(each.covers(served, version) for each in self.of(version))

    def require(self, served: ServedPlant, version: Version) -> None:
        if not self.cover(served, version):
            lapsed = "; the one it has is for an earlier plant file" if self.of(version) else ""
            raise ConflictError(f"`{version.name}` needs a sign-off to go beyond shadow{lapsed}")

    async def add(self, served: ServedPlant, version: Version, who: str, note: str) -> bool:
        hashes = {"bundle_hash": version.hash, "plant_hash": served.hash}
        return await self._journal.record("sign_off", served.name, version.name, "sign_off", who, note, hashes)

    def _apply(self, event: Event) -> None:
        self._by_version[event.subject][event.id] = SignOff(event.time, event.who, event.why or "", **event.state)


# These run a bundle's model, so they run in the analysis process, where a bad model can do no harm.


def import_vetting() -> None:
    """Imports what `vet` needs."""
    importlib.import_module("bumpless.bundle.graph")


def vet(source: bytes | Path, version: str | None, plants: dict[str, Plant]) -> tuple[Manifest, bytes]:
    """The manifest and the canonical zip of a bundle that is fit to serve."""
    files = archive.read_files(source) if isinstance(source, Path) else archive.unzip(source)
    bundle = open_bundle(files)
    if version not in (None, bundle.version):
        raise BumplessError(f"the bundle's manifest names the version `{bundle.version}`, not `{version}`")
    if bundle.plant not in plants:
        raise BumplessError(f"the bundle is for the plant `{bundle.plant}`; served are: {listed(plants)}")
    check_fits(bundle, plants[bundle.plant])
    return bundle.manifest, archive.zip_files(files)


def judge_bundle(store: Store, plant: Plant, bundle_hash: str) -> list[Finding]:
    from bumpless.audit.expectations import judge_expectations

    return judge_expectations(plant, store.bundle(bundle_hash))
