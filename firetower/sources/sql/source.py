"""The rows of a table or query that are new or have changed."""

import time
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

import xxhash

from firetower.contract.errors import InvalidInputError
from firetower.sources.base import Batch, Position, Reading, Source
from firetower.sources.sql.database import Database
from firetower.sources.sql.relation import Relation, subquery, table_named
from firetower.sources.sql.scan import Scan
from firetower.sources.sql.spans import Span, present

RECENT_ROWS = 100_000
"""The newest rows, which every pass compares."""
HISTORY_SHARE = 0.02
"""Of a follower's time, for comparing older rows. It trades their delay for the database's load."""


class SqlSource(Source):
    kind = "sql"

    def __init__(
        self,
        url: str,
        *,
        table: str | None = None,
        query: str | None = None,
        cursor: str | None = None,
    ) -> None:
        if bool(table) == bool(query):
            raise InvalidInputError("A database needs either --table or --query.")
        self._database = Database(url)
        self._origin = table_named(table) if table else subquery(query or "")
        self._cursor = cursor
        self._history_due = 0.0
        self._reached: Position = {}
        # A query's text may quote ids or credentials.
        words = " ".join((query or "").split()).encode()
        what = f"table {table}" if table else f"query {xxhash.xxh3_64_hexdigest(words)}"
        self.identity = f"{self._database.name} {what}"
        self.secrets = self._database.secrets

    def read(self, reading: Reading) -> Iterator[Batch]:
        started, now = time.monotonic(), datetime.now(UTC)
        relation = Relation(self._database, self._origin, reading, self._cursor)
        scan = Scan(self._database, relation, reading, now)
        # If the last pass was not stored to its end, what is missing may lie anywhere.
        whole = started >= self._history_due or reading.position != self._reached
        start = 0 if whole else _first_recent(scan.spans, now)
        nulls = whole or scan.undated.rows <= RECENT_ROWS
        if not (whole or relation.cursor or nulls):
            return
        differences = scan.compare(start, nulls)
        spent = time.monotonic() - started
        reached = reading.position
        for batch in scan.read(differences):
            reached = batch.position
            yield batch
        self._reached = reached
        if whole:
            self._history_due = time.monotonic() + spent / HISTORY_SHARE

    def close(self) -> None:
        self._database.close()


def _first_recent(spans: Sequence[Span], now: datetime) -> int:
    start, rows = present(spans, now), 0
    while start and rows < RECENT_ROWS:
        start -= 1
        rows += spans[start].rows
    return start
