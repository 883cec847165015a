"""Making the database this service's own: one service may use it, or the replicas of one."""

import threading
import time
from contextlib import suppress
from functools import cache

from filelock import FileLock, Timeout
from sqlalchemy import Connection, func, select, text
from sqlalchemy.exc import DBAPIError

from bumpless.app.database.connection import reaching
from bumpless.errors import ConflictError

ADVISORY_LOCK = int.from_bytes(b"bumpless")
# The process of a service that was just killed takes a moment to let go.
PATIENCE_S = 2.0

_claiming = threading.Lock()
_lock_holders: dict[str, Connection] = {}


def claim(url: str, is_replica: bool) -> None:
    """Takes the lock, or checks that it is still held. Replicas share it."""
    with _claiming, reaching(url) as engine:
        if engine.dialect.name == "sqlite":
            taken = _lock_file(f"{engine.url.database}.lock")
        else:
            taken = _still_holds(url) or _lock_postgres(url, engine.connect(), is_replica)
    if not taken:
        raise ConflictError(
            "another Bumpless service is using this database; to share it, all need BUMPLESS_MEMORY_URL"
        )


def _still_holds(url: str) -> bool:
    if url in _lock_holders:
        with suppress(DBAPIError):
            return bool(_lock_holders[url].scalar(text("SELECT true")))
        _lock_holders.pop(url).close()
    return False


def _lock_postgres(url: str, connection: Connection, shared: bool) -> bool:
    attempt = func.pg_try_advisory_lock_shared if shared else func.pg_try_advisory_lock
    connection.execution_options(isolation_level="AUTOCOMMIT")
    deadline = time.monotonic() + PATIENCE_S
    while not connection.scalar(select(attempt(ADVISORY_LOCK))):
        if time.monotonic() > deadline:
            connection.close()
            return False
        time.sleep(0.05)
    _lock_holders[url] = connection
    return True


@cache
def _file_lock(path: str) -> FileLock:
    return FileLock(path, timeout=PATIENCE_S, thread_local=False)


def _lock_file(path: str) -> bool:
    with suppress(Timeout):
        _file_lock(path).acquire()
    return _file_lock(path).is_locked
