"""Brings a backup back into an empty data folder and an empty database. It overwrites nothing."""

import json
import secrets
import shutil
import zlib
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple
from zipfile import BadZipFile, ZipFile

from bumpless.app import disk
from bumpless.app.access.keys import KEYS_FILE, Key, Keys
from bumpless.app.backup.archive import (
    DATA,
    JOURNAL,
    OF_DATA_FOLDER,
    SQLITE_LOG,
    BackupManifest,
    check_tables,
    load_tables,
    read_manifest,
)
from bumpless.app.database import claim, migration
from bumpless.app.database.connection import parse_url
from bumpless.app.decisions import device_file
from bumpless.app.decisions.spool import read_batches
from bumpless.app.journal import mirror
from bumpless.app.journal.journal import Event, Journal, Restores
from bumpless.app.plants.modes import Modes
from bumpless.app.problems import Problems
from bumpless.app.settings import Settings
from bumpless.app.store import Store
from bumpless.app.times import moment
from bumpless.errors import BumplessError, ConflictError, UnavailableError, listed
from bumpless.files import atomic_writer, sync_folder, write_atomically
from bumpless.plant import PLANT_FILE

WHO = "restore"


class InForce(NamedTuple):
    plant: str
    mode: str
    device_modes: str
    live: str | None
    candidate: str | None


@dataclass
class Restored:
    """What is in force now, as it was when the backup was taken."""

    manifest: BackupManifest
    events: list[Event]
    plants: list[InForce]
    keys: list[Key]  # that have come back
    new_admin_key: str | None  # its name; the key is in keys.json
    plant_files: dict[Path, str] = field(default_factory=dict)  # and what became of each


async def restore_backup(path: Path, settings: Settings, *, new_keys: bool) -> Restored:
    data, url = settings.data, parse_url(settings.database)
    sqlite_log = Path(str(url.database)) if url.drivername == "sqlite" else None
    try:
        with ZipFile(path) as archive:
            manifest = read_manifest(archive, path)
            _check_target(manifest, data, sqlite_log)
            if not sqlite_log:
                claim.claim(settings.database, False)
                migration.migrate(settings.database)
            data.mkdir(mode=0o700, parents=True, exist_ok=True)
            settings.restoring.mkdir()  # no service starts while it is there
            try:
                _extract(archive, settings.restoring)
                if not sqlite_log:
                    load_tables(settings.database, manifest.tables, archive)
                restored = await _note_restore(settings, manifest, new_keys=new_keys)
            except BaseException:
                shutil.rmtree(settings.restoring)
                raise
    except (BadZipFile, zlib.error, EOFError, KeyError) as error:
        raise BumplessError(f"{path} is damaged, or is no backup: {error}") from None

    for file in list(settings.restoring.iterdir()):
        shutil.move(file, sqlite_log if sqlite_log and file.name == SQLITE_LOG else data / file.name)
    sync_folder(data)
    settings.restoring.rmdir()
    restored.plant_files = _provide_plant_files(restored.events, Store(data / "files"), settings.policies)
    return restored


def _check_target(manifest: BackupManifest, data: Path, sqlite_log: Path | None) -> None:
    if manifest.database == "sqlite" and not sqlite_log:
        raise BumplessError("this backup's log is SQLite's: restore it without BUMPLESS_DATABASE_URL")
    if manifest.database == "postgresql" and sqlite_log:
        raise BumplessError("this backup's log is Postgres's: name an empty database in BUMPLESS_DATABASE_URL")
    check_tables(manifest.tables)
    if present := sorted(each.name for each in data.glob("*") if each.name != "lost+found"):
        raise ConflictError(f"{data} is not empty ({listed(present, 3)}): move it away, or name another with --data")
    if sqlite_log and (sqlite_log.exists() or Path(f"{sqlite_log}-wal").exists()):
        raise ConflictError(f"{sqlite_log} exists: move it away, with its -wal and -shm files")


