"""The heartbeat's other way, through Postgres. Runs in a database process."""

from datetime import timedelta

from sqlalchemy import func, select
from sqlalchemy.dialects.postgresql import insert

from bumpless.app.database.connection import writing
from bumpless.app.database.schema import events, files, replicas


def exchange(url: str, writer: str, status: str, missed_after_s: float) -> tuple[list[str], int]:
    """Gives one replica's status. Returns the others', and how many events and files there are."""
    own = {"status": status, "seen": func.now()}
    upsert = insert(replicas).values(writer=writer, **own).on_conflict_do_update(index_elements=["writer"], set_=own)
    is_fresh = replicas.c.seen > func.now() - timedelta(seconds=missed_after_s)
    counts = [select(func.count()).select_from(each).scalar_subquery() for each in (events, files)]
    with writing(url) as connection:
        connection.exec_driver_sql("SET LOCAL synchronous_commit = off")  # another follows in a moment
        connection.execute(upsert)
        others = connection.scalars(select(replicas.c.status).where(replicas.c.writer != writer, is_fresh)).all()
        return list(others), connection.execute(select(counts[0] + counts[1])).scalar_one()
