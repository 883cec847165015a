"""What the database knows of the other replicas' work. Runs in the database process."""

from sqlalchemy import func, select

from bumpless.app.database import schema
from bumpless.app.database.connection import transaction


def changes(url: str) -> tuple[int, int]:
    """How many events and files there are, and how many decisions were ever made without Valkey."""
    events, files = (select(func.count()).select_from(each).scalar_subquery() for each in (schema.events, schema.files))
    unshared = select(func.coalesce(func.sum(schema.writers.c.unshared), 0)).scalar_subquery()
    with transaction(url) as connection:
        row = connection.execute(select(events + files, unshared)).one()
    return row[0], int(row[1])
