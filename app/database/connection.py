"""Reaching the database. A server that hangs gives no error; the deciding process ends the worker that waits for it."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import msgspec
from sqlalchemy import URL, Connection, Engine, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError

from bumpless.errors import BumplessError, UnavailableError

# The first two lines let the server clear up after a service that vanished, whose locks would else stand for hours.
# The last has each query planned for the partitions that it reads, and none compiled for having many.
POSTGRES_SESSION = """
    SET idle_in_transaction_session_timeout = '30s';
    SET tcp_keepalives_idle = 5; SET tcp_keepalives_interval = 2; SET tcp_keepalives_count = 3;
    SET synchronous_commit = on; SET timezone = 'UTC';
    SET plan_cache_mode = force_custom_plan; SET jit = off;
"""
SQLITE_SESSION = "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"


class DatabaseUrlError(BumplessError):
    """No amount of waiting will make this address work."""


def parse_url(text: str) -> URL:
    try:
        url = make_url(text)
    except (ArgumentError, ValueError):
        raise DatabaseUrlError("the database URL should look like postgresql://USER:PASSWORD@HOST/NAME") from None
    if url.get_backend_name() in ("postgres", "postgresql"):
        return url.set(drivername="postgresql+psycopg")
    if url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
        return url.set(drivername="sqlite")
    raise DatabaseUrlError("the database URL must name a Postgres database or a SQLite file")


@cache
def engine_for(text: str) -> Engine:
    url = parse_url(text)
    on_sqlite = url.drivername == "sqlite"
    engine = create_engine(
        url,
        connect_args={"timeout": 10} if on_sqlite else {"connect_timeout": 2, "application_name": "bumpless"},
        pool_pre_ping=True,
        max_overflow=20,
        hide_parameters=True,
        json_deserializer=msgspec.json.decode,
    )

    @event.listens_for(engine, "connect")
    def prepare(driver: Any, _: object) -> None:
        if on_sqlite:
            driver.executescript(SQLITE_SESSION)
        else:
            driver.execute(POSTGRES_SESSION)
            driver.commit()

    return engine


@contextmanager
def reaching(url: str) -> Iterator[Engine]:
    """Turns the driver's errors into one that says the database is not to be had."""
    engine = engine_for(url)
    try:
        yield engine
    except (DBAPIError, engine.dialect.loaded_dbapi.Error) as error:
        cause = str(getattr(error, "orig", error)).strip().splitlines()[0]
        raise UnavailableError(f"the database is not available: {cause}") from None


@contextmanager
def transaction(url: str, timeout_s: float = 15, *, snapshot: bool = False) -> Iterator[Connection]:
    """With `snapshot`, every statement sees the database as the first one did."""
    with reaching(url) as engine, engine.begin() as connection:
        if snapshot:
            repeatable = "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"
            connection.exec_driver_sql(repeatable if is_postgres(connection) else "BEGIN")
        if is_postgres(connection):
            connection.exec_driver_sql(f"SET LOCAL statement_timeout = {int(timeout_s * 1000)}")
        yield connection


def is_postgres(connection: Connection) -> bool:
    return connection.dialect.name == "postgresql"
