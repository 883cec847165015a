"""Plant files and bundles in the data folder, each under the hash of its content. Any process may read them."""

import hashlib
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from bumpless.errors import NotFoundError
from bumpless.files import write_atomically

if TYPE_CHECKING:
    from bumpless.bundle import Bundle
    from bumpless.control.controller import Controller
    from bumpless.plant import Plant


@dataclass(frozen=True)
class Store:
    folder: Path

    def has(self, digest: str) -> bool:
        """A damaged file counts as absent, so that the database's copy or a new upload takes its place."""
        try:
            status = (path := self.folder / digest).stat()
            return _hash_of(path, status.st_ctime_ns, status.st_size) == digest
        except OSError:
            return False

    def read(self, digest: str) -> bytes:
        if not self.has(digest):
            raise NotFoundError(
                f"the file {self.folder / digest} is missing or damaged: "
                "restart the service to restore it from the database, or push the same bundle again"
            )
        return (self.folder / digest).read_bytes()

    def write(self, digest: str, content: bytes) -> None:
        if not self.has(digest):
            self.folder.mkdir(exist_ok=True)
            write_atomically(self.folder / digest, content, private=True)

    def plant(self, digest: str) -> "Plant":
        return _plant(self, digest)

    def bundle(self, digest: str) -> "Bundle":
        return _bundle(self, digest)

    def controller(self, plant_hash: str, bundle_hash: str | None) -> "Controller":
        return _controller(self, plant_hash, bundle_hash)


@lru_cache(maxsize=4096)
def _hash_of(path: Path, _changed_ns: int, _size: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


# The imports are late, since the shipping process needs none of them and the query process only the first.
@lru_cache(maxsize=256)
def _plant(store: Store, digest: str) -> "Plant":
    from bumpless.plant import parse_plant

    return parse_plant(store.read(digest))


@lru_cache(maxsize=16)
def _bundle(store: Store, digest: str) -> "Bundle":
    from bumpless.bundle import archive, open_bundle

    return open_bundle(archive.unzip(store.read(digest)), vetted=True)


@lru_cache(maxsize=32)
def _controller(store: Store, plant_hash: str, bundle_hash: str | None) -> "Controller":
    from bumpless.control.controller import Controller

    return Controller(store.plant(plant_hash), store.bundle(bundle_hash) if bundle_hash else None)
