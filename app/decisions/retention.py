"""Removes old decisions, when asked to. Runs in the database process."""

import time

from sqlalchemy import func, select

from bumpless.app.database.connection import transaction
from bumpless.app.database.schema import decisions, outcomes, writers
from bumpless.app.decisions.record import first_id_at

ROWS_AT_A_TIME = 20_000


def expire(url: str, days: float) -> int:
    """Removes some of the decisions older than `days`, and returns how many."""
    cutoff = first_id_at(max(time.time() - days * 86_400, 0))
    with transaction(url) as connection:
        oldest = select(decisions.c.id).where(decisions.c.id < cutoff).order_by(decisions.c.id)
        cutoff = connection.scalar(oldest.offset(ROWS_AT_A_TIME).limit(1)) or cutoff
        # Noted for each writer, so that verifying the log can tell expiry from loss.
        last = select(decisions.c.writer, func.max(decisions.c.seq)).where(decisions.c.id < cutoff)
        for writer, seq in connection.execute(last.group_by(decisions.c.writer)).all():
            behind = (writers.c.writer == writer) & (writers.c.expired_seq < seq)
            connection.execute(writers.update().where(behind), {"expired_seq": seq})
        connection.execute(outcomes.delete().where(outcomes.c.id < cutoff))
        return connection.execute(decisions.delete().where(decisions.c.id < cutoff)).rowcount
