"""Alembic migrations, run when the service starts."""

# Named here so that a start with nothing to migrate need not load Alembic.
HEAD = "0002"
VERSION_TABLE = "bumpless_version"  # another application in the same database may have `alembic_version`
