"""Bringing the schema up to date."""

from importlib.resources import files

from sqlalchemy import Connection, func, inspect, select, text

from bumpless.app.database.connection import is_postgres, transaction
from bumpless.errors import ConflictError
from bumpless.migrations import HEAD

MIGRATION_LOCK = int.from_bytes(b"bumpmigr")


def migrate(url: str) -> None:
    with transaction(url, timeout_s=3600) as connection:
        if is_postgres(connection):
            connection.execute(select(func.pg_advisory_xact_lock(MIGRATION_LOCK)))  # replicas may start together
        if inspect(connection).has_table("alembic_version") and _revision(connection) == HEAD:
            return
        from alembic import command  # takes a while, and is needed once a release
        from alembic.config import Config

        if connection.dialect.name == "sqlite":
            connection.exec_driver_sql("BEGIN IMMEDIATE")  # its driver would commit each CREATE by itself
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(files("bumpless.migrations")).replace("%", "%%"))
        command.upgrade(config, HEAD)


def _revision(connection: Connection) -> str | None:
    revision: str | None = connection.scalar(text("SELECT version_num FROM alembic_version"))
    if revision and revision > HEAD:
        raise ConflictError(f"the database is from a later release (schema {revision}; this release has {HEAD})")
    return revision
