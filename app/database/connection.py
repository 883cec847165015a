"""Reaching the database. A server that hangs gives no error; the deciding process ends the worker that waits for it.

Nothing is kept in a Postgres session, so a pooler such as PgBouncer may give each transaction another.
"""

import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import msgspec
from filelock import FileLock, Timeout
from sqlalchemy import URL, Connection, Engine, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError

from bumpless.errors import BumplessError, ConflictError, UnavailableError

STATEMENT_TIMEOUT_S, CONNECT_TIMEOUT_S = 15.0, 2
LOCK_PATIENCE_S = 2.0  # the process of a service that was just killed takes a moment to let go
IN_USE = "another Bumpless service is using this database; to share it, all need BUMPLESS_MEMORY_URL"

# The first two lines let the server clear up after a service that vanished, whose locks would else stand for hours.
# The last has each query planned for the partitions that it reads, and none compiled for having many.
POSTGRES_SETTINGS = """
    SET LOCAL statement_timeout = {timeout_ms}; SET LOCAL idle_in_transaction_session_timeout = {idle_ms};
    SET LOCAL tcp_keepalives_idle = 5; SET LOCAL tcp_keepalives_interval = 2; SET LOCAL tcp_keepalives_count = 3;
    SET LOCAL synchronous_commit = on; SET LOCAL timezone = 'UTC';
    SET LOCAL plan_cache_mode = force_custom_plan; SET LOCAL jit = off;
"""
# Unless the URL says otherwise. The keepalives notice a server that vanished in the middle of a long shipment.
POSTGRES_DEFAULTS = {"application_name": "bumpless", "keepalives_idle": "5", "keepalives_interval": "2"}
SQLITE_SETTINGS = """
    PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;
    PRAGMA secure_delete = FAST; PRAGMA journal_size_limit = 67108864;
"""
READ_ONLY_TRANSACTION = "25006"

_one_writer = threading.Lock()


class UnusableDatabaseError(BumplessError):
    """No amount of waiting will make this database work."""


def parse_url(text: str) -> URL:
    scheme, _, rest = text.partition("://")
    if scheme.partition("+")[0] in ("postgres", "postgresql"):
        return _postgres_url(f"postgresql://{rest}")
    if scheme.partition("+")[0] == "sqlite" and rest not in ("", "/", "/:memory:"):
        return make_url(f"sqlite://{rest}")
    raise UnusableDatabaseError(
        "the database URL should look like postgresql://USER:PASSWORD@HOST/NAME, or name a SQLite file"
    )


def _postgres_url(text: str) -> URL:
    from psycopg import ProgrammingError, pq
    from psycopg.conninfo import conninfo_to_dict

    try:
        try:
            url = make_url(text)
        except (ArgumentError, ValueError):  # SQLAlchemy takes HOST:PORT,HOST:PORT only as options
            url = URL.create("postgresql", query={name: str(value) for name, value in conninfo_to_dict(text).items()})
        url = url.set(drivername="postgresql+psycopg")
        options = url.get_dialect()().create_connect_args(url)[1]
        int(options.get("connect_timeout", 0))
    except (ArgumentError, ProgrammingError, ValueError):  # their messages may quote the password
        raise UnusableDatabaseError("the database URL should look like postgresql://USER:PASSWORD@HOST/NAME") from None
    if unknown := url.query.keys() - {option.keyword.decode() for option in pq.Conninfo.get_defaults()}:
        raise UnusableDatabaseError(f"the database URL has an option that Postgres does not know: {min(unknown)}")
    defaults = POSTGRES_DEFAULTS | {"connect_timeout": os.environ.get("PGCONNECT_TIMEOUT", str(CONNECT_TIMEOUT_S))}
    if "," in str(options.get("host")):
        defaults["target_session_attrs"] = "read-write"
    return url.set(query={**defaults, **url.query, "client_encoding": "UTF8"})


def longest_connect_s(text: str) -> float:
    """Each host of the URL may use up the time-out."""
    url = parse_url(text)
    options = url.get_dialect()().create_connect_args(url)[1]
    return float(options.get("connect_timeout", 0)) * len(str(options.get("host")).split(","))


