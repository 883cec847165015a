"""Checking that a database can hold the log, and bringing its schema up to date."""

from importlib.resources import files

from sqlalchemy import Connection, func, inspect, select, text

from bumpless.app.database.connection import UnusableDatabaseError, is_postgres, transaction, writing
from bumpless.app.database.schema import metadata
from bumpless.errors import ConflictError, listed
from bumpless.migrations import HEAD, VERSION_TABLE

MIGRATION_LOCK = int.from_bytes(b"bumpmigr")
MIGRATION_TIMEOUT_S = 3600.0
WHOLE_ENCODINGS = ("UTF8", "SQL_ASCII")  # the second stores bytes as they come
RIGHTS = text("""
    SELECT current_user, current_setting('server_encoding'), current_schema(),
        has_schema_privilege(current_schema(), 'CREATE'),
        (SELECT pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = to_regclass('decisions') AND relkind = 'p')
""")


def is_current(url: str) -> bool:
    """Refuses a database that would fail only later: at a device's first name in Greek, or at midnight."""
    with transaction(url) as connection:
        if is_postgres(connection):
            _check_postgres(connection)
        return _revision(connection) == HEAD


def migrate(url: str) -> None:
    if is_current(url):
        return
    from alembic import command  # takes a while, and is needed once a release
    from alembic.config import Config

    with writing(url, MIGRATION_TIMEOUT_S) as connection:
        if is_postgres(connection):
            connection.execute(select(func.pg_advisory_xact_lock(MIGRATION_LOCK)))  # replicas may start together
        else:
            connection.exec_driver_sql("BEGIN IMMEDIATE")  # its driver would commit each CREATE by itself
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(files("bumpless.migrations")).replace("%", "%%"))
        if _revision(connection) is None and _take_over_first_schema(connection):
            command.stamp(config, "0001")
        command.upgrade(config, HEAD)


def _check_postgres(connection: Connection) -> None:
    role, encoding, schema, may_create, owns = connection.execute(RIGHTS).one()
    if encoding not in WHOLE_ENCODINGS:
        raise UnusableDatabaseError(
            f"the database's encoding is {encoding}, which cannot hold every name and request; "
            "make one with `CREATE DATABASE ... ENCODING 'UTF8' TEMPLATE template0`"
        )
    if schema is None:
        raise UnusableDatabaseError(f"the database has no schema in the search_path of `{role}` that it may use")
    if not may_create:
        raise UnusableDatabaseError(
            f"the log makes new tables as it grows, so it needs `GRANT CREATE ON SCHEMA {schema} TO {role}`"
        )
    if owns is False:
        raise UnusableDatabaseError(f"the log adds partitions to the table `decisions`, so `{role}` must own it")


def _revision(connection: Connection) -> str | None:
    if not inspect(connection).has_table(VERSION_TABLE):
        return None
    revision: str | None = connection.scalar(text(f"SELECT version_num FROM {VERSION_TABLE}"))
    if revision and revision > HEAD:
        raise ConflictError(f"the database is from a later release (schema {revision}; this release has {HEAD})")
    return revision


def _take_over_first_schema(connection: Connection) -> bool:
    """Whether the database has schema 0001, which noted its revision in the table that other applications use too."""
    inspector = inspect(connection)
    if all(map(inspector.has_table, ("alembic_version", "decisions", "spans", "writers"))):
        connection.exec_driver_sql("DELETE FROM alembic_version WHERE version_num = '0001'")
        if not connection.exec_driver_sql("SELECT count(*) FROM alembic_version").scalar():
            connection.exec_driver_sql("DROP TABLE alembic_version")
        return True
    if taken := sorted(metadata.tables.keys() & inspector.get_table_names(inspector.default_schema_name)):
        raise UnusableDatabaseError(
            f"the database has another application's tables under names that the log needs: {listed(taken)}. Give "
            "Bumpless a database of its own, or a schema, with `ALTER ROLE ... SET search_path`"
        )
    return False
