"""Making the database this service's own: one service may use it, or the replicas of one.

On Postgres the lock belongs to a transaction that stays open, since a pooler keeps no session's locks. That
transaction writes nothing and holds no snapshot, so vacuum does not wait for it.
"""

import threading
import time
from contextlib import ExitStack, suppress

from sqlalchemy import Connection, Engine
from sqlalchemy.exc import DBAPIError, OperationalError

from bumpless.app.database.connection import IN_USE, LOCK_PATIENCE_S, configure, driver_of, reaching, writing
from bumpless.errors import ConflictError

ADVISORY_LOCK = int.from_bytes(b"bumpless")

_claiming = threading.Lock()
_lock_holders: dict[str, Connection] = {}


def claim(url: str, is_replica: bool) -> None:
    """Takes the lock, or checks that it is still held. Replicas share it."""
    with _claiming, reaching(url) as engine:
        if engine.dialect.name == "sqlite":
            _lock_sqlite(url)
        elif not _still_holds(url, engine):
            _lock_holders[url] = _lock_postgres(engine, is_replica)


def _lock_sqlite(url: str) -> None:
    with writing(url) as connection, suppress(OperationalError):
        # While the disk has room for it. Should it fill, retention needs a write-ahead log that it can begin again.
        connection.exec_driver_sql("PRAGMA wal_checkpoint(PASSIVE)").all()


def _still_holds(url: str, engine: Engine) -> bool:
    """On the server that is written to, which may have become another of the URL's hosts."""
    if (holder := _lock_holders.get(url)) is None:
        return False
    with engine.connect() as connection, suppress(DBAPIError):
        if _server(connection) == _server(holder):
            holder.exec_driver_sql("SELECT true")
            return True
    _lock_holders.pop(url).invalidate()
    holder.close()
    return False


def _server(connection: Connection) -> tuple[str, int]:
    info = driver_of(connection).info
    return info.host, info.port


def _lock_postgres(engine: Engine, shared: bool) -> Connection:
    attempt = f"SELECT pg_try_advisory_xact_lock{'_shared' if shared else ''}({ADVISORY_LOCK})"
    deadline = time.monotonic() + LOCK_PATIENCE_S
    with ExitStack() as unless_taken:
        connection = unless_taken.enter_context(engine.connect())
        connection.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
        configure(connection, timeout_s=0)
        while not connection.exec_driver_sql(attempt).scalar():
            if time.monotonic() > deadline:
                raise ConflictError(IN_USE)
            time.sleep(0.05)
        unless_taken.pop_all()
    return connection
