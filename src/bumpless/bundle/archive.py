"""A bundle's files, from a folder or a zip and back. Nothing is ever unpacked onto the disk."""

import hashlib
import io
import zipfile
import zlib
from pathlib import Path, PurePosixPath

from bumpless.drift import reference
from bumpless.errors import BumplessError, TooLargeError
from bumpless.text import check_value_count

MANIFEST, ACTOR, MONITOR, REFERENCE = "manifest.json", "actor.onnx", "monitor.json", reference.FILE
NAMES = (MANIFEST, ACTOR, MONITOR, REFERENCE)
MAX_BYTES = 128 << 20
MAX_ENTRIES = 1000
MAX_MANIFEST_VALUES, MAX_JSON_VALUES = 1_000_000, 10_000_000

Files = dict[str, bytes]


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def read_files(path: Path) -> Files:
    """From a folder or a zip file."""
    paths = [path / name for name in NAMES if (path / name).is_file()] if path.is_dir() else [path]
    _check_size(sum(each.stat().st_size for each in paths))
    return {each.name: each.read_bytes() for each in paths} if path.is_dir() else unzip(path.read_bytes())


def unzip(content: bytes) -> Files:
    """The files may be at the top of the zip or in one folder."""
    if content.count(b"PK\1\2") > MAX_ENTRIES:  # each entry begins so, and opening the zip would read them all
        raise TooLargeError(f"the zip has more than {MAX_ENTRIES:,} entries")
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            entries = [entry for entry in archive.filelist if PurePosixPath(entry.filename).name in NAMES]
            if len({PurePosixPath(entry.filename).parent for entry in entries}) > 1:
                raise BumplessError("the zip holds more than one bundle")
            _check_size(sum(entry.file_size for entry in entries))
            return {PurePosixPath(entry.filename).name: _read_entry(archive, entry) for entry in entries}
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
        raise BumplessError(f"the bundle is not a readable zip: {error}") from None


def zip_files(files: Files) -> bytes:
    """The same files always give the same bytes, so the zip's hash names the bundle."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name in sorted(files):
            archive.writestr(zipfile.ZipInfo(name), files[name])
    return buffer.getvalue()


def check_json_sizes(files: Files) -> None:
    for name in sorted(files.keys() - {ACTOR}):
        check_value_count(files[name], MAX_MANIFEST_VALUES if name == MANIFEST else MAX_JSON_VALUES, name)


def _read_entry(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> bytes:
    # Only these two methods stop at the size asked for, whatever the entry claims of itself.
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise BumplessError("the zip must be stored or deflated")
    with archive.open(entry) as file:
        return file.read(entry.file_size)


def _check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise TooLargeError(f"the bundle is larger than {MAX_BYTES >> 20} MB")
