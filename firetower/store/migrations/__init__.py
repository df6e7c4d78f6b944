"""Bringing a database to this release's tables."""

from firetower.store.database import Database
from firetower.store.migrations.revisions import VERSION_TABLE, upgrade

__all__ = ["VERSION_TABLE", "migrate"]


def migrate(database: Database) -> None:
    with database.write() as connection:
        upgrade(connection)
