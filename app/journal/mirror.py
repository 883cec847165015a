"""The database's copy of the journal and of the files that it names. Runs in the database process."""

from datetime import UTC

import msgspec
from sqlalchemy import select

from bumpless.app.database import schema
from bumpless.app.database.bulk import insert_new
from bumpless.app.database.connection import transaction
from bumpless.app.journal.event import Event
from bumpless.app.store import Store
from bumpless.app.times import moment


def pull(url: str, store: Store) -> list[Event]:
    """Every event in the database. Restores the files that the data folder lacks."""
    with transaction(url) as connection:
        for digest in connection.scalars(select(schema.files.c.hash)).all():
            if not store.has(digest):
                content = select(schema.files.c.content).where(schema.files.c.hash == digest)
                store.write(digest, connection.execute(content).scalar_one())
        rows = connection.execute(select(schema.events))
        return [Event(**row._asdict() | {"time": row.time.replace(tzinfo=UTC).timestamp()}) for row in rows]


def push(url: str, store: Store, events: list[Event], unsaved_files: dict[str, bytes]) -> None:
    with transaction(url) as connection:
        present = set(connection.scalars(select(schema.files.c.hash)))
        # In order, so that replicas that send the same files cannot deadlock.
        for digest in sorted({event.state["hash"] for event in events if "hash" in event.state} - present):
            if digest in unsaved_files or store.has(digest):
                content = unsaved_files.get(digest) or store.read(digest)
                insert_new(connection, schema.files, [{"hash": digest, "content": content}])
        rows = [{**msgspec.structs.asdict(event), "time": moment(event.time)} for event in events]
        insert_new(connection, schema.events, rows)
