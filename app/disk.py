"""Writing to the data folder durably, without ever making the event loop wait for the disk."""

import asyncio
import os
import sqlite3
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Any

DISK_ERRORS = (OSError, sqlite3.Error)  # a time-out is an OSError too


def open_synced(path: Path, schema: str, journal_mode: str = "WAL", page_bytes: int = 4096) -> sqlite3.Connection:
    """A SQLite file where each commit is on disk when it returns."""
    connection = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
    settings = f"PRAGMA page_size = {page_bytes}; PRAGMA journal_mode = {journal_mode}; PRAGMA synchronous = FULL;"
    connection.executescript(settings + schema)
    return connection


def write_private(path: Path, content: bytes) -> None:
    """Whole or not at all, synced, and readable by the owner alone."""
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=".")
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        Path(draft).replace(path)
    finally:
        Path(draft).unlink(missing_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


class DiskThread:
    """Runs calls in order on one thread. Unlike an executor's, a hung thread does not keep the process from exiting."""

    def __init__(self, name: str) -> None:
        self._calls: SimpleQueue[tuple[asyncio.Future[Any], Callable[..., Any], tuple[Any, ...]]] = SimpleQueue()
        threading.Thread(target=self._serve, name=name, daemon=True).start()

    async def run(self, call: Callable[..., Any], *args: Any, timeout_s: float | None = None) -> Any:
        """After a time-out the call may still run to its end."""
        loop = asyncio.get_running_loop()
        future = loop.create_future()
        self._calls.put((future, call, args))
        if timeout_s is None:
            return await future
        timer = loop.call_later(timeout_s, _settle, future, None, TimeoutError("the disk does not answer"))
        try:
            return await future
        finally:
            timer.cancel()

    def _serve(self) -> None:
        while True:
            future, call, args = self._calls.get()
            result = failure = None
            try:
                result = call(*args)
            except Exception as error:
                failure = error
            with suppress(RuntimeError):  # the loop has closed
                future.get_loop().call_soon_threadsafe(_settle, future, result, failure)


def _settle(future: asyncio.Future[Any], result: Any, failure: Exception | None) -> None:
    if future.done():
        return
    if failure is None:
        future.set_result(result)
    else:
        future.set_exception(failure)
