"""A backup is a zip: a manifest, the data folder's files under `data/`, and a Postgres log's tables under `tables/`.

It holds no secret: of the keys it has only the hashes, as the journal does.
"""

import re
from pathlib import Path
from typing import Literal
from zipfile import ZipFile

import msgspec

from bumpless.errors import BumplessError

FORMAT = 1
MANIFEST, DATA, TABLES = "manifest.json", "data/", "tables/"
JOURNAL, SQLITE_LOG = "journal.db", "bumpless.db"
OF_DATA_FOLDER = re.compile(r"(journal|spool|devices|bumpless)\.db|shipped-to-[a-z]+\.json|files/[0-9a-f]{64}")


class BackupManifest(msgspec.Struct):
    format: int
    release: str
    taken: float
    database: Literal["sqlite", "postgresql"]
    tables: dict[str, list[str]] = {}  # the columns of each, on Postgres
    has_saved_keys: bool = False  # the folder had a keys.json, so its owner may know no admin key


def read_manifest(archive: ZipFile, path: Path) -> BackupManifest:
    try:
        content = archive.read(MANIFEST)
        if (found := msgspec.json.decode(content)["format"]) > FORMAT:
            raise BumplessError(f"{path} is from a later release (format {found}; this release reads {FORMAT})")
        archive.getinfo(DATA + JOURNAL)
        return msgspec.json.decode(content, type=BackupManifest)
    except (KeyError, TypeError, msgspec.DecodeError):
        raise BumplessError(f"{path} was not made by `bumpless backup`") from None
