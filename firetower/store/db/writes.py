"""The results of one step of work, which commit together with its cursor or not at all."""

from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import Any

from sqlalchemy import Connection, Table, Update, bindparam, delete, update

from firetower.store.db.database import upsert


class Writes:
    def __init__(self) -> None:
        self.actions: list[Callable[[Connection], object]] = []
        self.changed_ids: list[int] = []
        """Of the rows that `set` changes."""

    def put(self, table: Table, records: Iterable[Mapping[str, Any]]) -> None:
        listed = list(records)
        self.actions.append(lambda connection: upsert(connection, table, listed))

    def set(self, table: Table, *row_ids: int, **values: Any) -> None:
        records = [{"row_id": row_id, **values} for row_id in row_ids]
        self.changed_ids += row_ids
        if records:
            self.actions.append(lambda connection: connection.execute(_by_id(table), records))

    def delete(self, table: Table, **key: Any) -> None:
        self.actions.append(lambda connection: connection.execute(delete(table).filter_by(**key)))

    def apply(self, connection: Connection) -> None:
        for action in self.actions:
            action(connection)


@cache
def _by_id(table: Table) -> Update:
    return update(table).where(table.c.id == bindparam("row_id"))
