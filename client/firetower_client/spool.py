"""Rows that wait on disk for the service, shared by every process that logs to the same version."""

import os
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from firetower_client.private_files import create_private_database

_PAGE_BYTES = 4096
# After this long, the rows that a killed process had leased are another's to send.
_LEASE_MILLISECONDS = 30_000
# A moment long past that takes as many bytes as the present, so that leasing needs no more room.
_FREE = 2**40
_MOST_PARTS = 500
# In nanoseconds. Two writes this close together may leave a file the same time of change.
_COARSEST_FILE_TIME = 3 * 10**9

# SQLite's record of its locks must not be copied into a child in the middle of a transaction.
# Re-entrant, since a signal handler may spool rows while its thread is in here.
_in_use = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_in_use.acquire, after_in_parent=_in_use.release, after_in_child=_in_use.release
    )


class SpoolError(Exception):
    """The spool is full, or cannot be read or written."""


@dataclass(frozen=True)
class LeasedBatch:
    parts: list[tuple[int]]
    records: list[bytes]


class Spool:
    """A first-in, first-out queue of records in one SQLite file that never outgrows `max_bytes`."""

    def __init__(self, path: Path, max_bytes: int) -> None:
        self.path = path
        self._max_bytes = max_bytes
        self._empty_as_of: int | None = None

    def add(self, records: Sequence[bytes]) -> None:
        if not self._max_bytes:
            raise SpoolError("the spool is turned off")
        with self._transaction() as database:
            # Only adding is limited: a full spool must still be able to drain.
            database.execute(f"PRAGMA max_page_count = {max(self._max_bytes // _PAGE_BYTES, 1)}")
            database.execute(
                "INSERT INTO parts (rows, taken_until, records) VALUES (?, ?, ?)",
                (len(records), _FREE, b"\n".join(records)),
            )

    def rows(self) -> int:
        try:
            changed = self.path.stat().st_mtime_ns
        except OSError:
            return 0
        if changed == self._empty_as_of:
            return 0
        settled = time.time_ns() - changed > _COARSEST_FILE_TIME
        with self._connection() as database:
            made = database.execute("SELECT 1 FROM sqlite_master WHERE name = 'parts'").fetchall()
            total = "SELECT total(rows) FROM parts"
            rows = int(database.execute(total).fetchone()[0]) if made else 0
        # A logger looks at every version's spool in each round, and most stay empty for good.
        if settled and not rows:
            self._empty_as_of = changed
        return rows

    def may_hold_rows(self) -> bool:
        try:
            return self.rows() > 0
        except SpoolError:
            return True

    def lease(self, size: int) -> LeasedBatch | None:
        """About `size` bytes of the oldest records that no other process is sending."""
        if not self._exists():
            return None
        now = int(time.time() * 1000)
        batch = LeasedBatch([], [])
        with self._transaction() as database:
            free = (
                "SELECT number, records FROM parts WHERE taken_until <= ? ORDER BY number LIMIT ?"
            )
            with closing(database.execute(free, (now, _MOST_PARTS))) as parts:
                for number, records in parts:
                    batch.parts.append((number,))
                    batch.records.extend(records.split(b"\n"))
                    if (size := size - len(records)) <= 0:
                        break
            self._set_lease(database, batch, now + _LEASE_MILLISECONDS)
        return batch if batch.parts else None

    def release(self, batch: LeasedBatch) -> None:
        with self._transaction() as database:
            self._set_lease(database, batch, _FREE)

    def remove(self, batch: LeasedBatch) -> None:
        with self._transaction() as database:
            database.executemany("DELETE FROM parts WHERE number = ?", batch.parts)

    def _exists(self) -> bool:
        return os.access(self.path, os.F_OK)

    @staticmethod
    def _set_lease(database: sqlite3.Connection, batch: LeasedBatch, until: int) -> None:
        database.executemany(
            "UPDATE parts SET taken_until = ? WHERE number = ?",
            [(until, *part) for part in batch.parts],
        )

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._connection() as database:
            database.executescript(f"""
                PRAGMA page_size = {_PAGE_BYTES};
                PRAGMA auto_vacuum = FULL;
                BEGIN IMMEDIATE;
                CREATE TABLE IF NOT EXISTS parts (
                    number INTEGER PRIMARY KEY AUTOINCREMENT,
                    rows INTEGER,
                    taken_until INTEGER,
                    records BLOB
                );
            """)
            yield database
            database.commit()

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        try:
            with _in_use:
                create_private_database(self.path)
                with closing(sqlite3.connect(self.path, isolation_level=None)) as database:
                    yield database
        except (OSError, sqlite3.Error) as error:
            raise SpoolError(f"{self.path}: {error}") from error