@cache
def engine_for(text: str) -> Engine:
    url = parse_url(text)
    on_sqlite = url.drivername == "sqlite"
    engine = create_engine(
        url,
        connect_args={"timeout": 10} if on_sqlite else {"prepare_threshold": None},
        pool_pre_ping=True,
        max_overflow=20,
        hide_parameters=True,
        json_deserializer=msgspec.json.decode,
    )
    event.listen(engine, "connect", _prepare_sqlite if on_sqlite else _prepare_postgres)
    return engine


def _prepare_sqlite(driver: Any, _: object) -> None:
    if driver.execute("PRAGMA page_count").fetchone() == (0,):
        driver.execute("PRAGMA auto_vacuum = INCREMENTAL")  # so that retention can give room back to the disk
    driver.executescript(SQLITE_SETTINGS)


def _prepare_postgres(driver: Any, _: object) -> None:
    from psycopg.types.string import BytesBinaryDumper, TextLoader

    driver.adapters.register_dumper(None, BytesBinaryDumper)  # the one that COPY would pick is in Python
    driver.adapters.register_loader("uuid", TextLoader)  # ids are only wanted as text


@contextmanager
def reaching(url: str) -> Iterator[Engine]:
    """Turns the driver's errors into one that says the database is not to be had."""
    engine = engine_for(url)
    try:
        yield engine
    except (DBAPIError, engine.dialect.loaded_dbapi.Error) as error:
        cause = getattr(error, "orig", error)
        if getattr(cause, "sqlstate", None) == READ_ONLY_TRANSACTION:
            engine.dispose()  # its sessions pass the pool's ping, and may stay read-only after the server has not
        raise UnavailableError(_explained(cause, engine.url)) from cause


def _explained(error: BaseException, url: URL) -> str:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
        return (
            f"the database {url.database} is damaged ({error}). Stop the service and move that file away, with its "
            "-wal and -shm files. Put a backup in its place, or none to begin a new log. At the next start, all that "
            "the data folder still holds is stored again"
        )
    if code == sqlite3.SQLITE_FULL:
        return (
            f"the database {url.database} has stopped growing, to leave the rest of the disk to control. "
            "Free some space, set --retention-days, or use Postgres"
        )
    return f"the database is not available: {str(error).strip().splitlines()[0]}"


@contextmanager
def transaction(url: str, timeout_s: float = STATEMENT_TIMEOUT_S, *, snapshot: bool = False) -> Iterator[Connection]:
    """For reading. With `snapshot`, every statement sees the database as the first one did."""
    with reaching(url) as engine, engine.begin() as connection:
        if is_postgres(connection):
            if snapshot:
                connection.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            configure(connection, timeout_s)
        else:
            connection.exec_driver_sql("PRAGMA query_only = ON")
            if snapshot:
                connection.exec_driver_sql("BEGIN")
        yield connection


@contextmanager
def writing(url: str, timeout_s: float = STATEMENT_TIMEOUT_S) -> Iterator[Connection]:
    """On SQLite, one thread of one process writes at a time, until its commit and its checkpoint are both done.

    Before SQLite 3.51.3, a checkpoint that meets another connection's commit can corrupt the file.
    """
    if engine_for(url).dialect.name == "postgresql":
        with transaction(url, timeout_s) as connection:
            yield connection
        return
    with _one_writer, reaching(url) as engine:
        _lock_file(engine)
        with engine.begin() as connection:
            connection.exec_driver_sql("PRAGMA query_only = OFF")
            connection.exec_driver_sql("PRAGMA max_page_count = 4294967294")  # lifts any limit of an earlier write
            yield connection


def configure(connection: Connection, timeout_s: float) -> None:
    """Sets a Postgres transaction up. A time-out of 0 is none."""
    timeout_ms = int(timeout_s * 1000)
    connection.exec_driver_sql(POSTGRES_SETTINGS.format(timeout_ms=timeout_ms, idle_ms=2 * timeout_ms))


def _lock_file(engine: Engine) -> None:
    """Makes this process the only one that writes a SQLite database, for as long as it lives."""
    lock = _file_lock(f"{engine.url.database}.lock")
    try:
        if not lock.is_locked:
            lock.acquire()
    except Timeout:
        raise ConflictError(IN_USE) from None


@cache
def _file_lock(path: str) -> FileLock:
    return FileLock(path, timeout=LOCK_PATIENCE_S, thread_local=False)


def is_postgres(connection: Connection) -> bool:
    return connection.dialect.name == "postgresql"


def driver_of(connection: Connection) -> Any:
    return connection.connection.driver_connection
