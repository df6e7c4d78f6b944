"""Changing a model while workers are at work on it.

An edit voids the step that a worker has under way, which is how an erased row is never written
back. Edits in a loop would void every step, so a turn that has lost one reserves the model, and
edits wait for that turn's end.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import Connection, select, update

from firetower.store.db.database import Database
from firetower.store.db.tables.registry import models
from firetower.store.models.lookup import lock_model
from firetower.store.models.names import check_name
from firetower.store.scheduling.leases import FREE

PATIENCE_SECONDS = 20.0
"""After this an edit goes ahead, since the worker may hang or be dead."""
_POLL_SECONDS = 0.05


@contextmanager
def editing(database: Database, *names: str) -> Iterator[Connection]:
    """A write transaction that holds these models' locks."""
    for name in names:
        check_name("model", name)
    deadline, named = time.monotonic() + PATIENCE_SECONDS, models.c.name.in_(names)
    # Every model is locked here, and in one order, so that two edits of several cannot deadlock.
    query = select(models.c.reserved, models.c.leased_until).where(named).order_by(models.c.id)
    while True:
        with database.write() as connection:
            found = connection.execute(query.with_for_update(key_share=True)).all()
            reserved = any(own.reserved and own.leased_until != FREE for own in found)
            if not reserved or time.monotonic() >= deadline:
                if reserved:
                    connection.execute(update(models).where(named).values(reserved=False))
                for name in names:
                    lock_model(connection, name)
                yield connection
                return
        time.sleep(_POLL_SECONDS)
