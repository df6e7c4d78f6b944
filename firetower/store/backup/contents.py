"""A database's contents, in a form that is the same for SQLite and PostgreSQL."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import polars as pl
from pydantic import BaseModel
from sqlalchemy import JSON, Column, ColumnElement, Connection, Table, Text, cast, func, select
from sqlalchemy.sql.expression import literal

from firetower.contract.errors import NotFoundError
from firetower.store.backup.counters import last_ids
from firetower.store.db.database import Database
from firetower.store.db.migrations.revisions import revision_of, tables_at

TRANSIENT_TABLES = frozenset({"sessions", "heartbeats", "channels"})
"""They describe browsers, processes and their settings, none of which a restore brings back."""

_BYTES_AT_ONCE = 8 << 20
_ROWS_AT_ONCE = 5_000


class Manifest(BaseModel):
    revision: str
    taken_at: int
    models: int
    last_ids: dict[str, int]
    """For each table that numbers its rows, the last number handed out."""


@dataclass(frozen=True)
class Contents:
    manifest: Manifest
    batches: Iterator[tuple[str, pl.DataFrame]]
    """Rows under their table's name, after the rows that they refer to. JSON is held as text."""


@contextmanager
def snapshot(database: Database, *, now: int) -> Iterator[Contents]:
    """The database at one moment, at whichever revision it has. This blocks no writer."""
    with database.read() as connection:
        allow_pauses(connection)
        revision = revision_of(connection)
        if revision is None:
            raise NotFoundError("The database has none of Firetower's tables.")
        tables = tables_at(revision)
        models = select(func.count()).select_from(tables.tables["models"])
        manifest = Manifest(
            revision=revision,
            taken_at=now,
            models=connection.execute(models).scalar_one(),
            last_ids=last_ids(connection, tables),
        )
        kept = [table for table in tables.sorted_tables if table.name not in TRANSIENT_TABLES]
        batches = ((table.name, rows) for table in kept for rows in _batches(connection, table))
        try:
            yield Contents(manifest, batches)
        finally:
            batches.close()


def allow_pauses(connection: Connection) -> None:
    """The other end of a pipe may take its time, and so may a scan of a large table."""
    if connection.dialect.name == "postgresql":
        for limit in ("idle_in_transaction_session_timeout", "statement_timeout"):
            connection.exec_driver_sql(f"SET LOCAL {limit} = 0")


def _batches(connection: Connection, table: Table) -> Iterator[pl.DataFrame]:
    columns = [_portable(column) for column in table.columns]
    kinds = {name: c.type.python_type for name, c in zip(table.c.keys(), columns, strict=True)}
    sizes = [
        func.coalesce(func.length(c), 0) for c in columns if c.type.python_type in (str, bytes)
    ]
    widest = connection.scalar(select(func.max(sum(sizes, literal(1)))).select_from(table)) or 1
    at_once = min(max(_BYTES_AT_ONCE // widest, 1), _ROWS_AT_ONCE)
    # In the order of the key, a restored log's segments lie together on disk.
    query = select(*columns).order_by(*table.primary_key).execution_options(yield_per=at_once)
    with connection.execute(query) as found:
        for rows in found.partitions():
            yield pl.DataFrame(dict(zip(kinds, zip(*rows, strict=True), strict=True)), kinds)


def _portable(column: Column[Any]) -> ColumnElement[Any]:
    # As text, JSON's null stays apart from SQL's.
    return cast(column, Text) if isinstance(column.type, JSON) else column
