"""The database's copy of the journal and of the files that it names. Runs in the shipping process.

Each file has a call of its own, which may take longer by its size.
"""

from collections.abc import Mapping
from datetime import UTC, datetime

import msgspec
from sqlalchemy import func, select

from bumpless.app.database import schema
from bumpless.app.database.bulk import insert_new
from bumpless.app.database.connection import STATEMENT_TIMEOUT_S, transaction, writing
from bumpless.app.database.schema import files
from bumpless.app.journal.journal import Event
from bumpless.app.store import Store

Sizes = list[tuple[str, int]]  # of files, by hash


def has_as_many(url: str, count: int, last_id: int) -> bool:
    with transaction(url) as connection:
        return connection.execute(select(func.count()).where(schema.events.c.id <= last_id)).scalar_one() >= count


def pull(url: str, store: Store) -> tuple[list[Event], Sizes]:
    """Every event in the database, and the files that the data folder lacks."""
    with transaction(url) as connection:
        rows = connection.execute(select(schema.events)).all()
        sizes = connection.execute(select(files.c.hash, func.length(files.c.content))).all()
    events = [Event(**row._asdict() | {"time": row.time.replace(tzinfo=UTC).timestamp()}) for row in rows]
    return events, [(digest, size) for digest, size in sizes if not store.has(digest)]


def pull_file(url: str, store: Store, digest: str, extra_s: float) -> None:
    with transaction(url, STATEMENT_TIMEOUT_S + extra_s) as connection:
        content = connection.execute(select(files.c.content).where(files.c.hash == digest)).scalar_one()
    store.write(digest, content)


def files_to_push(url: str, store: Store, events: list[Event], unsaved: Mapping[str, bytes]) -> Sizes:
    with transaction(url) as connection:
        present = set(connection.scalars(select(files.c.hash)))
    named = {event.state["hash"] for event in events if "hash" in event.state} - present
    return [(each, len(unsaved.get(each) or store.read(each))) for each in named if each in unsaved or store.has(each)]


def push_file(url: str, store: Store, digest: str, unsaved: Mapping[str, bytes], extra_s: float) -> None:
    with writing(url, STATEMENT_TIMEOUT_S + extra_s) as connection:
        insert_new(connection, files, [{"hash": digest, "content": unsaved.get(digest) or store.read(digest)}])


def push_events(url: str, events: list[Event]) -> None:
    with writing(url) as connection:
        rows = [{**msgspec.structs.asdict(event), "time": datetime.fromtimestamp(event.time, UTC)} for event in events]
        insert_new(connection, schema.events, rows)
