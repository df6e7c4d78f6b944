"""The counters that number rows: PostgreSQL's sequences, and SQLite's `sqlite_sequence`."""

from collections.abc import Iterator, Mapping

from sqlalchemy import Connection, MetaData, column, delete, func, insert, select, table

_SQLITE_COUNTERS = table("sqlite_sequence", column("name"), column("seq"))


def last_ids(connection: Connection, tables: MetaData) -> dict[str, int]:
    """For each table that numbers its rows, the last number handed out, or 0."""
    if connection.dialect.name == "sqlite":
        used: dict[str, int] = dict(connection.execute(select(_SQLITE_COUNTERS)).all())
        return {name: used.get(name, 0) for name, _ in _numbered(tables)}
    # A sequence that has just been set holds the next number instead of the last.
    last = "SELECT last_value - 1 + is_called::int FROM "
    return {
        name: connection.exec_driver_sql(last + sequence).scalar_one()
        for name, sequence in _sequences(connection, tables)
    }


def set_last_ids(connection: Connection, tables: MetaData, last: Mapping[str, int]) -> None:
    if connection.dialect.name == "sqlite":
        connection.execute(delete(_SQLITE_COUNTERS).where(_SQLITE_COUNTERS.c.name.in_(last)))
        connection.execute(insert(_SQLITE_COUNTERS).values(list(last.items())))
        return
    for name, sequence in _sequences(connection, tables):
        # Unlike setval, this is undone with its transaction.
        connection.exec_driver_sql(f"ALTER SEQUENCE {sequence} RESTART WITH {last[name] + 1:d}")


def _numbered(tables: MetaData) -> Iterator[tuple[str, str]]:
    for name, own in tables.tables.items():
        if own.autoincrement_column is not None:
            yield name, own.autoincrement_column.name


def _sequences(connection: Connection, tables: MetaData) -> Iterator[tuple[str, str]]:
    for name, key in _numbered(tables):
        if sequence := connection.scalar(select(func.pg_get_serial_sequence(name, key))):
            yield name, sequence
