"""On Postgres, the decisions of each stretch of whole UTC days have a table of their own. Days count from 1970.

Stretches grow with the age of the log. So retention, which bounds that age, has small pieces to drop, and a log that
is kept for years has few for a query to plan.
"""

from datetime import date, timedelta

from sqlalchemy import Connection, select

from bumpless.app.database.schema import partitions
from bumpless.app.decisions.ids import first_id

DAY_MS = 86_400_000
SHARE_OF_AGE, LONGEST_DAYS = 1 / 16, 32


def provide(connection: Connection, day: int) -> int:
    """The first day of the partition that holds `day`. It is made if there is none."""
    holding = select(partitions.c.first_day).where(partitions.c.first_day <= day, partitions.c.end_day > day)
    first_day: int | None = connection.scalar(holding)
    if first_day is None:
        connection.exec_driver_sql("LOCK ONLY decisions IN SHARE UPDATE EXCLUSIVE MODE")  # replicas take turns
        first_day = connection.scalar(holding)
    return _create(connection, day) if first_day is None else first_day


def drop(connection: Connection, first_day: int) -> None:
    connection.exec_driver_sql(f"DROP TABLE IF EXISTS {_name(first_day)}")
    connection.execute(partitions.delete().where(partitions.c.first_day == first_day))


def _create(connection: Connection, day: int) -> int:
    others = connection.scalars(select(partitions.c.first_day)).all()
    length = min(max(int((day - min(others, default=day)) * SHARE_OF_AGE), 1), LONGEST_DAYS)
    end = min([day + length, *(other for other in others if other > day)])
    bounds = f"FROM ('{first_id(day * DAY_MS)}') TO ('{first_id(end * DAY_MS)}')"
    # `CREATE ... PARTITION OF` would wait for every reader, and hold up every writer meanwhile.
    connection.exec_driver_sql(f"CREATE TABLE {_name(day)} (LIKE decisions)")
    connection.exec_driver_sql(f"ALTER TABLE decisions ATTACH PARTITION {_name(day)} FOR VALUES {bounds}")
    connection.execute(partitions.insert(), {"first_day": day, "end_day": end})
    return day


def _name(first_day: int) -> str:
    return f"decisions_{date(1970, 1, 1) + timedelta(first_day):%Y_%m_%d}"
