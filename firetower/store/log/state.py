"""A log's counter row."""

from dataclasses import dataclass
from typing import Self

from sqlalchemy import Connection, bindparam, insert, select

from firetower.contract.errors import NotFoundError
from firetower.store.log.runs import Run
from firetower.store.tables import logs

_READ = select(logs.c.rows, logs.c.indexed, logs.c.runs).where(logs.c.id == bindparam("log"))
# FOR NO KEY UPDATE: the plain lock would also stop workers' inserts that merely refer to the log.
_LOCK = _READ.with_for_update(key_share=True)


@dataclass(frozen=True)
class Log:
    id: int
    rows: int
    indexed: int
    runs: tuple[Run, ...]

    @classmethod
    def read(cls, connection: Connection, log_id: int, *, lock: bool = False) -> Self:
        """With `lock`, nothing else appends until commit, so sequence numbers have no gaps."""
        found = connection.execute(_LOCK if lock else _READ, {"log": log_id}).first()
        if found is None:
            raise NotFoundError("The model or version has just been deleted.")
        return cls(log_id, found.rows, found.indexed, tuple(Run(*run) for run in found.runs))


def create_log(connection: Connection) -> int:
    return int(connection.execute(insert(logs).returning(logs.c.id)).scalar_one())
