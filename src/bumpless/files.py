"""Atomic writes, after which a crash leaves a file either as it was or whole; and the limit on open files."""

import os
import secrets
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

OPEN_FILE_LIMITS = (1 << 20, 65_536, 10_240)  # macOS reports no hard limit, and may grant only the last


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Where to write a file that takes the place of `path` if the block ends well."""
    draft = _draft_beside(path)
    try:
        yield draft
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    sync_folder(path.parent)


@contextmanager
def atomic_writer(path: Path, *, private: bool = False) -> Iterator[BinaryIO]:
    """Only its owner may read a `private` file."""
    opener = partial(os.open, mode=0o600 if private else 0o666)
    with atomic_path(path) as draft, open(draft, "xb", opener=opener) as file:
        yield file


def write_atomically(path: Path, content: bytes, *, private: bool = False) -> None:
    with atomic_writer(path, private=private) as file:
        file.write(content)


def write_folder(folder: Path, files: Mapping[str, bytes]) -> None:
    """A new folder, which appears with all of its files or not at all."""
    draft = _draft_beside(folder)
    draft.mkdir(parents=True)
    try:
        for name, content in files.items():
            write_atomically(draft / name, content)
        draft.rename(folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    sync_folder(folder.parent)


def sync_folder(folder: Path) -> None:
    """Makes the names in it last. Windows cannot open a folder to do so."""
    if sys.platform != "win32":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _draft_beside(path: Path) -> Path:
    return path.with_name(f".{secrets.token_hex(8)}.partial")


def raise_open_file_limit() -> int:
    """Shells, systemd and Docker all start a process with a soft limit of about 1,024. Returns the new one."""
    if sys.platform == "win32":  # sockets are not counted there
        return OPEN_FILE_LIMITS[0]
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY:
        return OPEN_FILE_LIMITS[0]
    for limit in OPEN_FILE_LIMITS:
        wanted = max(soft, limit if hard == resource.RLIM_INFINITY else min(limit, hard))
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
            return wanted
    return soft
