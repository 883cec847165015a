"""Alembic migrations, run when the service starts."""

# Named here so that a start with nothing to migrate need not load Alembic.
HEAD = "0001"
