"""One pass over a relation: reading the regions that differ, and moving the position with them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import groupby
from sys import getsizeof
from typing import Any, NamedTuple

import polars as pl
import xxhash

from firetower.contract.errors import InvalidInputError
from firetower.sources.base import Batch, Lag, Position, Reading
from firetower.sources.sql.database import Database
from firetower.sources.sql.relation import (
    CHECKSUM,
    CURSOR,
    KEY,
    OUTDATED,
    TWINS,
    Condition,
    Relation,
)
from firetower.sources.sql.spans import Digest, Span, SpanBuilder, as_time, merged

BATCH_BYTES = 64 * 2**20
"""Of Python's values, beyond which a batch ends before it has all its rows."""
_FETCHED_ROWS = 500
_NULLS = -1


class _Chunk(NamedTuple):
    rows: Sequence[Sequence[Any]]
    following: Sequence[Any] | None
    """The row after them, if the statement has one."""


class Scan:
    def __init__(
        self, database: Database, relation: Relation, reading: Reading, now: datetime
    ) -> None:
        self._database, self._relation, self._reading, self._now = database, relation, reading, now
        self._columns = [relation.cursor, *relation.watched]
        # Digests of other columns say nothing. All is read again, and the service knows repeats.
        held = reading.position if reading.position.get("columns") == self._columns else {}
        self.spans = [Span(*span) for span in held.get("spans", ())]
        self.undated = Digest(*held.get("undated", ()))
        self._left = 0
        self._tie: object = None
        self._twins: Counter[int] = Counter()

    def compare(self, start: int, nulls: bool) -> dict[int, Digest]:
        """The regions that are not as they were read, with what they hold now."""
        found = self._relation.compare(self.spans, start, nulls)
        read = {2 * at + 1: span.digest for at, span in enumerate(self.spans) if at >= start}
        if nulls:
            read[_NULLS] = self.undated
        regions = sorted(found.keys() | read.keys())
        now = {region: found.get(region, Digest()) for region in regions}
        return {at: digest for at, digest in now.items() if digest != read.get(at, Digest())}

    def read(self, differences: dict[int, Digest]) -> Iterator[Batch]:
        self._left = sum(digest.rows for digest in differences.values())
        old, done, reached = self.spans, list[Span](), 0
        for low, high in _runs([region for region in differences if region != _NULLS]):
            done += old[reached : low // 2]
            # What a killed pass did not reach is then a gap, which the next one reads.
            reached = (high + 1) // 2
            builder = SpanBuilder(self._now)
            end = 2 * len(old)
            onward = self._relation.within(old, low, end) if high < end else None
            for chunk in self._pages(self._relation.within(old, low, high), onward):
                if self._relation.cursor_is_id and chunk.rows:
                    _check_serial(chunk.rows[0][CURSOR])
                for row in chunk.rows:
                    builder.add(row[CURSOR], row[CHECKSUM])
                if chunk.following is None or not builder.ties(chunk.following[CURSOR]):
                    builder.close()
                done = merged(done + builder.take(), self._now)
                self.spans = merged(done + old[reached:], self._now)
                yield self._batch(chunk)
        if _NULLS in differences:
            digest = Digest()
            for chunk in self._chunks(self._relation.undated()):
                digest = digest.plus(
                    Digest(len(chunk.rows), sum(row[CHECKSUM] for row in chunk.rows))
                )
                if chunk.following is None:
                    self.undated = digest
                yield self._batch(chunk)

    def _pages(self, where: Condition, onward: Condition | None) -> Iterator[_Chunk]:
        """Where it may be, one statement, so that a table without an index is sorted once."""
        relation, rest = self._relation, where
        while self._database.is_paged:
            last = relation.nth_cursor(rest, self._reading.max_rows)
            if last is None:
                break
            yield from self._chunks(rest & relation.through(last), onward)
            rest = where & ~relation.through(last)
        yield from self._chunks(rest, onward)

    def _chunks(self, where: Condition, onward: Condition | None = None) -> Iterator[_Chunk]:
        rows: list[Sequence[Any]] = []
        size = 0
        with self._database.reading() as connection:
            streaming = connection.execution_options(yield_per=_FETCHED_ROWS)
            with streaming.execute(self._relation.rows(where, onward)) as result:
                for row in map(tuple, result):
                    if len(rows) >= self._reading.max_rows or size >= BATCH_BYTES:
                        yield _Chunk(rows, row)
                        rows, size = [], 0
                    rows.append(row)
                    size += sum(map(getsizeof, row))
        yield _Chunk(rows, None)

    def _batch(self, chunk: _Chunk) -> Batch:
        relation, rows = self._relation, [row for row in chunk.rows if not row[OUTDATED]]
        values = KEY + len(relation.key)
        self._left = max(self._left - len(chunk.rows), 0)
        waiting = as_time(chunk.following[CURSOR]) if chunk.following else None
        age = max((self._now - waiting).total_seconds(), 0) if waiting else None
        numbered = None if relation.has_unique_key else [self._numbered(row) for row in rows]

        def place(at: int) -> str:
            if (value := rows[at][CURSOR]) is None:
                return f"a row without {relation.cursor or 'a cursor'}"
            return f"a row with {relation.cursor} {value}"

        return Batch(
            rows=[dict(zip(relation.columns, row[values:], strict=True)) for row in rows],
            position=self._position(),
            place=place,
            keys=lambda: pl.Series(
                numbered or [repr(row[KEY:values]) for row in rows], dtype=pl.String
            ),
            lag=Lag(self._left, age if self._left else 0),
        )

    def _numbered(self, row: Sequence[Any]) -> str:
        """Rows that are alike in every column are told apart by counting them."""
        if (tie := (row[CURSOR], row[TWINS])) != self._tie:
            self._tie, self._twins = tie, Counter()
        content = xxhash.xxh3_128_intdigest(repr(row[KEY : KEY + len(self._relation.key)]).encode())
        self._twins[content] += 1
        return f"{content:x} {self._twins[content]}"

    def _position(self) -> Position:
        return {
            "columns": self._columns,
            "key": self._relation.key,
            "spans": [list(span) for span in self.spans],
            "undated": list(self.undated),
        }


def _runs(regions: Sequence[int]) -> Iterator[tuple[int, int]]:
    """The ends of each stretch that no unchanged span interrupts.

    >>> list(_runs([1, 3, 4, 6, 9]))
    [(0, 4), (6, 6), (8, 10)]
    """
    # A span takes the gaps beside it along.
    widened = sorted({near for at in regions for near in (at - at % 2, at, at + at % 2)})
    for _, run in groupby(enumerate(widened), lambda pair: pair[1] - pair[0]):
        members = [region for _, region in run]
        yield members[0], members[-1]


def _check_serial(value: Any) -> None:
    if not isinstance(value, int):
        raise InvalidInputError(
            "The service keeps values of the cursor where erasure does not reach, so an id can be "
            "the cursor only if it is a serial number. Name a column of times with --cursor."
        )