def _extract(archive: ZipFile, folder: Path) -> None:
    for entry in archive.namelist():
        if entry.startswith(DATA) and OF_DATA_FOLDER.fullmatch(name := entry.removeprefix(DATA)):
            (folder / name).parent.mkdir(exist_ok=True)
            with archive.open(entry) as source, atomic_writer(folder / name, private=True) as file:
                shutil.copyfileobj(source, file)


async def _note_restore(settings: Settings, manifest: BackupManifest, *, new_keys: bool) -> Restored:
    """The journal's event makes every service doubt the devices' memory, and say what may be out of date."""
    folder, problems = settings.restoring, Problems()
    store = Store(folder / "files")
    with closing(Journal(folder / JOURNAL, store, problems)) as journal:
        keys, restores = Keys(journal), Restores(journal, problems)
        if manifest.database == "postgresql":  # another replica may have made a change a moment before the backup
            journal.merge(mirror.pull(settings.database, store)[0])
        journal.clock.move_past(_last_decision_s(folder, manifest))  # this machine's clock may be behind

        when = f"{moment(manifest.taken):%Y-%m-%d %H:%M:%S} UTC"
        await restores.note(f"the data is from a backup of {when}", WHO)
        old_keys, name = list(keys.by_name.values()), None
        if new_keys or manifest.has_saved_keys:
            secret, _ = await keys.create(name := f"restored-{secrets.token_hex(3)}", "admin", WHO)
            write_atomically(folder / KEYS_FILE, json.dumps({"admin": secret}, indent=2).encode() + b"\n", private=True)
        for key in old_keys if new_keys else ():
            await keys.revoke(key.name, WHO)
        if not journal.is_saved:
            raise UnavailableError(f"the journal cannot be written: {problems.current.get('journal')}")
        if manifest.database == "postgresql":
            mirror.push_events(settings.database, journal.events)  # for a replica that starts before this one
        device_file.note_log_checked(folder / "devices.db", None, "")  # so that no start takes it for a copy again
        return Restored(manifest, journal.events, _in_force(journal), [] if new_keys else old_keys, name)


def _in_force(journal: Journal) -> list[InForce]:
    modes, rollouts = Modes(journal), {event.plant: event.state for event in journal.events if event.kind == "rollout"}
    return [
        InForce(
            plant,
            modes.of_plant(plant).mode,
            listed((f"{device}:{setting.mode}" for device, setting in modes.overrides(plant).items()), 5),
            rollouts.get(plant, {}).get("live"),
            rollouts.get(plant, {}).get("candidate"),
        )
        for plant in sorted({event.subject for event in journal.events if event.kind == "plant"})
    ]


def _last_decision_s(folder: Path, manifest: BackupManifest) -> float:
    """By the log's clock."""
    if not (spool := folder / "spool.db").exists():
        return manifest.taken
    with closing(disk.open_read_only(spool)) as file:
        last = file.execute("SELECT max(position) FROM batches").fetchone()[0] or 0
    return max([manifest.taken, *(batch.log_time for _, batch in read_batches(spool, last - 1, last, 1) if batch)])


def _provide_plant_files(events: list[Event], store: Store, policies: Path) -> dict[Path, str]:
    """Those that were in force. A folder that has plant files already is its owner's, and is only compared."""
    latest = {event.subject: event.state for event in events if event.kind == "plant"}
    found = [*policies.glob(PLANT_FILE), *policies.glob(f"[!.]*/{PLANT_FILE}")]
    present, outcomes = {file.read_bytes() for file in found}, {}
    for plant, state in latest.items():
        path = policies / plant / PLANT_FILE
        if not store.has(state["hash"]) or (content := store.read(state["hash"])) in present:
            continue
        if found:
            outcomes[store.folder / state["hash"]] = f"was in force for {plant}; {policies} has no file like it"
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, content)
            outcomes[path] = "is the plant file that was in force"
    return outcomes
